"""The iterable dataset, which finds its rank and its worker anew for each pass."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from sparsewire.training.batcher import Batcher
from sparsewire.training.row_index import keep_open
from sparsewire.training.sampling import Share, plan_steps
from sparsewire.training.stream import Stream
from sparsewire.training.torch.passes import Caller, Passes


def make_iterable(batcher: Batcher, convert: Callable[[Any], Any], options: dict[str, Any]) -> Any:
    given = Share(batcher.sampling.worker, batcher.sampling.workers)
    rank = given if "workers" in options else None
    rows = batcher.count_rows(by_reading=(rank or _find_rank() or Share()).total > 1)
    if rows is None or batcher.sampling.epochs is None:
        return _Batches(batcher, convert, rank, rows)
    return _CountedBatches(batcher, convert, rank, rows)


def _find_rank() -> Share | None:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return Share(distributed.get_rank(), distributed.get_world_size())
    return None


class _Batches(IterableDataset):  # type: ignore[misc]
    """What `dataset` and `ragged_dataset` return."""

    def __init__(
        self, batcher: Batcher, convert: Callable[[Any], Any], rank: Share | None, rows: int | None
    ) -> None:
        self._passes, self._convert = Passes(batcher, rows), convert
        self._given_rank, self._parents_rank = rank, Share()
        if not isinstance(batcher.data, Stream):
            keep_open(self, batcher.data)  # forks then share one copy of a remote LMDB

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is no member of the process group.
        return vars(self) | {"_parents_rank": self._find_caller().rank}

    def __iter__(self) -> Iterator[Any]:
        return map(self._convert, self._passes.begin(self._find_caller()))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. It reaches persistent workers too."""
        self._passes.set_epoch(self._find_caller(), epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where this process has got to. With workers, ask the StatefulDataLoader instead."""
        return self._passes.save(self._find_caller())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`: with the rest of its pass or, if that had ended, with the next."""
        self._passes.load(self._find_caller(), state)

    def _find_caller(self) -> Caller:
        """Anew each time, as a dataset may be made before the process group."""
        rank = self._given_rank or _find_rank() or self._parents_rank
        info, parent = get_worker_info(), multiprocessing.parent_process()
        if info is None or parent is None or parent.pid is None:
            return Caller(os.getpid(), "", rank, Share())
        base_seed = info.seed - info.id  # the loader draws one whenever it starts workers
        return Caller(parent.pid, str(base_seed), rank, Share(info.id, info.num_workers))


class _CountedBatches(_Batches):
    def __len__(self) -> int:
        rows, sampling = self._passes.rows, self._passes.batcher.sampling
        assert rows is not None and sampling.epochs is not None
        return sampling.epochs * plan_steps(rows, sampling, self._find_caller().rank).batches
