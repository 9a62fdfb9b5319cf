"""Batch: consecutive rows of an input, with their ids, kept columns and bad rows.

A bad row keeps its position, and its cause is in `errors`. Its features are blank, and must never
be scored or written. Its id and kept cells are there if they could be read, and else are masked or
null.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.csr import csr_from_arrays, csr_from_dense
from sparsewire.batch.rows import Array, Rows, concat_arrow, concat_rows, null_rows, take_arrow
from sparsewire.batch.table import Table, concat_tables
from sparsewire.errors import DataError

Batch: TypeAlias = Rows | Table
B = TypeVar("B", bound=Batch)

# A bad record of two bytes may need a blank dense row of megabytes. Beyond this, X becomes sparse.
MAX_BLANK_BYTES = 64 << 20


def concat_batches(parts: Sequence[Batch]) -> Batch:
    """Join batches in order. Unless `can_concat` holds, types are widened or the join raises."""
    if isinstance(parts[0], Table):
        return concat_tables(cast("Sequence[Table]", parts))
    return concat_rows(cast("Sequence[Rows]", parts))


def can_concat(first: Batch, second: Batch) -> bool:
    """Whether they can be joined, with every row reaching the model as it would alone."""
    if type(first) is not type(second):
        return False
    return not (len(first) and len(second)) or _types(first) == _types(second)


def _types(batch: Batch) -> list[Any]:
    types: list[Any] = [
        None if column is None else (column.dtype.str, column.shape[1:], sp.issparse(column))
        for column in (batch.ids, batch.labels)
    ]
    types.append(None if batch.kept is None else list(batch.kept.schema))
    if isinstance(batch, Table):
        # A field's metadata decides how pandas gets it, and so do a category's values.
        fields = [(field, field.metadata) for field in batch.features.schema]
        return [*types, fields, [_describe_cells(column) for column in batch.features.columns]]
    names = None if batch.feature_names is None else batch.feature_names.tolist()
    return [*types, names, batch.X.dtype, batch.X.shape[1], batch.layout]


def _describe_cells(column: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        return [chunk.dictionary for chunk in column.chunks]
    # One null makes pandas hold all of a column's integers as floats, and its bools as objects.
    changes = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    return changes and column.null_count > 0


def good_positions(batch: Batch) -> Array:
    """The positions of the rows that have no error."""
    return np.delete(np.arange(len(batch)), list(batch.errors))


def without_errors(batch: B) -> B:
    """Just the good rows."""
    if not batch.errors:
        return batch
    good = batch[good_positions(batch)]
    return cast(B, replace(good, ids=_unmasked(good.ids), labels=_unmasked(good.labels)))


def _unmasked(column: Any) -> Any:
    return column.data if np.ma.isMA(column) and not np.ma.is_masked(column) else column


@contextmanager
def counting_bad_rows(errors: Mapping[int, str]) -> Iterator[None]:
    """Renumber an error about one of the good rows, so that it counts these bad ones too."""
    try:
        yield
    except DataError as error:
        if (record := error.record) is None or not errors:
            raise
        for row in sorted(errors):
            record += row <= record
        raise DataError(error.cause, record=record) from None


def insert_bad_rows(
    batch: B, errors: Mapping[int, str], ids: Sequence[Any] | None = None, kept: Any = None
) -> B:
    """The batch with a bad row at each position of `errors`, which are those in the result.

    `ids` and `kept` have what could be read of the bad rows, in order. An unknown id is None.
    """
    if not errors:
        return batch
    bad = np.zeros(len(batch) + len(errors), bool)
    bad[list(errors)] = True
    places = np.flatnonzero(~bad)
    moved = {int(places[row]): cause for row, cause in batch.errors.items()}
    fields: dict[str, Any] = {
        "ids": _insert_ids(batch.ids, bad, ids or [None] * len(errors)),
        "labels": _insert_masked(batch.labels, bad),
        "kept": _insert_arrow(batch.kept, bad, kept),
        "errors": dict(sorted({**moved, **errors}.items())),
    }
    if isinstance(batch, Rows):
        fields["X"] = _insert_blanks(batch.X, bad)
    else:
        fields["features"] = _insert_arrow(batch.features, bad, None)
    return replace(batch, **fields)


def _insert_blanks(X: Any, bad: Array) -> Any:
    if isinstance(X, np.ndarray):
        if bad.sum() * X.shape[1] * X.itemsize <= MAX_BLANK_BYTES:
            dense = np.zeros((len(bad), X.shape[1]), X.dtype)
            dense[~bad] = X
            return dense
        X = csr_from_dense(X)
    indptr = X.indptr[np.concatenate([[0], np.cumsum(~bad)])]
    return csr_from_arrays(X.data, X.indices, indptr, X.shape[1])


def _insert_masked(labels: Any, bad: Array) -> Any:
    if labels is None or sp.issparse(labels):
        return None if labels is None else _insert_blanks(labels, bad)
    spread = np.ma.array(np.zeros((len(bad), *labels.shape[1:]), labels.dtype), mask=True)
    spread[~bad] = labels  # with their own mask
    return spread


def _insert_ids(ids: Array | None, bad: Array, found: Sequence[Any]) -> Array | None:
    """An id of another type than the good rows' is masked."""
    if bad.all() and (known := [each for each in found if each is not None]):
        ids = np.empty(0, object if isinstance(known[0], str) else np.int64) if ids is None else ids
    if ids is None:
        return None
    kind: type = str if ids.dtype == object else int
    values, unknown = np.empty(len(bad), ids.dtype), np.empty(len(bad), bool)
    values[~bad], unknown[~bad] = np.asarray(ids), np.ma.getmaskarray(ids)
    values[bad] = [each if type(each) is kind else kind() for each in found]
    unknown[bad] = [type(each) is not kind for each in found]
    return np.ma.array(values, mask=unknown) if unknown.any() else values


def _insert_arrow(table: Any, bad: Array, inserted: Any) -> Any:
    if table is None:
        return None
    if inserted is None:
        inserted = null_rows(table, int(bad.sum()))
    order = np.where(bad, len(table) + np.cumsum(bad), np.cumsum(~bad)) - 1
    return take_arrow(concat_arrow([table, inserted]), order)
