"""A model that was saved in parts, put together as a scikit-learn pipeline."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.metaestimators import available_if

from sparsewire.batch.names import listed
from sparsewire.batch.rows import Array
from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.inputs.checks import order_by_name
from sparsewire.model.joints import needs_dense
from sparsewire.model.structure import is_a

_SAMPLE_TEXT = "A few plain words, and 2 more."
_MOST_SHARED = 8  # outputs for one slice, whose bad rows may take many calls to find


class ClassNames:
    """A name for each of a model's classes. `codes` are the classes, in the model's order."""

    def __init__(self, codes: Array, names: Array) -> None:
        self.codes, self.names = codes, names
        self._order = np.argsort(codes)

    def of_predictions(self, labels: Any) -> Any:
        if sp.issparse(labels) or np.shape(labels)[1:] == self.names.shape != (1,):
            return labels  # a column for each tag
        labels = np.asarray(labels).reshape(len(labels))
        found = np.searchsorted(self.codes, labels, sorter=self._order)
        places = self._order[found.clip(max=len(self.codes) - 1)]
        if not (self.codes[places] == labels).all():
            raise ModelError(
                f"the model gave an answer that is none of the {len(self.names):,} classes in "
                "class_names (--class-names). Is it a classifier, and are these its names?"
            )
        return self.names[places]

    def of_true_labels(self, labels: Any) -> Any:
        """The input's labels, which may be names already, or the codes that the model learned."""
        if not isinstance(labels, np.ndarray) or labels.ndim != 1:
            return labels
        named = dict(zip(map(_spell, self.codes.tolist()), self.names.tolist(), strict=True))
        if self.codes.dtype == bool:  # records hold them as numbers
            named |= {str(int(code == "True")): name for code, name in named.items()}
        if not named.keys().isdisjoint(map(_spell, named.values())):
            return labels
        return np.array([named.get(_spell(label), label) for label in labels.tolist()], object)


def _spell(label: Any) -> str:
    return str(label).removesuffix(".0")


def _last_has(method: str) -> Any:
    return available_if(lambda chain: hasattr(chain.steps[-1][1], method))


class Chain(Pipeline):  # type: ignore[misc]
    """A pipeline of fitted parts, which need not be scikit-learn's, with names for its classes."""

    class_names: ClassNames | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return True

    @property
    def classes_(self) -> Any:
        if self.class_names and not structure.finds_neighbours(self):
            return self.class_names.names
        return self.steps[-1][1].classes_

    @_last_has("predict")  # type: ignore[untyped-decorator]
    def predict(self, X: Any, **options: Any) -> Any:
        labels = super().predict(X, **options)
        return self.class_names.of_predictions(labels) if self.class_names else labels

    @_last_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, **options: Any) -> Any:
        scores = super().predict_proba(X, **options)
        if not (self.class_names and isinstance(scores, list)):
            return scores
        tags = zip(scores, structure.classes_of(self.steps[-1][1]), strict=True)
        return np.column_stack([part[:, values == 1].sum(axis=1) for part, values in tags])

    def lend_parts(self, model: Any, count: int, input_layout: str | None) -> Any:
        """Another model behind our first `count` parts, with our names if it has our classes."""
        names, classes = self.class_names, structure.classes_of(model)
        if isinstance(classes, list):  # one for each tag
            classes = np.arange(len(classes))
        if names and classes is not None and {*classes.tolist()} <= {*names.codes.tolist()}:
            names = ClassNames(classes, names.of_predictions(classes))
        else:
            names = None
        if not (count or names):
            return model
        parts = [(name, step) for name, step in self.steps if type(step) is not MakeDense]
        chain = build_chain(model, parts[:count], None, input_layout)
        chain.class_names = names
        return chain

    def sharing(self, count: int, outputs: dict[bytes, bytes], *, always_runs: bool) -> Chain:
        """A copy whose first `count` parts keep their `outputs` for the chains that share them."""
        end, chain = self._count_steps(count), copy(self)
        run = partial(_run_once, [step for _, step in self.steps[:end]], outputs, always_runs)
        chain.steps = [("shared", FunctionTransformer(run)), *self.steps[end:]]
        return chain

    def _count_steps(self, parts: int) -> int:
        ends = [end for end, (_, step) in enumerate(self.steps, 1) if type(step) is not MakeDense]
        return [0, *ends][parts]


