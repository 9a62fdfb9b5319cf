"""The client plans and the workers work: what the client reads does not grow with the data."""

import gzip
import io
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.jobs import receive
from sparsewire.results.frames import ReplyEnd, encode_end, encode_table, read_frames
from sparsewire.worker import cutting
from support.cli import plan_as_json
from support.jobs import answers, assert_answers, numbered, write_parts
from support.reviews import Reviews
from support.service import THREAD_NAME, keys

ROLES = {"id_column": "review_id", "keep": ["shop", "date"], "text_column": "text"}
MB = 2**20
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    return Reviews(tmp_path_factory.mktemp("reviews"))


class Traffic:
    """The client's requests for each key, and the bytes that its GETs ask for."""

    def __init__(self):
        self.requests, self.bytes = Counter(), Counter()

    def under(self, folder, counts="bytes"):
        return [n for key, n in getattr(self, counts).items() if key.startswith(folder)]


@pytest.fixture
def traffic(monkeypatch):
    from botocore.client import BaseClient

    seen, make_call = Traffic(), BaseClient._make_api_call

    def counted(self, operation, request):
        reply = make_call(self, operation, request)
        if "Key" in request and threading.current_thread().name != THREAD_NAME:
            seen.requests[request["Key"]] += 1
            seen.bytes[request["Key"]] += reply["ContentLength"] if operation == "GetObject" else 0
        return reply

    monkeypatch.setattr(BaseClient, "_make_api_call", counted)
    return seen


