"""Totals of bounded size that do not depend on how the values were split or ordered."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from sparsewire._native.common.totals import count_bins, exact_sum

_MAGNITUDE = np.int64(2**63 - 1)


def exact_squares(values: NDArray[np.float64]) -> Fraction:
    """The sum of squares. Halves of 26 bits multiply exactly, so that a variance never cancels."""
    scaled = values * (2**27 + 1)
    high = scaled - (scaled - values)
    low = values - high
    return exact_sum(high * high) + 2 * exact_sum(high * low) + exact_sum(low * low)


def add_counts(ours: dict[str, int], theirs: Mapping[str, int]) -> None:
    for name, count in theirs.items():
        ours[name] = ours.get(name, 0) + count


class Tally(msgspec.Struct):
    """Exact counts of the names that sort first, and one count for all the others.

    The most frequent names could not be found in bounded space without depending on the order.
    """

    counts: dict[str, int] = {}
    others: int = 0

    def add(self, counts: Mapping[str, int], most: int, others: int = 0) -> None:
        add_counts(self.counts, counts)
        dropped = sorted(self.counts)[most:] if len(self.counts) > most else ()
        self.others += others + sum(map(self.counts.pop, dropped))

    @property
    def total(self) -> int:
        return sum(self.counts.values()) + self.others

    def ranked(self) -> dict[str, int]:
        return dict(sorted(self.counts.items(), key=lambda item: (-item[1], item[0])))


class Histogram(msgspec.Struct):
    """Counts of finite floats by their leading bits, with their exact sum and range.

    `shift` is the fewest bits to drop so that at most MAX_BINS bins are in use. It follows from
    the whole set of values, and finer bins fit exactly into coarser ones.
    """

    shift: int = 0
    keys: list[int] = []
    counts: list[int] = []
    total: Fraction = Fraction()
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        values = values.astype(np.float64, copy=False)[np.isfinite(values)]
        if not len(values):
            return cls()
        values += 0.0  # -0.0 becomes 0.0
        found = cls(total=exact_sum(values), low=float(values.min()), high=float(values.max()))
        found._fill(_flip_negatives(values.view(np.int64)))
        return found

    def add(self, other: Histogram) -> None:
        parts = [part for part in (self, other) if part.keys]
        if not parts:
            return
        shift = max(part.shift for part in parts)
        keys = np.concatenate([np.array(part.keys) >> (shift - part.shift) for part in parts])
        ends = [end for part in parts for end in (part.low, part.high) if end is not None]
        self.shift, self.low, self.high = shift, min(ends), max(ends)
        self.total += other.total
        self._fill(keys, self.counts + other.counts)

    def _fill(self, keys: NDArray[np.int64], weights: list[int] | None = None) -> None:
        extra, keys, counts = count_bins(keys, weights)
        order = keys.argsort()
        self.shift += extra
        self.keys, self.counts = keys[order].tolist(), counts[order].tolist()

    def edges(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The least and the greatest value that each bin can hold."""
        first = np.array(self.keys, np.int64) << self.shift
        ends = (first, first + ((1 << self.shift) - 1))
        low, high = (np.clip(_flip_negatives(e).view(float), self.low, self.high) for e in ends)
        return low, high

    def quantiles(self, shares: Any) -> NDArray[np.float64]:
        """Estimates, with the values of each bin taken to be evenly spread."""
        (low, high), totals = self.edges(), np.cumsum(self.counts)
        ranks = np.asarray(shares) * totals[-1]
        bins = totals.searchsorted(ranks).clip(max=len(totals) - 1)
        within = 1 - (totals[bins] - ranks) / np.array(self.counts)[bins]
        found: NDArray[np.float64] = low[bins] + within * (high[bins] - low[bins])
        return found

    def count_up_to(self, values: Any) -> NDArray[np.float64]:
        """Estimates of how many values are at most each of these."""
        low, high = self.edges()
        with np.errstate(all="ignore"):
            within = (np.asarray(values)[:, None] - low) / (high - low)
        found: NDArray[np.float64] = np.nan_to_num(within, nan=1).clip(0, 1) @ self.counts
        return found


def _flip_negatives(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Turn the bits of floats into integers that sort as the floats do, or turn those back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)
