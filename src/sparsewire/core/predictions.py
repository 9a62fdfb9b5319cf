"""Predictions: one answer per input row, in input order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core import outputs
from sparsewire.core.reasons import Reasons
from sparsewire.core.rows import concat_arrow, take_arrow
from sparsewire.core.statistics import Statistics, sum_statistics
from sparsewire.errors import DataError, UsageError

# The field names in every reply and every gathered file.
ID, LABEL, SCORE, ERROR = "id", "predicted_label", "score", "error"
REASONS, KEPT = "reasons", "kept"


@dataclass(eq=False, repr=False)
class Predictions:
    """The model's answers.

    `len()` counts the rows, and `predictions[start:stop]` is a slice of them. `np.asarray` drops a
    mask: beneath it lies NaN, None, empty text, the integer furthest from zero, or False. An id is
    masked only if its record was too damaged to give one.

    Attributes
    ----------
    labels : a classifier's labels, shape (rows,) or (rows, outputs); (rows, k) with `top_k`.
    scores : any other output: an array, a sparse matrix from `transform`, or a list of arrays
        from a multi-output `predict_proba`. With `top_k`, the scores of `labels`, best first.
    ids : the ids that were sent with the rows, or None.
    classes : the model's classes, where they name the columns of `scores`; else None.
    errors : row number -> why that row has no answer. Such rows are masked in the arrays; in a
        sparse matrix they hold one NaN, or the integer furthest from zero.
    kept : a `pyarrow.Table` of the input columns named in `keep`, or None.
    reasons : with `explain`, for each row a list of `{"feature": name, "weight": w}`.
    summary : of the whole job, as `Job.summary` gives it. A slice has none.
    index : that of the DataFrame or Series that was scored.
    statistics : internal: a batch's share of the summary, on its way from a worker.
    """

    labels: Any = None
    scores: Any = None
    ids: NDArray[Any] | None = None
    classes: Any = None
    errors: dict[int, str] = field(default_factory=dict)
    kept: Any = None
    reasons: Reasons | None = None
    summary: dict[str, Any] | None = None
    index: Any = None
    statistics: Statistics | None = None

    def __len__(self) -> int:
        output = self.scores if self.labels is None else self.labels
        return len(self.errors) if output is None else outputs.row_count(output)

    def __getitem__(self, which: slice) -> Predictions:
        """A slice of the rows, numbered from 0 again."""
        if not isinstance(which, slice):
            raise TypeError(
                "Predictions can only be sliced. Index its .values, .labels or .scores."
            )
        rows = range(len(self))[which]
        return Predictions(
            outputs.take(self.labels, which),
            outputs.take(self.scores, which),
            outputs.take(self.ids, which),
            self.classes,
            {rows.index(row): why for row, why in self.errors.items() if row in rows},
            take_arrow(self.kept, which),
            outputs.take(self.reasons, which),
            index=outputs.take(self.index, which),
        )

    def __repr__(self) -> str:
        names = ("ids", "kept", "labels", "scores", "reasons")
        held = [name for name in names if getattr(self, name) is not None]
        failed = [f"{len(self.errors):,} marked"] if self.errors else []
        return f"<Predictions: {', '.join([f'{len(self):,} rows', *held, *failed])}>"

    def _repr_html_(self) -> str:
        from sparsewire.core.notebook import render_view

        # Showing a result must not read a terabyte of answers.
        return render_view(repr(self), self.summary, None if isinstance(self, _Deferred) else self)

    @property
    def values(self) -> Any:
        """Just what the model's method returns. Only for one method and no `top_k`."""
        if self.labels is not None and self.scores is not None:
            raise UsageError("these predictions have two outputs. Use .labels and .scores.")
        if self.labels is None and self.scores is None:
            return outputs.spread(np.empty(0), failed_rows(self))
        return self.scores if self.labels is None else self.labels

    def to_pandas(self, *, index: bool = False) -> Any:
        """A DataFrame with the columns of a gathered CSV file. Marked rows hold missing values.

        With `index=True` it has the index of the DataFrame or Series that was scored, so that its
        columns can be assigned to that frame. Otherwise the rows are numbered from 0.
        """
        if index and self.index is None:
            raise UsageError(
                "index=True needs the DataFrame or Series that was scored, and these predictions "
                "were not made from one in this process. The rows are in input order, so use "
                "to_pandas().set_axis(frame.index)."
            )
        from sparsewire.core.prediction_table import as_frame

        frame = as_frame(self)
        return frame.set_axis(self.index) if index else frame


