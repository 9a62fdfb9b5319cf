"""An Arrow column that holds a whole row in each cell: Spark ML's vectors, or lists of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.batch.csr import canonical, csr_from_arrays
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.batch.reading import Reading, check_width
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


def find_errors(name: str, column: Any, width: int | None) -> dict[int, str]:
    """The cells that are no sound vector, or not of the given width. The first fault is named."""
    errors: dict[int, str] = {}

    def note(bad: NDArray[Any], cause: str) -> None:
        for row in np.flatnonzero(bad).tolist():
            errors.setdefault(row, cause)

    note(as_numbers(column.is_null()), f"column {name!r} is null. Fill it in.")
    if len(errors) == len(column):  # the column may have no type
        return errors
    column = _as_array(column)
    sizes = _find_sizes(column)
    parts = _split_struct(column) if pa.types.is_struct(column.type) else None
    if parts:
        kinds = _as_integers(parts["type"])
        note((kinds != SPARSE) & (kinds != DENSE), "the vector's type is neither sparse nor dense.")
        note(
            _count_values(parts["indices"])
            != np.where(kinds == SPARSE, _count_values(parts["values"]), 0),
            "the vector's indices and values differ in length.",
        )
    note((sizes < 0) | (sizes > MAX_WIDTH), "the vector's size is missing or impossible.")
    for row in () if width is None else np.flatnonzero(sizes != width).tolist():
        try:
            check_width(int(sizes[row]), width)
        except DataError as error:
            errors.setdefault(row, error.cause)
    return (_find_stray_indices(parts["indices"], sizes) | errors) if parts else errors


def _find_stray_indices(lists: Any, sizes: NDArray[np.int64]) -> dict[int, str]:
    indices, counts = as_numbers(lists.flatten(), -1), _count_values(lists)
    if not len(indices) or 0 <= indices.min() <= indices.max() < sizes[counts > 0].min():
        return {}
    rows = np.repeat(np.arange(len(lists)), counts)
    outside = np.flatnonzero((indices < 0) | (indices >= sizes[rows]))
    rows, firsts = np.unique(rows[outside], return_index=True)
    return {
        int(row): f"index {int(index):,} is outside the vector's size, {sizes[row]:,}."
        for row, index in zip(rows, indices[outside[firsts]], strict=True)
    }


def as_matrix(column: Any, reading: Reading) -> Any:
    """Cells that `find_errors` has passed, and that must agree on their size.

    Lists become a 2-D array. Spark's vectors become CSR, where dense ones keep their zeros.
    """
    column = _as_array(column)
    width = _find_common_width(_find_sizes(column), reading)
    if not pa.types.is_struct(column.type):
        return as_numbers(column.flatten(), reading.missing).reshape(len(column), width).copy()
    parts = _split_struct(column)
    sparse, counts = _as_integers(parts["type"]) == SPARSE, _count_values(parts["values"])
    indptr = np.concatenate([[0], counts.cumsum()])
    indices = _as_integers(parts["indices"].flatten())
    if not sparse.all():
        stated, indices = indices, np.arange(indptr[-1]) - np.repeat(indptr[:-1], counts)
        indices[np.repeat(sparse, counts)] = stated
    values = as_numbers(parts["values"].flatten(), reading.missing)
    values = values.astype(np.result_type(values.dtype, np.float32))
    return canonical(csr_from_arrays(values, indices, indptr, width))


def _as_array(column: Any) -> Any:
    # combine_chunks copies even a single chunk.
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _split_struct(column: Any) -> dict[str, Any]:
    return dict(zip((field.name for field in column.type), column.flatten(), strict=True))


def _find_sizes(column: Any) -> NDArray[np.int64]:
    if not pa.types.is_struct(column.type):
        return _count_values(column)
    parts = _split_struct(column)
    sparse = _as_integers(parts["type"]) == SPARSE
    return np.where(sparse, _as_integers(parts["size"]), _count_values(parts["values"]))


def _as_integers(column: Any, null: int = -1) -> NDArray[np.int64]:
    integers: NDArray[np.int64] = as_numbers(column, null).astype(np.int64)
    return integers


def _count_values(column: Any) -> NDArray[np.int64]:
    return _as_integers(column.value_lengths(), 0)


def _find_common_width(widths: NDArray[Any], reading: Reading) -> int:
    width = int(widths[0]) if reading.n_features is None else reading.n_features
    if (other := widths != width).any():
        record = int(other.argmax())
        try:
            check_width(int(widths[record]), width)
        except DataError as error:
            raise DataError(error.cause, record=record) from None
    return width
