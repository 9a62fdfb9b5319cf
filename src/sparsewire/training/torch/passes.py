"""A DataLoader's passes over a dataset: the epoch of each, its position, and resuming it.

The trainer's copy of a dataset is never told that a pass has begun, and the workers' copies usually
end with the pass. So the epoch count lives in a nameless file that all of them inherit. Its lock,
unlike a semaphore, suits every start method and is released if its holder is killed.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

from sparsewire.errors import UsageError
from sparsewire.training.batcher import NO_BATCH, Batcher
from sparsewire.training.sampling import Share, check_whole


class Caller(NamedTuple):
    """A process's role in a training run."""

    trainer: int  # the id of the process that owns the loader
    pass_name: str  # the same for all the workers of a pass
    rank: Share
    worker: Share


class Passes:
    """Each worker has a copy. `rows` is the size of the split, if that is known."""

    def __init__(self, batcher: Batcher, rows: int | None) -> None:
        self.batcher, self.rows = batcher, rows
        self._counter = EpochCounter(batcher.sampling.epoch)
        self._position: dict[str, Any] | None = None  # in this process's latest pass
        self._loaded: dict[str, Any] | None = None  # for the next pass to start from
        self._loaded_by = 0

    def set_epoch(self, caller: Caller, epoch: int) -> None:
        self._counter.set(caller.trainer, check_whole("epoch", epoch))
        if self._loaded:
            same = self._loaded["first_epoch"] == epoch
            self._loaded = self._loaded | {"ended": False} if same else None

    def save(self, caller: Caller) -> dict[str, Any]:
        known = self._loaded or self._position
        return dict(known) if known else self._start(caller, self._counter.peek(caller.trainer))

    def load(self, caller: Caller, state: dict[str, Any]) -> None:
        self._check(caller, state)
        self._loaded, self._loaded_by = dict(state), os.getpid()
        if caller.trainer == os.getpid():
            passed = (self.batcher.sampling.epochs or 1) if state["ended"] else 0
            self._counter.set(caller.trainer, state["first_epoch"] + passed)

    def begin(self, caller: Caller) -> Iterator[Any]:
        """The caller's batches of the next pass. Its position can be saved before the first."""
        loaded, epochs = self._loaded, self.batcher.sampling.epochs or 1
        if loaded and loaded["ended"] and caller.trainer == os.getpid():
            self._position = self._loaded = None
            return self._begin_when_asked(caller)
        # Workers go on inheriting a state that their trainer loaded, long after its epoch.
        resumed = loaded["first_epoch"] if loaded and self._loaded_by == os.getpid() else None
        epoch = self._counter.begin(
            caller.trainer, caller.pass_name, caller.worker, epochs, resumed
        )
        self._position, self._loaded = self._start(caller, epoch), None
        if loaded and loaded["first_epoch"] == epoch:
            self._check(caller, loaded)
            self._position |= {key: loaded[key] for key in ("seed", "epoch", "batches")}
        return self._run(caller.rank, caller.worker, self._position)

    def _begin_when_asked(self, caller: Caller) -> Iterator[Any]:
        """After an ended pass, a StatefulDataLoader drops one iterator, which must use no epoch."""
        yield from self.begin(caller)

    def _run(self, rank: Share, worker: Share, position: dict[str, Any]) -> Iterator[Any]:
        epochs = self.batcher.sampling.epochs
        for epoch in itertools.count(position["epoch"]):
            if epochs is not None and epoch >= position["first_epoch"] + epochs:
                position["ended"] = True
                return
            skip = position["batches"] if epoch == position["epoch"] else 0
            position.update(epoch=epoch, batches=skip)
            for batch in self.batcher.deal(position["seed"], epoch, rank, worker, skip):
                position["batches"] += 1
                yield batch
            if epochs is None and not position["batches"]:
                if worker.number:  # there are fewer batches than workers
                    return
                raise UsageError(NO_BATCH)

    def _start(self, caller: Caller, epoch: int) -> dict[str, Any]:
        sampling = self.batcher.sampling
        return {
            "seed": sampling.seed,
            "first_epoch": epoch,
            "epoch": epoch,
            "batches": 0,
            "ended": False,
            "rank": caller.rank.number,
            # With another value for any of these, the same count would stand for other rows.
            "settings": {
                "rows": self.rows,
                "batch_size": sampling.batch_size,
                "shuffle": sampling.shuffle,
                "split": list(sampling.split.bounds),
                "drop_last": sampling.drop_last,
                "buffer_size": sampling.buffer_size,
                "ranks": caller.rank.total,
                "num_workers": caller.worker.total,
            },
        }

    def _check(self, caller: Caller, state: dict[str, Any]) -> None:
        start = self._start(caller, 0)
        if not isinstance(state, dict) or state.keys() != start.keys():
            raise UsageError("this is not a state_dict() of a sparsewire dataset.")
        midway = state["batches"] and not state["ended"]
        reordered = self.batcher.sampling.shuffle and state["seed"] != start["seed"]
        if midway and reordered and state["rank"] != start["rank"]:
            raise UsageError(
                f"rank {start['rank']} was given the state of rank {state['rank']}, with another "
                "seed, so rows would be repeated or missed. Give the dataset a seed, or save a "
                "state on each rank."
            )
        for name, now in start["settings"].items():
            if midway and (then := state["settings"].get(name)) != now:
                raise UsageError(
                    f"the state was saved with {name}={then}, and this has {name}={now}, so rows "
                    "would be repeated or missed. Match it, or load no state and call set_epoch."
                )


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
