"""Nights on moto, by the command, with the service played by the local runner."""

import json
import subprocess
import sys

import joblib
import pytest

import sparsewire as sw
from sparsewire import storage
from support import lakes
from support.jobs import eventually
from support.lakes import as_answers, expected_answers, ticket_model, tickets
from support.service import ROLE


def list_launches():
    return storage.aws.client("sagemaker").list_transform_jobs()["TransformJobSummaries"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "delta", "iceberg"])
def test_five_nights_equal_one_full_run(service, bucket, tmp_path, monkeypatch, kind):
    catalog = kind == "iceberg" and lakes.glue_catalog(monkeypatch, bucket)
    data, output, full = (
        lakes.make_lake(kind, bucket, name, catalog) for name in ("tickets", "scores", "full")
    )
    joblib.dump(ticket_model(), model := tmp_path / "model.joblib")
    target = service.target()

    def start(output, *more):
        words = ["transform", model, data.uri, output.uri, "--partition-by", "dt", *more]
        words += ["--output-format", output.output_format or "iceberg"]
        words += [f"--{name.replace('_', '-')}={value}" for name, value in lakes.OPTIONS.items()]
        words += ["--sagemaker", "--role", ROLE, "--image", target.image, "--no-rehearse"]
        words += ["--workspace", target.workspace]
        command = [sys.executable, "-m", "sparsewire", *map(str, words)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def night():
        with start(output, "--incremental", "mirror", "--json") as process:
            said = process.stdout.read()
        assert process.returncode == 0
        return json.loads(said)["rows"]

    data.add(tickets(range(20), "2026-01-01"))
    assert night() == 20
    data.add(tickets(range(20, 30), "2026-01-02"))
    with start(output, "--incremental", "mirror") as killed:
        eventually(lambda: len(list_launches()) == 2)
        killed.kill()
    data.add(tickets(range(30, 37), "2026-01-03"))
    data.add(tickets(range(37, 40), "2026-01-01"))  # a late file
    assert night() in (20, 10)
    assert (night(), len(list_launches())) == (0, 3)
    data.add(tickets(range(40, 45), "2026-01-05"))
    assert night() == 5
    with start(full) as process:
        assert process.wait() == 0
    expected = expected_answers(data.rows.values())
    assert as_answers(output.read()) == as_answers(full.read()) == expected
    assert (
        as_answers(lakes.read_with_duckdb(output.list_files(), tmp_path, hive=not catalog))
        == expected
    )
    if catalog:  # what Athena needs of Glue
        described = storage.aws.client("glue").get_table(DatabaseName="db", Name="scores")["Table"]
        assert described["Parameters"]["table_type"].upper() == "ICEBERG"
        assert described["Parameters"]["metadata_location"] == output.table.metadata_location
        columns = {each["Name"]: each["Type"] for each in described["StorageDescriptor"]["Columns"]}
        assert columns.items() >= {"id": "bigint", "dt": "string", "score_bug": "double"}.items()
        assert output.table.format_version == 2 and output.table.name_mapping()


def test_a_night_reads_no_old_file_but_one(service, bucket, site, monkeypatch):
    from botocore.client import BaseClient

    data, output = lakes.Folder(f"{bucket}/tickets"), lakes.Folder(f"{bucket}/scores")
    for number in range(4):
        data.add(tickets([number], str(number)))
    options = {"on": service.target(), "rehearse": False}
    site.score(data, output, **options)
    first, *old = (storage.split_bucket(uri)[1] for uri in data.list_files() + output.list_files())
    s3, place = storage.aws.client("s3"), {"Bucket": "test-bucket", "Key": old[0]}
    s3.copy_object(**place, CopySource=place, StorageClass="GLACIER")
    data.add(tickets([9], "9"))
    touched, make_call = [], BaseClient._make_api_call

    def spied(self, operation, request):
        touched.append(request.get("Key"))
        return make_call(self, operation, request)

    monkeypatch.setattr(BaseClient, "_make_api_call", spied)
    job = site.submit(data, output, **options)
    assert len(sw.Job.attach(job.folder).results()) == 1
    assert first in touched and not set(touched) & set(old)
    touched.clear()
    assert len(site.score(data, output, **options)) == 0
    assert len(list_launches()) == 2 and not [key for key in touched if "/model-" in str(key)]
    assert as_answers(output.read())[-1][0] == 9
