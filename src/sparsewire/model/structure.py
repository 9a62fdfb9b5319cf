"""What a fitted estimator's attributes tell about it. Nothing here predicts.

`held_by` and `with_parts` are the one way into a pipeline, a search or another wrapper.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from sparsewire.errors import UsageError

# An object with one of these is a model.
METHODS = ("predict", "predict_proba", "decision_function", "transform", "score_samples")
KNEIGHBORS = "kneighbors"  # which `neighbours` gives to a pipeline too
# Methods that change a model, store it or describe it.
_NOT_ANSWERING = re.compile(
    r"_|(set|get|save|dump|load|plot|export|train|update|learn)(_|$)|(.*_)?(re)?fit(_|$)"
)
VECTORIZERS = {"CountVectorizer", "HashingVectorizer"}
BOOSTERS = ("lightgbm", "xgboost")
# Libraries that name their columns in their own way: the attribute, and the name that they make up
# for a column that had none.
_NAMING = {
    "catboost": ("feature_names_", "{}"),
    "feature_engine": ("feature_names_in_", "x{}"),
    "lightgbm": ("feature_name_", "Column_{}"),
}
_GIVEN_NAMES = "_sparsewire_columns"

# Where each wrapper keeps its fitted parts: one, a list, or a list of (name, part, ...).
WRAPPERS = {
    "Pipeline": "steps",
    "ColumnTransformer": "transformers_",
    "FeatureUnion": "transformer_list",
    "BaseSearchCV": "best_estimator_",  # for the searches of other libraries
    "GridSearchCV": "best_estimator_",
    "RandomizedSearchCV": "best_estimator_",
    "HalvingGridSearchCV": "best_estimator_",
    "HalvingRandomSearchCV": "best_estimator_",
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "_CalibratedClassifier": "estimator",
    "FixedThresholdClassifier": "estimator_",
    "TunedThresholdClassifierCV": "estimator_",
    "FrozenEstimator": "estimator",
    "SelfTrainingClassifier": "estimator_",
    "TransformedTargetRegressor": "regressor_",
    "OneVsRestClassifier": "estimators_",
    "MultiOutputClassifier": "estimators_",
    "MultiOutputRegressor": "estimators_",
    "VotingClassifier": "estimators_",
    "VotingRegressor": "estimators_",
    "StackingClassifier": "estimators_",
    "StackingRegressor": "estimators_",
}


def methods_of(model: Any) -> tuple[str, ...]:
    """Those that are probed. score_samples is a last resort: PCA's needs the width squared."""
    own = tuple(name for name in METHODS if callable(getattr(model, name, None)))
    own = tuple(name for name in own if name != "score_samples") or own
    return (*own, KNEIGHBORS) if finds_neighbours(model) else own


def finds_neighbours(model: Any) -> bool:
    return is_a(last_step(getattr(model, "__wrapped__", model)), "NearestNeighbors")


def other_methods_of(model: Any) -> tuple[str, ...]:
    """Its further public methods that can be called with rows alone, and its last step's."""
    listed = (*methods_of(model), KNEIGHBORS)
    return tuple(
        sorted(
            {
                name
                for owner in (model, last_step(model))
                for name in dir(type(owner))
                if name not in listed and may_answer(name) and _takes_rows(owner, name)
            }
        )
    )


def may_answer(method: str) -> bool:
    return not _NOT_ANSWERING.match(method)


def _takes_rows(model: Any, name: str) -> bool:
    member = inspect.getattr_static(type(model), name, None)
    if isinstance(member, property | cached_property):  # reading one may be slow, or warn
        return False
    try:
        inspect.signature(getattr(model, name)).bind(None)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def is_a(model: Any, *names: str) -> bool:
    """isinstance for scikit-learn's classes, without importing their modules."""
    return any(
        k.__name__ in names and k.__module__.startswith("sklearn.") for k in type(model).__mro__
    )


def is_chain(model: Any) -> bool:
    """Whether it is our pipeline of a model's saved parts."""
    return (type(model).__module__, type(model).__name__) == ("sparsewire.model.chain", "Chain")


def library_of(step: Any) -> str:
    return "sklearn" if is_chain(step) else type(step).__module__.partition(".")[0]


def libraries_of(step: Any) -> list[str]:
    """Those of its class and its base classes."""
    return [kind.__module__.partition(".")[0] for kind in type(step).__mro__]


def is_opaque(step: Any) -> bool:
    """Whether the step runs code that we do not know: the user's own, or another library's."""
    if is_a(step, "FunctionTransformer"):
        return step.func is not None
    return library_of(step) not in ("sklearn", *BOOSTERS)


def _find_parts_attribute(model: Any) -> str | None:
    kinds = (k.__name__ for k in type(model).__mro__ if k.__module__.startswith("sklearn."))
    return next((WRAPPERS[kind] for kind in kinds if kind in WRAPPERS), None)