def _run_once(steps: list[Any], outputs: dict[bytes, bytes], always_runs: bool, X: Any) -> Any:
    """Pickles tell the same rows from others, and give each model a copy that it may change."""
    key = pickle.dumps(X)
    if key in outputs and not always_runs:
        return pickle.loads(outputs[key])
    for step in steps:
        X = step.transform(X)
    if len(outputs) < _MOST_SHARED:
        outputs[key] = pickle.dumps(X)
    return X


def build_chain(
    model: Any, before: Sequence[tuple[str, Any]], class_names: Any, input_layout: str | None
) -> Chain:
    """`before` has each step or function with its name."""
    steps: dict[str, Any] = {}

    def add(name: str, step: Any) -> None:
        name = re.sub("_+", "_", name)  # two would mean a nested step
        steps[name if name not in steps else f"{name}-{len(steps)}"] = step

    def make_dense_for(step: Any) -> None:
        if steps and needs_dense(Chain(list(steps.items())), step, input_layout):
            add("dense", MakeDense())

    fitted = [part for _, part in before if hasattr(part, "transform")]
    on_each_text, after_fitted = False, False
    for name, part in before:
        if hasattr(part, "transform") and not isinstance(part, type):
            make_dense_for(part)
            add(name, part)
            after_fitted = True
            continue
        _check_function(name, part)
        on_each_text = not after_fitted and (on_each_text or _takes_text(part, [*fitted, model][0]))
        step = FunctionTransformer(partial(_map_texts if on_each_text else _call_whole, part))
        step.takes_text = on_each_text
        add(name, step)
    make_dense_for(model)
    if before and (columns := structure.given_names(model)):
        add("columns", FunctionTransformer(partial(order_by_name, columns)))
    for name, step in model.steps if type(model) is Pipeline else [("model", model)]:
        add(name, step)
    chain = Chain(list(steps.items()))
    if class_names is not None:
        match = _match_references if structure.finds_neighbours(model) else _match_names
        chain.class_names = match(class_names, model)
    return chain


def _check_function(name: str, part: Any) -> None:
    if isinstance(part, type) or not callable(part):
        kind = "class" if isinstance(part, type) else type(part).__name__
        raise ModelError(
            f"before (--before) takes fitted steps that have a transform method, and functions, "
            f"but {name} is a {kind}. If it holds one, name that as FILE:NAME."
        )


def _takes_text(function: Callable[[Any], Any], next_step: Any) -> bool:
    """Whether a function takes one text, and not a DataFrame. One call shows it."""
    try:
        output = function(_SAMPLE_TEXT)
    except Exception as error:
        # Such as "'str' object has no attribute 'assign'". In front of a vectorizer, any other
        # error is about this text or something that the function lacks, and real rows will show it.
        entries = structure.entry_steps(next_step)
        vectorizes = any(is_a(step, *structure.VECTORIZERS) for step in entries)
        return vectorizes and not re.search(r"\bstr(ing)?\b", str(error))
    if structure.n_features(next_step):
        return isinstance(output, list | tuple | np.ndarray)  # the text's own features
    return not hasattr(output, "iloc")


def _map_texts(function: Callable[[Any], Any], texts: Any) -> list[Any]:
    if isinstance(texts, str) or getattr(texts, "ndim", 1) != 1:
        raise TypeError("the model takes a list or a Series of texts.")
    return list(map(function, texts.to_pylist() if hasattr(texts, "to_pylist") else texts))


def _call_whole(function: Callable[[Any], Any], X: Any) -> Any:
    if not hasattr(X, "iloc"):
        return function(X)
    output = function(X.copy())  # it may well add its columns in place
    if output is None:
        raise ModelError("a function in before (--before) returned None. Return the DataFrame.")
    if not hasattr(output, "iloc") or len(output) != len(X) or not X.index.is_unique:
        return output
    # If it has sorted the rows, put them back. An index from 0 may just be a new one.
    is_kept = output.index.equals(X.index) or np.array_equal(output.index, np.arange(len(X)))
    return output.loc[X.index] if not is_kept and X.index.isin(output.index).all() else output


class MakeDense:
    def transform(self, X: Any) -> Any:
        return X.toarray() if sp.issparse(X) else X

    def get_feature_names_out(self, names: Any) -> Any:
        return names


