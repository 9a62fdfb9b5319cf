import gzip
import os
import threading
import time
from functools import partial

import boto3
import numpy as np
import pytest
from botocore.credentials import RefreshableCredentials
from botocore.stub import Stubber

import sparsewire as sw
from sparsewire import storage
from sparsewire.storage import remote, s3
from support.common import assert_same_matrix, random_csr
from support.faults import faulty_proxy, faulty_s3
from support.stores import names

DATA = np.random.default_rng(0).bytes(5 * 2**20)


@pytest.fixture
def proxy(aws, bucket, monkeypatch):
    """S3 behind a proxy, with small parts, and no pauses between attempts."""
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(storage.aws, "LONGEST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(s3, "PART_BYTES", 2**20)
    with faulty_s3(aws, monkeypatch) as proxy:
        yield proxy


def unfinished_uploads():
    return boto3.Session().client("s3").list_multipart_uploads(Bucket="test-bucket").get("Uploads")


@pytest.mark.parametrize("fault", [500, 503, "lost"])
@pytest.mark.parametrize(
    ("size", "method", "path"),
    [(9, "PUT", ""), (None, "PUT", "partNumber=2"), (None, "POST", "uploadId")],
)
def test_an_upload_survives_passing_faults(bucket, proxy, fault, size, method, path):
    proxy.inject(fault, method, path, times=2)
    storage.write_bytes(f"{bucket}/a", DATA[:size])
    assert proxy.injected == [fault] * 2
    assert storage.read_bytes(f"{bucket}/a") == DATA[:size]
    assert not unfinished_uploads()


@pytest.mark.parametrize("path", ["partNumber=1", "partNumber=5", "a?uploadId"])
def test_an_upload_that_keeps_failing_is_aborted(bucket, proxy, path):
    proxy.inject(503, "PUT" if "part" in path else "POST", path, times=None)
    with pytest.raises(storage.StorageError, match=r"cannot write s3://test-bucket/a: .*SlowDown"):
        storage.write_bytes(f"{bucket}/a", DATA)
    assert names(bucket) == [] and not unfinished_uploads()


def test_a_swallowed_failure_cannot_be_committed(bucket, proxy):
    proxy.inject(500, "PUT", "partNumber=1", times=None)
    with (
        pytest.raises(OSError, match="a write to it failed"),
        storage.atomic_write(f"{bucket}/a") as stream,
    ):
        with pytest.raises(OSError, match="InternalError"):
            stream.write(DATA)
        proxy.heal()
    assert names(bucket) == []


def test_parts_go_in_parallel_and_hold_the_writer_back(bucket, proxy, monkeypatch):
    together, send_part = threading.Barrier(s3.PARTS_IN_FLIGHT + 1), s3.Upload._send_part

    def held(upload, number, body):
        if number <= s3.PARTS_IN_FLIGHT:
            together.wait(60)
        return send_part(upload, number, body)

    def watch():
        while together.n_waiting < s3.PARTS_IN_FLIGHT and not together.broken:
            time.sleep(0.01)
        time.sleep(0.2)
        taken.append(stream.tell())
        together.wait(60)

    monkeypatch.setattr(s3.Upload, "_send_part", held)
    taken = []
    with storage.atomic_write(f"{bucket}/a") as stream:
        threading.Thread(target=watch).start()
        stream.writelines([DATA[: 2**20]] * 10)
    assert taken[0] <= (s3.PARTS_IN_FLIGHT + 1) * 2**20
    assert storage.read_bytes(f"{bucket}/a") == DATA[: 2**20] * 10


def test_parts_grow_so_that_there_are_never_too_many(bucket, proxy, monkeypatch):
    monkeypatch.setattr(s3, "PARTS_PER_DOUBLING", 1)
    storage.write_bytes(f"{bucket}/a", DATA)
    assert storage.stat(f"{bucket}/a").etag.endswith("-3")
    assert storage.read_bytes(f"{bucket}/a") == DATA


@pytest.mark.parametrize("size", [9, None])
def test_kms_key(bucket, proxy, size):
    storage.write_bytes(f"{bucket}/a", DATA[:size], kms_key="my-key")
    storage.copy(f"{bucket}/a", f"{bucket}/b", overwrite=True, kms_key="other-key")
    head = storage.aws.client("s3").head_object
    keys = [head(Bucket="test-bucket", Key=key)["SSEKMSKeyId"] for key in "ab"]
    assert keys == ["my-key", "other-key"]


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
def test_a_read_resumes_where_it_was_cut(bucket, proxy, pack):
    storage.write_bytes(f"{bucket}/a", pack(DATA))
    proxy.inject(503, "GET", times=2)
    proxy.inject("cut", "GET", times=8)
    with storage.open_read(f"{bucket}/a") as stream:
        assert stream.read() == DATA
    assert proxy.injected.count("cut") == 8
    ranges = [request.headers["Range"] for request in proxy.requests if request.method == "GET"]
    assert int(ranges[-1].removeprefix("bytes=").partition("-")[0]) > len(DATA) // 2


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "connection dropped"), (500, "InternalError")]
)
def test_a_read_that_keeps_failing_is_an_error(bucket, proxy, fault, message):
    sw.write(random_csr(), f"{bucket}/a.rec")
    proxy.inject(fault, "GET", times=None)
    with pytest.raises(storage.StorageError, match=message):
        sw.read(f"{bucket}/a.rec")


