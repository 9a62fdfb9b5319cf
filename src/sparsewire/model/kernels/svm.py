"""libsvm's models with a linear kernel, on sparse rows, through an index of the support vectors.

The kernel stands in for the private methods that call libsvm. The public ones still check the
rows, and turn the scores of pairs of classes into those of classes.
"""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire._native.kernels.coupling import couple
from sparsewire._native.kernels.inverted import Index
from sparsewire.model.kernels.contract import Methods, Uncovered, agree, is_plain_csr

CLASSIFIERS, REGRESSORS = {"NuSVC", "SVC"}, {"NuSVR", "SVR"}


def build(model: Any) -> Methods:
    if model.kernel != "linear":
        raise Uncovered("its kernel is not linear")
    vectors, width = model.support_vectors_, model.n_features_in_
    if not is_plain_csr(vectors, width) or not copy(vectors).has_canonical_format:
        raise Uncovered("it was not fitted on sparse rows")
    index = Index(vectors)
    # A support vector has a weight against each class but its own.
    weights = np.ascontiguousarray(model._dual_coef_.data.reshape(-1, vectors.shape[0]).T)
    classes, classifies = weights.shape[1] + 1, type(model).__name__ in CLASSIFIERS
    first, second = np.triu_indices(classes, 1)
    pairs = np.zeros((classes, classes - 1), np.int32)
    pairs[first, second - 1] = pairs[second, first] = np.arange(len(first))
    targets = np.repeat(pairs, model._n_support if classifies else [len(weights), 0], axis=0)

    def decide(X: Any) -> Any:
        if not is_plain_csr(X, width) or not X.has_canonical_format:
            return None
        return index.sums(X, weights, targets, len(first)) + model._intercept_

    def predict(X: Any) -> Any:
        scores = decide(X)
        if scores is None or not classifies:
            return None if scores is None else scores[:, 0]
        winners = np.where(scores > 0, first, second) + classes * np.arange(len(scores))[:, None]
        votes = np.bincount(winners.ravel(), minlength=classes * len(scores))
        return votes.reshape(-1, classes).argmax(axis=1).astype(np.float64)

    def predict_proba(X: Any) -> Any:
        scores = decide(X)
        return None if scores is None else couple(scores * model._probA + model._probB, classes)

    methods: Methods = {"_sparse_predict": predict}
    if classifies:
        methods["_sparse_decision_function"] = decide
    if classifies and model._probA.size:
        methods["_sparse_predict_proba"] = predict_proba
    return methods


def prove(model: Any, methods: Methods) -> bool:
    vectors = model.support_vectors_
    some = vectors[np.linspace(0, vectors.shape[0] - 1, 6).astype(int)]
    X = sp.vstack([some, some / 3 + some[::-1] / 7], "csr").sorted_indices()
    return agree(model, methods, [X])
