"""Why a row got its answer: each feature's share of the model's score.

A row's weights and the intercept, or the trees' base value, sum to its score, which is:

- for a linear or boosted classifier, the decision function of the predicted class. Of two
  classes, the first has the negative of the second's;
- for naive Bayes, the predicted class's log probability less the mean of the other classes'.
  Log probabilities alone would name the commonest words, whatever the class;
- for a decision tree or forest, the predicted class's probability;
- for a regressor, its prediction, before any link function.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.kernels.ranking import best_columns
from sparsewire.batch.csr import as_csr, canonical
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import structure
from sparsewire.model.feature_names import Unnamed, names_after, names_into
from sparsewire.model.kernels.contract import Uncovered, is_exactly
from sparsewire.model.kernels.trees import kernel as trees
from sparsewire.model.kernels.trees.contributions import DEEPEST, Contributions
from sparsewire.model.scoring.methods import BY_CLASS
from sparsewire.model.structure import is_a
from sparsewire.results import outputs
from sparsewire.results.predictions import Predictions
from sparsewire.results.reasons import Reasons

logger = logging.getLogger(__name__)

# From the features and each row's class, to each feature's weight in each row, as CSR.
Weigh = Callable[[Any, NDArray[np.intp]], Any]

_FEW = 128  # up to so many, keeping the best in one pass beats a sort
_LINEAR = (
    "LinearClassifierMixin",
    "LinearModel",
    "BaseSGDRegressor",
    "_GeneralizedLinearRegressor",
)


class Explainer:
    """Gives the k largest weights of each row. Making one refuses a model that has none.

    `before` are the steps that made the model's input, if it is the rest of a pipeline.
    """

    def __init__(self, model: Any, k: int, before: Sequence[Any] = ()) -> None:
        *steps, last = working_steps(model)
        self.k = k
        has_trees = is_exactly(last, trees.LOADERS)
        self._weigh = _weigh_by_trees(last, k) if has_trees else _find_weights(last)
        self._classes = getattr(
            model if structure.is_chain(model) else last, "classes_", np.empty(0)
        )
        self._places = {label: place for place, label in enumerate(self._classes.tolist())}
        names = names_into(last, names_after([*before, *steps], Unnamed()))
        if not names and before:
            names = names_into(last, names_after(steps, Unnamed()))
        width = structure.n_features(last)
        if len(names) != width and (steps or width is None):
            step = getattr(names, "step", None) or (steps or [last])[-1]
            raise ModelError(
                f"explain names the features, and the model's {type(step).__name__} cannot name "
                "those that it makes. Give that step a get_feature_names_out method (for a "
                "FunctionTransformer, feature_names_out=), or leave out explain."
            )
        self._names = np.array(names or [f"x{place}" for place in range(width or 0)], object)

    def explain(self, features: Any, answers: Predictions) -> Reasons:
        """`features` are what the last step was given, and `answers` what it made of them."""
        classes = np.zeros(len(answers), np.intp)
        if self._places:
            labels = outputs.best_classes(answers.labels, answers.scores, self._classes).tolist()
            classes = np.fromiter(map(self._places.__getitem__, labels), np.intp, len(labels))
        weights = self._weigh(features, classes)
        weights.eliminate_zeros()
        entries, lengths = _find_largest(weights, self.k)
        names = self._names[weights.indices[entries]]
        return Reasons.of_lengths(names, weights.data[entries], lengths)


def check_method(methods: Sequence[str]) -> None:
    if other := next((name for name in methods if name not in ("predict", *BY_CLASS)), None):
        raise UsageError(f"explain gives the reasons for a prediction, and {other} makes none.")


def working_steps(model: Any) -> list[Any]:
    """The steps in order, through pipelines, searches and thresholds."""
    model = structure.unwrap(model)
    if steps := structure.steps_of(model):
        return [step for _, step in steps[:-1]] + working_steps(steps[-1][1])
    if is_a(model, "BaseThresholdClassifier"):
        return working_steps(*structure.wrapped_by(model))
    return [model]


def make_last_input(model: Any, X: Any) -> Any:
    """What the model's last step is given for this input."""
    for step in working_steps(model)[:-1]:
        X = step.transform(X)
    return X


