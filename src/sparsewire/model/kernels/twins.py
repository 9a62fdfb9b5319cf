"""A model's twin: shallow copies of its steps, in which kernels answer for some public methods."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from sparsewire.model.kernels import (
    bayes,
    dicts,
    encoders,
    linear,
    neighbours,
    one_vs_rest,
    svm,
    tfidf,
    vectorizers,
)
from sparsewire.model.kernels.contract import Kernel, Methods, Uncovered, check_type, is_exactly
from sparsewire.model.kernels.tables import steps
from sparsewire.model.kernels.tables.columns import NativeColumns, passes_through
from sparsewire.model.kernels.trees import kernel as trees
from sparsewire.model.structure import (
    KNEIGHBORS,
    WRAPPERS,
    held_by,
    is_chain,
    is_estimator,
    with_parts,
)

KERNELS = (
    Kernel(vectorizers.TYPES, vectorizers.build, vectorizers.prove),
    Kernel({"TfidfTransformer"}, tfidf.build, tfidf.prove),
    Kernel({"OneHotEncoder", "OrdinalEncoder"}, encoders.build, encoders.prove),
    Kernel(steps.STEPS, steps.build, steps.prove),
    Kernel({"DictVectorizer", "FeatureHasher"}, dicts.build, dicts.prove),
    Kernel(linear.CLASSIFIERS | linear.REGRESSORS, linear.build, linear.prove),
    Kernel(bayes.TYPES, bayes.build, bayes.prove),
    Kernel({"OneVsRestClassifier"}, one_vs_rest.build, one_vs_rest.prove),
    Kernel({"NearestNeighbors"}, neighbours.build, neighbours.prove),
    Kernel(svm.CLASSIFIERS | svm.REGRESSORS, svm.build, svm.prove),
    Kernel(trees.LOADERS, trees.build, trees.prove),
)
_KERNEL_OF = {name: kernel for kernel in KERNELS for name in kernel.step_types}


class Note(NamedTuple):
    step: str  # as outer__inner, or "" for the whole model
    estimator: str
    reason: str | None = None  # why it is not native

    @property
    def native(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        name = f"{self.step} ({self.estimator})" if self.step else self.estimator
        return f"{name} is native." if self.native else f"{name} runs as it is: {self.reason}."


def accelerate(model: Any) -> tuple[Any, list[Note]]:
    """A twin that answers any input as the model does, and a note on each step.

    The model is left unchanged, and is its own twin if no step is native. The two share their
    fitted attributes, so the model may not be fitted again. A step of the twin that is fitted
    again, or is given a new attribute, loses its kernel.
    """
    notes: list[Note] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the rows that we make up
        twin = _twin_of(model, "", notes)
    return twin, list(dict.fromkeys(notes))  # a wrapper's many like steps get one note


def _twin_of(step: Any, path: str, notes: list[Note]) -> Any:
    name = type(step).__name__
    try:
        if not is_chain(step):
            check_type(step, _KERNEL_OF.keys() | WRAPPERS.keys())
        if name not in _KERNEL_OF:
            return _twin_of_wrapper(step, path, notes)
        twin = _with_kernel(step, _KERNEL_OF[name])
    except Uncovered as reason:
        if name in _KERNEL_OF and is_exactly(step, WRAPPERS):
            return _twin_of_wrapper(step, path, notes)
        notes.append(Note(path, name, str(reason)))
        return step
    notes.append(Note(path, name))
    return twin


def _with_kernel(step: Any, kernel: Kernel) -> Any:
    step = copy(step)  # vectorizers note things on themselves as they transform
    try:
        methods = kernel.build(step)
        proven = kernel.prove(step, methods)
    except Uncovered:
        raise
    except Exception as error:  # as when this version keeps a step's parts elsewhere
        if isinstance(error, AttributeError) and not any(n.endswith("_") for n in vars(step)):
            raise Uncovered("it is not fitted") from None
        raise Uncovered(f"trying its kernel failed with {type(error).__name__}: {error}") from None
    if not proven:
        raise Uncovered("here its kernel does not give the very same answers")
    return _with_methods(step, methods)


def _with_methods(step: Any, methods: Methods) -> Any:
    twin = copy(step)
    fitted = dict(vars(twin))
    added: dict[str, Any] = {"__getstate__": partial(_plain_state, twin, methods)}
    added |= {name: _NativeMethod(twin, name, method, fitted) for name, method in methods.items()}
    fitted |= added
    vars(twin).update(added)
    return twin


class _NativeMethod:
    """It answers for as long as the twin has the attributes that it was built from."""

    def __init__(
        self, twin: Any, name: str, native: Callable[[Any], Any], attributes: dict[str, Any]
    ) -> None:
        self.__name__ = name  # scikit-learn tells scores from probabilities by it
        self._twin, self.native, self._attributes = twin, native, attributes

    def __call__(self, *given: Any, **options: Any) -> Any:
        if self.__name__ == KNEIGHBORS and self._is_current():  # it takes all the arguments
            return self.native(*given, **options)
        only_rows = len(given) + len(options) == 1 and options.keys() <= {"X"}
        if only_rows and self._is_current():
            answer = self.native(*given, *options.values())
            if answer is not None:
                return answer
        return getattr(type(self._twin), self.__name__)(self._twin, *given, **options)

    def _is_current(self) -> bool:
        now, then = vars(self._twin), self._attributes
        return len(now) == len(then) and all(map(operator.is_, now.values(), then.values()))


def _plain_state(twin: Any, methods: Methods) -> dict[str, Any]:
    """A copy or a pickle of a twin is the plain step."""
    kind: Any = type(twin)
    state = kind.__getstate__(twin)
    return {name: state[name] for name in state if name not in (*methods, "__getstate__")}


def _twin_of_wrapper(wrapper: Any, path: str, notes: list[Note]) -> Any:
    held, before = held_by(wrapper), len(notes)
    if not held:
        notes.append(Note(path, type(wrapper).__name__, "it holds no fitted step"))
    parts = [
        _twin_of(part, "__".join(filter(None, (path, name))), notes)
        if is_estimator(part) and not passes_through(part)
        else part
        for name, part in held
    ]
    if not any(note.native for note in notes[before:]):
        return wrapper
    twin = with_parts(wrapper, parts)
    if is_exactly(wrapper, {"ColumnTransformer"}):
        with suppress(Uncovered):  # the notes on its steps say why
            twin = _with_methods(twin, {"transform": NativeColumns(copy(wrapper), twin)})
            notes.append(Note(path, "ColumnTransformer"))
    return twin


def native_columns_of(step: Any) -> NativeColumns | None:
    """The kernel of a twin of a ColumnTransformer, if it has one."""
    native = getattr(getattr(step, "__dict__", {}).get("transform"), "native", None)
    return native if isinstance(native, NativeColumns) else None


def with_twin_parts(twin: Any, parts: list[Any]) -> Any:
    """As `with_parts`, but a ColumnTransformer stays native, around these parts."""
    changed = with_parts(twin, parts)
    if native := native_columns_of(twin):
        return _with_methods(changed, {"transform": NativeColumns(native.plain, changed)})
    return changed
