"""Ids and labels as callers give them, checked and converted to the types that we store."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.batch.csr import as_csr
from sparsewire.errors import DataError


def as_ids(ids: Any, count: int) -> NDArray[Any]:
    """One id per row, as int64 or as `str` objects."""
    array = _as_column(ids, count, "ids")
    if array.ndim != 1:
        raise DataError(f"ids must be one-dimensional, but have shape {array.shape}.")
    if array.dtype.kind == "O":
        return array
    if count and array.dtype.kind not in "iu":
        raise DataError(f"ids must be text or integers, not {array.dtype}. Convert them first.")
    if count and array.dtype == np.uint64 and array.max() > np.iinfo(np.int64).max:
        raise DataError("an id is too large for int64. Give the ids as text.")
    return array.astype(np.int64, copy=False)


def as_labels(labels: Any, count: int) -> Any:
    """One label, or one row of labels, per row: numbers in their own dtype, or `str` objects.

    A sparse matrix stays one, as CSR.
    """
    if sp.issparse(labels):
        return _as_sparse_labels(as_csr(labels), count)
    array = _as_column(labels, count, "labels")
    if array.dtype.kind not in "biufO":
        raise DataError(f"labels must be numbers or text, not {array.dtype}. Convert them first.")
    if array.ndim > 2 or 0 in array.shape[1:]:
        raise DataError(f"labels must be one value or one row per row, not shape {array.shape}.")
    return array


def _as_sparse_labels(labels: Any, count: int) -> Any:
    if labels.shape[0] != count:
        given = labels.shape[0]
        raise DataError(f"there are {count:,} rows but {given:,} labels. Give one per row.")
    if labels.dtype.kind not in "biuf":
        raise DataError(f"labels must be numbers or text, not {labels.dtype}. Convert them first.")
    return labels


def dense_labels(labels: Any) -> Any:
    """For one minibatch: the frameworks' losses take several labels a row as an array."""
    return labels.toarray() if sp.issparse(labels) else labels


def count_items(column: Any) -> int:
    """How many ids or labels there are, or 0 if that is unknown. `len` refuses sparse ones."""
    return (
        column.shape[0] if sp.issparse(column) else len(column) if isinstance(column, Sized) else 0
    )


def _as_column(values: Any, count: int, name: str) -> NDArray[Any]:
    if np.ma.is_masked(values):
        raise DataError(f"some {name} are masked. Fill them first.")
    # NumPy would turn a list of [1, "a"] into text, and drop a string's trailing NULs.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 0 or len(array) != count:
        given = f"{len(array):,}" if array.ndim else f"a {type(values).__name__} for"
        raise DataError(f"there are {count:,} rows but {given} {name}. Give one per row.")
    if array.dtype.kind in "UT":
        array = array.astype(object)
    if array.dtype.kind != "O":
        return array
    kinds = set(map(type, array.flat))
    if all(issubclass(kind, str) for kind in kinds):
        return array
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        numbers = np.array(array.tolist())
        if numbers.dtype.kind != "O":
            return numbers
        raise DataError(f"one of the {name} is too large for int64. Give them as text.")
    found = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise DataError(
        f"{name} must be all text or all numbers, with none missing, but they are: {found}."
    )


def name_type(column: NDArray[Any] | None) -> str | None:
    """The type of ids or labels, in words."""
    if column is None:
        return None
    name = "text" if column.dtype == object else column.dtype.name
    name = f"sparse {name}" if sp.issparse(column) else name
    return name if column.ndim == 1 else f"{name} x {column.shape[1]}"


def id_bytes(ids: NDArray[Any]) -> bytes:
    """The ids as bytes for a digest, which is then the same however they were batched."""
    if ids.dtype.kind in "iu":
        return np.asarray(ids, "<i8").tobytes()
    return "\0".join([*ids.tolist(), ""]).encode(errors="surrogatepass")
