"""Predictions: one answer per input row, in input order, and their columns in any table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.batch.rows import concat_arrow, take_arrow
from sparsewire.errors import DataError, SparsewireError, UsageError
from sparsewire.results import outputs
from sparsewire.results.reasons import Reasons
from sparsewire.results.statistics import Statistics, sum_statistics

# The field names in every reply and every gathered file.
ID, LABEL, SCORE, ERROR = "id", "predicted_label", "score", "error"
REASONS, KEPT = "reasons", "kept"

# Spark refuses these in the name of a Parquet column, and Hive the last two.
_UNPORTABLE = re.compile(r"[\s,;{}()=.:]")


class Column(NamedTuple):
    """A named output. One with several values a row becomes several columns of a file."""

    name: str
    values: Any
    classes: Any = None  # which name those columns


Column.__module__ = "sparsewire"  # pickles of Predictions hold them


@dataclass(eq=False, repr=False)
class Predictions:
    """The model's answers.

    `len()` counts the rows, and `predictions[start:stop]` is a slice of them. Marked rows are
    masked. `np.asarray` drops that mask, and shows a filler: NaN, None, empty text, False, or the
    integer furthest from zero. An id is masked only if it could not be read from a damaged record.

    Attributes
    ----------
    labels
        A classifier's labels, shape (rows,) or (rows, outputs); (rows, k) with `top_k`.
    scores
        Any other output: an array, a sparse matrix from `transform`, or a list of arrays from a
        multi-output `predict_proba`. With `top_k`, the scores of `labels`, best first.
    ids
        The ids that were sent with the rows, or None.
    classes
        The model's classes, where they name the columns of `scores` or of tags; else None.
    errors
        The reason why each marked row has no answer, by row number. In a sparse matrix, such
        rows hold one NaN, or the integer furthest from zero.
    kept
        A `pyarrow.Table` of the input columns named in `keep`, or None.
    reasons
        With `explain`, for each row a list of `{"feature": name, "weight": w}`.
    summary
        The summary of the whole job, as `Job.summary` gives it. A slice has none.
    index
        The index of the DataFrame or Series that was scored.

    Notes
    -----
    **DataFrames.** If the model's method returns a DataFrame, `values` is that DataFrame, and every
    output has its columns. No column may be named `id` or `error`. If its columns are just the
    classes, or numbers from 0, it is treated as an array.

    **`top_k`** ranks by `predict_proba`, or else by `decision_function`, unless `method` names one.
    A binary score s counts as -s for the first class and s for the second. Ties follow class order,
    and a k above the number of classes gives them all. One-vs-one scores and multi-output models
    are refused. The exception is a multi-label model, which gives its best labels, called tags
    here. Tags are named by `class_names`, by `classes_` or by a MultiLabelBinarizer that the model
    holds, and otherwise numbered. With `transform`, `top_k` gives each row's largest columns, named
    by `class_names` or `get_feature_names_out`. With `kneighbors`, its default is the model's
    `n_neighbors`.

    **`threshold`** gives the second class if the score is at least that high, as scikit-learn's
    FixedThresholdClassifier does. The reasons and the summary follow these labels. `method` must
    include "predict", and `top_k` is refused.

    **Reasons** need steps that can name their features. For a linear model, the weights of all of a
    row's features plus the intercept add up to the predicted class's decision function. For naive
    Bayes, they add up to that class's log probability minus the mean of the other classes'.

    For trees, the weights are TreeSHAP values, so a word that the row lacks can be a reason.
    Together with the mean score of the training rows, they add up to a booster's raw score or a
    forest's prediction. If any tree is more than 32 deep, as is common for forests on text, the
    weights are instead the changes in that mean along the row's decision path. They have the same
    sum, but favour later splits. The log says when this happens.
    """

    __module__ = "sparsewire"

    labels: Any = None
    scores: Any = None
    ids: NDArray[Any] | None = None
    classes: Any = None
    errors: dict[int, str] = field(default_factory=dict)
    kept: Any = None
    reasons: Reasons | None = None
    summary: dict[str, Any] | None = None
    index: Any = None
    statistics: Statistics | None = None  # internal: a batch's share of the summary
    further: tuple[Column, ...] = ()  # internal: outputs that have no attribute of their own

    def __len__(self) -> int:
        output = self.scores if self.labels is None else self.labels
        if output is None and self.further:
            output = self.further[0].values
        return len(self.errors) if output is None else outputs.row_count(output)

    def __getitem__(self, which: slice) -> Predictions:
        """A slice of the rows, numbered from 0 again."""
        if not isinstance(which, slice):
            raise TypeError(
                "Predictions can only be sliced. Index its .values, .labels or .scores."
            )
        rows = range(len(self))[which]
        return from_columns(
            map_columns(self, lambda values: outputs.take(values, which)),
            ids=outputs.take(self.ids, which),
            errors={rows.index(row): why for row, why in self.errors.items() if row in rows},
            kept=take_arrow(self.kept, which),
            index=outputs.take(self.index, which),
        )

    def __repr__(self) -> str:
        names = ("ids", "kept", "labels", "scores", "reasons")
        held = [name for name in names if getattr(self, name) is not None]
        failed = [f"{len(self.errors):,} marked"] if self.errors else []
        return f"<Predictions: {', '.join([f'{len(self):,} rows', *held, *failed])}>"

    def _repr_html_(self) -> str:
        from sparsewire.results.notebook import ROWS, render_view

        # Showing a result must not read a terabyte of answers.
        first = Predictions() if isinstance(self, _Deferred) else self[:ROWS]
        errors = [first.errors.get(row, "") for row in range(len(first))]
        columns = table_columns(first) if errors else ()
        return render_view(
            repr(self), self.summary, columns, {ERROR: errors} if any(errors) else {}
        )

    @property
    def values(self) -> Any:
        """The output of the model's method, for a job with one method and no `top_k`."""
        if self.labels is not None and self.scores is not None:
            raise UsageError("these predictions have two outputs. Use .labels and .scores.")
        if self.labels is None and self.scores is None:
            if self.further:
                return _as_frame(Predictions(further=self.further))
            return outputs.spread(np.empty(0), failed_rows(self))
        return self.scores if self.labels is None else self.labels

    def to_pandas(self, *, index: bool = False) -> Any:
        """A DataFrame with the columns of an output file. Marked rows hold missing values.

        With `index=True` it has the index of the DataFrame or Series that was scored, so that its
        columns can be assigned to that frame. Otherwise the rows are numbered from 0.
        """
        if index and self.index is None:
            raise UsageError(
                "index=True needs the DataFrame or Series that was scored, and these predictions "
                "were not made from one in this process. The rows are in input order, so use "
                "to_pandas().set_axis(frame.index)."
            )

        frame = _as_frame(self)
        return frame.set_axis(self.index) if index else frame


