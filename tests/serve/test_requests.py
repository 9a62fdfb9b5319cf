"""Request and reply types, and bad requests, against every front. Then HTTP itself."""

import csv
import gzip
import io
import json
import re
import socket
from contextlib import ExitStack, closing
from http.client import HTTPResponse

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire.formats.records import framing
from sparsewire_serve.body import LARGE_BODIES, SMALL_BODY_BYTES
from support.common import random_csr
from support.fronts import FRONTS, serving
from support.server import JSONLINES, RECORDIO, TFRECORD, eventually, model_folder, running

X = random_csr(dtype=np.float64)
IDS = [f'row, "{n:03}"' for n in range(50)]
MODEL = LogisticRegression().fit(X, np.resize(["a", "b,c", "é"], 50))
EXPECTED = MODEL.predict(X).tolist()
MB = 2**20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = model_folder(tmp_path_factory.mktemp("model"), MODEL)
    with running(folder, SPARSEWIRE_INDEX_BASE=1, SAGEMAKER_MAX_PAYLOAD_IN_MB=1) as server:
        yield server


@pytest.fixture(scope="module", params=FRONTS)
def front(request, tmp_path_factory):
    if request.param == "server":
        yield request.getfixturevalue("server")
        return
    folder = tmp_path_factory.mktemp("model")
    with serving(request.param, folder, MODEL, SPARSEWIRE_INDEX_BASE=1) as front:
        yield front


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def built_in_form(row):
    tensor = {"keys": row.indices.tolist(), "shape": [40], "values": row.data.tolist()}
    return json.dumps({"data": {"features": tensor}})


def libsvm(X):
    return written(lambda f: dump_svmlight_file(X, np.zeros(X.shape[0]), f, zero_based=False))


BODIES = {
    RECORDIO: lambda X: sw.encode(X),
    TFRECORD: lambda X: sw.encode(X, "tfrecord"),
    "application/x-tfexample": lambda X: sw.encode(X, "tfrecord"),
    "text/libsvm": libsvm,
    "text/x-libsvm": libsvm,
    "application/x-npz": lambda X: written(lambda f: sp.save_npz(f, X)),
    "application/x-npy": lambda X: written(lambda f: np.save(f, X.toarray())),
    "text/csv": lambda X: written(lambda f: np.savetxt(f, X.toarray(), delimiter=",")),
    "application/json": lambda X: json.dumps(X.toarray().tolist()),
    JSONLINES: lambda X: "\n".join(map(built_in_form, X)),
}


