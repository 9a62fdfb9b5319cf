"""Where AWS's documentation is silent or at odds with itself, every reading gives the answers."""

import gzip
import json

import numpy as np
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.aws.logs import parse_failures
from sparsewire.jobs.local import batch
from support.service import keys

pytestmark = pytest.mark.slow

OUTPUT_NAMES = {
    "relative to the prefix": lambda relative, key: f"{relative}.out",
    "the whole key": lambda relative, key: f"{key}.out",
    "in a subfolder": lambda relative, key: f"0f3a/{relative}.out",
    "without .gz": lambda relative, key: f"{relative.removesuffix('.gz')}.out",
}


@pytest.mark.parametrize("naming", OUTPUT_NAMES)
def test_output_keys_of_a_manifest_job(service, case, naming):
    service.output_name = OUTPUT_NAMES[naming]
    uris = case.upload([f"in/day/{name}.rec.gz" for name in "abc"])
    for empty in ("in/day/", "in/day/_SUCCESS", "in/day/d.rec.gz"):
        storage.aws.client("s3").put_object(Bucket="test-bucket", Key=empty, Body=b"")
    job = case.submit(service.target(), "s3://test-bucket/in/day", "s3://test-bucket/out/")
    assert job.results().values.tolist() == case.expected.tolist()
    assert service.scored == [uris]  # what SageMaker does with empty objects never matters
    assert keys("s3://test-bucket/out/") == [f"s3://test-bucket/out/{n}.rec.gz.out" for n in "abc"]


def test_the_replies_to_one_file_are_not_taken_for_those_to_its_namesake(service, case, uncounted):
    uris = ["s3://test-bucket/in/a.rec", "s3://test-bucket/in/a.rec.gz"]
    for uri, rows in zip(uris, (case.X[:200], case.X[200:]), strict=True):
        storage.write_bytes(uri, gzip.compress(sw.encode(rows)))
    service.fail = lambda uri: uri == uris[1] and "no"
    job = case.submit(service.target(), "s3://test-bucket/in/")
    service.join()
    service.fail = lambda uri: None
    np.testing.assert_array_equal(job.resume().results().values, case.expected)


def test_completed_without_output_is_not_a_success(service, case):
    case.upload(["in/a.rec", "in/b.rec"])
    storage.write_bytes("s3://test-bucket/in/_SUCCESS", b"")
    service.manifest_jobs_write = False
    with pytest.raises(sw.JobError, match=r"a\.rec"):
        case.submit(service.target(), "s3://test-bucket/in/").results()


def test_gzip_input_may_give_gzip_output(service, case):
    service.gzip_output = True
    case.upload(["in/a.rec.gz", "in/b.rec.gz"])
    case.check(case.submit(service.target(), "s3://test-bucket/in/").results())


def test_single_records_may_keep_their_frames(service, case, monkeypatch):
    split = batch._split_into_records
    monkeypatch.setattr(batch, "_split_into_records", lambda chunk, _: split(chunk, "Line"))
    case.check(case.submit(service.target(strategy="SingleRecord")).results())


# The last is a limit that counts only the 20 bytes inside each 28-byte record.
@pytest.mark.parametrize("megabyte", [10**6, 2**20, 2**20 * 28 // 20])
def test_the_size_of_a_megabyte(service, case, monkeypatch, megabyte):
    monkeypatch.setattr(batch, "MB", megabyte)
    X = case.X[np.arange(40_000) % 400]
    storage.write_bytes("s3://test-bucket/in.rec", body := sw.encode(X))
    assert len(body) > 1.5 * megabyte
    job = case.submit(service.target(max_payload_mb=1), "s3://test-bucket/in.rec")
    np.testing.assert_array_equal(job.results().values, case.model.predict(X))


def test_one_instance_may_get_every_file_in_any_order(service, case):
    service.assign = lambda files, count: [files[::-1]]
    case.check(case.submit(service.target(instance_count=3)).results())


def test_any_request_may_be_sent_again(service, case, monkeypatch):
    post = batch._post

    def twice(*arguments):
        post(*arguments).close()
        return post(*arguments)

    monkeypatch.setattr(batch, "_post", twice)
    case.check(case.submit(service.target()).results())


def test_no_variable_is_set_on_both_the_model_and_the_job(service, case):
    job = case.submit(service.target(), method="decision_function", environment={"MINE": "1"})
    np.testing.assert_allclose(job.results().values, case.model.decision_function(case.X), 1e-6)
    of_model = service.models[0]["PrimaryContainer"]["Environment"]
    assert of_model["MINE"] == "1"
    assert not set(of_model) & set(service.jobs[0]["Environment"])


def test_the_service_may_log_to_any_stream(service, case):
    service.data_log = ""
    service.fail = lambda uri: (
        uri.endswith("00003.rec") and json.dumps({"error": "the worker ran dry"})
    )
    with pytest.raises(sw.JobError, match="the worker ran dry"):
        case.submit(service.target()).wait()


def test_a_job_may_give_up_before_it_has_tried_every_file(service, case):
    service.assign = lambda files, count: [files[-1:]]
    service.fail = lambda uri: json.dumps({"error": "the worker ran dry"})
    with pytest.raises(sw.JobError, match=r"Task 3, .*: the worker ran dry"):
        case.submit(service.target()).wait()


def test_retries_and_neighbours_in_the_log():
    reply = '{"error": "second"}'
    lines = [
        "b/in/a.rec: ClientError: 400",
        "b/in/a.rec: ",
        "b/in/a.rec: Message:",
        'b/in/a.rec: {"error": "first"}',
        f"b/in/a.rec: {reply}",
        'b/in/a.rec2: {"error": "another file"}',
        *["b/in/c.rec: Unable to get response from algorithm"] * 2,
    ]
    assert parse_failures(
        f"2026-01-02T03:04:05.678:[sagemaker logs]: {line}" for line in lines
    ) == {
        "s3://b/in/a.rec": reply,
        "s3://b/in/a.rec2": '{"error": "another file"}',
        "s3://b/in/c.rec": "Unable to get response from algorithm",
    }
