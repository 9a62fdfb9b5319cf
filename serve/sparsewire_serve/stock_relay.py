"""Script mode on AWS's stock image: hooks that pass each request on to our own server.

That image's gevent workers would each load the model, take requests unevenly, and miss pings while
they predict. So its master starts our server, once, and a job behaves as it does on our image.
The model's libraries are installed apart, since the image's server needs its own versions.

This runs before those libraries are there, so it imports nothing of ours that needs them.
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
from importlib import metadata
from pathlib import Path
from typing import Any

import flask

from sparsewire_serve.start_failure import IMAGE_CHANGES, in_transform_job, reply_to

# Set once the server runs. The image imports the script again, and so does its worker.
_SOCKET = "SPARSEWIRE_RELAY_SOCKET"
_FAILURE = "SPARSEWIRE_RELAY_FAILURE"  # why there is no server
_CONNECTION_HEADERS = {"connection", "keep-alive", "transfer-encoding", "host", "date", "server"}
_CHUNK_BYTES = 1 << 20


def start_server(wheels: str, expected: dict[str, str]) -> None:
    """Install the wheels in this folder of the model's, and return once our server answers.

    `expected` has the versions that the image had when the job was made.
    """
    if _SOCKET in os.environ:
        return
    address = os.environ[_SOCKET] = os.path.join(tempfile.mkdtemp(prefix="sparsewire-"), "socket")
    if changes := _find_changes(expected):
        os.environ[IMAGE_CHANGES] = said = (
            f"AWS has changed the stock image: it has {', '.join(changes)}. If the job fails, "
            "upgrade sparsewire, or use an image of your own."
        )
        print(f"Warning: {said}", file=sys.stderr)
    folder = Path(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml"), "model", wheels)
    try:
        _launch(address, _install(folder))
    except OSError as error:
        if not in_transform_job():
            sys.exit(f"Error: {error}")
        print(f"Error: {error}", file=sys.stderr)
        os.environ[_FAILURE] = str(error)


def _find_changes(expected: dict[str, str]) -> list[str]:
    found = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for name in expected.keys() - found.keys():
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "(absent)"
    return [
        f"{name} {found[name]} instead of {old}"
        for name, old in expected.items()
        if found[name] != old
    ]


def _install(wheels: Path) -> str:
    folder = tempfile.mkdtemp(prefix="sparsewire-libraries-")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pip += ["--no-index", "--no-deps", "--no-compile", "--target", folder]
    pip += map(str, wheels.glob("*.whl"))
    done = subprocess.run(pip, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise OSError(f"pip could not install the archive's wheels: {done.stderr.strip()[-500:]}")
    return folder


def _launch(address: str, libraries: str) -> None:
    lifeline, _ = os.pipe()  # its other end closes with this process
    bound = f"{address}-bound"
    with socket.create_server(bound, family=socket.AF_UNIX, backlog=socket.SOMAXCONN) as listener:
        os.link(bound, address)  # a failing gunicorn removes the first name, and its parent goes on
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [libraries, os.environ.get("PYTHONPATH")])),
            "SPARSEWIRE_SOCKET_FD": str(listener.fileno()),
            "SPARSEWIRE_PARENT_FD": str(lifeline),
        }
        command = [sys.executable, "-P", "-m", "sparsewire_serve", "serve"]
        server = subprocess.Popen(command, env=environment, pass_fds=(listener.fileno(), lifeline))
    try:
        _send("GET", "/ping").close()
    except (OSError, HTTPException):
        raise OSError(f"the server exited with code {server.wait()}. Its log says why.") from None


def model_fn(model_dir: str) -> None:
    """Our server has the model."""


def execution_parameters_fn() -> flask.Response:
    return _relay(None)


def transform_fn(model: None, body: object, content_type: str, accept: str) -> flask.Response:
    # For CSV and JSON, `body` is text in which bad bytes were replaced. The request has the bytes.
    return _relay(flask.request.environ["werkzeug.request"].get_data())


def _relay(body: bytes | None) -> flask.Response:
    request = flask.request
    if cause := os.environ.get(_FAILURE):
        status, refusal = reply_to(request.path, cause)
        return flask.Response(refusal, status, content_type="application/json")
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
    connection = HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(os.environ[_SOCKET])
    connection.request(method, path, body, {**(headers or {}), "Connection": "close"})
    return connection.getresponse()


def _filter_headers(headers: Any) -> dict[str, str]:
    return {name: text for name, text in headers.items() if name.lower() not in _CONNECTION_HEADERS}