def _match_names(given: Any, model: Any) -> ClassNames | None:
    classes = structure.classes_of(model)
    by_code = _read_names(given, classes)
    if is_a(given, "MultiLabelBinarizer") or isinstance(classes, list):
        # XGBoost gives a tag's two values as its classes, and so does not tell how many there are.
        told = isinstance(classes, list) or (classes is not None and len(classes) > 2)
        are_tags = not isinstance(classes, list) or all({*each} <= {0, 1} for each in classes)
        if not are_tags or (told and len(classes) != len(by_code)):
            raise ModelError(
                f"class_names (--class-names) has {len(by_code):,} names, and the model has "
                f"{len(classes):,} outputs. Give a name for each tag of a multi-label model."
            )
        classes = None
    codes = list(by_code) if classes is None else classes.tolist()
    keys = [code if code in by_code else _as_number(code) for code in codes]
    if all(key in by_code for key in keys):
        names = [by_code[key] for key in keys]
    elif set(codes) <= set(by_code.values()):
        return None  # the model was fitted on the names themselves
    elif len(codes) == len(by_code) and not (hasattr(given, "classes_") or hasattr(given, "keys")):
        names = list(by_code.values())
        _check_order(codes, names)
    else:
        raise ModelError(
            f"class_names (--class-names) has {len(by_code):,} names, which do not fit the "
            f"model's {len(codes):,} classes: {listed(list(map(str, codes)))}. Give the encoder "
            "that the model was trained with, or a name for each class in that order."
        )
    if len(set(names)) < len(names):
        raise ModelError("class_names (--class-names) gives two classes the same name.")
    dtype = getattr(getattr(given, "classes_", given), "dtype", None)
    return ClassNames(
        np.array(codes), np.array(names, dtype if isinstance(dtype, np.dtype) else None)
    )


def _check_order(codes: list[Any], names: list[Any]) -> None:
    """A list in which one class gets the name of another was written in another order."""
    words = {code.casefold(): code for code in codes if isinstance(code, str)}
    for code, name in zip(codes, names, strict=True):
        if words.get(str(name).strip().casefold(), code) != code:
            raise ModelError(
                f"class_names (--class-names) would name the class {code!r} {str(name)!r}. List "
                f"the names in the order of the model's classes, {listed(list(map(str, codes)))}, "
                "or give a dict from each class to its name."
            )


def _match_references(given: Any, model: Any) -> ClassNames:
    """Names go by position, and may repeat. An encoder's would be sorted, and so be wrong."""
    count = structure.last_step(model).n_samples_fit_
    names = np.array(given, object)
    if names.shape != (count,):
        what = f"{len(names):,} names" if names.ndim == 1 else f"this {type(given).__name__}"
        raise ModelError(
            f"class_names (--class-names) must list a name for each of the {count:,} reference "
            f"rows, in the order in which they were fitted, and not {what}."
        )
    are_numbers = all(isinstance(name, int | np.integer) for name in names)
    return ClassNames(np.arange(count), np.array(names.tolist()) if are_numbers else names)


def _as_number(code: Any) -> Any:
    return int(code) if isinstance(code, str) and re.fullmatch(r"-?\d+", code) else code


def _read_dict(names: Mapping[Any, Any], classes: Any) -> dict[Any, Any]:
    """A dict may hold the codes as its keys or as its values. The model's classes tell which."""
    by_key = {_as_number(code): name for code, name in names.items()}
    if not all(isinstance(value, int | np.integer) for value in names.values()):
        return by_key
    by_value = {code: name for name, code in names.items()}
    is_flat = isinstance(classes, np.ndarray) and classes.ndim == 1
    codes = list(map(_as_number, classes.tolist())) if is_flat else range(len(names))
    if not all(code in by_key and not isinstance(code, str) for code in codes):
        return by_value
    if {*codes} <= {*by_value} and any(_as_number(by_value[at]) != by_key[at] for at in codes):
        raise ModelError(
            "class_names (--class-names) has the model's classes both as its keys and as its "
            "values, so it can be read either way. Give a list of names, in the classes' order."
        )
    return by_key


def _read_names(given: Any, classes: Any) -> dict[Any, Any]:
    """The names by their codes."""
    names = getattr(given, "classes_", given)
    if isinstance(names, Mapping):
        found = _read_dict(names, classes)
    else:
        found = dict(enumerate(names)) if np.ndim(np.array(names, object)) == 1 else {}
    if not found or not all(map(np.isscalar, found.values())) or hasattr(given, "predict"):
        raise ModelError(
            "class_names (--class-names) takes a fitted LabelEncoder or MultiLabelBinarizer, or a "
            f"list of names, and not this {type(given).__name__}. If it holds them, name that "
            "part as FILE:NAME."
        )
    return found
