"""The master process: its socket, its tie to the parent, and gunicorn's settings."""

from __future__ import annotations

import gc
import logging
import os
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from gunicorn.app.base import BaseApplication

from sparsewire.common.malloc import keep_freed_memory, share_one_heap
from sparsewire.errors import UsageError
from sparsewire.worker.settings import Settings
from sparsewire_serve.worker import Worker, WorkerHooks

logger = logging.getLogger(__name__)

# Threads start only when needed. With one for each connection, a ping never waits for a thread.
THREADS = 500
AN_HOUR = 3600
GRACE_SECONDS = 3
STALL_SECONDS = 10


def stop_when_asked(settings: Settings) -> None:
    """End when the parent's pipe closes, or on a signal, even as process 1 and while loading."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    if settings.parent_fd is not None:
        threading.Thread(target=_follow_parent, args=(settings.parent_fd,), daemon=True).start()


def _follow_parent(pipe: int) -> None:
    while os.read(pipe, 1024):
        pass
    os.kill(os.getpid(), signal.SIGQUIT)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def bind(settings: Settings) -> socket.socket:
    """Our socket. It is taken before the model loads, so that a port in use fails at once."""
    if settings.socket_fd is not None:
        return socket.socket(fileno=settings.socket_fd)
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        raise UsageError(
            f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}. "
            "Choose another with --port or SAGEMAKER_BIND_TO_PORT."
        ) from None
    return listener


def _describe_address(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()}"
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(
    app: Any, listener: socket.socket, settings: Settings, workers: int, warm_up: Callable[[], None]
) -> None:
    """Fork the workers and serve until told to stop. Each runs `warm_up` before it accepts."""
    timeout = settings.request_seconds
    url = _describe_address(listener)
    if not settings.batch:  # a job may be paused in mid-request, and does not retry a 400
        # Every connection inherits this, while gunicorn would undo a settimeout().
        stall = struct.pack("ll", STALL_SECONDS, 0)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, stall)
    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": workers,
        "worker_class": Worker,
        "threads": THREADS,
        "worker_connections": 2 * THREADS,
        # The app times requests itself. This catches a model that never lets go of the GIL.
        "timeout": timeout and timeout + GRACE_SECONDS,
        # Long, so that the sender of SIGTERM and SageMaker apply their own time limits.
        "graceful_timeout": AN_HOUR,
        "keepalive": AN_HOUR,
        "control_socket_disable": True,
        "loglevel": "warning",
        "when_ready": lambda _: logger.info("Serving on %s, workers: %d", url, workers),
        **WorkerHooks(workers, warm_up, bool(settings.tasks)).by_name(),
    }

    class Application(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return app

    share_one_heap()
    keep_freed_memory()
    # A worker's collector would write to every object of the model, and so copy its pages.
    gc.freeze()
    gc.enable()
    Application().run()
