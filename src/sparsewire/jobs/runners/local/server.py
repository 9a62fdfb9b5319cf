"""The server as a child process, spoken to as SageMaker would: by variables and HTTP."""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from sparsewire.core.settings import Settings
from sparsewire.errors import ModelError
from sparsewire.model.package.archive import stage
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)

LOG_LINES_SHOWN = 20


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def explain_exit(self) -> str:
        """Why a server that no longer answers has ended."""
        log = "\n" + self.log.read_text(errors="replace")
        if "\nError: " in log:
            return log.rpartition("\nError: ")[2].strip()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        code = self.process.returncode or 0
        how = f"was killed by signal {-code}. Is memory short?" if code < 0 else "has ended."
        return "\n".join([f"The server {how}", *log.strip().splitlines()[-LOG_LINES_SHOWN:]])

    def kill(self) -> None:
        """End the server and its workers at once. They hold nothing that needs saving."""
        with suppress(ProcessLookupError, PermissionError):  # macOS: a group of zombies
            os.killpg(self.process.pid, signal.SIGKILL)


@contextmanager
def serving(
    model: str,
    environment: Mapping[str, str],
    *,
    log: Path | None = None,
    stop: threading.Event | None = None,
) -> Iterator[Server]:
    """Serve a model on loopback, from its first good ping (or `stop`) to the end of the block."""
    with ExitStack() as stack:
        scratch = stack.enter_context(Scratch()).path
        log = log or scratch / "server.log"
        model_dir = model
        if not os.path.isdir(model):
            model_dir = str(scratch / "model")
            stage(model, model_dir, load=False)
        # The server ends when this pipe closes, so it cannot outlive us even if we are killed.
        lifeline, held = os.pipe()
        stack.callback(os.close, held)
        with (
            os.fdopen(lifeline),
            socket.create_server(("127.0.0.1", 0)) as listener,
            log.open("wb") as log_file,
        ):
            port = listener.getsockname()[1]
            own = Settings(
                batch=True,
                model_dir=os.path.abspath(model_dir),
                socket_fd=listener.fileno(),
                parent_fd=lifeline,
            )
            process = subprocess.Popen(
                # -P: modules that happen to lie in the working folder are not in the image either.
                [sys.executable, "-P", "-m", "sparsewire_serve", "serve"],
                env={
                    **_inherit_environment(),
                    "TMPDIR": str(scratch),
                    **environment,
                    **own.to_environ(),
                },
                pass_fds=(listener.fileno(), lifeline),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        server = Server(f"http://127.0.0.1:{port}", process, log)
        stack.callback(process.wait)
        stack.callback(server.kill)
        _await_ping(server, port, stop or threading.Event())
        yield server


def _inherit_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SAGEMAKER_", "SPARSEWIRE_"))
    }


def _await_ping(server: Server, port: int, stop: threading.Event) -> None:
    # The socket already listens, so a ping is answered the moment that a worker is ready.
    while not stop.is_set():
        connection = HTTPConnection("127.0.0.1", port, timeout=1)
        try:
            connection.request("GET", "/ping")
            if connection.getresponse().status == 200:
                return
        except (OSError, HTTPException):
            pass
        finally:
            connection.close()
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(0.01)
            why = server.explain_exit()
            if "SPARSEWIRE_" in why:
                why += " (A job takes variables from environment= or --env, not from the shell.)"
            raise ModelError(why)


def relay_warnings(server: Server) -> None:
    """Pass on what the server had to say about the model, once."""
    with server.log.open(errors="replace") as log:
        found = [line.strip() for line in log if line.startswith("Warning: ")]
    for warning in list(dict.fromkeys(found))[:LOG_LINES_SHOWN]:
        logger.warning("%s", warning)
