"""The table of native steps. Each row makes a function from a Block to the step's output.

They do scikit-learn's arithmetic in its order, in place, and without its copies and checks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire._native.kernels.weighting import weigh
from sparsewire.model.kernels.contract import Methods, Uncovered, sparse_output
from sparsewire.model.kernels.linear import sample_rows
from sparsewire.model.kernels.tables import imputer
from sparsewire.model.kernels.tables.blocks import (
    Block,
    Declined,
    as_transform,
    container_of,
    same_bits_and_order,
)
from sparsewire.model.structure import library_of, parts_of

Apply = Callable[[Block], Any]

_NORMS: dict[str, Callable[[Any], Any]] = {
    "l1": lambda X: np.abs(X).sum(axis=1),
    "l2": lambda X: np.sqrt(np.einsum("ij,ij->i", X, X)),
    "max": lambda X: np.abs(X).max(axis=1),
}


def _scale(center: Any, scale: Any, *, sparse: bool, clip: Any = None, cast: bool = False) -> Apply:
    """With `cast`, the center and the scale are first rounded to the dtype of the rows."""

    def apply(block: Block) -> Any:
        X = cells = block.numbers(floats=True, sparse=sparse)
        if sp.issparse(X):
            cells = X.data
            if scale is not None:
                cells *= (1 / scale).take(X.indices, mode="clip")
        else:
            if center is not None:
                X -= center.astype(X.dtype) if cast else center
            if scale is not None:
                X /= scale.astype(X.dtype) if cast else scale
        if clip:
            np.clip(cells, -1.0, 1.0, out=cells)
        return X

    return apply


def _standard(step: Any) -> Apply:
    center = step.mean_ if step.with_mean else None
    return _scale(center, step.scale_, sparse=not step.with_mean, cast=_standard_casts())


@cache
def _standard_casts() -> bool:
    """Versions of scikit-learn differ in this."""
    from sklearn.preprocessing import StandardScaler

    X = np.random.default_rng(0).random((64, 4))
    step, X = StandardScaler(with_std=False).fit(X), X.astype(np.float32)
    return np.array_equal(step.transform(X), X - step.mean_.astype(np.float32))


def _robust(step: Any) -> Apply:
    return _scale(step.center_, step.scale_, sparse=True)  # it does not center sparse rows


def _max_abs(step: Any) -> Apply:
    return _scale(None, step.scale_, sparse=True, clip=getattr(step, "clip", False))


def _min_max(step: Any) -> Apply:
    def apply(block: Block) -> Any:
        X = block.numbers(floats=True)
        X *= step.scale_
        X += step.min_
        return np.clip(X, *np.array(step.feature_range, X.dtype), out=X) if step.clip else X

    return apply


def _normalizer(step: Any) -> Apply:
    def apply(block: Block) -> Any:
        X = block.numbers(floats=True, sparse=step.norm != "max", nan=False)
        if sp.issparse(X):
            weigh(X.data, X.indices, X.indptr, None, step.norm, False)
            return X
        norms = _NORMS[step.norm](X)
        norms[norms < 10 * np.finfo(X.dtype).eps] = 1
        X /= norms[:, None]
        return X

    return apply


def _selector(step: Any) -> Apply:
    """scikit-learn works out the selection anew for each call."""
    asked = parts_of(getattr(step, "estimator_", getattr(step, "estimator", step)))
    options = (getattr(step, name, None) for name in ("importance_getter", "max_features"))
    foreign = any(map(callable, options)) or any(library_of(part) != "sklearn" for part in asked)
    if foreign and not hasattr(step, "support_"):
        raise Uncovered("it asks other code for the importance of features")
    if not len(kept := step.get_support(indices=True)):
        raise Uncovered("it selects no features")
    try:
        takes_nan = step.transform(np.full((1, step.n_features_in_), np.nan)) is not None
    except ValueError:
        takes_nan = False

    def apply(block: Block) -> Any:
        if container_of(step) != "default":  # each column of a DataFrame keeps its dtype
            raise Declined
        return block.numbers(floats=False, sparse=True, nan=takes_nan)[:, kept]

    return apply


_SELECTORS = (
    *("GenericUnivariateSelect", "SelectFdr", "SelectFpr", "SelectFwe", "SelectKBest"),
    *("SelectPercentile", "SelectFromModel", "SequentialFeatureSelector", "RFE", "RFECV"),
    "VarianceThreshold",
)
STEPS: dict[str, Callable[[Any], Apply]] = {
    "SimpleImputer": imputer.build,
    "StandardScaler": _standard,
    "RobustScaler": _robust,
    "MaxAbsScaler": _max_abs,
    "MinMaxScaler": _min_max,
    "Normalizer": _normalizer,
    **dict.fromkeys(_SELECTORS, _selector),
}


def build(step: Any) -> Methods:
    if not getattr(step, "copy", True):  # a union's later branches are given what it has changed
        raise Uncovered("it has copy=False")
    return as_transform(step, STEPS[type(step).__name__](step))


def prove(step: Any, methods: Methods) -> bool:
    if getattr(step, "_fit_dtype", None) == np.dtype(object):
        return imputer.prove_on_objects(step, methods["transform"])
    answers = ((X, methods["transform"](X)) for X in _make_samples(step))
    outcomes = {
        same_bits_and_order(ours, step.transform(deepcopy(X)))
        for X, ours in answers
        if ours is not None
    }
    if not outcomes:
        raise Uncovered("its options are not covered")
    return all(outcomes)


def _make_samples(step: Any) -> Iterator[Any]:
    width, random = step.n_features_in_, np.random.default_rng(0)
    missing = getattr(step, "missing_values", np.nan)
    X = random.normal(0, 50, (max(2, min(16, 20_000 // width)), width))
    gaps = np.where(random.random(X.shape) < 0.3, missing, X)
    yield from (X, np.asfortranarray(X), X.astype(np.float32), X.astype(int))
    yield from (gaps, gaps.astype(np.float32, "F"))
    for rows in sample_rows(np.ones(width)):
        rows.sort_indices()
        yield sparse_output((rows.data, rows.indices, rows.indptr), width)
