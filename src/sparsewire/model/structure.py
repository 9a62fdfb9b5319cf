"""What a fitted estimator's attributes tell about it. Nothing here predicts."""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from sparsewire.errors import UsageError

METHODS = ("predict", "predict_proba", "decision_function", "transform")
VECTORIZERS = {"CountVectorizer", "HashingVectorizer"}

# Where each wrapper keeps the fitted estimators that it hands its own input to, as it is.
_WRAPPED = {
    "FeatureUnion": "transformer_list",
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "_CalibratedClassifier": "estimator",
    "BaseThresholdClassifier": "estimator_",
    "SelfTrainingClassifier": "estimator_",
    "TransformedTargetRegressor": "regressor_",
    "OneVsRestClassifier": "estimators_",
    "_MultiOutputEstimator": "estimators_",
    "_BaseVoting": "estimators_",
    "_BaseStacking": "estimators_",
}


def methods_of(model: Any) -> tuple[str, ...]:
    return tuple(name for name in METHODS if callable(getattr(model, name, None)))


def is_a(model: Any, *names: str) -> bool:
    """isinstance for scikit-learn's classes, without importing their modules."""
    return any(
        k.__name__ in names and k.__module__.startswith("sklearn.") for k in type(model).__mro__
    )


def _unwrapped(model: Any) -> Any:
    """A search answers with its best estimator, and a frozen estimator with the one it holds."""
    while is_a(model, "BaseSearchCV", "FrozenEstimator"):
        inner = getattr(
            model, "best_estimator_" if is_a(model, "BaseSearchCV") else "estimator", None
        )
        if inner is None:
            break
        model = inner
    return model


def steps_of(model: Any) -> list[tuple[str, Any]]:
    """A pipeline's working steps, with nested ones named outer__inner. Otherwise none."""
    model = _unwrapped(model)
    steps = []
    for name, step in model.steps if is_a(model, "Pipeline") else ():
        if inner := steps_of(step):
            steps += [(f"{name}__{inner_name}", part) for inner_name, part in inner]
        elif step is not None and not isinstance(step, str):
            steps.append((name, step))
    return steps


def wrapped_by(model: Any) -> list[Any]:
    """The estimators that a wrapper or a union gives its input to. Otherwise none."""
    if (inner := _unwrapped(model)) is not model:
        return [inner]
    kind = next((kind for kind in _WRAPPED if is_a(model, kind)), None)
    # A fixed threshold may be put on a fitted estimator without fitting it again.
    held = kind and getattr(model, _WRAPPED[kind], getattr(model, "estimator", None))
    parts = held if isinstance(held, list) else [] if held is None else [held]
    parts = [part[1] if isinstance(part, tuple) else part for part in parts]
    parts = [part for part in parts if not is_a(part, "_ConstantPredictor")]
    return parts[:1] if kind in ("OneVsRestClassifier", "_MultiOutputEstimator") else parts


def entry_steps(model: Any) -> list[Any]:
    """The steps that get the model's input as it is."""
    inner = [step for _, step in steps_of(model)[:1]] or wrapped_by(model)
    found = [step for part in inner if not isinstance(part, str) for step in entry_steps(part)]
    return found or [model]


def parts_of(model: Any) -> list[Any]:
    """The model, and every estimator inside it."""
    inner = [step for _, step in steps_of(model)] or wrapped_by(model)
    if is_a(model, "ColumnTransformer"):
        inner = [step for _, step, _ in getattr(model, "transformers_", ())]
    elif not inner and hasattr(getattr(model, "estimator", None), "fit"):
        inner = [model.estimator]
    return [
        model,
        *(each for part in inner if not isinstance(part, str) for each in parts_of(part)),
    ]


def opens_files(model: Any) -> bool:
    """Whether it holds, anywhere, a vectorizer that takes its documents for paths or files."""
    waiting, seen = [model], set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, str | int | float) or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, list | tuple | dict):
            waiting += part.values() if isinstance(part, dict) else part
        elif methods_of(type(part)) or hasattr(type(part), "fit"):
            if not is_a(part, *VECTORIZERS):
                waiting += getattr(part, "__dict__", {}).values()
            elif part.input != "content":
                return True
    return False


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
    return is_a(step, *VECTORIZERS) or any(_vectorises(part) for _, part in parts)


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
    if width is None and is_a(first, "LinearClassifierMixin", "LinearModel"):
        width = np.shape(getattr(first, "coef_", [[]]))[-1]  # its weights were set by hand
    return int(width) if width else None


def feature_names(model: Any) -> tuple[str, ...] | None:
    told = (
        getattr(step, "feature_names_in_", None) for step in (_ends(model)[0], *entry_steps(model))
    )
    names = next((each for each in told if each is not None), None)
    # LightGBM makes up names for columns that had none.
    if names is None or all(name == f"Column_{at}" for at, name in enumerate(names)):
        return None
    return tuple(map(str, names))


def classes_of(model: Any) -> Any:
    """A classifier's classes: an array, or a list of them for several outputs. Otherwise None."""
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) and all(np.ndim(part) == 1 for part in classes):
        return [np.asarray(part) for part in classes]
    return None if classes is None else np.asarray(classes)


def tag_names(model: Any) -> Any:
    """The classes of a MultiLabelBinarizer that the model keeps as an attribute, or None."""
    holders = (model, _unwrapped(model), _ends(model)[1])
    held = (value for each in holders for value in getattr(each, "__dict__", {}).values())
    found = (classes_of(value) for value in held if is_a(value, "MultiLabelBinarizer"))
    return next(found, None)


def scores_pairs(model: Any) -> bool:
    """Whether decision_function has a column per pair of classes, which three classes hide."""
    last = _ends(model)[1]
    if getattr(last, "decision_function_shape", None) == "ovo":
        return len(last.classes_) > 2
    inner = (getattr(last, name, None) for name in ("final_estimator_", "estimator_"))
    if is_a(last, "BaggingClassifier"):
        return scores_pairs(last.estimators_[0])
    return any(hasattr(part, "classes_") and scores_pairs(part) for part in inner)
