"""The options that choose and order minibatches, and how an epoch divides into steps."""

from __future__ import annotations

import operator
import secrets
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sparsewire.batch.rows import Array
from sparsewire.errors import DataError, UsageError

# A split repeats one random pattern, so it can be counted and indexed with no table of all rows.
# The period is a prime, which keeps it out of step with any period in the data.
PERIOD = 100_003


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


class Split:
    """The rows whose fixed random place in [0, 1) is from `bounds[0]` up to `bounds[1]`.

    A row's place depends only on its number in the whole source. Users have validated models on
    these splits, so the rule must never change.
    """

    def __init__(self, bounds: Any = None) -> None:
        self.bounds = (0.0, 1.0) if bounds is None else _check_bounds(bounds)
        self.is_whole = self.bounds == (0, 1)
        if not self.is_whole:
            low, high = (round(bound * PERIOD) for bound in self.bounds)
            places = np.random.RandomState(0).permutation(PERIOD)  # NumPy has frozen this stream
            self._pattern = (low <= places) & (places < high)
            self._members = np.flatnonzero(self._pattern)

    def count_below(self, number: int) -> int:
        """How many of the source's first `number` rows are in the part."""
        if self.is_whole:
            return int(number)
        periods, rest = divmod(int(number), PERIOD)
        return periods * len(self._members) + int(self._members.searchsorted(rest))

    def row_numbers(self, positions: Array) -> Array:
        """The numbers in the source of the rows at these positions in the part."""
        if self.is_whole:
            return positions
        periods, rest = np.divmod(positions, len(self._members))
        numbers: Array = periods * PERIOD + self._members[rest]
        return numbers

    def find_members(self, first: int, count: int) -> slice | Array:
        """Which of `count` consecutive rows, from number `first`, are in the part."""
        if self.is_whole:
            return slice(count)
        return np.flatnonzero(self._pattern[np.arange(first, first + count) % PERIOD])


def _check_bounds(bounds: Any) -> tuple[float, float]:
    pair = tuple(bounds) if isinstance(bounds, tuple | list | np.ndarray) else ()
    numeric = len(pair) == 2 and all(isinstance(bound, Real) for bound in pair)
    if not numeric or not 0 <= pair[0] < pair[1] <= 1:
        raise UsageError(
            "split must be two rising fractions from 0 to 1, such as (0, 0.9) to train on and "
            f"(0.9, 1) to validate on, not {bounds!r}."
        )
    return float(pair[0]), float(pair[1])
