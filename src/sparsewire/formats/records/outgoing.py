"""Rows into the arrays and the tag that the native writers take. Exactly, or not at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.casting import cast_exactly
from sparsewire.batch.csr import as_contiguous, canonical, csr_from_dense
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.batch.rows import Array, Rows, as_given
from sparsewire.errors import DataError
from sparsewire.formats.column_names import stamp_of
from sparsewire.formats.label_lists import format_lists
from sparsewire.formats.records.tags import write_tag

# Strings end to end, and their bounds: 0, then where each ends.
Strings: TypeAlias = tuple[bytes, Array]


class Wire(NamedTuple):
    """What a message type can say by itself."""

    integer_values: Sequence[str]  # the wire types to try for whole numbers, best first
    integer_labels: Sequence[str]
    has_integer_ids: bool
    has_dense_rows: bool


class Prepared(NamedTuple):
    """Rows as the native writers take them."""

    values: Array
    indices: Array | None  # if dense: those of every row, or None where the message needs none
    indptr: Array
    width: int
    dense: bool
    ids: Array | Strings | None
    labels: Array | Strings | None
    labels_per_row: int
    tag: bytes


def encode_records(rows: Rows, wire: Wire, write: Callable[[Prepared], bytes]) -> bytes:
    stamp = stamp_of(rows)
    facts: dict[str, Any] = {} if stamp is None else {"columns": stamp.digest}
    body = write(prepared := _prepare(rows, wire, facts))
    if stamp is None:
        return body
    first = prepared._replace(indptr=prepared.indptr[:2])
    named = write(first._replace(tag=write_tag(facts | {"names": stamp.names})))
    return named + memoryview(body)[len(write(first)) :]


def _prepare(rows: Rows, wire: Wire, facts: dict[str, Any]) -> Prepared:
    """It adds what the tag must say to `facts`."""
    X = as_given(rows)
    count, width = X.shape
    if width > MAX_WIDTH:
        raise DataError(f"the matrix has {width:,} columns, and the limit is {MAX_WIDTH:,}.")
    dense = isinstance(X, np.ndarray) and width > 0
    if dense:
        values, indptr = X.reshape(-1), np.arange(count + 1) * width
        indices = None if wire.has_dense_rows else np.arange(width, dtype=np.int32)
        if not wire.has_dense_rows:
            facts["layout"] = "dense"
    else:
        X = csr_from_dense(X) if isinstance(X, np.ndarray) else canonical(X)
        values, indices, indptr = X.data, as_contiguous(X.indices), X.indptr

    sent = _cast_for_wire(values, wire.integer_values, "matrix")
    if sent.dtype.name != values.dtype.name:
        facts["dtype"] = values.dtype.name

    ids: Array | Strings | None = None
    if rows.ids is not None and rows.ids.dtype.kind == "i":
        ids = as_contiguous(rows.ids, np.int64)
        if not wire.has_integer_ids:
            facts["id"] = "int64"
    elif rows.ids is not None:
        ids = _join_texts(rows.ids, "id")

    labels, per_row = (
        (None, 0) if rows.labels is None else _prepare_labels(rows.labels, wire, facts)
    )
    indptr = as_contiguous(indptr, np.int64)
    return Prepared(sent, indices, indptr, width, dense, ids, labels, per_row, write_tag(facts))


def _prepare_labels(
    labels: Array, wire: Wire, facts: dict[str, Any]
) -> tuple[Array | Strings, int]:
    if sp.issparse(labels):
        facts |= {"label": labels.dtype.name, "label_width": labels.shape[1]}
        return _join_texts(format_lists(labels), "label"), 1
    per_row = labels.shape[1] if labels.ndim == 2 else 1
    if labels.shape[1:] == (1,):
        facts["label_shape"] = "column"
    if labels.dtype.kind in "OU":
        return _join_texts(labels, "label"), per_row
    sent = _cast_for_wire(labels.reshape(-1), wire.integer_labels, "labels")
    # Whole labels are read as int64 unless tagged: that is what the SDK's int32 labels were.
    if ("int64" if sent.dtype.kind == "i" else sent.dtype.name) != labels.dtype.name:
        facts["label"] = labels.dtype.name
    return sent, per_row


def _cast_for_wire(array: Array, integer_types: Sequence[str], what: str) -> Array:
    if array.dtype.kind == "f":
        candidates: Sequence[str] = ["float32" if array.dtype.itemsize <= 4 else "float64"]
    else:
        candidates = integer_types
    for dtype in candidates:
        cast = cast_exactly(array, dtype)
        if cast is not None:
            return as_contiguous(cast)
    raise DataError(
        f"the {what} cannot be written exactly: there are {array.dtype} values that float64, the "
        "widest type of the format, would round. If rounding is fine, convert them to float64."
    )


def _join_texts(texts: Array, what: str) -> Strings:
    items = texts.reshape(-1).tolist()
    joined = "".join(items)
    if not joined.isascii():
        try:
            items = [text.encode() for text in items]
        except UnicodeEncodeError as error:
            row = items.index(error.object) // (texts.size // len(texts))
            raise DataError(f"the {what} is not valid Unicode text.", record=row) from None
    ends = np.zeros(len(items) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, items), np.int64, len(items)), out=ends[1:])
    return joined.encode(), ends
