"""Faults for tests: an S3 that misbehaves, a disk that fills, and a process that is killed."""

import http.client
import os
import random
import resource
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

ERROR_CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}


class Request(NamedTuple):
    method: str
    path: str  # with the query
    headers: dict


class FaultyProxy(ThreadingHTTPServer):
    """Passes requests on to a server of the test's own, except those that `inject` names."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.injected = []
        self._rules = []
        self._lock = threading.Lock()

    def inject(self, fault, method=None, path="", *, times=1, after=0):
        """Spoil requests whose path or query holds `path`, once `after` of them have passed.

        The fault is 403, 500, 503 or (status, code);
        "cut", for half of the reply's body and a closed connection;
        or "lost", for a request that is carried out but never answered. `times=None` is for ever.
        """
        rule = {"fault": fault, "method": method, "path": path, "times": times, "after": after}
        with self._lock:
            self._rules.append(rule)

    def heal(self):
        with self._lock:
            self._rules.clear()

    def fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            for rule in self._rules:
                if rule["method"] not in (None, request.method) or rule["path"] not in request.path:
                    continue
                rule["after"] -= 1
                if rule["after"] < 0 and (rule["times"] is None or -rule["after"] <= rule["times"]):
                    self.injected.append(rule["fault"])
                    return rule["fault"]
        return None

    def handle_error(self, request, client_address):
        """Clients hang up in mid-reply when they seek, or are killed."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        fault = self.server.fault_for(Request(self.command, self.path, headers))
        if fault in ERROR_CODES or isinstance(fault, tuple):
            fault, code = fault if isinstance(fault, tuple) else (fault, ERROR_CODES[fault])
            error = f"<Error><Code>{code}</Code><Message>Injected</Message></Error>"
            if self.path == "/" and self.command == "POST":  # IAM's protocol wraps it
                error = f"<ErrorResponse>{error}</ErrorResponse>"
            self.answer(fault, [("Content-Length", len(error))], error.encode())
            return
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, headers)
        reply = upstream.getresponse()
        body = reply.read()
        upstream.close()
        self.close_connection = fault is not None
        if fault != "lost":
            self.answer(reply.status, reply.getheaders(), body[: len(body) // 2] if fault else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "connection":
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def faulty_proxy(upstream):
    with FaultyProxy(upstream) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join()


@contextmanager
def faulty_s3(endpoint, monkeypatch, attempts=3):
    """Put a proxy before moto (the `aws` fixture) for S3, in this process and its children.

    boto3 waits up to 1, 2, 4... seconds between attempts, so tests allow it only a few.
    """
    with faulty_proxy(endpoint) as proxy, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_S3", proxy.url)
        patch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
        yield proxy


def full_disk(max_file_bytes):
    """Options for `subprocess`, under which writing any file past this size fails in the kernel.

    This needs no privileges, unlike a small file system. The error is EFBIG rather than ENOSPC,
    after the same short write.
    """

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    return {"preexec_fn": limit, "env": {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}}


def kill_when(command, ready, *, within=0.0, seed=0, **options):
    """Run a command, and SIGKILL it at a random time up to `within` seconds after `ready()`.

    Returns whether it was killed, as opposed to having ended by then.
    """
    with subprocess.Popen(command, **options) as process:
        try:
            while process.poll() is None and not ready():
                time.sleep(0.002)
            time.sleep(random.Random(seed).uniform(0, within))
        finally:
            process.kill()
    return process.returncode == -signal.SIGKILL
