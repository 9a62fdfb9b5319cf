"""Building and checking CSR arrays. SciPy's native code trusts indices, so we check them first."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

from sparsewire._native.common.sort import sorted_rows
from sparsewire.errors import DataError

INT32_MAX = 2**31 - 1


def csr_from_arrays(
    data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], width: int
) -> Any:
    """A csr_array over arrays known to be valid, with int32 indices unless they do not fit."""
    index_type = np.int32 if max(width, len(indptr), len(data)) <= INT32_MAX else np.int64
    # SciPy's constructor would check the arrays again, and copy those that are views.
    X = sp.csr_array.__new__(sp.csr_array)
    X.__dict__.update(_EMPTY_STATE)
    X._shape = (len(indptr) - 1, int(width))
    X.data = data
    X.indices = indices.astype(index_type, copy=False)
    X.indptr = indptr.astype(index_type, copy=False)
    return X


_EMPTY_STATE = {
    name: value for name, value in vars(sp.csr_array((1, 1))).items() if not name.startswith("_has")
}


def csr_from_dense(dense: NDArray[Any]) -> Any:
    """The non-zeros of a 2-D array. float16, which SciPy lacks, becomes float32."""
    kept = dense != 0
    indptr = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    data = dense[kept].astype(_scipy_dtype(dense.dtype), copy=False)
    return csr_from_arrays(data, np.nonzero(kept)[1], indptr, dense.shape[1])


def _scipy_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float16 else dtype.newbyteorder("=")


def as_csr(matrix: Any) -> Any:
    """Any SciPy sparse matrix as a checked csr_array. It may share memory, and be unsorted."""
    if len(matrix.shape) != 2:
        raise DataError(
            f"expected a 2-D matrix, but this one has shape {matrix.shape}. "
            "For a single row, use X.reshape(1, -1)."
        )
    rows, columns = matrix.shape
    if matrix.format in ("csr", "csc", "bsr"):
        height, width = getattr(matrix, "blocksize", (1, 1))
        axes = (columns, rows) if matrix.format == "csc" else (rows // height, columns // width)
        check_compressed(matrix.data, matrix.indices, matrix.indptr, *axes)
    elif matrix.format == "coo":
        check_coordinates(matrix.data, matrix.row, matrix.col, rows, columns)
    X = matrix.tocsr()
    used = X.indptr[-1]
    data = X.data[:used].astype(_scipy_dtype(X.data.dtype), copy=False)
    return csr_from_arrays(data, X.indices[:used], X.indptr, columns)


def check_coordinates(data: Any, row: Any, column: Any, rows: int, columns: int) -> None:
    if not len(row) == len(column) == len(data):
        raise DataError("the matrix is damaged: its arrays differ in length.")
    _check_range(row, rows)
    _check_range(column, columns)


def check_compressed(data: Any, indices: Any, indptr: Any, major: int, minor: int) -> None:
    if (
        indptr.shape != (major + 1,)
        or indices.ndim != 1
        or {indptr.dtype.kind, indices.dtype.kind} - {"i", "u"}
        or indptr[0] != 0
        or indptr[-1] > min(len(indices), len(data))
        or (indptr[1:] < indptr[:-1]).any()
    ):
        raise DataError("the matrix is damaged: its indptr does not fit its shape and entries.")
    _check_range(indices[: indptr[-1]], minor)


def _check_range(indices: NDArray[Any], size: int) -> None:
    # Seen as unsigned, a negative index is a huge one, so one pass finds both kinds.
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    if len(indices) and int(unsigned.max()) >= min(size, np.iinfo(indices.dtype).max + 1):
        raise DataError(
            f"the matrix is damaged: index {int(indices[unsigned.argmax()]):,} "
            f"is outside an axis of length {size:,}."
        )


def as_contiguous(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """The array as native code needs it: contiguous and aligned."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def canonical(X: Any) -> Any:
    """X with sorted indices and duplicates summed. The caller's arrays are never changed."""
    if X.has_canonical_format:
        return X
    if X.indices.dtype == np.int32 and X.data.itemsize in (4, 8):
        arrays = (
            as_contiguous(X.data),
            as_contiguous(X.indices),
            as_contiguous(X.indptr, np.int64),
        )
        if entries := sorted_rows(*arrays, X.shape[1]):
            X = csr_from_arrays(*entries, X.indptr, X.shape[1])
            X.has_canonical_format = True
            return X
    # Duplicates are left to SciPy, so that they are added in its order and round as it does.
    X = csr_from_arrays(X.data.copy(), X.indices.copy(), X.indptr.copy(), X.shape[1])
    X.sum_duplicates()
    return X
