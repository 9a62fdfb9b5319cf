"""A block: some columns on their way through native steps, with no DataFrame in between.

An array must also get the memory order that scikit-learn would give it. A later sum or matrix
product adds in that order, which shows in the last bits.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.model.kernels.contract import Methods, is_plain_csr, same_bits, sparse_output

NO_COLUMN = -1
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_NO_NAMES = "X does not have valid feature names, but {} was fitted with feature names"


class Declined(Exception):
    """These rows are left to scikit-learn."""


class Ones(NamedTuple):
    """One-hot rows before they are written: for each input column, where its 1 goes."""

    places: NDArray[np.int32]  # rows x input columns, or NO_COLUMN
    width: int
    dtype: Any
    sparse: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.places), self.width

    def tocsr(self) -> Any:
        indices = np.ascontiguousarray(self.places)
        return pack_rows(np.ones(indices.shape, self.dtype), indices, self.width)


class Block:
    """`values` is a list of columns, an array, CSR or Ones. If `owned`, a step may change it."""

    def __init__(self, values: Any, *, owned: bool = True) -> None:
        self.values, self._owned = values, owned
        is_list = isinstance(values, list)
        self.shape = (len(values[0]), len(values)) if is_list else values.shape

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Declined  # a step was fitted again, and has lost its kernel

    def columns(self) -> list[Any]:
        if isinstance(self.values, list):
            return self.values
        if sp.issparse(matrix := self.matrix()):
            raise Declined
        return list(matrix.T)

    def matrix(self) -> Any:
        """What the step that made this block would have returned."""
        values = self.values
        if isinstance(values, Ones):
            return values.tocsr() if values.sparse else values.tocsr().toarray()
        if isinstance(values, list):  # an imputer's objects, which only an encoder reads faster
            raise Declined
        return values

    def numbers(self, *, floats: bool, sparse: bool = False, nan: bool = True) -> Any:
        """As scikit-learn's check_array gives them, in an array or CSR that may be changed."""
        if isinstance(self.values, list):
            X = _stack(self.values, floats)
        else:
            X = self.matrix()
            dtype = _choose_dtype([X.dtype], floats)
            # A cast would sum duplicate entries.
            if sp.issparse(X) and not (sparse and (dtype == X.dtype or X.has_canonical_format)):
                raise Declined
            X = X.astype(dtype, copy=not self._owned)
        cells = X.data if sp.issparse(X) else X
        if np.isinf(cells).any() if nan else not np.isfinite(cells).all():
            raise Declined
        return X


def _choose_dtype(dtypes: list[Any], floats: bool) -> Any:
    if not all(getattr(dtype, "kind", "O") in "biuf" for dtype in dtypes):
        raise Declined
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        common = np.result_type(*set(dtypes))
        swapped = not all(dtype.isnative for dtype in dtypes)  # which result_type hides
        if swapped or (common.kind == "f" and common not in FLOATS):
            raise Declined
        return np.float64 if floats and common.kind != "f" else common
    if floats and not any("Sparse" in str(dtype) for dtype in dtypes):  # pandas' nullable numbers
        return np.float64
    raise Declined


def _stack(columns: list[Any], floats: bool) -> NDArray[Any]:
    dtype = _choose_dtype([column.dtype for column in columns], floats)
    X = np.empty((len(columns[0]), len(columns)), dtype, "F")
    for place, column in enumerate(columns):
        is_numpy = isinstance(column.dtype, np.dtype)
        X[:, place] = column if is_numpy else column.to_numpy(dtype, na_value=np.nan)
    return X


def pack_rows(data: NDArray[Any], indices: NDArray[np.int32], width: int) -> Any:
    """CSR from equally many entries for each row, less those with NO_COLUMN."""
    rows, each = indices.shape
    data, indices, indptr = data.ravel(), indices.ravel(), np.arange(rows + 1) * each
    if indices.min() == NO_COLUMN:
        present = indices != NO_COLUMN
        indptr[1:] -= np.bincount(np.flatnonzero(~present) // each, minlength=rows).cumsum()
        data, indices = data[present], indices[present]
    if len(indices) < 2**31:
        indptr = indptr.astype(np.int32)
    return sparse_output((data, indices, indptr), width)


def read_block(step: Any, X: Any) -> Block:
    """X, if it has some rows, and just the columns that the step was fitted with."""
    names, width = list(getattr(step, "feature_names_in_", ())), step.n_features_in_
    if getattr(X, "shape", ())[1:] != (width,) or not X.shape[0]:
        raise Declined
    if type(X) is np.ndarray or is_plain_csr(X, width):
        return Block(X, owned=False)
    if hasattr(X, "iloc") and list(X.columns) == (names or [*range(width)]):
        dtype, *others = set(X.dtypes)
        if not others and isinstance(dtype, np.dtype):
            return Block(X.to_numpy(), owned=False)
        return Block([column for _, column in X.items()])
    if hasattr(X, "to_batches") and X.column_names == names and hasattr(step, "categories_"):
        return Block(X.columns)
    raise Declined


def as_transform(step: Any, apply: Callable[[Block], Any]) -> Methods:
    """The step's `transform`, from a function that gives the values of its output block.

    Given a Block, as inside a native ColumnTransformer, it returns one or raises Declined.
    """

    def transform(X: Any) -> Any:
        if isinstance(X, Block):
            return Block(apply(X))
        if (container := container_of(step)) not in ("default", "pandas"):
            return None
        try:
            output = Block(apply(read_block(step, X))).matrix()
        except Declined:
            return None
        if sp.issparse(output) and container != "default":
            return None
        if hasattr(step, "feature_names_in_") and not hasattr(X, "columns"):
            warnings.warn(_NO_NAMES.format(type(step).__name__), stacklevel=3)
        if container == "default":
            return output
        import pandas as pd

        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(output, index, step.get_feature_names_out(), copy=False)

    return {"transform": transform}


def container_of(step: Any) -> Any:
    from sklearn import get_config

    chosen = getattr(step, "_sklearn_output_config", {})  # by set_output
    return chosen.get("transform", get_config()["transform_output"])


def same_bits_and_order(ours: Any, theirs: Any) -> bool:
    if not same_bits(ours, theirs):
        return False
    if sp.issparse(ours) or min(ours.shape) == 1:
        return True
    first, second = (np.asarray(X).strides for X in (ours, theirs))
    return (first[0] < first[1]) == (second[0] < second[1])
