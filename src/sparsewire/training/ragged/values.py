"""`Ragged`: rows of different lengths, held as TensorFlow holds them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsewire.batch.casting import cast_exactly
from sparsewire.batch.limits import MAX_RAGGED_DIMENSIONS
from sparsewire.batch.rows import Array
from sparsewire.errors import DataError, SparsewireError, UsageError

TOO_DEEP = f"the data is nested deeper than the limit of {MAX_RAGGED_DIMENSIONS} dimensions."


class Ragged:
    """Nested rows of different lengths.

    Attributes
    ----------
    flat_values
        An array of numbers, or of `bytes` or `str` objects. Its further dimensions, if any, are the
        uniform inner ones.
    nested_row_splits
        One int64 array for each ragged dimension, outermost first. Row i holds the items from
        `splits[i]` to `splits[i + 1]` of the next level.
    """

    __module__ = "sparsewire.ragged"

    def __init__(self, flat_values: Any, nested_row_splits: Iterable[Any]) -> None:
        self.flat_values = as_values(flat_values)
        levels = [np.asarray(splits) for splits in nested_row_splits]
        if len(levels) + self.flat_values.ndim > MAX_RAGGED_DIMENSIONS:
            raise DataError(TOO_DEEP)
        if not levels or any(s.ndim != 1 or s.dtype.kind not in "iu" or not len(s) for s in levels):
            raise DataError(
                "nested_row_splits must be a list of integer arrays, such as [[0, 2, 3]]."
            )
        counts = [len(splits) - 1 for splits in levels[1:]] + [len(self.flat_values)]
        for level, (splits, count) in enumerate(zip(levels, counts, strict=True)):
            if splits[0] != 0 or splits[-1] != count or (splits[1:] < splits[:-1]).any():
                raise DataError(
                    f"nested_row_splits[{level}] must start at 0, never decrease, and end at "
                    f"{count:,}, the number of items that it divides."
                )
        self.nested_row_splits = tuple(splits.astype(np.int64, copy=False) for splits in levels)

    @classmethod
    def from_lists(
        cls, rows: Iterable[Any], *, ragged_rank: int | None = None, dtype: DTypeLike | None = None
    ) -> Ragged:
        """From nested lists, tuples or arrays.

        Give `ragged_rank` when the shape must not depend on the data, as when several files are to
        be read together.

        Parameters
        ----------
        rows
            The outer rows. All values must lie at the same depth.
        ragged_rank
            How many dimensions after the first are ragged. By default as few as fit: rows of shape
            [3, 1] and [4, 1] give [n, None, 1].
        dtype
            Convert the numbers. A float type may round them; no other type may change them.
        """
        if ragged_rank is not None and not 0 < ragged_rank < MAX_RAGGED_DIMENSIONS:
            raise UsageError(f"ragged_rank must be from 1 to {MAX_RAGGED_DIMENSIONS - 1}.")
        values, lengths = _flatten(list(rows))
        if len(lengths) + values.ndim > MAX_RAGGED_DIMENSIONS:  # before NumPy 1.x can object
            raise DataError(TOO_DEEP)
        while len(lengths) > (ragged_rank or 1) and _is_uniform(lengths[-1]):
            inner = lengths.pop()
            values = values.reshape(len(inner), inner[0], *values.shape[1:])
        while len(lengths) < (ragged_rank or 1) and (values.ndim > 1 or not len(values)):
            size = values.shape[1] if values.ndim > 1 else 0
            lengths.append(np.full(len(values), size))
            values = values.reshape(len(values) * size, *values.shape[2:])
        if not lengths:
            raise DataError("the rows are single values, not lists. Use a plain array for those.")
        if ragged_rank not in (None, len(lengths)):
            raise DataError(f"ragged_rank is {ragged_rank}, but these rows need {len(lengths)}.")
        return cls(_cast(values, dtype), map(splits_from, lengths))

    def to_lists(self) -> list[Any]:
        """As nested Python lists."""
        items: list[Any] = self.flat_values.tolist()
        for splits in reversed(self.nested_row_splits):
            items = [items[start:stop] for start, stop in pairwise(splits.tolist())]
        return items

    def to_tensorflow(self) -> Any:
        """As a `tf.RaggedTensor`."""
        tf = import_tensorflow()
        values = tf.constant(self.flat_values, tf.string if self.dtype.kind == "O" else None)
        return tf.RaggedTensor.from_nested_row_splits(values, self.nested_row_splits)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.flat_values.dtype

    @property
    def ragged_rank(self) -> int:
        return len(self.nested_row_splits)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """With None for each ragged dimension."""
        return (len(self), *[None] * self.ragged_rank, *self.flat_values.shape[1:])

    def __len__(self) -> int:
        return len(self.nested_row_splits[0]) - 1

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ragged):
            return NotImplemented
        return (
            self.shape == other.shape
            and all(map(np.array_equal, self.nested_row_splits, other.nested_row_splits))
            and np.array_equal(self.flat_values, other.flat_values)
        )

    def __repr__(self) -> str:
        return f"Ragged(shape={self.shape}, dtype={self.dtype})"


def import_tensorflow() -> Any:
    try:
        return import_module("tensorflow")
    except ImportError as error:
        raise SparsewireError(
            "this needs TensorFlow: pip install tensorflow. iter_batches works without it."
        ) from error


def _cast(values: Array, dtype: DTypeLike | None) -> Array:
    if dtype is None:
        return values
    if np.dtype(dtype).kind not in "biuf" or values.dtype.kind == "O":
        raise UsageError("dtype converts only numbers to numbers. Leave it out for text or bytes.")
    cast = values.astype(dtype) if np.dtype(dtype).kind == "f" else cast_exactly(values, dtype)
    if cast is None:
        raise DataError(
            f"there are values that {np.dtype(dtype)} cannot hold. Choose another dtype."
        )
    return cast


def splits_from(lengths: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def as_values(values: Any) -> Array:
    """An array of real numbers, of `bytes` objects or of `str` objects."""
    if np.ma.is_masked(values):
        raise DataError("some values are masked. Fill them first.")
    # NumPy would turn [1, "a"] into text, and drop a string's trailing NULs.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 0:
        raise DataError(f"expected an array of values, but got a {type(values).__name__}.")
    if array.dtype.kind in "SUT":
        return array.astype(object)
    if array.dtype.kind == "O" and (array.size or isinstance(values, list | tuple)):
        return _from_objects(array)
    if array.dtype.kind not in "biufO" or array.dtype.itemsize > 8:
        raise DataError(
            f"{array.dtype} values cannot be kept. Use integers, floats, bytes or text."
        )
    return array


def _from_objects(array: Array) -> Array:
    kinds = set(map(type, array.flat))

    def only(*wanted: type) -> bool:
        return all(issubclass(kind, wanted) for kind in kinds)

    if only(int, float, np.integer, np.floating, np.bool_):
        numbers = np.array(array.tolist())
        whole = only(int, np.integer) and array.size
        if numbers.dtype.kind == "O" or (whole and numbers.dtype.kind == "f"):
            raise DataError("an integer is too large for int64. Give the values as floats or text.")
        return numbers
    if only(bytes) or only(str):
        return array
    found = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise DataError(
        f"the values must be all numbers, all bytes or all text, at one depth, but are: {found}."
    )


def is_row(item: object) -> bool:
    return isinstance(item, list | tuple | range) or (
        isinstance(item, np.ndarray) and item.ndim > 0
    )


def _is_uniform(lengths: Array) -> bool:
    return len(lengths) > 0 and bool(lengths[0] > 0 and (lengths == lengths[0]).all())


def _flatten(items: list[Any]) -> tuple[Array, list[Array]]:
    """The values, and the row lengths at each level above them."""
    _check_depth(items)
    lengths = []
    while items and all(map(is_row, items)):
        lengths.append(np.fromiter(map(len, items), np.int64, len(items)))
        filled = [item for item in items if len(item)] or items
        if all(isinstance(item, np.ndarray) and item.dtype.kind in "biuf" for item in filled) and (
            len({(item.shape[1:], item.dtype) for item in filled}) == 1
        ):
            return np.concatenate([as_values(item) for item in filled]), lengths
        items = list(chain.from_iterable(items))
    if any(map(is_row, items)):
        raise DataError("some values are nested deeper than others. Nest them all alike.")
    return as_values(items), lengths


def _check_depth(items: Sequence[Any]) -> None:
    """Each list is visited once a level, so that one that holds itself cannot multiply."""
    for _ in range(MAX_RAGGED_DIMENSIONS):
        nested = {
            id(item): item
            for item in items
            if isinstance(item, list | tuple)
            or (is_row(item) and getattr(item, "dtype", None) == "O")
        }
        if not nested:
            return
        items = list(chain.from_iterable(nested.values()))
    raise DataError(TOO_DEEP)
