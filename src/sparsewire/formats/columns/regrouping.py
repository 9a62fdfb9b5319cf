"""Arrow batches of any size as tables of one size, cut by their content alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from sparsewire.batch.rows import Array
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_binary, is_text, pa, pc, without_views


def regroup(batches: Iterable[Any], schema: Any, size: int) -> Iterator[Any]:
    """The rows as tables in this schema, each of about `size` bytes once it is decoded."""
    held: list[Any] = []
    filled = 0
    for part in _cast_in_parts(batches, schema):
        ends = filled + np.cumsum(sum(map(_measure_cells, part.columns), np.ones(len(part), int)))
        cuts = (np.flatnonzero(np.diff(ends // size, prepend=0)) + 1).tolist()
        for start, stop in pairwise([0, *cuts]):
            yield pa.Table.from_batches([*held, part[start:stop]])
            held = []
        if len(rest := part[max(cuts, default=0) :]):
            held.append(rest)
        filled = int(ends[-1]) % size
    if held:
        yield pa.Table.from_batches(held)


def _cast_in_parts(batches: Iterable[Any], schema: Any) -> Iterator[Any]:
    for batch in batches:
        table = pa.table(batch)
        # Arrow's cast would also turn one type into another, and so change values.
        if table.schema.names != schema.names or without_views(table.schema).types != schema.types:
            raise DataError(
                "a batch has other columns or types than the stream's schema. Cast each to it."
            )
        for part in table.to_batches(1 << 16):
            yield from filter(len, pa.table(part).cast(schema).to_batches())


def _measure_cells(column: Any) -> Array | int:
    """About how many bytes each cell takes. It depends on the cell alone."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        sizes = np.append(
            np.broadcast_to(_measure_cells(column.dictionary), len(column.dictionary)), 8
        )
        return np.asarray(sizes[column.indices.fill_null(-1).to_numpy()])
    if is_text(kind) or is_binary(kind):
        return np.asarray(8 + pc.binary_length(column).fill_null(0).to_numpy().astype(int))
    if pa.types.is_struct(kind):
        return sum(map(_measure_cells, column.flatten()), 8)
    if pa.types.is_map(kind):
        return _measure_cells(column.cast(pa.list_(kind.field(0))))
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        items = column.flatten()
        totals = np.append(0, np.cumsum(np.broadcast_to(_measure_cells(items), len(items))))
        ends = np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy())
        return np.asarray(8 + np.diff(totals[ends], prepend=0))
    return 8
