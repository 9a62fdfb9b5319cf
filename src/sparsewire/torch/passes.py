"""A loader's passes over a batcher: which epoch each is, how far it has got, and going on."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from sparsewire.data.batches.batcher import NO_BATCH, Batcher
from sparsewire.data.batches.sampling import Share, check_whole
from sparsewire.errors import UsageError
from sparsewire.torch.epochs import EpochCounter


class Caller(NamedTuple):
    """Where a process stands in a training run."""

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
