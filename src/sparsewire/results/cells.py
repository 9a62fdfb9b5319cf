"""Columns of byte strings, one per row, with no Python object for each.

A reply is built by columns: render each field for all rows at once, then join them row by row.
It is read the same way: find a field in every row, then parse all of them at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.replies.cells import join, pack
from sparsewire.errors import DataError

Offsets: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True)
class Cells:
    """Cell i is `text[starts[i]:stops[i]]`."""

    text: Any
    starts: Offsets
    stops: Offsets

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | NDArray[Any]) -> Cells:
        return Cells(self.text, self.starts[which], self.stops[which])

    @property
    def sizes(self) -> Offsets:
        return self.stops - self.starts

    def at(self, index: int) -> bytes:
        return bytes(self.text[self.starts[index] : self.stops[index]])

    def runs(self, bounds: NDArray[Any]) -> Cells:
        """A cell from each run `bounds[i]:bounds[i + 1]` of cells, with whatever lies between."""
        starts, stops = np.zeros((2, len(bounds) - 1), np.int64)
        used = bounds[1:] > bounds[:-1]
        starts[used] = self.starts[bounds[:-1][used]]
        stops[used] = self.stops[bounds[1:][used] - 1]
        return Cells(self.text, starts, stops)


# Plain bytes stand for a column that is the same in every row.
Fragment: TypeAlias = Cells | bytes


def ending_at(text: Any, ends: Offsets) -> Cells:
    starts = np.zeros_like(ends)
    starts[1:] = ends[:-1]
    return Cells(text, starts, ends)


def only_where(rows: NDArray[np.bool_], text: bytes) -> Cells:
    return Cells(text, np.zeros(len(rows), np.int64), rows * len(text))


def from_bytes(items: Sequence[bytes]) -> Cells:
    return ending_at(b"".join(items), np.cumsum([len(item) for item in items], dtype=np.int64))


def from_strings(texts: list[str]) -> Cells:
    try:
        return ending_at(*pack(texts))
    except UnicodeEncodeError:
        raise DataError(
            "an id or a label is not valid Unicode: it holds half of a surrogate pair, or bytes "
            "that are not UTF-8. Decode it again from its source."
        ) from None


def concat(fragments: Iterable[Fragment], count: int) -> Cells:
    """The fragments side by side. The result's text is its rows, in order, and nothing else."""
    merged: list[Fragment] = []
    for fragment in fragments:
        if isinstance(fragment, bytes) and merged and isinstance(merged[-1], bytes):
            merged[-1] += fragment
        else:
            merged.append(fragment)
    return ending_at(*join(merged, count))


def between(separator: bytes, groups: Iterable[Sequence[Fragment]]) -> list[Fragment]:
    return [fragment for group in groups for fragment in (separator, *group)][1:]


def interleave(chosen: NDArray[np.bool_], these: Cells, others: Cells) -> Cells:
    """`these` in the chosen rows and `others` in the rest."""
    starts, stops = np.empty((2, len(chosen)), np.int64)
    starts[chosen], stops[chosen] = these.starts, these.stops
    shift = len(these.text)
    starts[~chosen], stops[~chosen] = others.starts + shift, others.stops + shift
    return Cells(b"".join([these.text, others.text]), starts, stops)


def positions(text: Any, mark: str) -> Offsets:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(mark))
