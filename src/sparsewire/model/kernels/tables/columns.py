"""ColumnTransformer, where every branch is native: from columns to one matrix.

No rows can be made up that suit every branch. So it is proven on the first rows of each new set of
dtypes, after each of its steps was proven at start-up.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sparsewire.model.inputs.lazy_frame import LazyFrame, Strings
from sparsewire.model.kernels.contract import Uncovered, is_exactly, same_bits
from sparsewire.model.kernels.tables import steps
from sparsewire.model.kernels.tables.blocks import (
    NO_COLUMN,
    Block,
    Declined,
    Ones,
    container_of,
    pack_rows,
    same_bits_and_order,
)
from sparsewire.model.kernels.vectorizers import TYPES as VECTORIZERS
from sparsewire.model.structure import branches_of, held_by, is_estimator

_ON_BLOCKS = {*steps.STEPS, "OneHotEncoder", "OrdinalEncoder"}
_PROOF_ROWS = 16
_TILE_BYTES = 512 << 10  # of the output, which stay in the cache while each block adds its part


class _Branch(NamedTuple):
    names: list[str]
    steps: list[Any]
    weight: Any
    of_text: bool


class NativeColumns:
    """The `transform` of `twin`, whose steps are the native twins of those of `plain`."""

    def __init__(self, plain: Any, twin: Any) -> None:
        if not hasattr(plain, "feature_names_in_") or not branches_of(plain):
            raise Uncovered("it reads no named columns")
        self.plain, self._twin = plain, twin
        self._branches = [self._read_branch(*branch) for branch in branches_of(twin)]
        self._names = list(dict.fromkeys(name for b in self._branches for name in b.names))
        self._proven: dict[Any, bool] = {}

    def _read_branch(self, name: str, part: Any, places: Any) -> _Branch:
        chain = _list_steps(part)
        selection = next(each[2] for each in self.plain.transformers_ if each[0] == name)
        of_text = bool(chain) and is_native(chain[0], VECTORIZERS)
        if of_text != np.isscalar(selection):
            raise Uncovered("a branch gets a Series")
        if not all(is_native(step, _ON_BLOCKS) for step in chain[of_text:]):
            raise Uncovered("a branch is not native")
        weight = (self.plain.transformer_weights or {}).get(name)
        return _Branch(list(self.plain.feature_names_in_[places]), chain, weight, of_text)

    def __call__(self, X: Any) -> Any:
        try:
            return self._transform(X)
        except Declined:
            return self._twin.transform(X.build(X.shape[0]) if isinstance(X, LazyFrame) else X)

    def _transform(self, X: Any) -> Any:
        columns, container = self._read_columns(X), container_of(self.plain)
        dtypes = (c.dtype if isinstance(c, np.ndarray) else str(c.dtype) for c in columns.values())
        by_rows = any(map(_is_strided, columns.values()))
        kind = (container, by_rows, X.shape[0] > 1, *dtypes)  # a lone row shows no memory order
        if self._proven.get(kind) is False:
            raise Declined
        if container == "default":
            output = self._join([_run(branch, X, columns) for branch in self._branches])
        elif container == "pandas" and not self.plain.sparse_output_:
            output = self._join_as_frame(X, columns)
        else:
            raise Declined
        if kind not in self._proven:
            head = X.build(_PROOF_ROWS) if isinstance(X, LazyFrame) else X.iloc[:_PROOF_ROWS]
            ours = getattr(output, "iloc", output)[:_PROOF_ROWS]
            agrees = same_bits if by_rows else same_bits_and_order  # a copy is stored by columns
            self._proven[kind] = agrees(ours, self.plain.transform(head.copy()))
        if not self._proven[kind]:
            raise Declined
        return output

    def _read_columns(self, X: Any) -> dict[str, Any]:
        is_frame = hasattr(X, "iloc") and X.ndim == 2 and X.columns.is_unique
        if not (is_frame or isinstance(X, LazyFrame)) or not X.shape[0]:
            raise Declined
        present = set(X.columns)
        if not present.issuperset(self._names) or not all(isinstance(n, str) for n in present):
            raise Declined
        return {name: _unwrap((X if is_frame else X.columns)[name]) for name in self._names}

    def _join(self, blocks: list[Any]) -> Any:
        dtype = np.result_type(*(block.dtype for block in blocks))
        if dtype.kind not in "biuf":
            raise Declined
        return (_join_sparse if self.plain.sparse_output_ else _join_dense)(blocks, dtype)

    def _join_as_frame(self, X: Any, columns: dict[str, Any]) -> Any:
        import pandas as pd

        parts, index = [], getattr(X, "index", None)
        for branch in self._branches:
            if not branch.steps and branch.weight is None:  # each column keeps its dtype
                parts += [_as_series(columns[name], index) for name in branch.names]
                continue
            block = Block(_run(branch, X, columns)).matrix()
            if sp.issparse(block) or block.dtype == object:
                raise Declined
            parts.append(pd.DataFrame(block, index, copy=False))
        frame = pd.concat(parts, axis=1)
        frame.columns = self.plain.get_feature_names_out()
        return frame


def _as_documents(column: Any) -> Any:
    if not isinstance(column, Strings):
        return column
    return np.asarray(column) if column.cells.null_count else column.cells


def _as_series(column: Any, index: Any) -> Any:
    import pandas as pd

    if not isinstance(column, pd.Series | np.ndarray):
        raise Declined
    return pd.Series(column, index, copy=True)


def is_native(step: Any, step_types: Any) -> bool:
    return type(step).__name__ in step_types and "transform" in vars(step)


def passes_through(step: Any) -> bool:
    """Whether it stands for "passthrough", as in a fitted ColumnTransformer."""
    return is_exactly(step, {"FunctionTransformer"}) and step.func is None and not step.validate


def _list_steps(part: Any) -> list[Any]:
    if is_exactly(part, {"Pipeline"}):
        return [step for _, inner in held_by(part) for step in _list_steps(inner)]
    return [part] if is_estimator(part) and not passes_through(part) else []


def _unwrap(column: Any) -> Any:
    """Plain numbers as an array, as each use of a Series is slow."""
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    return column.to_numpy() if is_plain and hasattr(column, "to_numpy") else column


def _is_strided(column: Any) -> bool:
    """Whether it is a column of numbers in a DataFrame that is stored by rows."""
    return isinstance(column, np.ndarray) and not column.flags.forc


def _run(branch: _Branch, X: Any, columns: dict[str, Any]) -> Any:
    """The branch's output: an array, CSR or Ones."""
    given = [columns[name] for name in branch.names]
    dtypes, block = {column.dtype for column in given}, Block(given)
    if branch.of_text:
        block = Block(branch.steps[0].transform(_as_documents(given[0])))
    elif len(dtypes) == 1 and any(map(_is_strided, given)):
        from sklearn.utils import _safe_indexing  # which decides the memory order

        block = Block(np.asarray(_safe_indexing(X, branch.names, axis=1)), owned=False)
    if not branch.steps:
        # pandas makes objects of bools beside numbers, and weighs each column in its own dtype.
        if len(dtypes) > 1 and (np.dtype(bool) in dtypes or branch.weight is not None):
            raise Declined
        block = Block(block.numbers(floats=False))
    for step in branch.steps[branch.of_text :]:
        block = step.transform(block)
    if branch.weight is not None:
        return block.matrix() * branch.weight
    return block.values if isinstance(block.values, Ones) else block.matrix()


