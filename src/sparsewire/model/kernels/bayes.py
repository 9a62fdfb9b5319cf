"""Naive Bayes on sparse rows, which is a linear model of log-likelihoods."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from sparsewire.model.kernels.contract import Methods, agree, is_plain_csr
from sparsewire.model.kernels.linear import Product, sample_rows

TYPES = {"BernoulliNB", "ComplementNB", "MultinomialNB"}


def build(model: Any) -> Methods:
    from sklearn import naive_bayes
    from sklearn.preprocessing import binarize

    weights, prior = model.feature_log_prob_, model.class_log_prior_
    if type(model) is naive_bayes.BernoulliNB:
        absent = np.log(1 - np.exp(weights))
        weights, prior = weights - absent, prior + absent.sum(axis=1)
    elif type(model) is naive_bayes.ComplementNB and len(model.classes_) > 1:
        prior = 0
    product, threshold = Product([weights], prior), getattr(model, "binarize", None)
    # SciPy's, or in later versions scikit-learn's own, which rounds differently.
    logsumexp = getattr(naive_bayes, "logsumexp", None) or naive_bayes._logsumexp

    def answer(finish: Any, X: Any) -> Any:
        if threshold is not None:
            if not is_plain_csr(X, product.width) or not np.isfinite(X.data).all():
                return None
            X = binarize(X, threshold=threshold)
        joint = product(X)
        return None if joint is None else finish(joint)

    finishes = {
        "predict_joint_log_proba": lambda joint: joint,
        "predict_log_proba": lambda joint: joint - logsumexp(joint, axis=1)[:, None],
        "predict": lambda joint: model.classes_[joint.argmax(axis=1)],
    }
    return {name: partial(answer, finish) for name, finish in finishes.items()}


def prove(model: Any, methods: Methods) -> bool:
    # The model lays its weights out anew for each call, so not every method gets every sample.
    samples = sample_rows(model.feature_log_prob_[0])
    pairs = zip(methods.items(), samples, strict=True)
    return all(agree(model, {name: method}, [X]) for (name, method), X in pairs)
