"""A conversion as a job: the instances read the files and write the shards."""

import re

import pytest

import sparsewire as sw
from sparsewire import storage
from support.common import run_cli
from support.service import keys
from support.stores import names


def write_csv(root, name, numbers, last=""):
    lines = "".join(f"{number},0.5\n" for number in numbers)
    storage.write_bytes(f"{root}/in/{name}", f"n,x\n{lines}{last}".encode(), overwrite=True)


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 3000)


def test_a_failed_conversion_names_the_row_and_then_does_only_the_rest(service, bucket, calls):
    write_csv(bucket, "a.csv", range(1000))
    write_csv(bucket, "b.csv", range(1000, 1500), "1500,x\n")
    options = {"on": service.target(instance_count=2), "name": "shards", "format": "lmdb"}
    with pytest.raises(sw.DataError, match=r"in/b\.csv, record 500 "):
        sw.convert(f"{bucket}/in", f"{bucket}/out/", **options)
    with pytest.raises(FileNotFoundError):
        sw.read(f"{bucket}/out")

    write_csv(bucket, "b.csv", range(1000, 1501))
    calls.made.clear()
    files = sw.convert(f"{bucket}/in", f"{bucket}/out/", **options)
    put = [request["Key"] for _, operation, request in calls.made if operation == "PutObject"]
    assert [uri[-6:] for uri in service.scored[-1]] == ["000003", "000004"]
    assert "ModelDataUrl" not in service.models[-1]["PrimaryContainer"]
    assert not [key for key in put if re.match("out/.*part-", key)]  # no row passed through here
    assert names(f"{bucket}/out") == [storage.basename(file) for file in files]
    assert sw.read(f"{bucket}/out").X.toarray()[:, 0].tolist() == list(range(1501))
    job = sw.Job.attach("shards")
    assert job.status() == "Completed"
    with pytest.raises(sw.JobError, match="run that conversion again"):
        job.results()
    run_cli("job", "delete", "shards")
    assert all(name.startswith(("in/", "out/part-")) for name in names(bucket))


def test_a_cut_inside_a_quoted_cell_is_mended(service, bucket, monkeypatch):
    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 100_000)
    ids = [*(f"r{n}" for n in range(20_000)), "r,7\n" * 60_000, "last"]
    text = "id,n\n" + "".join(f'"{id}",{n}\n' for n, id in enumerate(ids))
    storage.write_bytes(f"{bucket}/in.csv", text.encode())
    sw.convert(f"{bucket}/in.csv", f"{bucket}/out/", on=service.target(), id_column="id")
    assert sw.read(f"{bucket}/out").ids.tolist() == ids
    assert len(service.jobs) > 1


def test_local_files_are_copied_for_the_instances(service, bucket, tmp_path):
    write_csv(tmp_path, "a.csv", range(500))
    sw.convert(tmp_path / "in", f"{bucket}/out/", on=service.target(), format="tfrecord")
    assert sw.read(f"{bucket}/out").X.toarray()[:, 0].tolist() == list(range(500))
    assert service.jobs[0]["MaxPayloadInMB"] == 1
    assert not [key for key in keys(service.workspace) if "/data-" in key]


@pytest.mark.parametrize(
    ("dest", "options", "message"),
    [
        ("s3://test-bucket/out.rec", {}, "must be a folder"),
        ("out/", {}, "Give a folder on S3"),
        ("s3://test-bucket/out/", {"network_isolation": True}, "network isolation"),
    ],
)
def test_what_the_instances_cannot_do_is_refused(service, bucket, dest, options, message):
    write_csv(bucket, "a.csv", range(5))
    with pytest.raises(ValueError, match=message):
        sw.convert(f"{bucket}/in", dest, on=service.target(**options))
    assert (service.models, names(bucket)) == ([], ["in/a.csv"])
