"""How much of its input a model knows: rows with no known feature, and unseen categories.

Both are noted as the model answers, by a copy of it in which some steps report what passes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core.metrics import label_name
from sparsewire.core.statistics import Statistics
from sparsewire.model.feature_names import branch_inputs, names_into
from sparsewire.model.kernels.categories import UNKNOWN, Categories
from sparsewire.model.kernels.twins import WRAPPERS
from sparsewire.model.structure import is_a

MISSING = "(missing)"
NAME_LENGTH = 60


@dataclass
class _Call:
    """What the steps have reported during one call of the model."""

    rows: int
    features: Any = None  # the first sparse matrix on the way, or else the last dense one
    has_category: Any = False  # by row. One that the encoder drops leaves no feature
    unseen: dict[str, dict[str, int]] = field(default_factory=dict)

    def note_features(self, X: Any) -> None:
        is_table = len(getattr(X, "shape", ())) == 2 and X.shape[0] == self.rows
        if is_table and not sp.issparse(self.features):
            self.features = X


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)


@contextmanager
def counting(X: Any, statistics: Statistics | None) -> Iterator[None]:
    """Around one call of a watched model: count these rows, if the call succeeds."""
    if statistics is None:
        yield
        return
    call = _Call(X.shape[0])
    if sp.issparse(X) or isinstance(X, np.ndarray):
        call.note_features(X)
    token = _CALL.set(call)
    try:
        yield
    finally:
        _CALL.reset(token)
    if (known := _has_features(call.features)) is not None:
        statistics.inspected += call.rows
        statistics.empty += call.rows - int(np.count_nonzero(known | call.has_category))
    for column, counts in call.unseen.items():
        statistics.count_unseen(column, counts)


def _has_features(X: Any) -> NDArray[np.bool_] | None:
    if not sp.issparse(X):
        numeric = X is not None and (X := np.asarray(X)).dtype.kind in "biuf"
        return X.any(axis=1) if numeric else None
    X = X.tocsr()
    known: NDArray[np.bool_] = X.indptr[1:] > X.indptr[:-1]
    # Stored zeros are rare, so a row's first value nearly always settles it.
    if X.nnz and not (firsts := X.data.take(X.indptr[:-1], mode="clip")).all():
        doubtful = np.flatnonzero(firsts == 0)
        known[doubtful] = np.diff((X[doubtful] != 0).indptr) > 0
    return known


def watch(model: Any) -> Any:
    """A shallow copy of the model that reports to `counting`."""
    return _watched(model, [], whole=True)


def _watched(step: Any, names: list[str], *, whole: bool) -> Any:
    """`whole` says that all of the model's input passes through this step, not just a branch."""
    if is_a(step, "_BaseEncoder") and hasattr(step, "categories_"):
        return _tapped(step, _Encoder(step, names_into(step, names)).report)
    kind = type(step).__name__
    if kind not in WRAPPERS or not is_a(step, kind) or WRAPPERS[kind] not in vars(step):
        return step
    if "predict" in vars(step):  # one kernel answers for all its parts, and a copy would lose it
        return step
    held, step = vars(step)[WRAPPERS[kind]], copy(step)
    if kind == "Pipeline":
        held = [(name, _watched(part, names, whole=whole)) for name, part in held]
        if whole:
            held[:-1] = [(name, _tapped(part, _report_features)) for name, part in held[:-1]]
    elif kind == "ColumnTransformer":
        names = names_into(step, names)
        held = [
            (name, _watched(part, branch_inputs(step, name, names), whole=False), columns)
            for name, part, columns in held
        ]
    elif kind == "FeatureUnion":
        held = [(name, _watched(part, names, whole=False)) for name, part in held]
    elif isinstance(held, list):  # folds or members, which are all given the same rows
        held = [_watched(part, names, whole=whole) for part in held[:1]] + held[1:]
    else:
        held = _watched(held, names, whole=whole)
    setattr(step, WRAPPERS[kind], held)
    if kind in ("ColumnTransformer", "FeatureUnion"):
        step.n_jobs = 1  # other processes could not report
    return step


def _tapped(step: Any, report: Callable[[_Call, Any, Any], None]) -> Any:
    # A user's own step may not survive being copied.
    if not type(step).__module__.startswith("sklearn.") or not hasattr(step, "transform"):
        return step
    tapped = copy(step)
    vars(tapped)["transform"] = partial(_transform, step.transform, report)
    return tapped


def _transform(transform: Any, report: Any, X: Any, **options: Any) -> Any:
    output = transform(X, **options)
    if (call := _CALL.get()) is not None:
        report(call, X, output)
    return output


def _report_features(call: _Call, _: Any, output: Any) -> None:
    call.note_features(output)


class _Encoder:
    def __init__(self, step: Any, names: list[str]) -> None:
        self.names = names
        self.known = step.categories_
        self.finders: dict[int, Categories] = {}
        self.refuses_unseen = step.get_params().get("handle_unknown") == "error"
        self.leaves_gaps = getattr(step, "handle_unknown", None) == "ignore"

    def report(self, call: _Call, X: Any, output: Any) -> None:
        if output.shape[0] != call.rows:
            return
        is_full = sp.issparse(output) and output.nnz == call.rows * len(self.known)
        if self.refuses_unseen or (self.leaves_gaps and is_full):
            call.has_category = True
            return
        frame: Any = (
            X if hasattr(X, "iloc") else np.asarray(X, object if isinstance(X, list) else None)
        )
        for place, name in enumerate(self.names):
            column = frame.iloc[:, place] if hasattr(X, "iloc") else frame[:, place]
            unseen = self._find_unseen(place, column)
            call.has_category = call.has_category | ~unseen
            if unseen.any():
                call.unseen[name] = _count_values(column[unseen].tolist())

    def _find_unseen(self, place: int, column: Any) -> NDArray[np.bool_]:
        if place not in self.finders:
            self.finders[place] = Categories(self.known[place])
        if (places := self.finders[place].find(column)) is not None:
            return np.asarray(places == UNKNOWN)
        known = set(self.known[place].tolist())
        takes_nan = any(value != value for value in known)
        cells = column.tolist()
        return np.array([not (c in known or (takes_nan and _is_missing(c))) for c in cells], bool)


def _is_missing(value: Any) -> bool:
    return value is None or (value != value) is not False  # pandas' NA is neither


def _count_values(values: list[Any]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for value, count in Counter(values).items():
        counts[MISSING if _is_missing(value) else label_name(value)[:NAME_LENGTH]] += count
    return counts