def make_features(model: Any, X: Any) -> Any:
    """The last step's input, or the numbers that its trees read."""
    return trees.read(working_steps(model)[-1], make_last_input(model, X))


def _find_largest(weights: Any, k: int) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """The entries with each row's k largest weights, in that order, and how many a row has."""
    lengths = np.diff(weights.indptr)
    taken = np.minimum(lengths, min(k, weights.shape[1]))
    ends = taken.cumsum()
    entries = np.empty(taken.sum(), np.intp)
    # Rows of like length are ranked as one table, padded to at most twice their entries.
    sizes = np.frexp(lengths)[1]
    for size in np.unique(sizes[lengths > 0]):
        rows = np.flatnonzero(sizes == size)
        starts, places = weights.indptr[rows, None], np.arange(lengths[rows].max())
        table = -weights.data.take(starts + places, mode="clip")
        table[places >= lengths[rows, None]] = np.nan  # which sorts last
        best = table.argsort(axis=1, kind="stable")[:, :k]
        used = places[:k] < taken[rows, None]
        entries[((ends - taken)[rows, None] + places[:k])[used]] = (starts + best)[used]
    return entries, taken


def _find_weights(model: Any) -> Weigh:
    name = type(model).__name__
    binarizer = getattr(model, "label_binarizer_", getattr(model, "_label_binarizer", None))
    if getattr(binarizer, "y_type_", "").startswith("multilabel"):
        raise _refusal(f"this {name} has several outputs")
    if _scores_as(model, "MultinomialNB", "ComplementNB"):
        return _weigh_by_table(_subtract_other_classes(model.feature_log_prob_))
    if _scores_as(model, "BernoulliNB"):
        odds = model.feature_log_prob_ - np.log1p(-np.exp(model.feature_log_prob_))
        weigh, threshold = _weigh_by_table(_subtract_other_classes(odds)), model.binarize
        return weigh if threshold is None else lambda X, classes: weigh(threshold < X, classes)
    if _scores_as(model, "GaussianNB"):
        return _weigh_by_likelihood(model, _gaussian_likelihoods)
    if _scores_as(model, "CategoricalNB"):
        return _weigh_by_likelihood(model, _categorical_likelihoods)
    parts = model.estimators_ if _scores_as(model, "OneVsRestClassifier") else [model]
    table = np.vstack([_read_coefficients(part, name) for part in parts])
    count = len(getattr(model, "classes_", [None]))
    if count == 2 and len(table) == 1:
        table = np.vstack([-table, table])
    if len(table) != count or (is_a(model, "BaseSVC") and count > 2):
        raise _refusal(f"this {name} has several outputs, or scores pairs of classes")
    return _weigh_by_table(table)


def _scores_as(model: Any, *names: str) -> bool:
    """Like `is_a`, but a subclass with its own scoring is not, as it may ignore the weights."""
    methods = (getattr(type(model), method, None) for method in ("predict", "decision_function"))
    homes = (method.__module__ for method in methods if method is not None)
    return is_a(model, *names) and all(home.startswith("sklearn.") for home in homes)


def _read_coefficients(model: Any, name: str) -> NDArray[Any]:
    linear = _scores_as(model, *_LINEAR) or (
        _scores_as(model, "BaseLibSVM") and model.kernel == "linear"
    )
    if not linear or not hasattr(model, "coef_"):
        raise _refusal(f"this model ends in a {name}")
    return np.atleast_2d(model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_)


def _refusal(fault: str) -> ModelError:
    return ModelError(
        f"explain is for linear, naive Bayes and tree models with one output, and {fault}. "
        "Leave out explain (--explain)."
    )


