"""Which of a model's methods a request means, and the ranking for top-k."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.kernels.ranking import best_columns
from sparsewire.errors import ModelError, UsageError

_RANKABLE = ("predict_proba", "decision_function")
_FEW = 128  # up to so many, keeping the best in one pass beats a sort

SEVERAL_OUTPUTS = (
    "top_k ranks classes or tags, and this model gives several outputs with classes of their own. "
    'Use method="predict_proba" or "decision_function" without top_k.'
)


def choose_methods(
    method: str | Sequence[str], top_k: int | None, available: Sequence[str], estimator: str
) -> tuple[str, ...]:
    """The methods to call: one, or predict and then another. With top_k, the one to rank."""
    names = [name.strip() for name in (method.split(",") if isinstance(method, str) else method)]
    others = sorted(set(names) - {"predict"})
    if not names or len(others) > 1:
        raise UsageError(f"method must be one name, or predict and one other, not {method!r}.")
    has = f"It has: {', '.join(available)}." if available else "Is it a fitted estimator?"
    if top_k is not None:
        if top_k < 1 or not set(others) <= set(_RANKABLE):
            raise UsageError(
                "top_k must be 1 or more, and ranks predict_proba or decision_function."
            )
        names = others or [name for name in _RANKABLE if name in available][:1]
        if not names:
            raise ModelError(
                f"this {estimator} has no predict_proba or decision_function for top_k. {has}"
            )
    for name in names:
        if name not in available:
            raise ModelError(f"this {estimator} has no method {name!r}. {has}")
    return tuple(sorted(set(names), key=lambda name: name != "predict"))


def find_tags(classes: Any, names: Any = None) -> NDArray[Any]:
    """What top_k ranks: the classes, or a multi-label model's tags, by `names` if they fit."""
    if isinstance(classes, list) or np.ndim(classes) > 1:
        if not all(set(each.tolist()) <= {0, 1} for each in classes):
            raise ModelError(SEVERAL_OUTPUTS)
        classes = np.arange(len(classes))
    numbered = classes is None or np.array_equal(classes, np.arange(np.size(names)))
    tags: NDArray[Any] = names if names is not None and numbered else classes
    return tags


def join_tag_scores(scores: Any, classes: Any) -> Any:
    """A column for each tag, from a list that has each tag's probabilities of 0 and of 1."""
    if not isinstance(scores, list):
        return scores
    if not isinstance(classes, list) or len(classes) != len(scores):
        raise ModelError(SEVERAL_OUTPUTS)
    pairs = zip(scores, classes, strict=True)
    return np.column_stack([part[:, known == 1].sum(axis=1) for part, known in pairs])


def rank_classes(scores: Any, classes: NDArray[Any], k: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The k best classes of each row and their scores, best first. Ties follow class order."""
    if len(classes) == 2 and scores.shape[1:] in ((), (1,)):
        scores = np.column_stack([-scores, scores])
    elif scores.ndim == 2 and np.array_equal(classes, [0, 1]):
        classes = np.arange(scores.shape[1])  # XGBoost gives a tag's two values as its classes
    if scores.shape[1:] != classes.shape:
        raise ModelError(
            f"top_k needs a score for each of the {len(classes):,} classes, but a row's scores "
            f"have shape {scores.shape[1:]}. Ask for them without top_k."
        )
    k = min(k, len(classes))
    few = k <= _FEW and scores.dtype in (np.float32, np.float64)
    order = best_columns(scores, k) if few else None
    if order is None:
        order = np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, :k]
    return classes[order], np.take_along_axis(scores, order, axis=1)