def held_by(model: Any) -> list[tuple[str, Any]]:
    """A wrapper's fitted parts, each with its name or "". A part may be None or such as "drop"."""
    attribute = _find_parts_attribute(model)
    held = vars(model).get(attribute) if attribute else None
    if not isinstance(held, list | tuple):
        return [] if held is None else [("", held)]
    return [(each[0], each[1]) if isinstance(each, list | tuple) else ("", each) for each in held]


def with_parts(wrapper: Any, parts: Sequence[Any]) -> Any:
    """A shallow copy of the wrapper, with these in place of the parts that `held_by` lists."""
    attribute, changed = _find_parts_attribute(wrapper), copy(wrapper)
    held = vars(wrapper)[attribute]
    if isinstance(held, list | tuple):
        vars(changed)[attribute] = [
            (old[0], new, *old[2:]) if isinstance(old, list | tuple) else new
            for old, new in zip(held, parts, strict=True)
        ]
    else:
        [vars(changed)[attribute]] = parts
    if "n_jobs" in vars(changed):
        changed.n_jobs = 1  # what we add to a step does not work in other processes
    return changed


def is_estimator(part: Any) -> bool:
    """Whether it works at prediction. imbalanced-learn's samplers act only in `fit`."""
    is_sampler = hasattr(part, "fit_resample") and not hasattr(part, "predict")
    return part is not None and not isinstance(part, str) and not is_sampler


def unwrap(model: Any) -> Any:
    """A search answers with its best estimator, and a frozen estimator with the one it holds."""
    while is_a(model, "BaseSearchCV", "FrozenEstimator") and (held := held_by(model)):
        [(_, model)] = held
    return model


def steps_of(model: Any) -> list[tuple[str, Any]]:
    """A pipeline's working steps, with nested ones named outer__inner. Otherwise none."""
    model = unwrap(model)
    steps = []
    for name, step in held_by(model) if is_a(model, "Pipeline") else ():
        if inner := steps_of(step):
            steps += [(f"{name}__{inner_name}", part) for inner_name, part in inner]
        elif is_estimator(step):
            steps.append((name, step))
    return steps


def branches_of(step: Any) -> list[tuple[str, Any, Sequence[int]]]:
    """A ColumnTransformer's working branches, and the positions of the columns that each reads."""
    places = step._transformer_to_input_indices
    return [
        (name, branch, places[name])
        for name, branch in held_by(step)
        if len(places[name]) and not (isinstance(branch, str) and branch == "drop")
    ]


def _distinct_parts(model: Any) -> list[Any]:
    """The parts to learn from. Of a copy for each class or output, the first stands for all."""
    parts = [part for _, part in held_by(model) if not is_a(part, "_ConstantPredictor")]
    if not parts and hasattr(getattr(model, "estimator", None), "fit"):
        return [model.estimator]  # as in bagging, or under a threshold that was never fitted
    return parts[:1] if is_a(model, "OneVsRestClassifier", "_MultiOutputEstimator") else parts


def wrapped_by(model: Any) -> list[Any]:
    """The parts that a wrapper or a union gives its whole input to. Otherwise none."""
    passes_on = is_a(model, *WRAPPERS) and not is_a(model, "Pipeline", "ColumnTransformer")
    return _distinct_parts(model) if passes_on else []


def entry_steps(model: Any) -> list[Any]:
    """The steps that get the model's input as it is."""
    inner = [step for _, step in steps_of(model)[:1]] or wrapped_by(model)
    found = [step for part in filter(is_estimator, inner) for step in entry_steps(part)]
    reads_it_too = is_a(model, "_BaseStacking") and model.passthrough
    return [*found, model] if reads_it_too or not found else found


def parts_of(model: Any) -> list[Any]:
    """The model, and every estimator inside it."""
    inner = filter(is_estimator, _distinct_parts(model))
    return [model, *(each for part in inner for each in parts_of(part))]


def opens_files(model: Any) -> bool:
    """Whether it holds a vectorizer that takes its documents for paths or files.

    This looks at every attribute, not just at `parts_of`, as the user's own steps may hold one.
    """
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


def _first_and_last(model: Any) -> tuple[Any, Any]:
    steps = steps_of(model)
    return (steps[0][1], steps[-1][1]) if steps else (unwrap(model),) * 2


def last_step(model: Any) -> Any:
    return _first_and_last(model)[1]


def step_name(model: Any, from_step: str) -> str:
    """The full name of the step that `from_step` means: a name, or a position counted from 0."""
    names = [name for name, _ in steps_of(model)]
    if not names:
        raise UsageError(f"from_step is for pipelines, and this is a {type(model).__name__}.")
    for name in names:
        if name == from_step or name.startswith(f"{from_step}__"):
            return name
    # A position counts the user's own steps, and not those that a chain has put between them.
    own = [name for name, step in unwrap(model).steps if type(step).__name__ != "MakeDense"]
    with suppress(ValueError, IndexError):
        return step_name(model, own[int(from_step)])
    raise UsageError(f"the pipeline has no step {from_step!r}. Its steps are: {', '.join(names)}.")


