"""The gathered Parquet file: the columns of the CSV file, typed, with nulls in marked rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core.predictions import (
    ERROR,
    LABEL,
    Predictions,
    concat_predictions,
    named_outputs,
    table_columns,
)
from sparsewire.errors import DataError
from sparsewire.replies import cells
from sparsewire.replies.layout import all_text, as_objects

ROW_GROUP_BYTES = 16 * 2**20
ROW_GROUP_ROWS = 2**17
# Each column costs time and footer in every group, so wide answers get larger groups.
COLUMN_BYTES = 4096
MAX_ROW_GROUP_BYTES = 64 * 2**20


def write(out: BinaryIO, batches: Iterable[Predictions], marking: bool) -> None:
    writer = None
    try:
        for group in _row_groups(batches):
            table = _arrow_table(concat_predictions(group), marking)
            # Trying a dictionary for floats, which seldom repeat, is most of the writer's time.
            repeating = [name for name in table.column_names if name.startswith((LABEL, ERROR))]
            writer = writer or pq.ParquetWriter(out, table.schema, use_dictionary=repeating)
            writer.write_table(_in_schema(table, writer.schema))
    except BaseException:
        if writer is not None:
            with suppress(Exception):  # the first failure is the one to report
                writer.close()
        raise
    if writer is not None:
        writer.close()


def _in_schema(table: Any, schema: Any) -> Any:
    if table.schema == schema:
        return table
    # Arrow's own cast would round float64 to float32 without a word.
    if pa.unify_schemas([schema, table.schema], promote_options="permissive") != schema:
        raise DataError(
            "later answers need a wider type than the first ones, and a Parquet file has only "
            "one. Give all the input one dtype, or write .csv or .jsonl."
        )
    return table.cast(schema)


def _row_groups(batches: Iterable[Predictions]) -> Iterator[list[Predictions]]:
    """Batches are joined before they become columns: one may be 5 rows of 20,000 classes."""
    group: list[Predictions] = []
    size = rows = 0
    for batch in batches:
        wanted = min(COLUMN_BYTES * size // (8 * rows or 1), MAX_ROW_GROUP_BYTES)
        if size >= max(ROW_GROUP_BYTES, wanted) or rows >= ROW_GROUP_ROWS:
            yield group
            group, size, rows = [], 0, 0
        group.append(batch)
        size, rows = size + _size(list(named_outputs(batch).values())), rows + len(batch)
    yield group


def _size(output: Any) -> int:
    if isinstance(output, list):
        return sum(map(_size, output))
    return int(output.nnz * 16 if sp.issparse(output) else output.nbytes)


def _arrow_table(batch: Predictions, marking: bool) -> Any:
    columns = {
        name: (_arrow_sparse if sp.issparse(values) else _arrow_column)(values, missing)
        for name, values, missing in table_columns(batch)
    }
    if marking:
        errors = np.empty(len(batch), object)
        errors[list(batch.errors)] = list(batch.errors.values())
        columns[ERROR] = pa.array(errors, pa.string())
    return pa.table(columns)


def _arrow_column(values: NDArray[Any], missing: NDArray[np.bool_]) -> Any:
    mask = missing if missing.any() else None
    if values.dtype.kind in "OUTS":
        texts = as_objects(values)
        packed = cells.from_strings(texts if all_text(texts) else list(map(str, texts)))
        buffers = map(pa.py_buffer, (np.append(0, packed.stops), packed.text))
        strings = pa.LargeStringArray.from_buffers(len(texts), *buffers).cast(pa.string())
        return strings if mask is None else strings.take(pa.array(np.arange(len(mask)), mask=mask))
    dtype = np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
    return pa.array(np.ascontiguousarray(values, dtype), mask=mask)


def _arrow_sparse(X: Any, failed: NDArray[np.bool_]) -> Any:
    count, width = X.shape
    fields = {
        "keys": (X.indptr, X.indices.astype(np.int64)),
        "shape": (np.arange(count + 1), np.full(count, width, np.int64)),
        "values": (X.indptr, X.data),
    }
    lists = [
        pa.ListArray.from_arrays(ends.astype(np.int32), flat) for ends, flat in fields.values()
    ]
    return pa.StructArray.from_arrays(lists, list(fields), mask=pa.array(failed))
