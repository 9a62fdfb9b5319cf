"""gunicorn's threaded worker, changed to share the work evenly and never to outlive its master."""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from gunicorn.workers.gthread import ThreadWorker

from sparsewire.core.heap import return_free_memory

# How long a busy worker leaves a new connection to an idler one.
DEFERENCE_SECONDS = 0.002
# How long a client may go on sending a body that has been refused, before it reads the refusal.
LINGER_SECONDS = 5
# Between two returns of the heap's holes. Each costs the next requests some page faults.
TRIM_SECONDS = 5


class Loads:
    """How many invocations each worker has in hand, in memory that survives the fork shared."""

    def __init__(self, workers: int) -> None:
        self.counts = memoryview(mmap.mmap(-1, 4 * workers)).cast("i")

    def assign(self, master: Any, worker: Worker) -> None:
        taken = {sibling.slot for sibling in master.WORKERS.values()}
        worker.slot = min(set(range(len(self.counts))) - taken, default=0)
        worker.loads = self.counts
        self.counts[worker.slot] = 0


class Worker(ThreadWorker):  # type: ignore[misc]
    slot: int
    loads: memoryview

    def init_process(self) -> None:
        self.invocations: set[Any] = set()
        self.trimmed = time.monotonic()
        if sys.platform == "linux":
            # Unlike is_parent_alive, this works while the model holds the GIL.
            set_parent_death_signal = 1
            ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))
        super().init_process()

    def notify(self) -> None:
        """gunicorn's heartbeat, which also comes while the worker is idle."""
        super().notify()
        if time.monotonic() - self.trimmed > TRIM_SECONDS:
            return_free_memory()
            self.trimmed = time.monotonic()

    def accept(self, listener: Any) -> None:
        if len(self.invocations) > min(self.loads):
            time.sleep(DEFERENCE_SECONDS)
        super().accept(listener)

    def handle_request(self, req: Any, conn: Any) -> Any:
        # A connection with an unread body will be closed, and the reply must say so.
        req.body.abandon = req.force_close
        if req.method != "POST":
            return super().handle_request(req, conn)
        # Connections are kept alive, so two could stay with one worker while another idles.
        if self.invocations and not min(self.loads):
            req.force_close()
        self.invocations.add(conn)
        self.loads[self.slot] = len(self.invocations)
        try:
            return super().handle_request(req, conn)
        finally:
            self.invocations.remove(conn)
            self.loads[self.slot] = len(self.invocations)

    def handle(self, conn: Any) -> Any:
        if not conn.initialized:
            # Not settimeout(), under which a body could not be read in one system call.
            stall = struct.pack("ll", self.app.stall_seconds, 0)
            conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, stall)
        keep = super().handle(conn)
        if not keep:
            _linger(conn.sock)
        return keep

    def murder_pending(self) -> None:
        if not self.alive:  # connections that never sent a byte are not worth waiting for
            for conn in self.pending_conns:
                conn.timeout = 0
        super().murder_pending()

    def run(self) -> None:
        super().run()
        _exit(0)

    def is_parent_alive(self) -> bool:
        return bool(super().is_parent_alive()) or _exit(1)

    def handle_quit(self, sig: int, frame: Any) -> None:
        _exit(0)

    def handle_abort(self, sig: int, frame: Any) -> None:
        _exit(1)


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