def split_at(model: Any, from_step: str | None) -> tuple[list[Any], Any]:
    """The steps before `from_step`, and the model that the remaining ones make."""
    if not from_step:
        return [], model
    steps = steps_of(model)
    at = [name for name, _ in steps].index(step_name(model, from_step))
    rest = [(name.replace("__", "."), step) for name, step in steps[at:]]
    tail = rest[0][1] if len(rest) == 1 and not is_chain(model) else type(unwrap(model))(rest)
    if is_chain(model):
        tail.class_names = model.class_names
    return [step for _, step in steps[:at]], tail


def _vectorises(step: Any) -> bool:
    if is_a(step, "Pipeline", "FeatureUnion"):
        return any(_vectorises(part) for _, part in held_by(step))
    return is_a(step, *VECTORIZERS)


def text_step(model: Any) -> str | None:
    """The step after a pipeline's text vectorizer."""
    steps = steps_of(model)
    later = (after for (_, step), (after, _) in pairwise(steps) if _vectorises(step))
    return next(later, None)


def is_unfitted(model: Any) -> bool:
    """Whether it is one of scikit-learn's predictors, with nothing that `fit` leaves behind."""
    last = _first_and_last(model)[1]
    ours = type(last).__module__.startswith("sklearn.") and hasattr(type(last), "predict")
    return (ours or finds_neighbours(last)) and not any(name.endswith("_") for name in vars(last))


def n_features(model: Any) -> int | None:
    first, _ = _first_and_last(model)
    width = getattr(first, "n_features_in_", None)
    if "catboost" in libraries_of(first):  # whose n_features_in_ is 0 once it has been saved
        width = len(first.feature_names_ or ())
    if width is None and is_a(first, "LinearClassifierMixin", "LinearModel"):
        width = np.shape(getattr(first, "coef_", [[]]))[-1]  # its weights were set by hand
    return int(width) if width else None


def feature_names(model: Any) -> tuple[str, ...] | None:
    stated = map(stated_names, (_first_and_last(model)[0], *entry_steps(model)))
    return next(filter(None, stated), None)


def stated_names(step: Any) -> tuple[str, ...] | None:
    """The names of the columns that one step was fitted on, if they had any."""
    own = (_NAMING[library] for library in libraries_of(step) if library in _NAMING)
    attribute, made_up = next(own, ("feature_names_in_", "Column_{}"))
    names = getattr(step, attribute, None)
    if names is None or all(name in (at, made_up.format(at)) for at, name in enumerate(names)):
        return getattr(step, "__dict__", {}).get(_GIVEN_NAMES)
    return tuple(map(str, names))


def name_columns(model: Any, names: tuple[str, ...]) -> None:
    """Have a model that was fitted without names state these, if there is one for each column."""
    if feature_names(model) or n_features(model) != len(names):
        return
    first, _ = _first_and_last(model)
    if "catboost" in libraries_of(first):  # which pickles no attribute of ours
        first.set_feature_names(list(names))
    else:
        setattr(first, _GIVEN_NAMES, names)


def given_names(model: Any) -> tuple[str, ...] | None:
    """Those from `name_columns`, which the model itself knows nothing of."""
    names: tuple[str, ...] | None = getattr(_first_and_last(model)[0], "__dict__", {}).get(
        _GIVEN_NAMES
    )
    return names


def classes_of(model: Any) -> Any:
    """A classifier's classes: an array, or a list of them for several outputs. Otherwise None."""
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) and all(np.ndim(part) == 1 for part in classes):
        return [np.asarray(part) for part in classes]
    return None if classes is None else np.asarray(classes)


def tag_names(model: Any) -> Any:
    """The classes of a MultiLabelBinarizer that the model keeps as an attribute, or None."""
    holders = (model, unwrap(model), _first_and_last(model)[1])
    held = (value for each in holders for value in getattr(each, "__dict__", {}).values())
    found = (classes_of(value) for value in held if is_a(value, "MultiLabelBinarizer"))
    return next(found, None)


def scores_pairs(model: Any) -> bool:
    """Whether decision_function has a column per pair of classes, which three classes hide."""
    last = _first_and_last(model)[1]
    if getattr(last, "decision_function_shape", None) == "ovo":
        return len(last.classes_) > 2
    inner = (getattr(last, name, None) for name in ("final_estimator_", "estimator_"))
    if is_a(last, "BaggingClassifier"):
        return scores_pairs(last.estimators_[0])
    return any(hasattr(part, "classes_") and scores_pairs(part) for part in inner)
