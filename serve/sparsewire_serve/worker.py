"""gunicorn's server hooks, by which workers share the work evenly and end when they should."""

from __future__ import annotations

import ctypes
import logging
import mmap
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn

from gunicorn.workers.gthread import ThreadWorker

from sparsewire.common.malloc import return_free_memory
from sparsewire.errors import SparsewireError

logger = logging.getLogger(__name__)

# How long a busy worker leaves a new connection to an idler one.
ACCEPT_DELAY_SECONDS = 0.002
# Longer for tasks: a task that queues behind another leaves a core idle for minutes.
TASK_ACCEPT_DELAY_SECONDS = 0.25
# How long a client may go on sending a body that has been refused, before it reads the refusal.
LINGER_SECONDS = 5
# How often free memory goes back to the system. Each time costs the next requests page faults.
TRIM_SECONDS = 5
# How long a stopping worker with nothing to do waits for connections that are still open.
QUIET_SECONDS = 3
BOOT_ERROR = 3  # the exit code at which gunicorn gives up, and does not fork another
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT}


class Worker(ThreadWorker):  # type: ignore[misc]
    """Leaves a new connection to an idler worker.

    Without this, clients that connect anew for each request wait a fifth longer.
    """

    slot: int
    loads: memoryview
    takes_tasks = False

    def accept(self, listener: Any) -> None:
        if self.takes_tasks:
            self._accept_when_idle(listener)
            return
        if self.loads[self.slot] > min(self.loads):
            time.sleep(ACCEPT_DELAY_SECONDS)
        super().accept(listener)

    def _accept_when_idle(self, listener: Any) -> None:
        deadline = time.monotonic() + TASK_ACCEPT_DELAY_SECONDS
        while self.loads[self.slot] and time.monotonic() < deadline:
            time.sleep(ACCEPT_DELAY_SECONDS)
            if not select.select([listener], [], [], 0)[0]:
                return
        connections = self.nr_conns
        super().accept(listener)
        # All connect at once when a job starts, and a request counts only once it has been read.
        deadline = time.monotonic() + TASK_ACCEPT_DELAY_SECONDS / 10
        while self.nr_conns > connections and not self.loads[self.slot]:
            if time.monotonic() > deadline:
                return
            time.sleep(ACCEPT_DELAY_SECONDS / 2)


class WorkerHooks:
    """Made in the master. Each worker gets its own copy, and only `loads` is shared."""

    def __init__(self, workers: int, warm_up: Callable[[], None], takes_tasks: bool) -> None:
        self.takes_tasks = takes_tasks
        self.warm_up = warm_up
        self.master = os.getpid()
        self.loads = memoryview(mmap.mmap(-1, 4 * workers)).cast("i")  # each worker's invocations
        self.invocations: set[Any] = set()
        self.last_active = 0.0
        os.register_at_fork(after_in_parent=_unblock_stop_signals)

    def by_name(self) -> dict[str, Callable[..., None]]:
        return {
            "pre_fork": self.pre_fork,
            "post_worker_init": self.post_worker_init,
            "pre_request": self.pre_request,
            "post_request": self.post_request,
            "worker_exit": self.worker_exit,
            "worker_int": lambda worker: _exit(0),
            "worker_abort": lambda worker: _exit(1),
        }

    def pre_fork(self, master: Any, worker: Worker) -> None:
        taken = {sibling.slot for sibling in master.WORKERS.values()}
        worker.slot = min(set(range(len(self.loads))) - taken, default=0)
        worker.loads, worker.takes_tasks = self.loads, self.takes_tasks
        self.loads[worker.slot] = 0
        # A new worker has the master's handlers at first, and they would swallow a signal.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def post_worker_init(self, worker: Worker) -> None:
        _unblock_stop_signals()
        if sys.platform == "linux":  # unlike _watch, this works while the model holds the GIL
            set_parent_death_signal = 1
            ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))
        threading.Thread(target=self._watch, args=(worker,), daemon=True).start()
        with ThreadPoolExecutor(1) as fresh:  # the forked thread may hang in OpenMP
            warming = fresh.submit(self.warm_up)
            while wait([warming], 1).not_done:
                worker.notify()
        try:
            warming.result()
        except SparsewireError as error:
            logger.error("Error: %s", error)
            _exit(BOOT_ERROR)

    def _watch(self, worker: Worker) -> None:
        for second in count(1):
            time.sleep(1)
            if os.getppid() != self.master:
                _exit(1)
            if worker.alive or self.invocations:
                self.last_active = time.monotonic()
            elif time.monotonic() - self.last_active > QUIET_SECONDS:
                _exit(0)  # gunicorn would wait an hour for a connection that sends nothing
            if second % TRIM_SECONDS == 0:
                return_free_memory()

    def pre_request(self, worker: Worker, request: Any) -> None:
        # A connection with an unread body will be closed, and WSGI has no way to say so.
        request.body.abandon = request.force_close
        if request.method == "POST":
            # Connections are kept alive, so two could stay with one worker while another idles.
            if self.invocations and not min(self.loads):
                request.force_close()
            self.invocations.add(request)
            self.loads[worker.slot] = len(self.invocations)

    def post_request(self, worker: Worker, request: Any, environ: dict[str, Any]) -> None:
        self.last_active = time.monotonic()
        self.invocations.discard(request)
        self.loads[worker.slot] = len(self.invocations)
        if request.should_close() and "gunicorn.socket" in environ:
            _linger(environ["gunicorn.socket"])

    def worker_exit(self, master: Any, worker: Worker) -> None:
        if os.getpid() != self.master and worker.booted:
            _exit(0)


def _unblock_stop_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _linger(sock: socket.socket) -> None:
    """Wait for the client to close, as closing on unread bytes would destroy our last reply.

    gunicorn does this too, but only for 64 KB, and on the thread that accepts pings.
    """
    deadline = time.monotonic() + LINGER_SECONDS
    with suppress(OSError):
        sock.shutdown(socket.SHUT_WR)
        while (left := deadline - time.monotonic()) > 0:
            sock.settimeout(left)
            if not sock.recv(2**18):
                break
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RD)


def _exit(code: int) -> NoReturn:
    """Leave without waiting for a model that is still running, or undoing the master's set-up."""
    with suppress(OSError, RuntimeError):
        sys.stdout.flush()
    os._exit(code)
