"""A Parquet file of predictions: the columns of the CSV file, typed, with nulls in marked rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.errors import DataError, UsageError
from sparsewire.formats.arrow import is_text, pa, pq
from sparsewire.formats.columns.schema import common_type
from sparsewire.results import outputs
from sparsewire.results.arrays import numbers, texts
from sparsewire.results.layout import as_texts
from sparsewire.results.predictions import (
    ERROR,
    LABEL,
    Predictions,
    answer_columns,
    column_names,
    concat_predictions,
    failed_rows,
    table_columns,
)
from sparsewire.results.reasons import FEATURE, WEIGHT, Reasons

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


def write(
    out: BinaryIO,
    batches: Iterable[Predictions],
    marking: bool,
    portable: bool,
    finish: Callable[[Any], Any],
) -> None:
    writer = None
    try:
        for group in _row_groups(batches):
            table = finish(_arrow_table(group, marking, portable))
            if writer is None:
                repeating = _find_repeating(table, group)
                writer = pq.ParquetWriter(out, table.schema, use_dictionary=repeating)
            writer.write_table(_cast_to_schema(table, writer.schema))
    except BaseException:
        if writer is not None:
            with suppress(Exception):  # the first failure is the one to report
                writer.close()
        raise
    if writer is not None:
        writer.close()


def _find_repeating(table: Any, group: Predictions) -> list[str]:
    """Trying a dictionary for ids and scores, which seldom repeat, is most of the time."""
    first = int(group.ids is not None)
    fields, kept = list(table.schema)[first:], 0 if group.kept is None else group.kept.num_columns
    return [
        f.name
        for n, f in enumerate(fields)
        if n < kept or LABEL in f.name or not pa.types.is_floating(f.type)
    ]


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


def fit_table(table: Any, schema: Any) -> Any:
    """The answers in the columns of an existing table. No value is changed to fit."""
    columns = []
    for field in schema:
        column = table[field.name] if field.name in table.column_names else pa.nulls(len(table))
        fitted = pa.nulls(len(table), field.type) if column.null_count == len(column) else None
        is_whole = pa.types.is_integer(column.type) or column.type == pa.bool_()
        is_spelled = is_whole and is_text(field.type)
        if fitted is None and (is_spelled or common_type(column.type, field.type) is not None):
            with suppress(pa.ArrowException):
                fitted = column.cast(field.type)
                # Arrow checks every cast but that to a shorter float.
                if pa.types.is_floating(column.type) and pa.types.is_floating(field.type):
                    same = np.array_equal(fitted.to_numpy(), column.to_numpy(), equal_nan=True)
                    fitted = fitted if same else None
        if fitted is None or (fitted.null_count and not field.nullable):
            raise DataError(
                f"the output's column {field.name!r} is {field.type}"
                f"{'' if field.nullable else ' without nulls'}, and cannot hold the new rows' "
                f"{column.type}. To write all of the output again, give overwrite=True "
                "(--overwrite)."
            )
        columns.append(fitted)
    return pa.Table.from_arrays(columns, schema=schema)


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
        held = (batch.ids, batch.kept, *(column.values for column in answer_columns(batch)))
        size, rows = size + sum(map(outputs.byte_count, held)), rows + len(batch)
    yield concat_predictions(group)


def _arrow_table(batch: Predictions, marking: bool, portable: bool) -> Any:
    names, columns = [], []
    for name, values, missing in table_columns(batch, portable=portable):
        names.append(name)
        if outputs.is_arrow(values):
            columns.append(_make_portable(name, values) if portable else values)
        elif isinstance(values, Reasons):
            columns.append(_arrow_reasons(values, missing))
        else:
            if portable and values.dtype.kind in "fi":  # the model's dtype may follow a file's
                values = values.astype(f"{values.dtype.kind}8", copy=False)
            convert = _arrow_sparse if sp.issparse(values) else _arrow_column
            columns.append(convert(values, missing))
    if marking:
        errors = np.array([batch.errors[row] for row in sorted(batch.errors)], object)
        columns.append(_strings(errors, ~failed_rows(batch)))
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
    if values.dtype.kind in "OUTS":
        return _strings(values[~missing] if missing.any() else values, missing)
    if values.dtype.kind == "M":
        return pa.array(values, mask=missing)
    return numbers(values.astype(np.float32) if values.dtype == np.float16 else values, missing)


def _strings(present: NDArray[Any], missing: NDArray[np.bool_]) -> Any:
    return outputs.spread_arrow(texts(present, as_texts), missing).cast(pa.string())


def _arrow_reasons(reasons: Reasons, failed: NDArray[np.bool_]) -> Any:
    fields = [texts(reasons.features, as_texts).cast(pa.string()), numbers(reasons.weights)]
    entries = pa.StructArray.from_arrays(fields, [FEATURE, WEIGHT])
    bounds = numbers(reasons.bounds.astype(np.int32))
    return pa.ListArray.from_arrays(bounds, entries, mask=numbers(failed))


def _arrow_sparse(X: Any, failed: NDArray[np.bool_]) -> Any:
    count, width = X.shape
    fields = {
        "keys": (X.indptr, X.indices.astype(np.int64)),
        "shape": (np.arange(count + 1), np.full(count, width, np.int64)),
        "values": (X.indptr, X.data),
    }
    lists = [
        pa.ListArray.from_arrays(numbers(ends.astype(np.int32)), numbers(flat))
        for ends, flat in fields.values()
    ]
    return pa.StructArray.from_arrays(lists, list(fields), mask=numbers(failed))
