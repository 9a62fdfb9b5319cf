"""scripts/smoke-aws, against moto. It must report what the service does, whatever that is."""

import subprocess
import sys
from pathlib import Path

import pytest

from sparsewire import storage
from sparsewire.image.context import image_tag
from sparsewire.jobs.local import batch
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.versions import versions_here
from support.service import ROLE, keys, push_image

SCRIPT = Path(__file__).parents[3] / "scripts" / "smoke-aws"

pytestmark = pytest.mark.slow


def smoke(service, tmp_path, *flags):
    service.container_environment = {"TMPDIR": str(tmp_path)}
    repository = "sagemaker-sparsewire"  # where `sparsewire image push` puts it
    push_image(image_tag(ModelInfo(versions=versions_here())), repository=repository)
    arguments = [sys.executable, SCRIPT, "--role", ROLE, "--workspace", service.workspace, *flags]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert "Traceback" not in done.stdout
    assert storage.aws.client("sagemaker").list_models()["Models"] == []
    assert len(storage.aws.client("ecr").list_images(repositoryName=repository)["imageIds"]) == 1
    return done, [line.split(": ", 1)[1] for line in done.stdout.splitlines()]


def test_one_reading(service, tmp_path):
    done, answers = smoke(service, tmp_path, "--failures")
    assert done.returncode == 0, done.stderr
    assert answers[:4] == [
        "equal to the model's own",
        "bare",
        "adds another",
        "nested/folder/deep.rec.out",
    ]
    assert answers[4].startswith("[500, 503] of")
    assert answers[5] == "gets an output"
    assert answers[6].startswith("[999992, 1000000, 1048568] of")
    assert answers[8] == "accepted by CreateModel"
    assert answers[9] == "yes"
    assert answers[11:14:2] == ["not set", "none found"]
    assert (
        answers[14].startswith("Failed after") and "cannot serve: SAGEMAKER_PROGRAM" in answers[14]
    )
    assert answers[15].startswith("Failed after") and "SAGEMAKER_BIND_TO_PORT" in answers[15]
    assert "SPARSEWIRE_TASKS" in service.models[-1]["PrimaryContainer"]["Environment"]
    assert (len(service.jobs), keys("s3://test-bucket/")) == (4, [])


def test_another_reading(service, tmp_path, monkeypatch):
    split = batch._split_into_records
    monkeypatch.setattr(batch, "_split_into_records", lambda chunk, _: split(chunk, "Line"))
    monkeypatch.setattr(batch, "MB", 10**6)
    service.output_name = lambda relative, key: f"{storage.basename(key)}.out"
    service.fail = lambda uri: "zero-bytes" in uri and "empty"
    done, answers = smoke(service, tmp_path, "--by-prefix", "--keep")
    assert done.returncode == 0, done.stderr
    assert (answers[1], answers[3], answers[5]) == ("framed", "deep.rec.out", "gets none")
    assert answers[6].startswith("[999992] of")
    assert keys("s3://test-bucket/")


def test_no_predictions_is_a_failure(service, tmp_path):
    service.manifest_jobs_write = False
    done, _ = smoke(service, tmp_path)
    assert done.returncode == 1
    assert "did not return the model's predictions" in done.stderr
