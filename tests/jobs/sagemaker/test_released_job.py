"""A job that release 0.1 launched on its default image, and whose last shard failed."""

import json
from pathlib import Path

import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import storage
from support.service import push_image

STORED = Path(__file__).parents[2] / "stored" / "job-v1-sagemaker"


def submit_again(service):
    X = sp.csr_matrix([[0, 1.5, 0], [2, 0, 3], [0, 0, 4], [5, 0, 0]])
    on = service.target()
    return sw.submit("s3://test-bucket/model.tar.gz", X, ids=list("abcd"), name="nightly", on=on)


def test_it_is_followed_and_the_same_call_starts_it_again(service, bucket):
    requests = json.loads((STORED / "requests.json").read_text())
    push_image(requests["Model"]["PrimaryContainer"]["Image"].rpartition(":")[2])
    for file in filter(Path.is_file, (STORED / "bucket").rglob("*")):
        storage.copy(str(file), f"{bucket}/{file.relative_to(STORED / 'bucket')}")
    service.fail = lambda uri: '{"error": "out of memory"}'  # so the stored outputs stay
    sagemaker = storage.aws.client("sagemaker")
    sagemaker.create_model(**requests["Model"])
    sagemaker.create_transform_job(**requests["Transform"])
    with pytest.raises(sw.JobError, match=r"(?s)Task 3.*out of memory"):
        sw.Job.attach("nightly").wait()

    service.fail = lambda uri: None
    with pytest.raises(sw.JobError, match="Run its original command again"):
        sw.Job.attach("nightly").resume()
    found = submit_again(service).results()

    assert found.labels.tolist() == ["no", "yes", "yes", "yes"]
    assert found.ids.tolist() == ["a", "b", "c", "d"]
    assert not [file for file in storage.list_files(f"{bucket}/work") if "dc002511" in file.uri]
    assert sagemaker.list_models()["Models"] == []
