"""The client plans and the workers work: what the client reads does not grow with the data."""

import gzip
import io
import json
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sparsewire as sw
from sparsewire import storage
from sparsewire.image.context import image_tag
from sparsewire.jobs.runners.lookup import choose_runner
from support.jobs import answers, assert_answers, numbered, write_parts
from support.reviews import Reviews
from support.service import THREAD_NAME, keys, push_image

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
def uncounted(monkeypatch):
    """Every input counts as too large to read before the launch."""
    monkeypatch.setattr("sparsewire.jobs.inputs.record_stream.AFFORDABLE_BYTES", 0)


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
    receipts = [uri for uri in keys(job.folder) if "/receipts-" in uri]
    assert len({json.loads(storage.read_bytes(uri))["worker"] for uri in receipts}) >= 2
    assert service.jobs[0]["TransformInput"]["SplitType"] == "None"


def test_lost_pieces_are_named_and_only_they_are_done_again(service, reviews, bucket):
    reviews.write(f"{bucket}/in")
    service.assign = lambda files, count: [files[::2]]
    job = sw.submit(reviews.archive, f"{bucket}/in", on=service.target(), rehearse=False, **ROLES)
    with pytest.raises(sw.JobError, match=r"shop=north/part-0\.parquet is not all done"):
        job.results()
    assert job.status() == "Failed"
    reviews.check(job.resume().results().to_pandas())
    assert service.scored[1] == service.scored[0][1:2]


@slow
def test_a_file_replaced_before_its_piece_is_read(service, reviews, bucket):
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


def test_a_record_file_replaced_after_the_submission(service, case):
    uris = case.upload(["in/a.rec", "in/b.rec"])
    service.pause_after = 1
    job = case.submit(service.target(), "s3://test-bucket/in/")
    service.paused.wait()
    sw.write(case.X[:200], uris[1], ids=case.ids[200:], overwrite=True)  # as many, the same ids
    service.go_on()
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
    assert "SPARSEWIRE_PIECES" not in service.models[0]["PrimaryContainer"]["Environment"]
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


@pytest.mark.parametrize("in_file", [False, True])
def test_text_is_vectorised_for_an_image_of_the_first_release(service, reviews, tmp_path, in_file):
    on = service.target(image=push_image("py3.12-sklearn1.9.1-3f2a9c01b7de"))
    texts, ids = ["good", None, "bad", "bad good bad"], list("abcd")
    pd.DataFrame({"id": ids, "text": texts}).to_parquet(path := tmp_path / "in.parquet")
    data = path if in_file else texts
    options = {"text_column": "text", "id_column": "id"} if in_file else {"ids": ids}
    with pytest.raises(sw.DataError, match=r"record 1.*the text is missing"):
        sw.submit(reviews.archive, data, on=on, **options)
    found = sw.transform(
        reviews.archive, data, method="decision_function", on_error="mark", on=on, **options
    )
    assert service.jobs[0]["TransformInput"]["SplitType"] == "RecordIO"
    assert found.ids.tolist() == ids and list(found.errors) == [1]
    expected = reviews.model.decision_function([text for text in texts if text])
    assert found.values.compressed().tolist() == expected.ravel().tolist()


def test_an_image_of_the_first_release_gets_only_records(service, case, tmp_path):
    on = service.target(image=push_image("py3.12-sklearn1.9.1-3f2a9c01b7de"))
    frame = pd.DataFrame({"shop": ["north", "south"]})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(frame, [0, 1])
    with pytest.raises(sw.JobError, match=r"earlier sparsewire.*image push"):
        sw.submit(model, frame, on=on)
    assert service.jobs == []
    assert choose_runner(service.target(image=f"any:{image_tag(case.info)}")).obstacle is None
    pd.DataFrame(case.X.toarray()).add_prefix("x").to_parquet(tmp_path / "in.parquet")
    found = case.submit(on, tmp_path / "in.parquet").results()
    assert found.values.tolist() == case.expected.tolist()
    assert service.jobs[0]["TransformInput"]["SplitType"] == "RecordIO"


@pytest.mark.parametrize(("size", "cpus"), [("large", 2), ("12xlarge", 48), ("24xlarge", 96)])
def test_the_payload_leaves_a_request_for_every_core(service, case, capsys, size, cpus):
    case.submit(service.target(instance_type=f"ml.m5.{size}"), dry_run=True)
    job = json.JSONDecoder().raw_decode(capsys.readouterr().out.split("CreateTransformJob:\n")[1])[
        0
    ]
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


@slow
def test_a_first_batch_that_would_take_the_whole_file_is_not_read(
    service, case, bucket, traffic, caplog
):
    frame = pd.DataFrame(np.random.default_rng(0).random((120_000, 40))).add_prefix("x")
    storage.write_bytes(f"{bucket}/in.parquet", frame.to_parquet())
    sw.submit(case.archive, f"{bucket}/in.parquet", on=service.target(), dry_run=True)
    assert sum(traffic.bytes.values()) < 20 * MB < 32 * MB < frame.memory_usage().sum()
    assert "Only the model's start" in caplog.text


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
    from sparsewire.jobs.outputs import row_counts

    counted, iter_runs = [], row_counts.framing.iter_runs
    spy = type("Spy", (), {"iter_runs": lambda *given: counted.append(1) or iter_runs(*given)})
    monkeypatch.setattr(row_counts, "framing", spy)
    case.upload([f"in/{name}" for name in names])
    job = case.submit(service.target(), "s3://test-bucket/in/")
    assert "2 shards" in repr(job)
    case.check(job.results())
    assert "400 rows" in repr(job) and bool(counted) == reads
    assert service.jobs[0]["TransformInput"]["SplitType"] in ("RecordIO", "TFRecord")


@pytest.mark.parametrize("lost", ["request", pytest.param("answer", marks=slow)])
def test_replies_that_do_not_add_up_to_the_file(service, toy, bucket, uncounted, lost):
    from sparsewire.formats.records.framing import record_ends

    sw.write(numbered(30_000), f"{bucket}/in.rec")
    job = sw.submit(toy, f"{bucket}/in.rec", on=service.target(max_payload_mb=1), rehearse=False)
    service.join()
    [uri] = keys(service.jobs[0]["TransformOutput"]["S3OutputPath"])
    whole = storage.read_bytes(uri)
    ends = record_ends(whole, "RecordIO")
    first_reply = (record_ends(storage.read_bytes(f"{bucket}/in.rec"), "RecordIO") <= MB).sum()
    assert first_reply < 30_000
    cut = ends[first_reply - 1 if lost == "request" else -2]
    storage.write_bytes(uri, whole[:cut], overwrite=True)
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
def test_large_record_files_of_mixed_compression_go_as_pieces(service, toy, bucket, uncounted):
    sw.write(numbered(20), f"{bucket}/in/a.rec")
    sw.write(numbered(20, 20), f"{bucket}/in/b.rec.gz")
    found = sw.transform(toy, f"{bucket}/in", on=service.target())
    np.testing.assert_array_equal(found.values, answers(40))
    assert "SPARSEWIRE_PIECES" in service.models[0]["PrimaryContainer"]["Environment"]