def _find_starts(blocks: list[Any]) -> list[int]:
    """Each block's first column in the output, and then the output's width."""
    return [0, *np.cumsum([block.shape[1] for block in blocks]).tolist()]


def _join_dense(blocks: list[Any], dtype: Any) -> Any:
    blocks = [block.toarray() if sp.issparse(block) else block for block in blocks]
    rows, starts = blocks[0].shape[0], _find_starts(blocks)
    # np.hstack stores by columns only if all the blocks that have an order do.
    ordered = [block for block in blocks if min(block.shape) > 1]
    by_columns = ordered and not any(isinstance(b, Ones) or b.flags.c_contiguous for b in ordered)
    output = np.empty((rows, starts[-1]), dtype, "F" if by_columns else "C")
    size = rows if by_columns else max(64, _TILE_BYTES // output.strides[0])
    for first in range(0, rows, size):
        tile = output[first : first + size]
        tile.fill(0)
        for block, start in zip(blocks, starts, strict=False):
            if not isinstance(block, Ones):
                tile[:, start : start + block.shape[1]] = block[first : first + size]
                continue
            places = block.places[first : first + size].T
            row_step, column_step = (stride // tile.itemsize for stride in tile.strides)
            at = (places + start).astype(np.intp) * column_step + np.arange(len(tile)) * row_step
            tile.ravel("K")[at[places != NO_COLUMN] if places.min() == NO_COLUMN else at] = 1
    return output


def _join_sparse(blocks: list[Any], dtype: Any) -> Any:
    if any(map(sp.issparse, blocks)):
        parts = [block if sp.issparse(block) else _join_sparse([block], dtype) for block in blocks]
        output = sp.hstack(parts).tocsr()
        if not all(sp.issparse(block) or getattr(block, "sparse", False) for block in blocks):
            output.sum_duplicates()  # as SciPy does on its way through COO
        return output
    entries = [block.places if isinstance(block, Ones) else block for block in blocks]
    starts, slots = _find_starts(blocks), _find_starts(entries)
    data = np.empty((blocks[0].shape[0], slots[-1]), dtype)
    indices = np.empty(data.shape, np.int32)
    for block, start, slot, end in zip(blocks, starts, slots, slots[1:], strict=False):
        if isinstance(block, Ones):
            data[:, slot:end] = 1
            indices[:, slot:end] = np.where(block.places < 0, NO_COLUMN, block.places + start)
        else:
            data[:, slot:end] = block
            indices[:, slot:end] = np.arange(start, start + end - slot, dtype=np.int32)
            if (zeros := block == 0).any():
                indices[:, slot:end][zeros] = NO_COLUMN
    return pack_rows(data, indices, starts[-1])
