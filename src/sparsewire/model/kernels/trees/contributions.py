"""Each feature's contribution to a tree model's score, before any link function."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.kernels import trees as native
from sparsewire.model.kernels.contract import Uncovered
from sparsewire.model.kernels.trees import kernel
from sparsewire.model.kernels.trees.layout import Layout, lay_out

DEEPEST = native.DEEPEST  # beyond it, the decision path stands in for TreeSHAP
TABLE_CELLS = 1 << 21  # rows x used features, at one time
_FEWEST_ROWS = 16


class Contributions:
    """A row's contributions and the mean over the training rows sum to its score."""

    def __init__(self, model: Any) -> None:
        with warnings.catch_warnings(action="ignore"):  # about the rows that we make up
            methods = kernel.build(model)
            if not kernel.prove(model, methods, _nearly_equal):
                raise Uncovered("its trees cannot be read in this version")
        loaded = methods.loaded
        self._forest, layout = loaded.forest, lay_out(loaded.forest)
        self._trees, self._used = native.Trees(layout), layout.features
        self._outputs_of, self.outputs = layout.outputs_of, layout.outputs
        self.features = self._used if loaded.columns is None else loaded.columns[self._used]
        self._slots = np.full(layout.width, len(self._used), np.int32)
        self._slots[self._used] = np.arange(len(self._used))

        values = layout.values.astype(float)
        if values.shape[1] > 1:  # of classes. Before scikit-learn 1.4 they were counts
            values /= np.maximum(values.sum(axis=1, keepdims=True), 1e-300)
        self._shares, self._means = _weigh_nodes(layout, values / loaded.divisor)
        depths = np.maximum.reduceat(layout.depths, layout.roots[:-1])
        self.depth = int(depths.max())
        rules = [_gauss_rule(count) for count in range(1, DEEPEST // 2 + 1)]
        points = (np.minimum(depths, len(self._used)).clip(1) + 1) // 2
        self._rules = [rules[count - 1] if self.depth <= DEEPEST else None for count in points]

    def __call__(self, X: Any, output: int) -> Iterator[NDArray[Any]]:
        """Tables of some rows x `features`, for rows from `kernel.read`."""
        column = output if self._means.shape[1] > 1 else 0
        trees = np.flatnonzero(self._outputs_of == output - column)
        rules = [self._rules[tree] for tree in trees]
        step = max(_FEWEST_ROWS, TABLE_CELLS // (len(self._used) + 1))
        for start in range(0, X.shape[0], step):
            table = self._tabulate(X[start : start + step])
            yield self._trees.explain(table, self._shares, self._means, column, trees, rules)

    def _tabulate(self, X: Any) -> NDArray[Any]:
        """The values of the used features, with NaN for all that is missing."""
        forest, sparse = self._forest, sp.issparse(X)
        values = np.array(X.data if sparse else X[:, self._used], float)
        if not sparse or forest.missing == 0:
            values[abs(values) <= forest.tiny] = 0
        values[values == forest.missing] = np.nan
        if not sparse:
            return values
        rows, slots = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), self._slots[X.indices]
        table, used = np.full((X.shape[0], len(self._used)), forest.absent), slots < len(self._used)
        table[rows[used], slots[used]] = values[used]
        return table


def _nearly_equal(ours: Any, theirs: Any) -> bool:
    return ours is not None and np.allclose(ours, theirs, rtol=1e-5, atol=1e-7)


def _gauss_rule(count: int) -> NDArray[Any]:
    points, weights = np.polynomial.legendre.leggauss(count)
    return np.stack([points + 1, weights]) / 2


def _weigh_nodes(layout: Layout, values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each node's share of its parent's training rows, and their mean value."""
    is_leaf = layout.nodes["flags"] & native.LEAF > 0
    splits = np.flatnonzero(~is_leaf)
    covers, jump = layout.covers.astype(float).clip(1e-100), layout.nodes["jump"]
    shares, means = np.ones(len(is_leaf)), np.empty((len(is_leaf), values.shape[1]))
    for children in (splits + 1, jump[splits]):
        shares[children] = covers[children] / (covers[splits + 1] + covers[jump[splits]])
    means[is_leaf] = values
    splits = splits[np.argsort(-layout.depths[splits], kind="stable")]
    for level in np.split(splits, np.flatnonzero(np.diff(layout.depths[splits])) + 1):
        means[level] = sum(shares[at, None] * means[at] for at in (level + 1, jump[level]))
    return shares, means