def test_a_read_never_joins_two_versions(bucket, proxy):
    storage.write_bytes(f"{bucket}/a", DATA)
    proxy.inject("cut", "GET")
    with storage.open_raw(f"{bucket}/a") as stream:
        stream.read(1)
        storage.write_bytes(f"{bucket}/a", DATA[::-1], overwrite=True)
        with pytest.raises(storage.StorageError, match="replaced or removed"):
            stream.read()


def test_a_cut_listing_is_retried(bucket, proxy):
    sw.write(random_csr(), f"{bucket}/out", shards=3)
    proxy.inject("cut", "GET", "list-type", times=2)
    assert_same_matrix(sw.read(f"{bucket}/out").X, random_csr())
    assert proxy.injected == ["cut"] * 2


@pytest.mark.parametrize("cleanup_fails", [False, True])
def test_s3_fails_in_the_middle_of_a_set(bucket, proxy, cleanup_fails):
    old = sw.write(random_csr(), f"{bucket}/out", shards=2)
    proxy.inject(500, "PUT", times=None, after=2)
    proxy.inject(500, "POST", "delete", times=None if cleanup_fails else 0)
    with pytest.raises(storage.StorageError, match="cannot write"):
        sw.write(random_csr(seed=1), f"{bucket}/out", shards=4, overwrite=True)
    proxy.heal()
    assert [file.uri for file in storage.list_inputs(f"{bucket}/out")] == old
    assert len(names(bucket)) == 2 + 2 * cleanup_fails
    sw.write(random_csr(seed=1), f"{bucket}/out", shards=4, overwrite=True)
    assert_same_matrix(sw.read(f"{bucket}/out").X, random_csr(seed=1))


def test_a_policy_that_covers_only_what_is_below_a_prefix(bucket, proxy):
    proxy.inject(403, "HEAD")
    written = sw.write(random_csr(), f"{bucket}/out", shards=2)
    assert proxy.injected == [403]
    proxy.inject(403, "HEAD", times=None)
    assert [file.uri for file in storage.list_inputs(f"{bucket}/out")] == written
    with pytest.raises(PermissionError, match="credentials"):
        storage.list_inputs(f"{bucket}/other")


def test_a_missing_bucket(aws):
    for attempt in (sw.read, lambda uri: sw.write(random_csr(), uri)):
        with pytest.raises(FileNotFoundError, match="NoSuchBucket"):
            attempt("s3://no-bucket/a.rec")


def test_profile_region_and_endpoint_follow_boto3(aws, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    with faulty_proxy(aws) as proxy:
        (tmp_path / "config").write_text(
            f"[profile mine]\nregion=eu-west-1\nendpoint_url={proxy.url}\n"
            "aws_access_key_id=from-profile\naws_secret_access_key=testing\n"
        )
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION", "ENDPOINT_URL"):
            monkeypatch.delenv(f"AWS_{name}")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_PROFILE", "mine")
        assert storage.aws.client("s3").meta.endpoint_url == proxy.url
        storage.list_files(bucket)
        with storage.aws.using(boto3.Session("given", "testing")), storage.aws.using(None):
            storage.list_files(bucket)
    first, second = (request.headers["Authorization"] for request in proxy.requests)
    assert "from-profile/" in first and "/eu-west-1/" in first and "given/" in second


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_client_of_its_own(aws):
    client = storage.aws.client("s3")
    assert storage.aws.client("s3") is client
    if not (child := os.fork()):
        os._exit(int(storage.aws._client.cache_info().currsize))
    assert os.waitpid(child, 0)[1] == 0


def test_a_small_object_is_fetched_once(bucket, proxy):
    storage.write_bytes(f"{bucket}/a", gzip.compress(b"small"))
    proxy.requests.clear()
    with storage.open_read(f"{bucket}/a") as stream:
        assert stream.read() == b"small"
    assert [request.method for request in proxy.requests] == ["HEAD", "GET"]


@pytest.mark.parametrize("code", ["ExpiredToken", "TokenRefreshRequired"])
def test_expired_credentials_are_named_though_a_head_has_no_body(bucket, proxy, code):
    proxy.inject((400, code), times=None)
    uri = f"{bucket}/a.rec"
    for attempt in (sw.read, storage.list_files, storage.remove, partial(sw.write, random_csr())):
        with pytest.raises(storage.StorageError, match=f"{code}.*credentials have expired. Renew"):
            attempt(uri)
    with pytest.raises(storage.StorageError, match="credentials have expired"):
        storage.copy(uri, f"{bucket}/b", overwrite=True)


def test_credentials_that_are_renewed_as_expired(bucket):
    stale = {"access_key": "a", "secret_key": "b", "token": "c", "expiry_time": "2001-01-01T00:00Z"}
    session = boto3.Session()
    renewable = RefreshableCredentials.create_from_metadata(stale, lambda: stale, "test")
    session._session._credentials = renewable
    with storage.aws.using(session), pytest.raises(storage.StorageError, match="have expired"):
        storage.stat(f"{bucket}/a")


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("InvalidObjectState", "archived. Restore"),
        ("RequestTimeTooSkewed", "clock is wrong"),
        ("InvalidAccessKeyId", "does not accept your credentials"),
    ],
)
def test_a_403_that_no_policy_would_mend(bucket, proxy, code, remedy):
    storage.write_bytes(f"{bucket}/a", b"a")
    proxy.inject((403, code), "GET", times=None)
    with pytest.raises(storage.StorageError, match=remedy):
        storage.read_bytes(f"{bucket}/a")


