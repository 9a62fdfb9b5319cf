"""`split=`: a random but stable part of the rows, such as nine tenths to train on.

A row's part depends on its number in the whole source, and on nothing else. Models have been
validated on these parts, so the rule must never change.
"""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from sparsewire.core.rows import Array
from sparsewire.errors import UsageError

# One random pattern repeats, so a part can be counted and indexed with no table of all its rows.
# The period is a prime, which keeps it out of step with any period in the data.
PERIOD = 100_003


class Split:
    """The rows whose fixed random place in [0, 1) is from `bounds[0]` up to `bounds[1]`."""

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
