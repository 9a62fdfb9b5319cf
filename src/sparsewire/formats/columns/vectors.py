"""An Arrow column that holds a whole row in each cell: Spark ML's vectors, or lists of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.csr import canonical, csr_from_arrays
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import Reading, check_width
from sparsewire.errors import DataError
from sparsewire.formats.arrow import as_numbers, pa

SPARSE, DENSE = 0, 1  # the `type` of Spark's VectorUDT


def is_vector(kind: Any) -> bool:
    is_integer, is_floating = pa.types.is_integer, pa.types.is_floating
    if not pa.types.is_struct(kind):
        return _is_list(kind) and (is_floating(kind.value_type) or is_integer(kind.value_type))
    fields = {field.name: field.type for field in kind}
    return bool(
        fields.keys() == {"type", "size", "indices", "values"}
        and is_integer(fields["type"])
        and is_integer(fields["size"])
        and (_is_list(fields["indices"]) and is_integer(fields["indices"].value_type))
        and (_is_list(fields["values"]) and is_floating(fields["values"].value_type))
    )


def _is_list(kind: Any) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests)


def as_matrix(column: Any, reading: Reading) -> Any:
    """Lists become a 2-D array. Spark's vectors become CSR, where dense ones keep their zeros."""
    if pa.types.is_struct(column.type):
        return _build_spark_matrix(column, reading)
    width = _find_common_width(_count_values(column), reading)
    return as_numbers(column.flatten(), reading.missing).reshape(len(column), width).copy()


def _build_spark_matrix(column: Any, reading: Reading) -> Any:
    parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    kinds, counts = _as_integers(parts["type"]), _count_values(parts["values"])
    sparse = kinds == SPARSE
    _refuse_rows(~sparse & (kinds != DENSE), "the vector's type is neither sparse nor dense.")
    _refuse_rows(
        _count_values(parts["indices"]) != np.where(sparse, counts, 0),
        "the vector's indices and values differ in length.",
    )
    width = _find_common_width(np.where(sparse, _as_integers(parts["size"]), counts), reading)
    indptr = np.concatenate([[0], counts.cumsum()])
    indices = _as_integers(parts["indices"].flatten())
    if not sparse.all():
        stated, indices = indices, np.arange(indptr[-1]) - np.repeat(indptr[:-1], counts)
        indices[np.repeat(sparse, counts)] = stated
    if (outside := (indices < 0) | (indices >= width)).any():
        entry = int(outside.argmax())
        raise DataError(
            f"index {int(indices[entry]):,} is outside the vector's size, {width:,}.",
            record=int(np.searchsorted(indptr, entry, side="right")) - 1,
        )
    values = as_numbers(parts["values"].flatten(), reading.missing)
    values = values.astype(np.result_type(values.dtype, np.float32))
    return canonical(csr_from_arrays(values, indices, indptr, width))


def _as_integers(column: Any, null: int = -1) -> NDArray[np.int64]:
    integers: NDArray[np.int64] = as_numbers(column, null).astype(np.int64)
    return integers


def _count_values(column: Any) -> NDArray[np.int64]:
    return _as_integers(column.value_lengths(), 0)


def _refuse_rows(bad: NDArray[Any], cause: str) -> None:
    if bad.any():
        raise DataError(cause, record=int(bad.argmax()))


def _find_common_width(widths: NDArray[Any], reading: Reading) -> int:
    _refuse_rows((widths < 0) | (widths > MAX_WIDTH), "the vector's size is missing or impossible.")
    width = int(widths[0]) if reading.n_features is None else reading.n_features
    if (other := widths != width).any():
        record = int(other.argmax())
        try:
            check_width(int(widths[record]), width)
        except DataError as error:
            raise DataError(error.cause, record=record) from None
    return width
