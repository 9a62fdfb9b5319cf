"""The options that choose and order minibatches, and how an epoch divides into steps."""

from __future__ import annotations

import operator
import secrets
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparsewire.data.batches.split import Split
from sparsewire.errors import DataError, UsageError


@dataclass(frozen=True)
class Sampling:
    """Those arguments of `iter_batches` that are the same for every kind of row, checked."""

    batch_size: int
    shuffle: bool
    seed: int
    epoch: int
    epochs: int | None
    split: Split
    drop_last: bool
    worker: int
    workers: int
    buffer_size: int | None


def parse_sampling(
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    epoch: int = 0,
    epochs: int | None = 1,
    split: Any = None,
    drop_last: bool = False,
    worker: int = 0,
    workers: int = 1,
    buffer_size: int | None = None,
    **others: Any,
) -> tuple[Sampling, dict[str, Any]]:
    """The sampling, and the options that are not about it."""
    sampling = Sampling(
        batch_size=check_whole("batch_size", batch_size, least=1),
        shuffle=bool(shuffle),
        seed=secrets.randbits(63) if seed is None else check_whole("seed", seed),
        epoch=check_whole("epoch", epoch),
        epochs=None if epochs is None else check_whole("epochs", epochs),
        split=Split(split),
        drop_last=bool(drop_last),
        worker=check_whole("worker", worker),
        workers=check_whole("workers", workers, least=1),
        buffer_size=None if buffer_size is None else check_whole("buffer_size", buffer_size, 1),
    )
    if worker >= workers:
        raise UsageError(f"worker counts from 0, so it must be below workers={workers}.")
    if shuffle and workers > 1 and seed is None:
        raise UsageError("workers that shuffle need one seed, or their shares would overlap.")
    return sampling, others


def check_whole(name: str, value: Any, least: int = 0) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return operator.index(value)


class Share(NamedTuple):
    """One of `total` shares, numbered from 0."""

    number: int = 0
    total: int = 1

    def of(self, rows: int) -> range:
        """Consecutive rows, as many as any other share has to within one."""
        return range(rows * self.number // self.total, rows * (self.number + 1) // self.total)


class Steps(NamedTuple):
    """So many rows in so many batches. Any rows after the last batch are left out."""

    rows: int
    batches: int
    batch_size: int

    def start(self, step: Any) -> Any:
        """Where each step begins. No batch takes the row that a later one needs to be non-empty."""
        return np.minimum(step * min(self.batch_size, self.rows), self.rows - self.batches + step)


def plan_steps(rows: int, sampling: Sampling, rank: Share) -> Steps:
    """One rank's steps. Every rank has as many, or the others would wait for its gradients."""
    if 0 < rows < rank.total:
        raise DataError(f"there are only {rows:,} rows for {rank.total:,} ranks. Use fewer ranks.")
    size, fewest, most = sampling.batch_size, rows // rank.total, -(-rows // rank.total)
    batches = fewest // size if sampling.drop_last else min(-(-most // size), fewest)
    return Steps(len(rank.of(rows)), batches, size)
