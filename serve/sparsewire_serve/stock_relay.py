"""Script mode on AWS's stock image: hooks that pass each request on to our own server.

That image's gevent workers would each load the model, take requests unevenly, and miss pings while
they predict. So its master starts our server, once, and a job behaves as it does on our image.
The model's libraries are installed apart, since the image's server needs its own versions.

This runs before those libraries are there, so it imports nothing else of ours.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import tempfile
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import flask

# Set once the server runs. The image imports the script again, and so does its worker.
_PORT = "SPARSEWIRE_RELAY_PORT"
_CONNECTION_HEADERS = {"connection", "keep-alive", "transfer-encoding", "host", "date", "server"}
_CHUNK_BYTES = 1 << 20


def start_server(wheels: str) -> None:
    """Install the wheels in this folder of the model's, and return once our server answers.

    If it cannot, end the container, which ends the billing.
    """
    if _PORT in os.environ:
        return
    environment = dict(os.environ)
    libraries = _install(Path(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml"), "model", wheels))
    paths = [libraries, environment.get("PYTHONPATH")]
    lifeline, _ = os.pipe()  # its other end closes with this process
    with socket.create_server(("127.0.0.1", 0)) as listener:
        os.environ[_PORT] = str(listener.getsockname()[1])
        environment |= {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "SPARSEWIRE_SOCKET_FD": str(listener.fileno()),
            "SPARSEWIRE_PARENT_FD": str(lifeline),
        }
        command = [sys.executable, "-P", "-m", "sparsewire_serve", "serve"]
        server = subprocess.Popen(command, env=environment, pass_fds=(listener.fileno(), lifeline))
    try:
        _send("GET", "/ping").close()
    except (OSError, HTTPException):
        sys.exit(server.wait() or 1)  # it has said why, and a traceback would bury that


def _install(wheels: Path) -> str:
    folder = tempfile.mkdtemp(prefix="sparsewire-libraries-")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    options = ["--no-index", "--no-deps", "--no-compile", "--target", folder]
    if subprocess.run([*pip, *options, *wheels.glob("*.whl")], check=False).returncode:
        sys.exit("Error: pip could not install the archive's wheels; its reasons are above.")
    return folder


def model_fn(model_dir: str) -> None:
    """Our server has the model."""


def execution_parameters_fn() -> flask.Response:
    return _relay(None)


def transform_fn(model: None, body: object, content_type: str, accept: str) -> flask.Response:
    # For CSV and JSON, `body` is text in which bad bytes were replaced. The request has the bytes.
    return _relay(flask.request.environ["werkzeug.request"].get_data())


def _relay(body: bytes | None) -> flask.Response:
    request = flask.request
    try:
        reply = _send(request.method, request.path, body, _filter_headers(request.headers))
    except (OSError, HTTPException) as error:
        said = f"the server gave no reply ({type(error).__name__}). Has the model enough memory?"
        return flask.Response(json.dumps({"error": said}), 502, content_type="application/json")
    chunks = iter(partial(reply.read, _CHUNK_BYTES), b"")
    response = flask.Response(chunks, reply.status, _filter_headers(reply.headers))
    response.call_on_close(reply.close)
    return response


def _send(
    method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
) -> Any:
    connection = HTTPConnection("127.0.0.1", int(os.environ[_PORT]))
    connection.request(method, path, body, {**(headers or {}), "Connection": "close"})
    return connection.getresponse()


def _filter_headers(headers: Any) -> dict[str, str]:
    return {name: text for name, text in headers.items() if name.lower() not in _CONNECTION_HEADERS}
