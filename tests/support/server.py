"""The real server in a process of its own, on loopback, and plain HTTP to it."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

RECORDIO = "application/x-recordio-protobuf"
TFRECORD = "application/x-tfrecord"
JSONLINES = "application/jsonlines"
PATIENCE = 180  # seconds; only a fault, never a busy machine, should use them up


def model_folder(folder, model=None, script=None):
    """A model folder as a training job leaves it: model.joblib, and perhaps code/inference.py."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if model is not None:
        joblib.dump(model, folder / "model.joblib")
    if script is not None:
        (folder / "code").mkdir(exist_ok=True)
        (folder / "code" / "inference.py").write_text(textwrap.dedent(script))
    return folder


def eventually(condition):
    """Wait until the condition returns something true, and return that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)

    def lines(self):
        """The objects of a successful JSON Lines reply."""
        assert self.status == 200, self.body
        return [json.loads(line) for line in self.body.splitlines()]

    def predictions(self):
        """A successful RecordIO reply."""
        from support.answers import read_back

        assert self.status == 200, self.body
        return read_back(self.body, RECORDIO)


@dataclass
class Server:
    port: int
    process: subprocess.Popen
    log_file: Path
    lifeline: object = None  # closing it tells the server that its parent has gone

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        return self.log_file.read_text()

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def request(self, method, path, body=None, headers=None):
        with closing(self.connect()) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path):
        return self.request("GET", path)

    def post(self, body, content_type=RECORDIO, accept=None, headers=None):
        """Invoke the model. An iterable body is sent in chunks."""
        given = {"Content-Type": content_type, "Accept": accept, **(headers or {})}
        body = body.encode() if isinstance(body, str) else body
        return self.request("POST", "/invocations", body, {k: v for k, v in given.items() if v})

    def workers(self):
        import psutil

        return psutil.Process(self.process.pid).children()

    def is_up(self):
        with suppress(OSError, HTTPException):
            return self.get("/ping").status == 200
        return False


@contextmanager
def launched(model_dir, *, python=sys.executable, prefix=(), **environ):
    """The server's process, which may not be ready yet, or ever. One worker, unless told."""
    read_end, write_end = os.pipe()
    with TemporaryDirectory() as scratch, open(write_end, "wb") as lifeline:
        log_file = Path(scratch, "server.log")
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            open(read_end, "rb"),
            log_file.open("wb") as log,
        ):
            variables = {
                "SAGEMAKER_MODEL_SERVER_WORKERS": 1,
                "SPARSEWIRE_MODEL_DIR": model_dir,
                "SPARSEWIRE_SOCKET_FD": listener.fileno(),
                "SPARSEWIRE_PARENT_FD": read_end,
                **environ,
            }
            process = subprocess.Popen(
                [*prefix, python, "-P", "-m", "sparsewire_serve", "serve"],
                env={**os.environ, **{name: str(value) for name, value in variables.items()}},
                pass_fds=(listener.fileno(), read_end),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            server = Server(listener.getsockname()[1], process, log_file, lifeline)
        try:
            yield server
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def running(model_dir, **options):
    """A server that answers pings. Upper-case keywords are its environment variables."""
    with launched(model_dir, **options) as server:
        eventually(lambda: server.is_up() or server.process.poll() is not None)
        assert server.process.poll() is None, server.log()
        yield server


def failed_start(model_dir, **options):
    """The log of a server that must exit with an error, and without one good ping."""
    with launched(model_dir, **options) as server:
        assert not server.is_up(), server.log()
        assert server.process.wait(PATIENCE) != 0
        assert "Traceback" not in server.log(), server.log()
        return server.log()