CONFLICT = (409, "ConditionalRequestConflict")


def test_a_put_is_retried_after_a_conflict(bucket, proxy):
    proxy.inject(CONFLICT, "PUT", times=2)
    storage.write_bytes(f"{bucket}/a", b"ours")
    assert (proxy.injected, storage.read_bytes(f"{bucket}/a")) == ([CONFLICT] * 2, b"ours")


@pytest.mark.parametrize(("size", "method", "path"), [(9, "PUT", ""), (None, "POST", "uploadId")])
@pytest.mark.parametrize("rival", [False, True])
def test_a_conflict_says_exists_only_if_it_does(bucket, proxy, size, method, path, rival):
    with pytest.raises(storage.StorageError) as caught, storage.atomic_write(f"{bucket}/a") as out:
        out.write(DATA[:size])
        if rival:
            storage.write_bytes(f"{bucket}/a", b"theirs")
        proxy.inject(CONFLICT, method, path, times=None)
    assert ("already exists" if rival else "Write it again") in str(caught.value)
    assert (names(bucket), unfinished_uploads()) == (["a"] * rival, None)


@pytest.mark.parametrize("kind", ["GLACIER", "DEEP_ARCHIVE"])
def test_an_archived_input_is_refused_at_the_listing(bucket, kind):
    client = storage.aws.client("s3")
    for key, stored_as in {"a.csv": "GLACIER_IR", "b.csv": kind, "_SUCCESS": kind}.items():
        client.put_object(Bucket="test-bucket", Key=f"in/{key}", Body=b"1", StorageClass=stored_as)
    for name in ("in/", "in/*.csv", "in/b.csv"):
        with pytest.raises(storage.StorageError, match=r"in/b\.csv is archived.*Restore"):
            storage.list_inputs(f"{bucket}/{name}")
    assert len(storage.list_inputs(f"{bucket}/in/a*")) == 1
    with pytest.raises(storage.StorageError, match="archived") as raised:
        storage.read_bytes(f"{bucket}/in/b.csv")
    assert not isinstance(raised.value, storage.Denied)  # which a worker blames on its role

    client.restore_object(Bucket="test-bucket", Key="in/b.csv", RestoreRequest={"Days": 1})
    assert [storage.read_bytes(file) for file in storage.list_inputs(f"{bucket}/in/")] == [b"1"] * 2


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_copy_leaves_the_tags_behind(bucket, monkeypatch, in_parts):
    monkeypatch.setattr(s3, "COPY_BYTES", 2 if in_parts else 100)
    client, made = storage.aws.client("s3"), []
    client.put_object(Bucket="test-bucket", Key="a", Body=b"abc", Tagging="team=search")
    make_call = client._make_api_call
    monkeypatch.setattr(
        client, "_make_api_call", lambda *call: made.append(call) or make_call(*call)
    )
    storage.copy(f"{bucket}/a", f"{bucket}/b", overwrite=True)
    assert not [name for name, _ in made if "Tagging" in name or "Annotation" in name]
    assert client.get_object_tagging(Bucket="test-bucket", Key="b")["TagSet"] == []
    assert storage.read_bytes(f"{bucket}/b") == b"abc"


def test_an_access_points_arn_is_refused_by_name(aws):
    for name in ("rows/", "rows/a.csv"):
        with pytest.raises(ValueError, match="access point's alias"):
            storage.list_inputs(f"s3://arn:aws:s3:us-east-1:123456789012:accesspoint/ours/{name}")


def test_a_directory_bucket_is_listed_by_folder(aws):
    name = "rows--use1-az4--x-s3"
    items = [{"Key": f"in/{key}", "Size": 1, "ETag": '"1"'} for key in ("b-2", "a", "b-1")]
    with Stubber(storage.aws.client("s3")) as stubber:
        stubber.add_response(
            "list_objects_v2", {"Contents": items}, {"Bucket": name, "Prefix": "in/"}
        )
        found = storage.files.scan(f"s3://{name}/in/b-", recursive=True)
    assert [storage.basename(file.uri) for file in found] == ["b-1", "b-2"]


def test_a_denial_may_come_from_a_requester_pays_bucket(bucket, proxy):
    proxy.inject((403, "AccessDenied"), "GET", times=None)
    with pytest.raises(storage.Denied, match="requester-pays"):
        storage.list_inputs(f"{bucket}/in/")