def _subtract_other_classes(table: NDArray[Any]) -> NDArray[Any]:
    """Each class's row less the mean of the others'."""
    found: NDArray[Any] = table - (table.sum(axis=0) - table) / max(1, len(table) - 1)
    return found


def _weigh_by_table(table: NDArray[Any]) -> Weigh:
    def weigh(X: Any, classes: NDArray[np.intp]) -> Any:
        X = canonical(as_csr(X)) if sp.issparse(X) else sp.csr_array(np.asarray(X, np.float64))
        factors = table[np.repeat(classes, np.diff(X.indptr)), X.indices]
        data = np.multiply(X.data, factors, dtype=np.float64)
        return sp.csr_array((data, X.indices.copy(), X.indptr.copy()), X.shape)

    return weigh


def _weigh_by_trees(model: Any, k: int) -> Weigh:
    name, count = type(model).__name__, len(getattr(model, "classes_", [None]))
    try:
        contributions = Contributions(model)
    except Uncovered as reason:
        raise _refusal(f"not for this {name}: {reason}") from None
    outputs, objective = contributions.outputs, str(getattr(model, "objective", ""))
    has_tags = name.startswith("XGB") and not objective.startswith("multi:")
    if outputs > 1 and (outputs != count or has_tags):
        raise _refusal(f"this {name} has several outputs")
    if contributions.depth > DEEPEST:
        logger.info(
            "The trees are %d deep, and TreeSHAP stops at %d. The reasons are the contributions "
            "along each row's decision path.",
            contributions.depth,
            DEEPEST,
        )

    def weigh(X: Any, classes: NDArray[np.intp]) -> Any:
        found, width = [], X.shape[1]
        for place in np.unique(classes).tolist():
            rows = np.flatnonzero(classes == place)
            sign = -1 if (outputs, count, place) == (1, 2, 0) else 1
            for table in contributions(X[rows], place if outputs > 1 else 0):
                found.append(_keep_largest(sign * table, k, contributions.features, width))
        return sp.vstack(found, "csr")[np.argsort(np.argsort(classes, kind="stable"))]

    return weigh


def _keep_largest(table: NDArray[Any], k: int, features: NDArray[Any], width: int) -> Any:
    """Trees weigh what a row lacks too, so all of a slice's weights would not fit in memory."""
    kept: Any = np.broadcast_to(np.arange(len(features)), table.shape)
    if k < len(features):
        ranked = np.where(table == 0, -np.inf, table)
        kept = best_columns(ranked, k) if k <= _FEW else np.argsort(-ranked, 1, "stable")[:, :k]
    weights, indptr = np.take_along_axis(table, kept, 1), np.arange(len(table) + 1) * kept.shape[1]
    return sp.csr_array((weights.ravel(), features[kept].ravel(), indptr), (len(table), width))


def _weigh_by_likelihood(model: Any, log_likelihoods: Callable[[Any, Any, int], Any]) -> Weigh:
    def weigh(X: Any, classes: NDArray[np.intp]) -> Any:
        X, count = np.asarray(X.toarray() if sp.issparse(X) else X, np.float64), len(model.classes_)
        weights = np.zeros(X.shape)
        for place in range(count):
            share = np.where(classes == place, 1, -1 / max(1, count - 1))
            weights += share[:, None] * log_likelihoods(model, X, place)
        return sp.csr_array(weights)

    return weigh


def _gaussian_likelihoods(model: Any, X: Any, place: int) -> Any:
    variance = model.var_[place]
    return -0.5 * (np.log(2 * np.pi * variance) + (X - model.theta_[place]) ** 2 / variance)


def _categorical_likelihoods(model: Any, X: Any, place: int) -> Any:
    columns = zip(model.feature_log_prob_, X.T.astype(np.intp), strict=True)
    return np.column_stack([table[place, codes] for table, codes in columns])