def raw(server, data, *, finish=False, replies=1):
    """The statuses and bodies that answer these very bytes."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as connection:
        connection.sendall(data)
        if finish:
            connection.shutdown(socket.SHUT_WR)
        stream = connection.makefile("rb")
        found = []
        for _ in range(replies):
            response = HTTPResponse(connection)
            response.fp.close()
            response.fp = stream
            response.begin()
            found.append((response.status, stream.read(response.length)))
            response.fp = None
        stream.close()
        return found


def head(framing_header):
    lines = ["POST /invocations HTTP/1.1", "Host: x", f"Content-Type: {RECORDIO}", framing_header]
    return "\r\n".join([*lines, "", ""]).encode()


def test_routes(server):
    assert server.get("/ping").body == b""
    assert server.get("/execution-parameters").json() == {
        "MaxConcurrentTransforms": 1,
        "BatchStrategy": "MULTI_RECORD",
        "MaxPayloadInMB": 1,
    }
    for path, status in (("/invocations", 405), ("/", 404)):
        answer = server.get(path)
        assert answer.status == status
        assert "POST /invocations" in answer.json()["error"]


@pytest.mark.parametrize("kind", BODIES)
def test_each_request_type(front, kind):
    assert front.post(BODIES[kind](X), kind).json() == EXPECTED
    assert front.post(BODIES[kind](X[3]), f"{kind.upper()} ; charset=utf-8").json() == EXPECTED[3:4]
    narrow = front.post(BODIES[kind](sp.hstack([X, X], "csr")), kind)
    assert narrow.status == 400
    assert "40" in narrow.json()["cause"]


@pytest.mark.parametrize(("kind", "split"), [(RECORDIO, "RecordIO"), (TFRECORD, "TFRecord")])
def test_a_bare_record(front, kind, split):
    [body] = framing.payloads(sw.encode(X[5], kind, ids=[5]), split)
    assert front.post(body, kind, JSONLINES).lines() == [{"id": 5, "predicted_label": EXPECTED[5]}]


@pytest.mark.parametrize("kind", [RECORDIO, TFRECORD])
def test_each_reply_type(front, kind):
    def post(accept):
        answer = front.post(sw.encode(X, kind, ids=IDS), kind, accept)
        assert answer.headers["Content-Type"] == accept
        return answer

    pairs = list(map(list, zip(IDS, EXPECTED, strict=True)))
    assert [[line["id"], line["predicted_label"]] for line in post(JSONLINES).lines()] == pairs
    assert list(csv.reader(io.StringIO(post("text/csv").body.decode()))) == pairs
    assert post("application/json").json() == EXPECTED
    assert np.load(io.BytesIO(post("application/x-npy").body)).tolist() == EXPECTED
    predictions = post(RECORDIO).predictions()
    assert (predictions.ids.tolist(), predictions.values.tolist()) == (IDS, EXPECTED)


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("*/*", "application/json"),
        ("TEXT/CSV; charset=utf-8", "text/csv"),
        ("text/*", "text/csv"),
        ("image/png, text/csv, application/json", "text/csv"),
        ("text/csv;q=0.5, application/jsonlines", JSONLINES),
        ("*/*, text/csv", "text/csv"),
        ("text/html, */*; q=.2", "application/json"),
        ("application/json;q=0, */*", JSONLINES),
    ],
)
def test_accept_lists(front, accept, chosen):
    assert front.post(sw.encode(X), accept=accept).headers["Content-Type"] == chosen


def test_unknown_types_get_the_supported_list(front):
    for kind in ("image/png", "recordio"):
        answer = front.post(b"x", kind)
        assert answer.status == 415
        assert all(kind in answer.json()["error"] for kind in BODIES)
    answer = front.post(sw.encode(X), accept="image/png")
    assert answer.status == 406
    assert JSONLINES in answer.json()["error"]


@pytest.mark.parametrize(("kind", "split"), [(RECORDIO, "RecordIO"), (TFRECORD, "TFRecord")])
def test_bad_records_are_located(front, kind, split):
    with_nan = X.copy()
    with_nan.data[X.indptr[49]] = np.nan
    body = sw.encode(X, kind)
    last = len(sw.encode(X[:49], kind))
    for bad, record, offset, cause in [
        (body[:-1], 49, last, "cut short"),
        (body + b"\n", 50, len(body), "trailing bytes"),
        (sw.encode(X[:, :39], kind), 0, 0, r"39 .* 40"),
        (sw.encode(with_nan, kind), 49, last, "NaN"),
        (gzip.compress(body), None, None, "CompressionType"),
    ]:
        answer = front.post(bad, kind)
        error = answer.json()
        assert (answer.status, error["record"], error["offset"]) == (400, record, offset)
        assert re.search(cause, error["cause"])
        assert error["error"].endswith(error["cause"])


def test_an_empty_body_and_a_missing_type(server):
    for kind in BODIES:
        empty = server.post(b"", kind)
        assert (empty.status, empty.body) == (200, b"")
    answer = server.post(b"x", None)  # with a script, that means JSON
    assert answer.status == 415
    assert all(kind in answer.json()["error"] for kind in BODIES)


def test_neither_replies_nor_the_log_hold_row_data(server):
    before = len(server.log())
    answers = [
        server.post("1 3:secret\n", "text/libsvm"),
        server.post("1 secret\n", "text/libsvm"),
        server.post("1," * 39 + "secret", "text/csv"),
        server.post("secret,b\n1,2", "text/csv"),
        server.post('[["secret"]]', "application/json"),
        server.post('{"secret', JSONLINES),
        server.post(written(lambda f: np.save(f, [["secret"]])), "application/x-npy"),
        server.post(b"secret", "application/x-npz"),
    ]
    assert [answer.status for answer in answers] == [400] * len(answers)
    body = sw.encode(X[:2], ids=["secret", "secret"])
    assert server.post(body).status == 200
    lines = server.log()[before:].splitlines()
    assert len(lines) == len(answers) + 1
    assert re.search(
        rf"rows=2 .*bytes_in={len(body)} .*decode_ms=.*predict_ms=.*encode_ms", lines[-1]
    )
    for text in (*lines, *(answer.body.decode() for answer in answers)):
        assert "secret" not in text
        assert "Traceback" not in text


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_npy_is_never_unpickled(front, tmp_path):
    body = written(lambda f: np.save(f, np.array([[Trap(tmp_path / "ran")]])))
    assert front.post(body, "application/x-npy").status == 400
    assert not (tmp_path / "ran").exists()


def test_chunked_and_gzip_bodies(server):
    body = sw.encode(X)
    assert server.post(body[at : at + 100] for at in range(0, len(body), 100)).json() == EXPECTED
    zipped = {"Content-Encoding": "gzip"}
    assert server.post(gzip.compress(body), headers=zipped).json() == EXPECTED
    assert server.post(gzip.compress(body)[:-4], headers=zipped).status == 400
    assert server.post(gzip.compress(bytes(MB)) * 1000, headers=zipped).status == 413
    assert server.post(body, headers={"Content-Encoding": "br"}).status == 415


@pytest.mark.parametrize("kind", ["application/json", JSONLINES, "text/csv"])
def test_gzip_lets_in_no_more_text_than_a_worker_can_parse(server, kind):
    zipped = {"Content-Encoding": "gzip"}
    body = BODIES[kind](X)
    body = body if isinstance(body, bytes) else body.encode()
    assert server.post(gzip.compress(body), kind, headers=zipped).json() == EXPECTED
    answer = server.post(gzip.compress(b"[0.5,0]," * (MB // 8)) * 40, kind, headers=zipped)
    assert answer.status == 413
    assert "SAGEMAKER_MAX_PAYLOAD_IN_MB" in answer.json()["error"]


def test_slow_uploads_hold_up_no_other_request(server):
    body = sw.encode(X) * 40
    assert len(body) > SMALL_BODY_BYTES
    with ExitStack() as stack:
        slow = [stack.enter_context(closing(server.connect())) for _ in range(LARGE_BODIES + 1)]
        for connection in slow:
            headers = {"Content-Type": RECORDIO, "Content-Length": len(body)}
            connection.request("POST", "/invocations", body[:100], headers)
        assert server.post(sw.encode(X)).json() == EXPECTED  # by now they have their places
        assert server.post(body).json() == EXPECTED * 40
        zipped = iter([gzip.compress(body)])
        assert server.post(zipped, headers={"Content-Encoding": "gzip"}).json() == EXPECTED * 40
        for connection in slow:  # none was given up on to make room
            connection.send(body[100:])
            assert json.load(connection.getresponse()) == EXPECTED * 40


@pytest.mark.parametrize("send", [bytes, lambda body: iter([body])], ids=["length", "chunked"])
def test_the_size_limit(server, send):
    body = sw.encode(X)
    copies = MB // len(body) + 1
    assert server.post(send(body * copies)).json() == EXPECTED * copies
    answer = server.post(send(body * copies * 20))
    assert answer.status == 413
    assert "SAGEMAKER_MAX_PAYLOAD_IN_MB" in answer.json()["error"]
    assert answer.headers["Connection"] == "close"  # or the client's next request would be lost


def test_a_body_that_ends_early_is_not_scored(server):
    body = sw.encode(X)  # whole records, so only the HTTP framing shows that more were meant
    for data in (
        head(f"Content-Length: {2 * len(body)}") + body,
        head(f"Content-Length: {41 * len(body)}") + body * 40,
        head("Transfer-Encoding: chunked") + b"%x\r\n%s\r\n" % (len(body), body),
        head("Transfer-Encoding: chunked") + b"%x\r\n%s\r\nzz\r\n" % (len(body), body),
    ):
        [(status, reply)] = raw(server, data, finish=True)
        assert status == 400
        assert "Send it again" in json.loads(reply)["error"]


@pytest.mark.slow
def test_a_body_that_stalls_is_given_up_on(server):
    [(status, _)] = raw(server, head("Content-Length: 100000") + sw.encode(X))
    assert status == 400


def test_requests_sent_back_to_back_stay_apart(server):
    bodies = [sw.encode(X[:1]), b"", sw.encode(X[1:3]), sw.encode(sp.vstack([X] * 9))]
    data = b"".join(head(f"Content-Length: {len(body)}") + body for body in bodies)
    replies = [json.loads(body or "[]") for _, body in raw(server, data, replies=4)]
    assert replies == [EXPECTED[:1], [], EXPECTED[1:3], EXPECTED * 9]


def test_a_connection_survives_a_bad_request(server):
    with closing(server.connect()) as connection:
        connection.connect()
        first = connection.sock
        for body, status in ((sw.encode(X)[:-1], 400), (sw.encode(X), 200)):
            connection.request("POST", "/invocations", body, {"Content-Type": RECORDIO})
            response = connection.getresponse()
            response.read()
            assert response.status == status
        assert connection.sock is first


def test_a_killed_worker_is_replaced(server):
    [worker] = server.workers()
    worker.kill()
    eventually(lambda: server.workers() not in ([], [worker]))
    assert server.post(sw.encode(X)).json() == EXPECTED
