"""Linear models on sparse rows, and on dense ones by the same BLAS call as their own.

A classifier's labels and probabilities still come from its own methods, which call
decision_function.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.kernels.linear import FLOATS, Weights
from sparsewire.model.kernels.contract import Methods, Uncovered, agree, is_plain_csr

CLASSIFIERS = {
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PassiveAggressiveClassifier",
    "Perceptron",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDClassifier",
}
REGRESSORS = {
    "ElasticNet",
    "ElasticNetCV",
    "HuberRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVR",
    "PassiveAggressiveRegressor",
    "Ridge",
    "RidgeCV",
    "SGDRegressor",
}


class Product:
    """Rows times blocks of weights (outputs x features), plus an intercept."""

    def __init__(self, blocks: Sequence[Any], intercept: Any) -> None:
        if not all(type(block) is np.ndarray and block.dtype in FLOATS for block in blocks):
            raise Uncovered("its weights are not a dense array of floats")
        self._weights = Weights(*map(np.atleast_2d, blocks))
        self._dtype, self.width = blocks[0].dtype, blocks[0].shape[-1]
        self._intercept = intercept

    def __call__(self, X: Any) -> Any:
        """The scores, or None for rows that the model has to take itself."""
        if not is_plain_csr(X, self.width):
            return None
        data = (
            X.data if X.dtype.kind == "f" else X.data.astype(np.result_type(X.dtype, self._dtype))
        )
        scores = self._weights.product(data, X.indices, X.indptr)
        # NaN or infinity in a row reaches each of its scores. The model then raises its error.
        if not np.isfinite(scores[:, 0]).all():
            return None
        fits = (scores[:0] + self._intercept).dtype == scores.dtype
        return np.add(scores, self._intercept, out=scores if fits else None)


def build(model: Any) -> Methods:
    product = Product([model.coef_], model.intercept_)
    classifies = type(model).__name__ in CLASSIFIERS
    flat = model.coef_.ndim == 1 or (classifies and len(model.coef_) == 1)

    def decide(X: Any) -> Any:
        scores = _multiply_dense(model, X) if type(X) is np.ndarray else product(X)
        return scores.ravel() if flat and scores is not None else scores

    return {"decision_function" if classifies else "predict": decide}


def _multiply_dense(model: Any, X: NDArray[Any]) -> Any:
    fits = X.shape[1:] == model.coef_.shape[-1:] and X.size and X.dtype in FLOATS
    if not fits or hasattr(model, "feature_names_in_") or not np.isfinite(X).all():
        return None
    return X @ model.coef_.T + model.intercept_


def prove(model: Any, methods: Methods) -> bool:
    """It fails beside a SciPy that fuses multiply and add."""
    samples = list(sample_rows(np.atleast_2d(model.coef_)[0]))
    if not hasattr(model, "feature_names_in_"):
        samples.append(samples[1][: 1 + 100_000 // samples[1].shape[1]].toarray())
    return agree(model, methods, samples)


def sample_rows(weights: NDArray[Any]) -> Iterator[Any]:
    """Rows that use the largest weights, with values that expose differences in rounding."""
    random, width = np.random.default_rng(0), len(weights)
    strongest = np.argpartition(np.abs(weights), max(0, width - 64))[-64:]
    others = [random.choice(width, min(count, width), replace=False) for count in (0, 1, 9, 90)]
    rows = [strongest, *others]
    indices, indptr = np.concatenate(rows).astype(np.int32), np.cumsum([0, *map(len, rows)])
    values = random.uniform(1, 15, len(indices))
    for dtype in (np.float32, np.float64, np.int64):
        yield sp.csr_matrix((values.astype(dtype), indices.copy(), indptr), (len(rows), width))