def named_outputs(predictions: Predictions) -> dict[str, Any]:
    """The outputs that are there, under their field names."""
    both = {LABEL: predictions.labels, SCORE: predictions.scores}
    return {name: output for name, output in both.items() if output is not None}


def failed_rows(predictions: Predictions) -> NDArray[np.bool_]:
    failed = np.zeros(len(predictions), bool)
    failed[list(predictions.errors)] = True
    return failed


def with_failures(
    answered: Predictions | None, errors: Mapping[int, str], ids: NDArray[Any] | None = None
) -> Predictions:
    """Put the answers of the rows that did not fail in their places, and mask the others.

    `ids` has an entry for every row, masked where a row could not even be decoded.
    """
    whole = Predictions(ids=ids) if answered is None else replace(answered, ids=ids)
    if not errors:
        return whole
    failed = np.zeros(len(whole) + len(errors), bool)
    failed[list(errors)] = True
    return replace(
        whole,
        labels=outputs.spread(whole.labels, failed),
        scores=outputs.spread(whole.scores, failed),
        reasons=outputs.spread(whole.reasons, failed),
        errors={int(row): errors[row] for row in sorted(errors)},
    )


def matching_batches(parts: Iterable[Predictions]) -> Iterator[Predictions]:
    """Consecutive batches of one job, checked to have the same fields and shapes.

    A batch in which every row failed may have no fields of its own, and is given the others'.
    """
    parts = iter(parts)
    first = []
    for part in parts:
        first.append(part)
        if len(part) > len(part.errors):
            break
    model = max(first, key=_completeness, default=Predictions())
    for part in chain(first, parts):
        if len(part) == len(part.errors):
            ids = part.ids
            if ids is None or np.ma.getmaskarray(ids).all():
                ids = outputs.spread(outputs.take(model.ids, slice(0)), failed_rows(part))
            kept = model[:0].kept if part.kept is None and not len(part) else part.kept
            blank = replace(model[:0], kept=kept, statistics=part.statistics)
            part = with_failures(blank, part.errors, ids)
        if _id_type(part) != _id_type(model):
            raise DataError(
                "the ids are missing from some rows, or change in type. Were two data sets mixed?"
            )
        if _shapes(part) != _shapes(model):
            raise DataError("the answers change in type or shape. Were two jobs mixed?")
        yield part


def _completeness(part: Predictions) -> tuple[bool, bool, int]:
    has_ids = part.ids is not None and not np.ma.getmaskarray(part.ids).all()
    return len(part) > len(part.errors), has_ids, len(named_outputs(part))


def _id_type(part: Predictions) -> type | None:
    return None if part.ids is None else int if part.ids.dtype.kind in "iu" else str


def _shapes(part: Predictions) -> tuple[Any, ...]:
    kept = None if part.kept is None else part.kept.schema
    return (
        outputs.row_shape(part.labels),
        outputs.row_shape(part.scores),
        kept,
        part.reasons is None,
    )


def concat_predictions(parts: Iterable[Predictions]) -> Predictions:
    """Join consecutive batches of one job's answers."""
    parts = list(matching_batches(parts))
    counted = [part.statistics for part in parts if part.statistics is not None]
    parts = [part for part in parts if len(part)] or parts[:1] or [Predictions()]
    errors: dict[int, str] = {}
    start = 0
    for part in parts:
        errors.update({start + row: why for row, why in part.errors.items()})
        start += len(part)
    return Predictions(
        outputs.concat([part.labels for part in parts]),
        outputs.concat([part.scores for part in parts]),
        outputs.concat([part.ids for part in parts]),
        parts[0].classes,
        errors,
        concat_arrow([part.kept for part in parts]),
        outputs.concat([part.reasons for part in parts]),
        statistics=sum_statistics(counted) if counted else None,
    )


def deferred_predictions(
    load: Callable[[], Predictions],
    rows: int,
    *,
    summary: dict[str, Any] | None = None,
    index: Any = None,
) -> Predictions:
    """Predictions that know what is given here, and call `load` when anything else is asked for."""
    deferred = _Deferred(load, rows)
    deferred.summary, deferred.index = summary, index
    return deferred


class _Deferred(Predictions):
    def __init__(self, load: Callable[[], Predictions], rows: int) -> None:
        self._load = cache(load)
        self._rows = rows

    def __getattribute__(self, name: str) -> Any:
        return getattr(self._load(), name) if name in _LOADED else super().__getattribute__(name)

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"<Predictions: {self._rows:,} rows, read when first used>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictions, tuple(getattr(self, name) for name in _FIELDS)


_FIELDS = tuple(entry.name for entry in fields(Predictions))
_LOADED = frozenset(_FIELDS) - {"summary", "index"}