@pytest.fixture
def task_per_file(monkeypatch):
    """The three files of reviews are small enough to share one task otherwise."""
    monkeypatch.setattr(cutting, "choose_task_bytes", lambda total, *rest: total // 2)


def test_two_servers_turn_a_partitioned_table_into_a_table(service, reviews, bucket, traffic):
    noise = np.random.default_rng(0)
    reviews.write(f"{bucket}/in", photo=[noise.bytes(120_000) for _ in reviews.expected])
    assert sum(file.size for file in storage.list_files(f"{bucket}/in")) > 32 * MB
    service.server_per_instance = True
    service.assign = lambda files, count: [files[:2:-1], files[:4]]  # uneven, and one done twice
    traffic.requests.clear()

    on = service.target(instance_count=2)
    job = sw.submit(
        reviews.archive, f"{bucket}/in", f"{bucket}/out/", output_format="parquet", on=on, **ROLES
    )
    assert len(job.results()) == 300

    assert sum(traffic.bytes.values()) < MB and sum(traffic.under("out/part")) == 0
    # The first file is also rehearsed, and the largest is measured for the estimate.
    assert min(traffic.under("in/shop", "requests")) <= 4
    parts = [pq.read_table(io.BytesIO(storage.read_bytes(uri))) for uri in keys(f"{bucket}/out/")]
    assert len(parts) > 6 and len({part.schema for part in parts}) == 1
    reviews.check(pd.concat(part.to_pandas() for part in parts))
    assert job.summary()["time"]["workers"] >= 2
    assert service.jobs[0]["TransformInput"]["SplitType"] == "None"


def test_lost_tasks_are_named_and_only_they_are_done_again(service, reviews, bucket, task_per_file):
    reviews.write(f"{bucket}/in")
    service.assign = lambda files, count: [files[::2]]
    job = sw.submit(reviews.archive, f"{bucket}/in", on=service.target(), rehearse=False, **ROLES)
    with pytest.raises(sw.JobError, match=r"shop=north/part-0\.parquet, is missing"):
        job.results()
    assert job.status() == "Failed"
    reviews.check(job.resume().results().to_pandas())
    assert service.scored[1] == service.scored[0][1:2]


@slow
def test_a_file_replaced_before_its_task_is_read(service, reviews, bucket, task_per_file):
    reviews.write(f"{bucket}/in")
    service.pause_after = 1
    job = sw.submit(reviews.archive, f"{bucket}/in", on=service.target(), rehearse=False, **ROLES)
    service.paused.wait()
    first, _, last = keys(f"{bucket}/in")
    storage.copy(first, last, overwrite=True)
    service.go_on()
    with pytest.raises(sw.JobError, match=f"{last} was changed"):
        job.results()
    with pytest.raises(sw.JobError, match="its input has changed"):
        job.resume()


def test_a_record_file_replaced_during_the_job_and_again_after_it(service, case):
    uris = case.upload(["in/a.rec", "in/b.rec"])
    service.pause_after = 1
    job = case.submit(service.target(), "s3://test-bucket/in/")
    service.paused.wait()
    sw.write(case.X[:200], uris[1], ids=case.ids[200:], overwrite=True)  # as many, the same ids
    service.go_on()
    service.join()
    sw.write(case.X[100:300], uris[1], ids=case.ids[200:], overwrite=True)  # S3 dates only this one
    with pytest.raises(sw.JobError, match=f"{uris[1]} changed while job"):
        job.results()


@slow
def test_local_files_are_copied_and_errors_name_the_originals(service, reviews, tmp_path):
    reviews.write(tmp_path / "in", text=reviews.frame.text.mask(reviews.frame.index == 207))
    options = {"on": service.target(kms_key="alias/mine"), **ROLES}
    with pytest.raises(sw.DataError) as caught:
        sw.transform(reviews.archive, tmp_path / "in", **options)
    assert caught.value.source == f"{tmp_path}/in/shop=west/part-0.parquet"
    assert caught.value.record == 7

    out = tmp_path / "out"
    sw.transform(
        reviews.archive, tmp_path / "in", out, output_format="parquet", on_error="mark", **options
    )
    table = pd.read_parquet(out)
    assert table.index[table.error.notna()].tolist() == [207]
    assert table.shop.tolist() == reviews.frame.shop.tolist()


def test_network_isolation_stages_parquet_requests(service, reviews, bucket, caplog):
    reviews.write(f"{bucket}/in")
    on = service.target(network_isolation=True)
    sw.transform(
        reviews.archive, f"{bucket}/in", f"{bucket}/out/", output_format="parquet", on=on, **ROLES
    )
    assert "network isolation" in caplog.text
    assert service.jobs[0]["TransformInput"]["ContentType"] == "application/x-parquet"
    assert "SPARSEWIRE_TASKS" not in service.models[0]["PrimaryContainer"]["Environment"]
    parts = (io.BytesIO(storage.read_bytes(uri)) for uri in keys(f"{bucket}/out/"))
    reviews.check(pd.concat(map(pd.read_parquet, parts)))


@slow
def test_a_row_that_the_client_cannot_read_is_marked_in_a_staged_table(service, reviews, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n1,good\n2,bad,bad\n3,bad\n")
    on = service.target(network_isolation=True)
    found = sw.transform(
        reviews.archive, tmp_path / "in.csv", id_column="id", on_error="mark", on=on
    )
    assert list(found.errors) == [1] and "in.csv, record 1" in found.errors[1]
    assert found.values.compressed().tolist() == reviews.model.predict(["good", "bad"]).tolist()


@pytest.mark.parametrize(("size", "cpus"), [("large", 2), ("12xlarge", 48), ("24xlarge", 96)])
def test_the_payload_leaves_a_request_for_every_core(service, case, size, cpus):
    [data] = case.upload(["in.rec"])
    flags = [*service.flags, "--instance-type", f"ml.m5.{size}", "--no-rehearse"]
    job = plan_as_json(case.archive, data, *flags)["requests"]["CreateTransformJob"]
    assert job["MaxPayloadInMB"] == min(6, 100 // cpus)


@pytest.mark.parametrize("format", ["rec", "rec.gz", "csv", "jsonl", "libsvm", "npy"])
@slow
def test_planning_reads_a_bounded_amount(service, toy, bucket, traffic, format):
    block = {
        "rec": sw.encode(numbered(1000)),
        "csv": b"1,0,0,0,0,0\n" * 1000,
        "jsonl": b"[1,0,0,0,0,0]\n" * 1000,
        "libsvm": b"0 0:1 5:2\n" * 1000,
        "npy": bytes(48_000),
    }[format.removesuffix(".gz")]
    body = block * (10 * MB // len(block))
    if format == "npy":
        np.save(out := io.BytesIO(), np.frombuffer(body).reshape(-1, 6))
        body = out.getvalue()
    for number in range(6):
        packed = gzip.compress(body, 0) if format.endswith("gz") else body
        storage.write_bytes(f"{bucket}/in/{number}.{format}", packed)
    traffic.requests.clear()
    options = {"csv": {"header": 0}, "libsvm": {"index_base": 0, "n_features": 6}}.get(format, {})

    sw.submit(toy, f"{bucket}/in/", on=service.target(), dry_run=True, **options)

    assert sum(traffic.bytes.values()) < 20 * MB
    assert max(traffic.requests[f"in/{number}.{format}"] for number in range(1, 6)) <= 4


@pytest.mark.parametrize("flags", [(), ("--batch-size", "all")])
def test_a_dry_run_does_not_download_what_the_job_would_stage(
    service, toy, traffic, monkeypatch, flags
):
    monkeypatch.setattr(cutting, "AFFORDABLE_BYTES", MB)
    for number in range(4):
        storage.write_bytes(f"s3://test-bucket/in/{number}.csv", b"1,0,0,0,0,0\n" * 100_000)
    given = [*service.flags, "--network-isolation", "--header", 0, "--no-rehearse", *flags]
    plan = plan_as_json(toy, "s3://test-bucket/in/", *given)["plan"]
    assert (plan["bytes"], plan["rows"], plan["tasks"]) == (4_800_000, None, 1 if flags else 4)
    assert sum(traffic.bytes.values()) < 2 * MB


@slow
def test_a_first_batch_that_would_take_the_whole_file_is_not_read(
    service, case, bucket, traffic, caplog
):
    frame = pd.DataFrame(np.random.default_rng(0).random((120_000, 40))).add_prefix("x")
    storage.write_bytes(f"{bucket}/in.parquet", frame.to_parquet())
    sw.submit(case.archive, f"{bucket}/in.parquet", on=service.target(), dry_run=True)
    assert sum(traffic.bytes.values()) < 20 * MB < 32 * MB < frame.memory_usage().sum()
    assert "rehearsal only loads the model" in caplog.text


@pytest.mark.parametrize(
    ("names", "reads"),
    [
        (["a.rec", "b.rec"], False),
        pytest.param(["dt=1/p.tfrecord", "dt=2/p.tfrecord"], False, marks=slow),
        (["a.rec.gz", "b.rec.gz"], True),
    ],
)
def test_large_record_files_are_counted_after_the_launch(
    service, case, uncounted, monkeypatch, names, reads
):
    counted, count = [], receive.count_records
    monkeypatch.setattr(receive, "count_records", lambda *given: counted.append(1) or count(*given))
    case.upload([f"in/{name}" for name in names])
    job = case.submit(service.target(), "s3://test-bucket/in/")
    assert "2 tasks" in repr(job)
    case.check(job.results())
    assert "400 rows" in repr(job) and bool(counted) == reads
    assert service.jobs[0]["TransformInput"]["SplitType"] in ("RecordIO", "TFRecord")


@pytest.mark.parametrize("lost", ["request", pytest.param("answer", marks=slow)])
def test_replies_that_do_not_add_up_to_the_file(service, toy, bucket, uncounted, lost):
    sw.write(numbered(30_000), f"{bucket}/in.rec")
    job = sw.submit(toy, f"{bucket}/in.rec", on=service.target(max_payload_mb=1), rehearse=False)
    service.join()
    [uri] = keys(service.jobs[0]["TransformOutput"]["S3OutputPath"])
    frames = list(read_frames(io.BytesIO(storage.read_bytes(uri))))
    first_end, _, *_ = (n for n, frame in enumerate(frames) if isinstance(frame, ReplyEnd))
    frames = frames[: first_end + 1] if lost == "request" else [frames[0][1:], *frames[1:]]
    encoded = (encode_end(f) if isinstance(f, ReplyEnd) else encode_table(f) for f in frames)
    storage.write_bytes(uri, b"".join(encoded), overwrite=True)
    with pytest.raises(sw.JobError, match="answers for 30,000 rows"):
        job.results()
    assert_answers(job.resume().results(), 30_000)


@slow
def test_a_bad_row_in_an_uncounted_file(service, toy, bucket, uncounted):
    paths = write_parts(f"{bucket}/in", each=200, orders={405: np.nan})
    with pytest.raises(sw.DataError, match="NaN") as caught:
        sw.transform(toy, f"{bucket}/in", on=service.target())
    assert (caught.value.source, caught.value.record) == (paths[2], 5)


@slow
def test_large_record_files_of_mixed_compression_are_read_by_the_workers(
    service, toy, bucket, uncounted
):
    sw.write(numbered(20), f"{bucket}/in/a.rec")
    sw.write(numbered(20, 20), f"{bucket}/in/b.rec.gz")
    found = sw.transform(toy, f"{bucket}/in", on=service.target())
    np.testing.assert_array_equal(found.values, answers(40))
    assert "SPARSEWIRE_TASKS" in service.models[0]["PrimaryContainer"]["Environment"]
