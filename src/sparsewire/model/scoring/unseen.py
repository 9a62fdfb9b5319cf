"""How much of its input a model knows: rows with no known feature, and unseen categories.

Both are noted as the model answers, by a copy of it in which some steps report what passes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.model.feature_names import branch_inputs, names_into
from sparsewire.model.inputs.lazy_frame import Strings
from sparsewire.model.kernels.categories import UNKNOWN, Categories
from sparsewire.model.kernels.tables.blocks import Block, Ones
from sparsewire.model.kernels.twins import with_twin_parts
from sparsewire.model.structure import held_by, is_a, library_of
from sparsewire.results.metrics import label_name
from sparsewire.results.statistics import Statistics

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


def watch(step: Any, names: Sequence[str] = (), *, whole: bool = True) -> Any:
    """A shallow copy of a model or a step that reports to `counting`.

    `names` are those of its input's columns, if they are known. `whole` says that all of the
    model's input passes through it, and not just a branch.
    """
    names = list(names)
    if is_a(step, "_BaseEncoder") and hasattr(step, "categories_"):
        return _add_report(step, _EncoderWatcher(step, names_into(step, names)).report)
    held = held_by(step)
    if not held or library_of(step) != "sklearn":
        return step
    if "predict" in vars(step):  # one kernel answers for all its parts, and a copy would lose it
        return step
    if is_a(step, "Pipeline"):
        parts = [watch(part, names, whole=whole) for _, part in held]
        if whole:
            parts[:-1] = [_add_report(part, _report_features) for part in parts[:-1]]
    elif is_a(step, "ColumnTransformer"):
        names = names_into(step, names)
        parts = [watch(part, branch_inputs(step, name, names), whole=False) for name, part in held]
    elif is_a(step, "FeatureUnion"):
        parts = [watch(part, names, whole=False) for _, part in held]
    else:  # folds or members are all given the same rows, which the first one counts
        parts = [part for _, part in held]
        parts[0] = watch(parts[0], names, whole=whole)
    return with_twin_parts(step, parts)


def _add_report(step: Any, report: Callable[[_Call, Any, Any], None]) -> Any:
    """A copy of the step whose `transform` passes its input and output to `report`."""
    # A user's own step may not survive being copied.
    if library_of(step) != "sklearn" or not hasattr(step, "transform"):
        return step
    reporting = copy(step)
    vars(reporting)["transform"] = partial(_transform_and_report, step.transform, report)
    return reporting


def _transform_and_report(transform: Any, report: Any, X: Any, **options: Any) -> Any:
    output = transform(X, **options)
    if (call := _CALL.get()) is not None:
        report(call, X, output)
    return output


def _report_features(call: _Call, _: Any, output: Any) -> None:
    call.note_features(output)


class _EncoderWatcher:
    """Counts the cells that are none of an encoder's categories."""

    def __init__(self, step: Any, names: list[str]) -> None:
        self.names = names
        self.known = step.categories_
        self.finders: dict[int, Categories] = {}
        self.refuses_unseen = step.get_params().get("handle_unknown") == "error"
        self.leaves_gaps = getattr(step, "handle_unknown", None) == "ignore"

    def report(self, call: _Call, X: Any, output: Any) -> None:
        if output.shape[0] != call.rows:
            return
        if isinstance(output, Block) and isinstance(output.values, Ones):
            is_full = output.values.places.min() >= 0
        else:
            is_full = sp.issparse(output) and output.nnz == call.rows * len(self.known)
        if self.refuses_unseen or (self.leaves_gaps and is_full):
            call.has_category = True
            return
        for place, (name, column) in enumerate(zip(self.names, _list_columns(X), strict=False)):
            unseen = self._find_unseen(place, column)
            call.has_category = call.has_category | ~unseen
            if unseen.any():
                call.unseen[name] = _count_values(_take_cells(column, unseen))

    def _find_unseen(self, place: int, column: Any) -> NDArray[np.bool_]:
        if place not in self.finders:
            self.finders[place] = Categories(self.known[place])
        if (places := self.finders[place].find(column)) is not None:
            return np.asarray(places == UNKNOWN)
        known = set(self.known[place].tolist())
        takes_nan = any(value != value for value in known)
        cells = _take_cells(column, np.ones(len(column), bool))
        return np.array([not (c in known or (takes_nan and _is_missing(c))) for c in cells], bool)


def _list_columns(X: Any) -> list[Any]:
    if isinstance(X, Block):
        return X.columns()
    if hasattr(X, "iloc"):
        return [column for _, column in X.items()]
    return list(np.asarray(X, object if isinstance(X, list) else None).T)


def _take_cells(column: Any, chosen: NDArray[np.bool_]) -> Any:
    if isinstance(column, Strings):
        return np.asarray(Strings(column.cells.filter(chosen), column.null)).tolist()
    return column[chosen].tolist()


def _is_missing(value: Any) -> bool:
    return value is None or (value != value) is not False  # pandas' NA is neither


def _count_values(values: list[Any]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for value, count in Counter(values).items():
        counts[MISSING if _is_missing(value) else label_name(value)[:NAME_LENGTH]] += count
    return counts
