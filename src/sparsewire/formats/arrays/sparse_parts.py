"""SciPy matrices from the loose arrays of an npz or a pickle, none of which is trusted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.batch.csr import (
    as_csr,
    canonical,
    check_compressed,
    check_coordinates,
    csr_from_arrays,
)
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.errors import DataError

Parts = Mapping[str, Any]

ARRAYS = frozenset({"data", "indices", "indptr", "row", "col", "offsets"})


def check_shape(rows: int, columns: int, allowance: int) -> None:
    """Empty rows take no room in most layouts, but each of them does in CSR."""
    if not 0 <= columns <= MAX_WIDTH:
        raise DataError(f"a width of {columns:,} is beyond the limit of {MAX_WIDTH:,} columns.")
    if not 0 <= rows * 8 <= allowance:
        raise DataError(
            f"the matrix claims {rows:,} rows, and the limit for input of its size is "
            f"{allowance // 8:,}. If it really has so many, write it as recordio."
        )


def build_csr(layout: str, parts: Parts, allowance: int) -> Any:
    """A canonical csr_array from `shape` and the arrays that SciPy keeps for this layout."""
    if layout not in _BUILDERS:
        raise DataError(f"the sparse format {layout[:20]!r} is unknown. Save the matrix as CSR.")
    shape = _get_integers(parts, "shape").tolist()
    if len(shape) != 2:
        raise DataError("expected a 2-D matrix. For a single row, use X.reshape(1, -1).")
    check_shape(shape[0], shape[1], allowance)
    # An entry of one byte takes eight once it has an index, or is one.
    if any(8 * np.size(parts.get(name, ())) > allowance for name in (*ARRAYS, "coords")):
        raise DataError("the matrix has too many entries for its size. Save it in smaller parts.")
    return canonical(as_csr(_BUILDERS[layout](parts, shape[0], shape[1])))


def _damaged(why: str) -> DataError:
    return DataError(f"the matrix is damaged: {why}.")


def _get_integers(parts: Parts, name: str) -> NDArray[Any]:
    array = parts.get(name)
    if not isinstance(array, np.ndarray) or array.ndim != 1:
        raise _damaged(f"its {name} array is missing, or is not flat")
    if array.size and array.dtype.kind not in "iu":
        raise _damaged(f"its {name} array holds {array.dtype}, not integers")
    return array if array.dtype == np.int32 else array.astype(np.int64, copy=False)


def _get_values(parts: Parts, dimensions: int = 1) -> NDArray[Any]:
    data = parts.get("data")
    if not isinstance(data, np.ndarray) or data.ndim != dimensions:
        raise _damaged("its data array is missing, or has the wrong shape")
    if data.dtype.kind not in "biuf":
        raise DataError(f"the matrix holds {data.dtype} values. Give bools, integers or floats.")
    return data.astype(np.float32) if data.dtype == np.float16 else data


def _check_compressed_parts(
    parts: Parts, data: NDArray[Any], major: int, minor: int
) -> tuple[Any, Any, Any]:
    indices, indptr = _get_integers(parts, "indices"), _get_integers(parts, "indptr")
    if len(indices) != len(data):
        raise _damaged("its indptr does not fit its shape and entries")
    check_compressed(data, indices, indptr, major, minor)
    return data[: indptr[-1]], indices[: indptr[-1]], indptr


def _csr(parts: Parts, rows: int, columns: int) -> Any:
    return csr_from_arrays(
        *_check_compressed_parts(parts, _get_values(parts), rows, columns), columns
    )


def _csc(parts: Parts, rows: int, columns: int) -> Any:
    return sp.csc_array(
        _check_compressed_parts(parts, _get_values(parts), columns, rows), shape=(rows, columns)
    )


def _bsr(parts: Parts, rows: int, columns: int) -> Any:
    data = _get_values(parts, 3)
    _, height, width = data.shape
    if not height or not width or rows % height or columns % width:
        raise _damaged("its blocks do not tile it")
    arrays = _check_compressed_parts(parts, data, rows // height, columns // width)
    return sp.bsr_array(arrays, shape=(rows, columns))


def _coo(parts: Parts, rows: int, columns: int) -> Any:
    if np.ndim(parts.get("coords", ())) == 2:  # since SciPy 1.13
        parts = {**parts, **dict(zip(("row", "col"), parts["coords"], strict=False))}
    data, row, column = _get_values(parts), _get_integers(parts, "row"), _get_integers(parts, "col")
    check_coordinates(data, row, column, rows, columns)
    return sp.coo_array((data, (row, column)), shape=(rows, columns))


def _dia(parts: Parts, rows: int, columns: int) -> Any:
    data, offsets = _get_values(parts, 2), _get_integers(parts, "offsets").astype(np.int64)
    if len(offsets) != len(data):
        raise _damaged("its arrays differ in length")
    # By way of COO, as SciPy's own conversion narrows the offsets and may allocate by the width.
    diagonal, column = np.nonzero(data[:, :columns])
    row = column - offsets[diagonal].clip(-MAX_WIDTH, MAX_WIDTH)
    kept = (row >= 0) & (row < rows)
    entries = data[diagonal[kept], column[kept]], (row[kept], column[kept])
    return sp.coo_array(entries, shape=(rows, columns))


_BUILDERS: dict[str, Callable[[Parts, int, int], Any]] = {
    "csr": _csr,
    "csc": _csc,
    "bsr": _bsr,
    "coo": _coo,
    "dia": _dia,
}
