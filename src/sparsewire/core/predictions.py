"""Predictions: one answer per input row, in input order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core import outputs
from sparsewire.errors import DataError, SparsewireError, UsageError

# The field names in every reply and every gathered file.
ID, LABEL, SCORE, ERROR = "id", "predicted_label", "score", "error"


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
    """

    labels: Any = None
    scores: Any = None
    ids: NDArray[Any] | None = None
    classes: Any = None
    errors: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        output = self.scores if self.labels is None else self.labels
        return len(self.errors) if output is None else outputs.row_count(output)

    def __getitem__(self, which: slice) -> Predictions:
        """A slice of the rows, numbered from 0 again."""
        if not isinstance(which, slice):
            raise TypeError(
                "Predictions can only be sliced. Index its .values, .labels or .scores."
            )
        kept = range(len(self))[which]
        return Predictions(
            outputs.take(self.labels, which),
            outputs.take(self.scores, which),
            outputs.take(self.ids, which),
            self.classes,
            {kept.index(row): why for row, why in self.errors.items() if row in kept},
        )

    def __repr__(self) -> str:
        held = [name for name in ("ids", "labels", "scores") if getattr(self, name) is not None]
        failed = [f"{len(self.errors):,} marked"] if self.errors else []
        return f"<Predictions: {', '.join([f'{len(self):,} rows', *held, *failed])}>"

    @property
    def values(self) -> Any:
        """Just what the model's method returns. Only for one method and no `top_k`."""
        if self.labels is not None and self.scores is not None:
            raise UsageError("these predictions have two outputs. Use .labels and .scores.")
        if self.labels is None and self.scores is None:
            return outputs.spread(np.empty(0), failed_rows(self))
        return self.scores if self.labels is None else self.labels

    def to_pandas(self) -> Any:
        """A DataFrame with the columns of a gathered CSV file. Marked rows hold missing values."""
        try:
            import pandas as pd
        except ImportError as error:
            raise SparsewireError("to_pandas() needs pandas. Run: pip install pandas") from error

        def column(values: Any, missing: NDArray[np.bool_]) -> Any:
            if not missing.any():
                return values
            # Nullable types, so that integers stay exact.
            numeric = values.dtype.kind in "biuf"
            array = pd.array(values.astype(values.dtype.name)) if numeric else values.astype(object)
            array[missing] = None
            return array

        columns = {}
        for name, values, missing in table_columns(self):
            if not sp.issparse(values):
                columns[name] = column(values, missing)
                continue
            # pandas 3.0 fills the absent entries of a float matrix with NaN.
            kind = pd.SparseDtype(values.dtype, values.dtype.type(0))
            frame = pd.DataFrame.sparse.from_spmatrix(values, columns=output_columns(self, name))
            for each, series in frame.items():
                array = series.array
                if array.dtype != kind:
                    array = type(array)(array.sp_values, sparse_index=array.sp_index, dtype=kind)
                columns[each] = array
        if self.errors:
            columns[ERROR] = pd.Series(self.errors)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(self)))


def table_columns(predictions: Predictions) -> Iterator[tuple[str, Any, NDArray[np.bool_]]]:
    """Each column's name, its values and which are missing. A sparse output is one CSR matrix."""
    failed = failed_rows(predictions)
    if predictions.ids is not None:
        yield ID, np.asarray(predictions.ids), np.ma.getmaskarray(predictions.ids)
    for name, output in named_outputs(predictions).items():
        if sp.issparse(output):
            yield name, output.tocsr(), failed
        else:
            names, table = output_columns(predictions, name), outputs.as_table(output)
            yield from zip(names, table.T, [failed] * len(names), strict=True)


def named_outputs(predictions: Predictions) -> dict[str, Any]:
    """The outputs that are there, under their field names."""
    both = {LABEL: predictions.labels, SCORE: predictions.scores}
    return {name: output for name, output in both.items() if output is not None}


def output_columns(predictions: Predictions, name: str) -> list[str]:
    """The names that the columns of one output have in a table."""
    classes = predictions.classes if name == SCORE else None
    return outputs.column_names(name, named_outputs(predictions)[name], classes)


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
            part = with_failures(model[:0], part.errors, ids)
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


def _shapes(part: Predictions) -> tuple[Any, Any]:
    return outputs.row_shape(part.labels), outputs.row_shape(part.scores)


def concat_predictions(parts: Iterable[Predictions]) -> Predictions:
    """Join consecutive batches of one job's answers."""
    parts = list(matching_batches(parts))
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
    )


def deferred_predictions(load: Callable[[], Predictions], rows: int) -> Predictions:
    """Predictions that know their length, and call `load` when anything else is asked for."""
    return _Deferred(load, rows)


class _Deferred(Predictions):
    def __init__(self, load: Callable[[], Predictions], rows: int) -> None:
        self._load = cache(load)
        self._rows = rows

    def __getattribute__(self, name: str) -> Any:
        return getattr(self._load(), name) if name in _FIELDS else super().__getattribute__(name)

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"<Predictions: {self._rows:,} rows, read when first used>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictions, tuple(getattr(self, name) for name in _FIELDS)


_FIELDS = tuple(entry.name for entry in fields(Predictions))
