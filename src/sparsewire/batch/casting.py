"""Changing an array's dtype only where no value changes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsewire.errors import DataError


def cast_exactly(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any] | None:
    """The array in that dtype, or None if it holds a value that the dtype does not."""
    target = np.dtype(dtype)
    if array.dtype == target:
        return array
    if array.size and target.kind in "iu" and not _within(array, np.iinfo(target)):
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(target)
    if array.dtype.kind == "b" or (array.dtype.kind in "iu" and target.kind in "iu"):
        return cast
    # NumPy would compare a large integer with a float as floats, so compare after going back.
    if array.size and array.dtype.kind in "iu" and not _within(cast, np.iinfo(array.dtype)):
        return None
    same = np.array_equal(cast.astype(array.dtype), array, equal_nan=array.dtype.kind == "f")
    return cast if same else None


def refuse_rounding(name: object, integers: NDArray[Any], common: np.dtype[Any]) -> None:
    """A table's columns share one dtype, in which large codes or hashes could become equal."""
    if cast_exactly(integers, common) is None:
        raise DataError(
            f"column {name!r} holds integers beyond 2^53, which would be rounded to the "
            f"{common} of the other columns. If that does no harm, make it {common} yourself. "
            "If it holds ids, name it in id_column= (--id-column)."
        )


def _within(array: NDArray[Any], limits: np.iinfo[Any]) -> bool:
    low, high = array.min(), array.max()
    return (
        bool(np.isfinite([low, high]).all()) and limits.min <= int(low) and int(high) <= limits.max
    )
