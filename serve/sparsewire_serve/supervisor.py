"""In a transform job the server runs in a child, so that its parent can report even a crash."""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from http import HTTPStatus
from typing import IO, Any, NoReturn

from sparsewire.worker.settings import MB, Settings
from sparsewire_serve import master
from sparsewire_serve.start_failure import reply_to
from sparsewire_serve.worker import STOP_SIGNALS

logger = logging.getLogger(__name__)

_PREFIX = "Error: "


def fork_server() -> IO[str]:
    """Return only in a child, with a file for its errors.

    If the child ends unasked, the parent refuses every request with the last error in that file.
    """
    # A bad value in any other variable is for the child to report.
    names = map(Settings.variable, ("batch", "host", "port", "socket_fd", "parent_fd"))
    settings = Settings.from_environ({name: os.environ.get(name, "") for name in names})
    listener = master.bind(settings)
    errors = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
    if child := os.fork():
        code = _await_exit(child, settings)
        _refuse_requests(listener, settings, _find_cause(errors, code))
    os.environ[Settings.variable("socket_fd")] = str(listener.detach())
    handler = logging.StreamHandler(errors)  # the workers inherit it
    handler.addFilter(lambda record: record.getMessage().startswith(_PREFIX))
    logging.getLogger("sparsewire_serve").addHandler(handler)
    return errors


def _await_exit(child: int, settings: Settings) -> int:
    """The child's exit code. If it was told to stop, this process ends with it."""
    stopping = False

    def forward(number: int, _: object) -> None:
        nonlocal stopping
        stopping = True
        with suppress(ProcessLookupError):
            os.kill(child, number)

    master.stop_when_asked(settings)
    for number in STOP_SIGNALS:
        signal.signal(number, forward)
    while (ended := os.wait())[0] != child:  # as process 1, we inherit orphans
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    if stopping:
        sys.exit(code if code >= 0 else 128 - code)
    return code


def _find_cause(errors: IO[str], code: int) -> str:
    errors.seek(0)
    if cause := f"\n{errors.read()}".rpartition(f"\n{_PREFIX}")[2].strip():
        return cause
    cause = f"the server exited with code {code}. Its log may say why."
    if code < 0:
        cause = f"the server was killed by signal {-code}. Has the instance enough memory?"
    logger.error("%s%s", _PREFIX, cause)
    return cause


def _refuse_requests(listener: socket.socket, settings: Settings, cause: str) -> NoReturn:
    def app(environ: dict[str, Any], start_response: Any) -> list[bytes]:
        while environ["wsgi.input"].read(MB):  # or the sender may never read the reply
            pass
        status, body = reply_to(environ["PATH_INFO"], cause)
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        start_response(f"{status} {HTTPStatus(status).phrase}", headers)
        return [body]

    logger.info("Refusing every request, so that SageMaker ends the job.")
    master.run(app, listener, settings, 1, lambda: None)
    sys.exit(1)
