"""A faster twin of a linear model.

The twin is a shallow copy whose one product of rows and weights goes through our kernel. Labels
and probabilities still come from the estimator's own methods, which call that product.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire._native.kernels.linear import FLOATS, Weights
from sparsewire.core.csr import csr_from_arrays
from sparsewire.model import probes

_CLASSIFIERS = {
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PassiveAggressiveClassifier",
    "Perceptron",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDClassifier",
}
_REGRESSORS = {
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
_HOMES = ("sklearn.linear_model.", "sklearn.svm.")


def twin_of(model: Any) -> Any:
    """The twin, or None unless the model is exactly one of the types that we know."""
    kind = type(model)
    if not kind.__module__.startswith(_HOMES) or kind.__name__ not in _CLASSIFIERS | _REGRESSORS:
        return None
    coef = getattr(model, "coef_", None)
    if type(coef) is not np.ndarray or coef.dtype not in FLOATS or not coef.size:
        return None
    if any(hasattr(kind, name) and callable(value) for name, value in vars(model).items()):
        return None  # someone has replaced a method on this very object
    classifies = kind.__name__ in _CLASSIFIERS
    name = "decision_function" if classifies else "_decision_function"
    flat = coef.ndim == 1 or (classifies and len(coef) == 1)
    twin = copy(model)
    setattr(twin, name, partial(_decide, model, name, Weights(np.atleast_2d(coef)), flat))
    return twin


def _decide(model: Any, name: str, weights: Weights, flat: bool, X: Any) -> Any:
    if X.indices.dtype == np.int32 and X.shape[1] == model.coef_.shape[-1]:
        data = (
            X.data.astype(np.result_type(X.dtype, model.coef_.dtype))
            if X.dtype.kind != "f"
            else X.data
        )
        scores = weights.product(data, X.indices, X.indptr)
        # NaN or infinity in a row reaches each of its scores. The model then does the refusing.
        if np.isfinite(scores[:, 0]).all():
            return (scores[:, 0] if flat else scores) + model.intercept_
    return getattr(model, name)(sp.csr_matrix(X))


def is_faithful(twin: Any, model: Any, methods: Sequence[str], width: int) -> bool:
    """Whether the twin gives the model's very bits, as it would not beside a SciPy with FMA."""
    rows = probes.synthetic_rows(width)
    # Where there are weights, and with values that round: neither is certain for random rows.
    strongest = np.argsort(np.abs(np.atleast_2d(model.coef_)[0]))[-rows.indptr[1] :]
    rows.indices[: len(strongest)] = strongest
    values = rows.data * 100 / 7
    try:
        for dtype in (np.float32, np.float64, np.int64, np.uint8):
            X = sp.csr_matrix(
                csr_from_arrays(values.astype(dtype), rows.indices, rows.indptr, width)
            )
            for method in {*methods, "decision_function"}.intersection(dir(model)):
                ours, theirs = getattr(twin, method)(X), getattr(model, method)(X)
                # Some versions give NaN probabilities for a row that every class scores very low.
                same = np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
                if ours.dtype != theirs.dtype or not same:
                    return False
    except Exception:
        return False
    return True
