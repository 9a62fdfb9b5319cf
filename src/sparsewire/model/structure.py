"""What a fitted estimator's attributes tell about it. Nothing here predicts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from sparsewire.errors import UsageError

METHODS = ("predict", "predict_proba", "decision_function", "transform")
_VECTORIZERS = {"CountVectorizer", "HashingVectorizer"}


def methods_of(model: Any) -> tuple[str, ...]:
    return tuple(name for name in METHODS if callable(getattr(model, name, None)))


def _is_a(model: Any, *names: str) -> bool:
    """isinstance for scikit-learn's classes, without importing their modules."""
    return any(
        k.__name__ in names and k.__module__.startswith("sklearn.") for k in type(model).mro()
    )


def _unwrapped(model: Any) -> Any:
    """A search answers with its best estimator, and a frozen estimator with the one it holds."""
    while _is_a(model, "BaseSearchCV", "FrozenEstimator"):
        inner = getattr(
            model, "best_estimator_" if _is_a(model, "BaseSearchCV") else "estimator", None
        )
        if inner is None:
            break
        model = inner
    return model


def steps_of(model: Any) -> list[tuple[str, Any]]:
    """A pipeline's working steps, with nested ones named outer__inner. Otherwise none."""
    model = _unwrapped(model)
    steps = []
    for name, step in model.steps if _is_a(model, "Pipeline") else ():
        if inner := steps_of(step):
            steps += [(f"{name}__{inner_name}", part) for inner_name, part in inner]
        elif step is not None and not isinstance(step, str):
            steps.append((name, step))
    return steps


def _ends(model: Any) -> tuple[Any, Any]:
    steps = steps_of(model)
    return (steps[0][1], steps[-1][1]) if steps else (_unwrapped(model),) * 2


def step_name(model: Any, from_step: str) -> str:
    """The full name of the step that `from_step` means: a name, or a position counted from 0."""
    names = [name for name, _ in steps_of(model)]
    if not names:
        raise UsageError(f"from_step is for pipelines, and this is a {type(model).__name__}.")
    for name in names:
        if name == from_step or name.startswith(f"{from_step}__"):
            return name
    with suppress(ValueError, IndexError):
        return step_name(model, _unwrapped(model).steps[int(from_step)][0])
    raise UsageError(f"the pipeline has no step {from_step!r}. Its steps are: {', '.join(names)}.")


def split_at(model: Any, from_step: str) -> tuple[list[Any], Any]:
    """The steps before `from_step`, and the model that the remaining ones make."""
    steps = steps_of(model)
    at = [name for name, _ in steps].index(step_name(model, from_step))
    rest = [(name.replace("__", "."), step) for name, step in steps[at:]]
    tail = rest[0][1] if len(rest) == 1 else type(_unwrapped(model))(rest)
    return [step for _, step in steps[:at]], tail


def _vectorises(step: Any) -> bool:
    parts = (*steps_of(step), *getattr(step, "transformer_list", ()))
    return _is_a(step, *_VECTORIZERS) or any(_vectorises(part) for _, part in parts)


def text_step(model: Any) -> str | None:
    """The step after a pipeline's text vectorizer."""
    steps = steps_of(model)
    later = (after for (_, step), (after, _) in pairwise(steps) if _vectorises(step))
    return next(later, None)


def is_unfitted(model: Any) -> bool:
    """Whether it is one of scikit-learn's predictors, with nothing that `fit` leaves behind."""
    last = _ends(model)[1]
    ours = type(last).__module__.startswith("sklearn.") and hasattr(type(last), "predict")
    return ours and not any(name.endswith("_") for name in vars(last))


def n_features(model: Any) -> int | None:
    first, _ = _ends(model)
    width = getattr(first, "n_features_in_", None)
    if width is None and _is_a(first, "LinearClassifierMixin", "LinearModel"):
        width = np.shape(getattr(first, "coef_", [[]]))[-1]  # its weights were set by hand
    return int(width) if width else None


def feature_names(model: Any) -> tuple[str, ...] | None:
    names = getattr(_ends(model)[0], "feature_names_in_", None)
    # LightGBM makes up names for columns that had none.
    if names is None or all(name == f"Column_{at}" for at, name in enumerate(names)):
        return None
    return tuple(map(str, names))


def text_columns(model: Any) -> tuple[str, ...]:
    """The named columns in which the model expects text."""
    names = feature_names(model)
    if names is None:
        return ()
    found = set(_text_columns(model, np.array(names, dtype=object)))
    return tuple(name for name in names if name in found)


def _readers(step: Any) -> Iterator[Any]:
    """The parts of a step that see its input, at most imputed. Later ones may see made-up text."""
    yield step
    for _, part in getattr(step, "transformer_list", ()):
        yield from _readers(part)
    for _, part in steps_of(step):
        yield from _readers(part)
        if not _is_a(part, "SimpleImputer"):
            break


def _text_columns(step: Any, names: Any) -> Iterator[str]:
    for part in _readers(step):
        categories = getattr(part, "categories_", ())
        if len(categories) == len(names):
            pairs = zip(names, categories, strict=True)
            yield from (name for name, seen in pairs if any(isinstance(c, str) for c in seen))
        for _, branch, columns in getattr(part, "transformers_", ()):
            chosen = _chosen(names, columns)
            yield from chosen if _vectorises(branch) else _text_columns(branch, chosen)


def _chosen(names: Any, columns: Any) -> Any:
    """The names that a ColumnTransformer's selection stands for."""
    if not isinstance(columns, slice):
        columns = np.atleast_1d(columns)
        if columns.dtype.kind in "OU":
            return columns
    with suppress(IndexError, TypeError):  # an empty list, or a slice of names
        return names[columns]
    return names[:0]


def spells_numbers(step: Any) -> bool:
    """Whether some encoder's categories are integers as text, such as astype(str) makes."""
    if any(
        isinstance(c, str) and c.isdigit()
        for seen in getattr(step, "categories_", ())
        for c in seen
    ):
        return True
    parts = (
        *steps_of(step),
        *getattr(step, "transformer_list", ()),
        *getattr(step, "transformers_", ()),
    )
    return any(spells_numbers(part) for _, part, *_ in parts)


def classes_of(model: Any) -> Any:
    """A classifier's classes: an array, or a list of them for several outputs. Otherwise None."""
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) and all(np.ndim(part) == 1 for part in classes):
        return [np.asarray(part) for part in classes]
    return None if classes is None else np.asarray(classes)


def scores_pairs(model: Any) -> bool:
    """Whether decision_function has a column per pair of classes, which three classes hide."""
    last = _ends(model)[1]
    if getattr(last, "decision_function_shape", None) == "ovo":
        return len(last.classes_) > 2
    inner = (getattr(last, name, None) for name in ("final_estimator_", "estimator_"))
    if _is_a(last, "BaggingClassifier"):
        return scores_pairs(last.estimators_[0])
    return any(hasattr(part, "classes_") and scores_pairs(part) for part in inner)
