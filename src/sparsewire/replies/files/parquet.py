"""A Parquet file of predictions: the columns of the CSV file, typed, with nulls in marked rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core import outputs
from sparsewire.core.prediction_table import column_names, table_columns
from sparsewire.core.predictions import ERROR, LABEL, Predictions, concat_predictions, failed_rows
from sparsewire.core.reasons import FEATURE, WEIGHT, Reasons
from sparsewire.errors import DataError, UsageError
from sparsewire.replies import cells
from sparsewire.replies.layout import as_texts

ROW_GROUP_BYTES = 16 * 2**20
ROW_GROUP_ROWS = 2**17
# The writer holds about 1 KB for each column of each group, so a wide table needs longer groups.
COLUMN_CHUNK_BYTES = 4096
MAX_COLUMNS = 50_000  # at which a group holds 200 MB


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UsageError(
            f"the answers have {columns:,} columns, and a Parquet file of ours holds at most "
            f"{MAX_COLUMNS:,}. Keep each row's best classes with top_k (--top-k), or write .npy."
        )


def write(out: BinaryIO, batches: Iterable[Predictions], marking: bool, portable: bool) -> None:
    writer = None
    try:
        for group in _row_groups(batches):
            table = _arrow_table(group, marking, portable)
            # Trying a dictionary for floats, which seldom repeat, is most of the writer's time.
            first = int(group.ids is not None)
            kept = table.column_names[first : first + len(getattr(group.kept, "schema", ()))]
            repeating = [name for name in table.column_names if name.startswith((LABEL, ERROR))]
            writer = writer or pq.ParquetWriter(out, table.schema, use_dictionary=kept + repeating)
            writer.write_table(_cast_to_schema(table, writer.schema))
    except BaseException:
        if writer is not None:
            with suppress(Exception):  # the first failure is the one to report
                writer.close()
        raise
    if writer is not None:
        writer.close()


def _cast_to_schema(table: Any, schema: Any) -> Any:
    if table.schema == schema:
        return table
    # Arrow's own cast would round float64 to float32 without a word.
    if pa.unify_schemas([schema, table.schema], promote_options="permissive") != schema:
        raise DataError(
            "later answers need a wider type than the first ones, and a Parquet file has only "
            "one. Give all the input one dtype, or write .csv or .jsonl."
        )
    return table.cast(schema)


def _row_groups(batches: Iterable[Predictions]) -> Iterator[Predictions]:
    """Batches are joined before they become Arrow, whose cost is by the column."""
    group: list[Predictions] = []
    size = rows = 0
    limit = None
    for batch in batches:
        if limit is None:
            check_width(columns := len(column_names(batch)))
            limit = max(ROW_GROUP_BYTES, COLUMN_CHUNK_BYTES * columns)
        if size >= limit or rows >= ROW_GROUP_ROWS:
            yield concat_predictions(group)
            group, size, rows = [], 0, 0
        group.append(batch)
        held = (batch.ids, batch.kept, batch.labels, batch.scores, batch.reasons)
        size, rows = size + sum(map(outputs.byte_count, held)), rows + len(batch)
    yield concat_predictions(group)


def _arrow_table(batch: Predictions, marking: bool, portable: bool) -> Any:
    names, columns = column_names(batch, portable=portable), []
    for name, (values, missing) in zip(names, table_columns(batch), strict=False):
        if isinstance(values, pa.ChunkedArray):
            columns.append(_make_portable(name, values) if portable else values)
            continue
        if portable and values.dtype.kind in "fi":  # the model's dtype may follow a file's
            values = values.astype(f"{values.dtype.kind}8", copy=False)
        columns.append((_arrow_sparse if sp.issparse(values) else _arrow_column)(values, missing))
    if batch.reasons is not None:
        columns.append(_arrow_reasons(batch.reasons, failed_rows(batch)))
    if marking:
        errors = np.empty(len(batch), object)
        errors[list(batch.errors)] = list(batch.errors.values())
        columns.append(pa.array(errors, pa.string()))
    return pa.table(columns, names=names + [ERROR] * marking)


def _make_portable(name: str, column: Any) -> Any:
    """Spark refuses a file with nanoseconds, times of day, half floats or an untyped column."""
    kind = column.type
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        try:
            return column.cast(pa.timestamp("us", kind.tz))
        except pa.ArrowInvalid:
            raise DataError(
                f"the kept column {name!r} has times finer than a microsecond, which Spark and "
                "Athena cannot read from Parquet. Round them, or write one .parquet file, or "
                'use output_format="jsonl".'
            ) from None
    if pa.types.is_time(kind) or pa.types.is_null(kind):
        return column.cast(pa.string())
    return column.cast(pa.float32()) if kind == pa.float16() else column


def _arrow_column(values: NDArray[Any], missing: NDArray[np.bool_]) -> Any:
    mask = missing if missing.any() else None
    if values.dtype.kind in "OUTS":
        strings = _arrow_strings(values)
        return strings if mask is None else strings.take(pa.array(np.arange(len(mask)), mask=mask))
    dtype = np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
    return pa.array(np.ascontiguousarray(values, dtype), mask=mask)


def _arrow_strings(values: NDArray[Any]) -> Any:
    packed = cells.from_strings(as_texts(values))
    buffers = map(pa.py_buffer, (np.append(0, packed.stops), packed.text))
    return pa.LargeStringArray.from_buffers(len(packed), *buffers).cast(pa.string())


def _arrow_reasons(reasons: Reasons, failed: NDArray[np.bool_]) -> Any:
    fields = [_arrow_strings(reasons.features), pa.array(reasons.weights)]
    entries = pa.StructArray.from_arrays(fields, [FEATURE, WEIGHT])
    return pa.ListArray.from_arrays(reasons.bounds.astype(np.int32), entries, mask=pa.array(failed))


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