def answer_columns(predictions: Predictions) -> list[Column]:
    """All that a marked row lacks, in the order of a file's columns."""
    classes = predictions.classes
    are_tags = getattr(predictions.labels, "ndim", 1) == 2 and getattr(classes, "ndim", 0) == 1
    columns = (
        Column(LABEL, predictions.labels, classes if are_tags else None),
        Column(SCORE, predictions.scores, predictions.classes),
        *predictions.further,
        Column(REASONS, predictions.reasons),
    )
    return [column for column in columns if column.values is not None]


def from_columns(columns: Iterable[Column], **others: Any) -> Predictions:
    """The inverse of `answer_columns`. `others` are further attributes, such as `ids`."""
    named = {column.name: column for column in columns}
    # An Arrow column is one of a model's DataFrame, which may well call it "score".
    ours = {name for name, column in named.items() if not outputs.is_arrow(column.values)}
    labels, scores, reasons = (
        named.pop(name) if name in ours else Column(name, None) for name in (LABEL, SCORE, REASONS)
    )
    return Predictions(
        labels.values,
        scores.values,
        classes=labels.classes if scores.classes is None else scores.classes,
        reasons=reasons.values,
        further=tuple(named.values()),
        **others,
    )


def map_columns(predictions: Predictions, change: Callable[[Any], Any]) -> list[Column]:
    return [Column(n, change(values), known) for n, values, known in answer_columns(predictions)]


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
    return from_columns(
        map_columns(whole, lambda values: outputs.spread(values, failed)),
        ids=ids,
        kept=whole.kept,
        statistics=whole.statistics,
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
    return len(part) > len(part.errors), has_ids, len(answer_columns(part))


def _id_type(part: Predictions) -> type | None:
    return None if part.ids is None else int if part.ids.dtype.kind in "iu" else str


def _shapes(part: Predictions) -> tuple[Any, ...]:
    kept = None if part.kept is None else part.kept.schema
    return kept, [(name, outputs.row_shape(values)) for name, values, _ in answer_columns(part)]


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
    return from_columns(
        [
            pieces[0]._replace(values=outputs.concat([piece.values for piece in pieces]))
            for pieces in zip(*map(answer_columns, parts), strict=True)
        ],
        ids=outputs.concat([part.ids for part in parts]),
        errors=errors,
        kept=concat_arrow([part.kept for part in parts]),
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
        return Predictions, (), {name: getattr(self, name) for name in _FIELDS}


_FIELDS = tuple(entry.name for entry in fields(Predictions))
_LOADED = frozenset(_FIELDS) - {"summary", "index"}


def table_columns(
    predictions: Predictions, *, portable: bool = False
) -> Iterator[tuple[str, Any, NDArray[np.bool_]]]:
    """Each column but `error`: its name, its values, and which of them are missing.

    An Arrow column has its own nulls, and a sparse output is one CSR matrix.
    """
    names, failed = iter(column_names(predictions, portable=portable)), failed_rows(predictions)
    if predictions.ids is not None:
        yield next(names), np.asarray(predictions.ids), np.ma.getmaskarray(predictions.ids)
    for column in () if predictions.kept is None else predictions.kept.columns:
        yield next(names), column, np.zeros(0, bool)
    for _, output, _ in answer_columns(predictions):
        if sp.issparse(output):
            yield next(names), output.tocsr(), failed
            continue
        for values in [output] if outputs.is_one_column(output) else outputs.as_table(output).T:
            yield next(names), values, failed


def column_names(
    predictions: Predictions, *, dense: bool = False, portable: bool = False
) -> list[str]:
    """The names of a table's columns, but for `error`.

    `dense` spreads a sparse output over its columns. `portable` respells the classes in them for
    Spark and Athena, which also ignore case.
    """
    names: list[str] = []
    for column in answer_columns(predictions):
        whole = sp.issparse(column.values) and not dense
        own = [column.name] if whole else outputs.column_names(*column)
        if clashing := set(names).intersection(own):
            raise DataError(f"the answers have two columns named {min(clashing)!r}. Rename one.")
        names += own
    before = [ID] * (predictions.ids is not None) + kept_names(predictions)
    if portable:
        taken = {name.lower() for name in before}
        names = [_claim_name(_UNPORTABLE.sub("_", name), taken, "{}_") for name in names]
    return before + names


def kept_names(predictions: Predictions) -> list[str]:
    """The kept columns' names in tables and replies. One that is taken gets `input_` before it."""
    if predictions.kept is None:
        return []
    names = predictions.kept.column_names
    taken = {ERROR} if predictions.ids is None else {ERROR, ID}
    for column in answer_columns(predictions):
        taken.add(ours := column.name.lower())
        if any(name.lower().startswith(f"{ours}_") for name in names):
            taken.update(map(str.lower, outputs.column_names(*column)))
    clashing = taken.intersection(map(str.lower, names))
    taken.update(map(str.lower, names))
    return [_claim_name(n, taken, "input_{}") if n.lower() in clashing else n for n in names]


def _claim_name(name: str, taken: set[str], respelling: str) -> str:
    while name.lower() in taken:
        name = respelling.format(name)
    taken.add(name.lower())
    return name


def _as_frame(predictions: Predictions) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        raise SparsewireError("to_pandas() needs pandas. Run: pip install pandas") from error

    def with_missing(values: Any, missing: NDArray[np.bool_]) -> Any:
        if outputs.is_arrow(values):
            return _arrow_series(values)
        if isinstance(values, Reasons):
            return pd.Series(values.tolist(), dtype=object).where(~missing, None)
        if not missing.any():
            return values
        # Nullable types, so that integers stay exact.
        numeric = values.dtype.kind in "biuf"
        array = pd.array(values.astype(values.dtype.name)) if numeric else values.astype(object)
        array[missing] = None
        return array

    columns = {}
    classes = {column.name: column.classes for column in answer_columns(predictions)}
    for name, values, missing in table_columns(predictions):
        if not sp.issparse(values):
            columns[name] = with_missing(values, missing)
            continue
        # pandas 3.0 fills the absent entries of a float matrix with NaN.
        kind = pd.SparseDtype(values.dtype, values.dtype.type(0))
        frame = pd.DataFrame.sparse.from_spmatrix(
            values, columns=outputs.column_names(name, values, classes[name])
        )
        for each, series in frame.items():
            array = series.array
            if array.dtype != kind:
                array = type(array)(array.sp_values, sparse_index=array.sp_index, dtype=kind)
            columns[each] = array
    if predictions.errors:
        columns[ERROR] = pd.Series(predictions.errors)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(predictions)))


def _arrow_series(column: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    # Arrow would make floats of integers beside a null.
    if column.null_count and (pa.types.is_integer(column.type) or column.type == pa.bool_()):
        nullable = pd.array(np.empty(0, column.type.to_pandas_dtype())).dtype
        return column.to_pandas(types_mapper=lambda _: nullable)
    return column.to_pandas()
