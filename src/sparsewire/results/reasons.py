"""Reasons: for each row, the features that pushed most toward its predicted class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

FEATURE, WEIGHT = "feature", "weight"


@dataclass(frozen=True, eq=False, repr=False)
class Reasons(Sequence[list[dict[str, Any]]]):
    """Reads as a list with, for each row, a list of `{"feature": name, "weight": w}`.

    Row i has the entries `bounds[i]:bounds[i + 1]`, largest first. A marked row has none.
    """

    __module__ = "sparsewire"

    features: NDArray[np.object_]
    weights: NDArray[np.float64]
    bounds: NDArray[np.int64]

    @classmethod
    def of_lengths(cls, features: Any, weights: Any, lengths: Any) -> Reasons:
        bounds = np.append(0, np.cumsum(lengths, dtype=np.int64))
        return cls(np.asarray(features, object), np.asarray(weights, np.float64), bounds)

    @classmethod
    def of_lists(cls, rows: Sequence[list[dict[str, Any]]]) -> Reasons:
        columns = ([entry[key] for row in rows for entry in row] for key in (FEATURE, WEIGHT))
        return cls.of_lengths(next(columns), next(columns), list(map(len, rows)))

    @classmethod
    def concat(cls, parts: Sequence[Reasons]) -> Reasons:
        columns = ((part.features, part.weights, np.diff(part.bounds)) for part in parts)
        return cls.of_lengths(*map(np.concatenate, zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, int | np.integer):
            row = range(len(self))[which]
            return self[row : row + 1].tolist()[0]
        starts = self.bounds[:-1][which]
        lengths = self.bounds[1:][which] - starts
        entries = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
        return Reasons.of_lengths(self.features[entries], self.weights[entries], lengths)

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        return iter(self.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reasons | list) and self.tolist() == list(other)

    def __repr__(self) -> str:
        return f"<Reasons for {len(self):,} rows>"

    def tolist(self) -> list[list[dict[str, Any]]]:
        pairs = zip(self.features.tolist(), self.weights.tolist(), strict=True)
        entries = [{FEATURE: feature, WEIGHT: weight} for feature, weight in pairs]
        return [entries[start:stop] for start, stop in pairwise(self.bounds.tolist())]

    def spread(self, failed: NDArray[np.bool_]) -> Reasons:
        """These rows in the places that did not fail."""
        lengths = np.zeros(len(failed), np.int64)
        lengths[~failed] = np.diff(self.bounds)
        return Reasons.of_lengths(self.features, self.weights, lengths)
