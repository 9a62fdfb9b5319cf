"""Which of a model's methods a request means, and the ranking for top-k."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.kernels.ranking import best_columns
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import structure
from sparsewire.model.feature_names import Unnamed, names_after
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.structure import KNEIGHBORS

BY_CLASS = ("predict_proba", "predict_log_proba", "decision_function")  # a column for each class
_RANKABLE = ("predict_proba", "decision_function")
_SPARSE_ROWS = 64  # that are ranked at one time
_FEW = 128  # up to so many, keeping the best in one pass beats a sort

SEVERAL_OUTPUTS = (
    "top_k ranks classes or tags, and this model gives several outputs with classes of their own. "
    'Use method="predict_proba" or "decision_function" without top_k.'
)


def choose_methods(
    method: str | Sequence[str], top_k: int | None, info: ModelInfo
) -> tuple[str, ...]:
    """The methods to call: one, or predict and then another. With top_k, the one to rank."""
    names = [name.strip() for name in (method.split(",") if isinstance(method, str) else method)]
    others = sorted(set(names) - {"predict"})
    if not names or len(others) > 1:
        raise UsageError(f"method must be one name, or predict and one other, not {method!r}.")
    check_names(names)
    available, estimator = (*(info.methods or ()), *(info.other_methods or ())), info.estimator
    has = f"It has: {', '.join(available)}." if available else "Is it a fitted estimator?"
    if top_k is not None:
        if top_k < 1 or not set(others) <= {*BY_CLASS, "transform", KNEIGHBORS}:
            raise UsageError(
                "top_k must be 1 or more, and ranks predict_proba, predict_log_proba, "
                "decision_function, transform or kneighbors."
            )
        # A model that predicts, such as KMeans, may give distances by transform.
        usual = _RANKABLE if "predict" in available else (*_RANKABLE, KNEIGHBORS, "transform")
        names = others or [name for name in usual if name in available][:1]
        if not names:
            raise ModelError(
                f"this {estimator} has no predict_proba or decision_function for top_k. {has}"
            )
    for name in names:
        # Older archives list only some of their methods, so then the server decides.
        is_unlisted = info.other_methods is None and name not in (
            "predict",
            "transform",
            *_RANKABLE,
        )
        if name not in available and not is_unlisted:
            raise ModelError(f"this {estimator} has no method {name!r}. {has}")
    return tuple(sorted(set(names), key=lambda name: name != "predict"))


def check_names(methods: Sequence[str]) -> None:
    if refused := next((name for name in methods if not structure.may_answer(name)), None):
        raise UsageError(
            f"method is {refused!r}, but must be a public method that answers for each row and "
            "leaves the model as it is, such as predict, transform or score_samples."
        )


def name_outputs(model: Any) -> NDArray[Any] | None:
    """The names of the columns that `transform` gives, if the model tells them."""
    with suppress(AttributeError, TypeError, ValueError):
        return np.array(list(map(str, model.get_feature_names_out())), object)
    names = names_after([model], Unnamed())
    return np.array(names, object) if names else None


def rank_columns(scores: Any, names: Any, k: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """As `rank_classes`, for the output of `transform`. Without names, columns have numbers."""
    if isinstance(scores, list) or scores.ndim != 2 or scores.dtype.kind not in "biuf":
        raise ModelError("top_k ranks columns of numbers, and transform gives something else.")
    width = scores.shape[1]
    names = np.arange(width) if names is None else names
    if len(names) != width:
        raise ModelError(
            f"transform gives {width:,} columns, but class_names (--class-names) or the model's "
            f"get_feature_names_out has {len(names):,} names. Give a name for each column."
        )
    if not sp.issparse(scores):
        return rank_classes(scores, names, k)
    parts = []
    for start in range(0, scores.shape[0], _SPARSE_ROWS):
        rows = scores[start : start + _SPARSE_ROWS]
        # Only the columns in use are made dense, with enough others to give each row k zeros.
        spare = min(width, k + np.diff(rows.indptr).max())
        columns = np.union1d(rows.indices, np.arange(spare))
        parts.append(rank_classes(rows[:, columns].toarray(), names[columns], k))
    labels, best = zip(*parts, strict=True)
    return np.concatenate(labels), np.concatenate(best)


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


def choose_threshold_method(info: ModelInfo, methods: Sequence[str], threshold: float) -> str:
    """The method whose score is held against the threshold. `methods` are those to answer with."""
    if "predict" not in methods:
        raise UsageError(
            "threshold decides the labels of predict, so it cannot go with top_k or with scores "
            'alone. For labels and scores, give method="predict,predict_proba".'
        )
    if not has_two_classes(info):
        raise refuse_threshold(info)
    method = next((name for name in _RANKABLE if name in (info.methods or ())), None)
    if method is None:
        raise ModelError(
            f"this {info.estimator} has no predict_proba or decision_function for threshold."
        )
    if method == "predict_proba" and not 0 <= threshold <= 1:
        raise UsageError(
            f"threshold is {threshold}, but must be from 0 to 1, as it applies to this model's "
            "predict_proba."
        )
    return method


def has_two_classes(info: ModelInfo) -> bool:
    return [isinstance(each, list) for each in info.classes or ()] == [False, False]


def refuse_threshold(info: ModelInfo) -> ModelError:
    return ModelError(
        f"threshold is for a classifier with one output of two classes, and this {info.estimator} "
        "is none. Leave out threshold (--threshold)."
    )


def check_request(
    info: ModelInfo, method: str | Sequence[str], top_k: int | None, threshold: float | None = None
) -> None:
    """Refuse early what the server would refuse at its start."""
    check_names([method] if isinstance(method, str) else method)
    if info.methods is not None:
        methods = choose_methods(method, top_k, info)
        if threshold is not None:
            choose_threshold_method(info, methods, threshold)
