"""The local runner against what SageMaker documents, seen from a server of the test's own."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sparsewire.formats.records.framing import frame
from sparsewire.jobs.local.batch import container_environment, run_batch
from sparsewire.jobs.manifest import Transport

MB = 2**20


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        offered = self.server.offered
        self.reply(*((200, json.dumps(offered).encode()) if offered else (404, b"")))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        self.reply(*self.server.answer(body))

    def reply(self, status, body, lacking=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + lacking))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:

        def run(*contents, split_type="Line", **settings):
            files = [(f"{tmp_path}/{n}", f"{tmp_path}/{n}.out") for n in range(len(contents))]
            for (path, _), content in zip(files, contents, strict=True):
                Path(path).write_bytes(content)
                Path(f"{path}.out").unlink(missing_ok=True)
            url = f"http://127.0.0.1:{server.server_port}"
            failures = run_batch(url, files, Transport("a/b", split_type, "c/d", **settings))
            assert not any(Path(out).exists() for path, out in files if path in failures)
            return [failures.get(path) or Path(out).read_bytes() for path, out in files]

        server.offered, server.bodies, server.run = None, [], run
        server.answer = lambda body: (200, body)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("split_type", ["RecordIO", "TFRecord"])
def test_requests_are_full_of_whole_records(server, split_type):
    records = [frame([bytes([n]) * 300_000], split_type) for n in range(8)]
    server.offered = {"MaxPayloadInMB": 1, "BatchStrategy": "MULTI_RECORD"}
    assert server.run(b"".join(records), split_type=split_type) == [b"".join(records)]
    assert server.bodies == [b"".join(records[start : start + 3]) for start in (0, 3, 6)]


@pytest.mark.parametrize("split_type", ["RecordIO", "TFRecord"])
def test_single_records_lose_their_frames(server, split_type):
    server.offered = {"BatchStrategy": "SINGLE_RECORD"}
    content = gzip.compress(frame([b"one", b"three"], split_type))
    options = {"split_type": split_type, "compression": "Gzip", "assemble_with": "Line"}
    assert server.run(content, **options) == [b"one\nthree\n"]


def test_the_job_overrides_the_server_and_no_request_spans_files(server):
    server.offered = {"BatchStrategy": "SINGLE_RECORD"}
    contents = [b"a\nb\n", b"", b"c\nd"]
    assert server.run(*contents, strategy="MultiRecord") == contents
    assert server.bodies == [b"a\nb\n", b"c\nd"]


def test_replies_that_arrive_out_of_order_are_written_in_order(server):
    server.offered = {"MaxConcurrentTransforms": 3, "BatchStrategy": "SINGLE_RECORD"}
    last_arrived = threading.Event()

    def answer(body):
        if body == b"3\n":
            last_arrived.set()
        return 200 if last_arrived.wait(60) else 400, body

    server.answer = answer
    assert server.run(b"1\n2\n", b"3\n") == [b"1\n2\n", b"3\n"]


def test_a_failed_request_costs_only_its_own_file(server):
    server.answer = lambda body: (400, b"no") if body == b"bad\n" else (200, body)
    first, failure, last = server.run(b"a\n", b"ok\nbad\nok\n", b"z\n", strategy="SingleRecord")
    assert (first, last) == (b"a\n", b"z\n")
    assert (failure.status, failure.body, failure.first_record, failure.offset) == (400, "no", 1, 3)
    assert server.bodies.count(b"bad\n") == 1


def test_server_errors_and_cut_replies_are_tried_again_so_many_times(server):
    replies = iter([(503, b"busy"), (200, b"cu", 1), (200, b"whole")])
    server.answer = lambda body: next(replies)
    assert server.run(b"a\n", retries=2) == [b"whole"]
    server.answer, server.bodies = lambda body: (500, b"broken"), []
    assert server.run(b"a\n", retries=2)[0].body == "broken"
    assert len(server.bodies) == 3


@pytest.mark.parametrize("split_type", ["Line", "None"])
def test_more_than_the_payload_is_never_sent(server, split_type):
    [failure] = server.run(b"x" * MB + b"\n", split_type=split_type, max_payload_mb=1)
    assert "MaxPayloadInMB" in failure.body
    assert server.bodies == []


def test_only_settings_that_the_job_names_become_variables():
    transport = Transport("a/b", "Line", "c/d", strategy="SingleRecord", environment={"A": "1"})
    assert container_environment(transport) == {
        "A": "1",
        "SAGEMAKER_BATCH_STRATEGY": "SINGLE_RECORD",
    }
