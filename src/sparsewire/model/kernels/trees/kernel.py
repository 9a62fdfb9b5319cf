"""The kernel for tree models: a copy of the model, in which our predictor sums the leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from sparsewire._native.kernels.trees import FEW_ROWS
from sparsewire.common.threads import on_new_thread
from sparsewire.model.kernels.contract import Methods, same_bits
from sparsewire.model.kernels.trees import from_lightgbm, from_sklearn, from_xgboost
from sparsewire.model.kernels.trees.form import Declined, Forest, Loaded
from sparsewire.model.kernels.trees.layout import Predictor
from sparsewire.model.structure import library_of

T = TypeVar("T")

_LIBRARIES = {"sklearn": from_sklearn, "lightgbm": from_lightgbm, "xgboost": from_xgboost}
LOADERS: dict[str, Callable[[Any], Loaded]] = {
    name: load for each in _LIBRARIES.values() for name, load in each.LOADERS.items()
}
_METHODS = ("predict", "predict_proba", "decision_function")
_SAMPLE_ROWS, _SAMPLE_SPLITS, _SAMPLE_CELLS = 2 * FEW_ROWS, 200, 1 << 20


class _Methods(Methods):
    """With what their proof needs."""

    loaded: Loaded
    hooks: dict[str, Any]


def load(model: Any) -> Loaded:
    return _on_own_thread(partial(LOADERS[type(model).__name__], model))


def read(model: Any, X: Any) -> Any:
    """The numbers that a model's trees read, for an input that it has accepted. Else that input."""
    library = _LIBRARIES.get(library_of(model))
    return library.read(model, X) if library and type(model).__name__ in LOADERS else X


def build(model: Any) -> _Methods:
    loaded = load(model)
    hooks = loaded.hooks(Predictor(loaded.forest))
    hooked = _copy_with(model, hooks)
    names = [name for name in _METHODS if hasattr(model, name)]
    methods = _Methods({name: partial(_answer, hooked, name) for name in names})
    methods.loaded, methods.hooks = loaded, hooks
    return methods


def prove(model: Any, methods: Any, same: Callable[[Any, Any], bool] = same_bits) -> bool:
    plain = _copy_with(model, methods.loaded.for_proof)
    hooked = _copy_with(plain, methods.hooks)
    names = [name for name in methods if name != "predict"] or ["predict"]  # labels follow scores

    def compare() -> Iterator[bool]:
        for X in _sample_rows(methods.loaded.forest):
            for name in names:
                try:
                    theirs = getattr(plain, name)(X)
                except (TypeError, ValueError):  # not every model takes NaN, or sparse rows
                    continue
                yield same(_answer(hooked, name, X), theirs)

    return _on_own_thread(lambda: set(compare()) == {True})


def _answer(hooked: Any, name: str, X: Any) -> Any:
    try:
        return getattr(hooked, name)(X)
    except Declined:
        return None


def _copy_with(model: Any, attributes: Mapping[str, Any]) -> Any:
    model = copy(model)
    vars(model).update(attributes)
    return model


def _on_own_thread(work: Callable[[], T]) -> T:
    """The libraries start OpenMP, which would hang a later fork of the thread that did so."""
    from threadpoolctl import threadpool_limits

    def run() -> T:
        with threadpool_limits(1, "openmp"):
            return work()

    return on_new_thread(run)


def _sample_rows(forest: Forest) -> Iterator[Any]:
    """Rows with values at and beside the thresholds, enough to sweep and few enough to walk."""
    random = np.random.default_rng(0)
    some = [forest.trees[at] for at in random.integers(len(forest.trees), size=30)]
    features, values = [np.zeros(1, int)], [np.zeros(1)]
    for tree in some:
        nodes = np.flatnonzero(tree.left >= 0)[:_SAMPLE_SPLITS]
        features.append(tree.feature[nodes])
        values.append(np.clip(tree.threshold[nodes], -1e30, 1e30))
        for node, categories in tree.categories.items():
            features.append(np.full(len(categories[:3]), tree.feature[node]))
            values.append(categories[:3])
    feature, value = np.concatenate(features), np.concatenate(values)
    picks = random.integers(len(feature), size=(_SAMPLE_ROWS, _SAMPLE_SPLITS))
    rows = [row[np.unique(feature[row], return_index=True)[1]] for row in picks]
    rows = [row[random.random(len(row)) < random.random()] for row in rows]
    chosen, indptr = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    data = value[chosen] * random.choice([1, 1, 1 + 1e-12, 1 + 2e-7, 1 - 2e-7, 2, 0], len(chosen))
    with_nan = np.where(random.random(len(data)) < 0.2, np.nan, data)
    for entries, count in ((data, _SAMPLE_ROWS), (with_nan, _SAMPLE_ROWS), (data, FEW_ROWS - 1)):
        X = sp.csr_matrix((entries, feature[chosen], indptr), (len(rows), forest.width))[:count]
        yield X
        yield X[: max(1, _SAMPLE_CELLS // forest.width)].toarray()
