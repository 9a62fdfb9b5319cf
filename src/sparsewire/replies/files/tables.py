"""Reading finished Parquet and CSV parts back into predictions. Columns go by position."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse as sp

from sparsewire.core.predictions import ERROR, ID, KEPT, LABEL, REASONS, SCORE, Predictions
from sparsewire.core.reasons import Reasons
from sparsewire.replies import kept, layout
from sparsewire.replies.files.csv import without_apostrophe
from sparsewire.replies.layout import Layout

CSV_BLOCK_BYTES = 16 * 2**20  # which a row must fit in


def read_parquet(stream: Any, described: Layout) -> Iterator[Predictions]:
    file = pq.ParquetFile(stream)
    for group in range(file.num_row_groups):
        yield _read_table(file.read_row_group(group), described, kept.restore_type)


def read_csv(stream: Any, described: Layout) -> Iterator[Predictions]:
    # No fewer than the columns. The four are for an id, reasons, an error and an empty score.
    width = 4 + sum(layout.width_of(described[n]) for n in (LABEL, SCORE) if n in described)
    width += kept.blank_table(described[KEPT]).num_columns if KEPT in described else 0
    reader = pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=CSV_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types={f"f{place}": pa.string() for place in range(width)},
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    names = None
    for batch in reader:
        if names is None:
            names, batch = [column[0].as_py() for column in batch.columns], batch[1:]
        columns = batch.columns
        if described.get("apostrophes"):
            texts = (map(without_apostrophe, column.to_pylist()) for column in columns)
            columns = [pa.array(column, pa.string()) for column in texts]
        yield _read_table(pa.table(columns, names=names), described, kept.from_text)


def _read_table(table: Any, described: Layout, restore: Callable[[Any, Any], Any]) -> Predictions:
    failed, errors = np.zeros(len(table), bool), {}
    if table.column_names[-1] == ERROR:
        failed = table[ERROR].is_valid().to_numpy()
        causes = table[ERROR].drop_null().to_pylist()
        errors = dict(zip(np.flatnonzero(failed).tolist(), causes, strict=True))
    columns = iter(table.columns)
    ids = _read_ids(next(columns), described[ID]) if ID in described else None
    carried = None
    if KEPT in described:
        like = kept.blank_table(described[KEPT])
        restored = [restore(next(columns), column) for column in like.columns]
        carried = pa.table(restored, names=like.column_names)
    answered = (column.filter(~failed) if errors else column for column in columns)
    found = {n: _read_output(answered, described[n]) for n in (LABEL, SCORE) if n in described}
    if REASONS in described:
        found[REASONS] = _read_reasons(next(answered))
    return replace(layout.assemble(found, described, len(table), errors, ids), kept=carried)


def _read_ids(column: Any, kind: str) -> Any:
    values = column.drop_null().cast(pa.int64() if kind == "integer" else pa.string())
    return layout.spread_ids(values.to_numpy().copy(), column.is_valid().to_numpy())


def _read_output(columns: Iterator[Any], described: Layout) -> Any:
    if "parts" in described:
        return [_read_output(columns, part) for part in described["parts"]]
    first = next(columns)
    if pa.types.is_struct(first.type):
        keys, _, values = first.combine_chunks().flatten()
        ends = pc.list_value_length(keys).to_numpy().cumsum()
        flat = (lists.flatten().to_numpy(zero_copy_only=False).copy() for lists in (values, keys))
        return layout.sparse_output(next(flat), ends, next(flat), ends, described)
    dtype = np.dtype(described["dtype"])
    chosen = [first, *islice(columns, layout.width_of(described) - 1)]
    if dtype.kind in "biuf":
        kind = pa.float64() if dtype.kind == "f" else pa.from_numpy_dtype(dtype.newbyteorder("="))
        chosen = [column.cast(kind) for column in chosen]
    values = np.stack([column.to_numpy() for column in chosen], axis=1)
    output = layout.dense_output(values, len(first), described)
    if "sparse" not in described:
        return output
    return (sp.csr_array if described["sparse"] == "array" else sp.csr_matrix)(output)


def _read_reasons(column: Any) -> Reasons:
    if not pa.types.is_nested(column.type):
        return Reasons.of_lists(list(map(json.loads, column.to_pylist())))
    features, weights = (part.to_numpy() for part in pc.list_flatten(column).flatten())
    return Reasons.of_lengths(features, weights, pc.list_value_length(column).to_numpy())
