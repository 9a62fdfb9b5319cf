"""The server as a child process. It may examine the model first, and then serves it.

The process starts before its job is known, and waits for orders on a socket pair
(`sparsewire_serve.waiting`). Once it serves, it is spoken to as SageMaker would, by HTTP.
"""

from __future__ import annotations

import logging
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from urllib3.exceptions import HTTPError

from sparsewire.errors import ModelError
from sparsewire.jobs.server.connection import call, socket_url
from sparsewire.model.package.manifest import Examined, ModelInfo
from sparsewire.model.package.tarball import unpack
from sparsewire.storage.scratch import Scratch
from sparsewire.worker.settings import Settings

logger = logging.getLogger(__name__)

LOG_LINES_SHOWN = 20
SOCKET_PATH_BYTES = 100  # Linux allows 107, and macOS 103


class Server:
    """A server process. It ends with `close`, or when nothing refers to this object."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        stack = ExitStack()
        self.close = weakref.finalize(self, _clean_up, stack, os.getpid())
        self._scratch = stack.enter_context(Scratch()).path
        self.warned: set[str] = set()  # lines of the log that the user has seen already
        self.log = self._scratch / "log"
        address = _choose_address(self._scratch, stack)
        self.url = socket_url(address)
        ours, theirs = socket.socketpair()
        self._orders = stack.enter_context(ours)
        self._orders.settimeout(None)  # loading may take minutes, whatever the default timeout
        # The server ends when this pipe closes, so it cannot outlive us even if we are killed.
        lifeline, held = os.pipe()
        stack.callback(os.close, held)
        with (
            theirs,
            os.fdopen(lifeline),
            socket.create_server(
                str(address), family=socket.AF_UNIX, backlog=socket.SOMAXCONN
            ) as listener,
            self.log.open("w+b") as log_file,
        ):
            theirs.settimeout(None)
            own = Settings(batch=True, socket_fd=listener.fileno(), parent_fd=lifeline)
            self._own_variables = own.to_environ()
            self.process = subprocess.Popen(
                # -P: modules that happen to lie in the working folder are not in the image either.
                [sys.executable, "-P", "-m", "sparsewire_serve", "wait", str(theirs.fileno())],
                env={
                    **_inherit_environment(),
                    "TMPDIR": str(self._scratch),
                    **environment,
                    **self._own_variables,
                },
                pass_fds=(listener.fileno(), lifeline, theirs.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        stack.callback(self.process.wait)
        stack.callback(_kill_group, self.process)

    def examine(self, folder: Path, info: ModelInfo) -> Examined | None:
        """Load a staged model, and keep it for serving. None if a script has to load it."""
        # The model's code may import or open its files later, when `folder` has been moved.
        own = shutil.copytree(folder, self._scratch / "examined", copy_function=_link_or_copy)
        found: Examined | Exception | None = self._ask("examine", own.resolve(), info)
        if isinstance(found, Exception):
            raise found
        if found:
            self.warned.update(f"Warning: {' '.join(text.split())}" for text in found.warnings)
        return found

    def start(self, model: str | None, environment: Mapping[str, str], log: Path | None) -> None:
        """Tell the process its job."""
        folder = self._scratch / "model"
        if model is None:
            folder.mkdir()
        elif os.path.isdir(model):
            folder = Path(model)
        else:
            unpack(model, folder)
        log = log and log.absolute()
        variables = Settings(model_dir=str(folder.absolute())).to_environ()
        self._ask("serve", {**environment, **self._own_variables, **variables}, log)
        self.log = log or self.log

    def _ask(self, *order: object) -> Any:
        try:
            self._orders.sendall(pickle.dumps(order))
            with self._orders.makefile("rb") as replies:
                return pickle.load(replies)
        except (EOFError, ConnectionError):
            raise ModelError(self.explain_exit()) from None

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
        _kill_group(self.process)


class Loaded(AbstractContextManager["Loaded"]):
    """Holds a waiting server until `serving` uses it. Closing this ends only an unused one."""

    def __init__(self, server: Server | None = None) -> None:
        self.server = server

    def hand_over(self) -> Loaded:
        """A new holder of the server, for a thread that may get to it after this one is closed."""
        server, self.server = self.server, None
        return Loaded(server)

    def close(self) -> None:
        if server := self.hand_over().server:
            server.close()

    def __exit__(self, *error: object) -> None:
        self.close()


@contextmanager
def serving(
    model: str | None,
    environment: Mapping[str, str],
    *,
    log: Path | None = None,
    stop: threading.Event | None = None,
    loaded: Loaded | None = None,
) -> Iterator[Server]:
    """Serve a folder or archive, from its first good ping (or `stop`) to the end of the block.

    A server in `loaded` must have been started for this model, with a part of this environment.
    """
    with closing((loaded and loaded.hand_over().server) or Server(environment)) as server:
        server.start(model, environment, log)
        _await_ping(server, stop or threading.Event())
        yield server


def _clean_up(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # not a forked child on its way out
        stack.close()


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS: a group of zombies
        os.killpg(process.pid, signal.SIGKILL)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)


def _choose_address(scratch: Path, stack: ExitStack) -> Path:
    """A path for the socket, in a folder that only this user can enter."""
    if len(os.fsencode(scratch / "socket")) > SOCKET_PATH_BYTES:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="sparsewire-", dir="/tmp")))
    return scratch / "socket"


def _inherit_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SAGEMAKER_", "SPARSEWIRE_"))
    }


def _await_ping(server: Server, stop: threading.Event) -> None:
    # The socket already listens, so a ping is answered the moment that a worker is ready.
    while not stop.is_set():
        with suppress(HTTPError), call(server.url, "GET", "/ping", timeout=1) as reply:
            if reply.status == 200:
                return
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
    new = [line for line in dict.fromkeys(found) if line not in server.warned]
    for warning in new[:LOG_LINES_SHOWN]:
        logger.warning("%s", warning)
