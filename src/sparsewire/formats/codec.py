"""`encode` and `decode`: a matrix to and from the bytes of one body, by the format table."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsewire.core.casting import cast_exactly
from sparsewire.core.csr import canonical, csr_from_arrays
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import Reading, checked_reading
from sparsewire.core.rows import Array, Rows, as_rows, with_csr
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.records.faults import MESSAGES
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.table import Format, format_named

RECORD_FORMATS = ("recordio", "tfrecord")


def encode(
    X: Any,
    format: str = "recordio",
    *,
    ids: Any = None,
    labels: Any = None,
    dtype: DTypeLike | None = None,
) -> bytes:
    """Encode a matrix, one record per row. Encoded batches can be joined end to end.

    Parameters
    ----------
    X : any SciPy sparse matrix or array, a 2-D NumPy array, a numeric DataFrame, or `Rows`.
        It is never changed, and dense input stays dense.
    format : "recordio" or "tfrecord", or the content type of either.
    ids : text or integers, one per row.
    labels : numbers or text, one value or one row of values per row.
    dtype : convert the values first. A float type may round them; no other type may change them.
    """
    return encode_rows(as_rows(X, ids, labels), format_named(format), dtype)


def decode(
    body: Buffer, format: str, *, n_features: int | None = None, index_base: int | None = None
) -> Rows:
    """Decode a body into `Rows`, whose X is a canonical `csr_array`.

    Parameters
    ----------
    body : framed records, or one bare message.
    format : a format's name or content type.
    n_features : the width that the rows must have. Needed only if the records do not state it.
    index_base : for libsvm, 0 or 1: what its indices count from.
    """
    reading = checked_reading(n_features=n_features, index_base=index_base)
    if not isinstance(body, bytes):
        try:
            body = memoryview(body).cast("B")
        except TypeError:
            raise UsageError(
                f"body must be bytes, not a {type(body).__name__}. For a file, use sparsewire.read."
            ) from None
    return with_csr(decode_body(body, format_named(format), reading))


def encode_rows(rows: Rows, format: Format, dtype: DTypeLike | None = None) -> bytes:
    """Encode rows that `as_rows` or a reader has checked."""
    encoder = getattr(_module(format), "encode", None)
    if encoder is None:
        raise UsageError(f"{format.name} can be read, but not written. Use recordio or tfrecord.")
    body: bytes = encoder(rows if dtype is None else with_dtype(rows, dtype))
    return body


def decode_body(body: Buffer, format: Format, reading: Reading, *, labels: bool = True) -> Rows:
    """Decode one body; X is an array if it was dense. Scoring needs no labels, sound or not."""
    width = reading.n_features
    if width is not None and not (isinstance(width, int | np.integer) and 0 <= width <= MAX_WIDTH):
        raise UsageError(f"n_features must be an integer from 0 to {MAX_WIDTH:,}, not {width!r}.")
    if format.name in RECORD_FORMATS:
        rows: Rows = _module(format).decode(body, reading, labels=labels)
    else:
        rows = _module(format).decode(body, reading)
    if width is not None and len(rows) and rows.X.shape[1] != width:
        raise DataError(MESSAGES["wrong_width"].format(rows.X.shape[1], width), record=0)
    return rows


def _module(format: Format) -> ModuleType:
    if format.module is None:
        raise UsageError(f"{format.name} is kept in files, not bodies. Use read or write.")
    return import_module(f"sparsewire.formats.{format.module}")


def with_dtype(rows: Rows, dtype: DTypeLike) -> Rows:
    """The rows with their values converted. A float type may round, but nothing may overflow."""
    try:
        target = np.dtype(dtype)
    except TypeError:
        target = np.dtype(object)
    if target.kind not in "biuf" or target == np.float16:
        raise UsageError(f"dtype must be bool, an integer type, float32 or float64, not {dtype!r}.")
    if isinstance(rows.X, np.ndarray):
        return replace(rows, X=_converted(rows.X, target))
    X = canonical(rows.X)
    data = _converted(X.data, target)
    return replace(rows, X=csr_from_arrays(data, X.indices, X.indptr, X.shape[1]))


def _converted(values: Array, dtype: np.dtype[Any]) -> Array:
    try:
        with np.errstate(over="raise", under="ignore"):
            cast = (
                values.astype(dtype, copy=False)
                if dtype.kind == "f"
                else cast_exactly(values, dtype)
            )
    except FloatingPointError:
        cast = None
    if cast is None:
        raise DataError(f"the matrix has values that {dtype} cannot hold. Choose a wider dtype.")
    return cast
