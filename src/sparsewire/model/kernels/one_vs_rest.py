"""OneVsRestClassifier of linear models, as one product with their stacked weights.

Labels and probabilities come from a copy of the model that is given those scores in place of X,
and in which each estimator's decision_function picks its column. So ties, links and
normalisation stay scikit-learn's own.
"""

from __future__ import annotations

from copy import copy
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from sparsewire.model.kernels.contract import Methods, Uncovered, agree, is_exactly
from sparsewire.model.kernels.linear import CLASSIFIERS, Product, sample_rows

_METHODS = ("predict", "predict_proba", "decision_function")


def build(model: Any) -> Methods:
    finisher = copy(model)
    finisher.estimators_ = [copy(part) for part in getattr(model, "estimators_", ())]
    stacked = _list_varying(finisher)
    if len(stacked) < 2 or not all(is_exactly(part, CLASSIFIERS) for part in stacked):
        raise Uncovered("it does not hold several linear classifiers")
    intercepts: Any = np.concatenate([np.ravel(part.intercept_) for part in stacked])
    if all(np.ndim(part.intercept_) == 0 for part in stacked) and not intercepts.any():
        intercepts = 0.0  # without fit_intercept it is a Python float, which keeps float32 so
    product = Product([part.coef_ for part in stacked], intercepts)
    for column, part in enumerate(stacked):
        part.decision_function = itemgetter((slice(None), column))

    def answer(name: str, X: Any) -> Any:
        if (scores := product(X)) is None:
            return None
        scores = np.asfortranarray(scores)  # as the model's are: a sum's rounding depends on it
        if name == "decision_function" and len(stacked) == len(model.estimators_):
            return scores
        return getattr(finisher, name)(scores)

    return {name: partial(answer, name) for name in _METHODS if hasattr(stacked[0], name)}


def _list_varying(model: Any) -> list[Any]:
    """The estimators, without the constant ones of labels that every or no training row had."""
    return [part for part in model.estimators_ if not is_exactly(part, {"_ConstantPredictor"})]


def prove(model: Any, methods: Methods) -> bool:
    return agree(model, methods, sample_rows(_list_varying(model)[0].coef_.ravel()))
