"""Numbering the epochs of a dataset whose copies are iterated in a loader's worker processes.

A trainer's own copy is never told that a pass has begun, and the workers' copies usually end with
the pass. So the count lives in a nameless file that all of them inherit. Its lock, unlike a
semaphore, suits every start method and is released if its holder is killed.
"""

from __future__ import annotations

import fcntl
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

from sparsewire.data.batches.sampling import Share


class EpochCounter:
    """Gives all the workers of a pass the same epoch, and the next pass a later one.

    `trainer` is the id of the process that owns the loader. Each has a count of its own, as ranks
    may inherit one dataset from the process that launched them.
    """

    def __init__(self, first: int, descriptor: int | None = None) -> None:
        self._first = first
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being started shares the count. Any other copy goes on by itself."""
        if get_spawning_popen() is None:
            return EpochCounter, (self.peek(os.getpid()),)
        return _inherit, (self._first, DupFd(self._descriptor))

    def peek(self, trainer: int) -> int:
        """The epoch of the next pass."""
        with self._edit(trainer) as count:
            return int(count["next"])

    def set(self, trainer: int, epoch: int) -> None:
        self._first = epoch
        with self._edit(trainer) as count:
            count["next"] = epoch

    def begin(
        self, trainer: int, name: str, worker: Share, epochs: int, resumed: int | None = None
    ) -> int:
        """The first epoch of the pass that this worker is part of, which lasts so many `epochs`.

        The workers of a pass give the same `name`. Other passes may have it too, but no worker
        joins one twice. `resumed` is the epoch of a pass that goes on from a checkpoint.
        """
        with self._edit(trainer) as count:
            for opened in count["open"]:
                if opened["name"] == [name, worker.total] and worker.number in opened["awaited"]:
                    break
            else:
                epoch, awaited = count["next"] if resumed is None else resumed, range(worker.total)
                opened = {"name": [name, worker.total], "epoch": epoch, "awaited": list(awaited)}
                count["open"].append(opened)
                count["next"] = epoch + epochs
            opened["awaited"].remove(worker.number)
            count["open"] = [each for each in count["open"] if each["awaited"]]
            return int(opened["epoch"])

    @contextmanager
    def _edit(self, trainer: int) -> Iterator[dict[str, Any]]:
        file = self._descriptor
        fcntl.lockf(file, fcntl.LOCK_EX)
        try:
            before = os.pread(file, os.fstat(file).st_size, 0)
            counts = json.loads(before or "{}")
            yield counts.setdefault(str(trainer), {"next": self._first, "open": []})
            # One write, which covers all that was there: a kill cannot leave half of it.
            os.pwrite(file, json.dumps(counts).encode().ljust(len(before)), 0)
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN)


def _inherit(first: int, descriptor: Any) -> EpochCounter:
    return EpochCounter(first, descriptor.detach())
