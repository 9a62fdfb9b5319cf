"""Finding the rows that a model rejects, and saying why without repeating their data."""

from __future__ import annotations

import re
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.core.isolation import isolate
from sparsewire.core.predictions import Predictions, concat_predictions, with_failures
from sparsewire.core.table import Table
from sparsewire.errors import DataError, ModelError
from sparsewire.model.inputs.usage import Usage
from sparsewire.model.scoring import bad_cells
from sparsewire.model.scoring.bad_cells import Attempt

# These say that the model or the machine is at fault, whatever the row.
FAULTS = (ModelError, AttributeError, TypeError, NameError, ImportError, OSError, MemoryError)

SEARCH_SECONDS = 300.0  # in all, for the slices of one batch that hold bad rows
WITNESSES = 32

# A model's own message may quote the row, so only what we recognise in it is passed on.
_NAN, _INFINITY = "it holds NaN", "it holds infinity, or a value too large for the model's dtype"
_REASONS = {
    r"contains? NaN\b(?!, inf)": _NAN,
    r"contains? (NaN, )?`?inf": _INFINITY,
    r"[Nn]egative values": "it holds a negative value",
    r"unknown categor": "it holds a category that the model was not trained on",
    r"dtype mismatch": "its dtype is not the one that the model was trained on",
}

Answer = Callable[[Any], Predictions]


class _Rejected(DataError):
    """The model raised for these rows, as opposed to our refusing a column."""


def _describe_origin(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"


def _find_reason(error: Exception) -> str | None:
    return next((why for sign, why in _REASONS.items() if re.search(sign, str(error))), None)


def _describe_rejection(error: Exception) -> str:
    if reason := _find_reason(error):
        return f"the model rejects this row: {reason}."
    origin = _describe_origin(error)
    return f"the model rejects this row with {origin}. Give it the row yourself to see why."


def _try_answer(answer: Answer, usage: Usage, X: Any) -> Predictions | Exception:
    """The answers, or an exception that a row may have caused. Any other is raised."""
    try:
        return answer(X)
    except (ModelError, DataError):
        raise
    except Exception as error:
        is_table = isinstance(X, Table)
        if is_table:
            bad_cells.check_missing_columns(usage, X, error)
        if not isinstance(error, FAULTS) or (is_table and bad_cells.may_be_a_cell(X, error)):
            return error
        names_only = isinstance(error, AttributeError | NameError | ImportError | MemoryError)
        detail = f": {error}" if names_only else ""
        given = bad_cells.describe_columns(X) if is_table else ""
        raise ModelError(
            f"the model failed with {_describe_origin(error)}{detail}.{given}"
        ) from None


def answer_or_locate(
    answer: Answer, usage: Usage, X: Any, *, mark: bool, deadline: float
) -> Predictions:
    """The answers for X. A rejected row is marked, or raised as a DataError with its number."""
    attempt = partial(_try_answer, answer, usage)
    outcome = attempt(X)
    if isinstance(outcome, Predictions):
        return outcome
    errors: dict[int, str] = {}
    if mark and isinstance(X, Table):
        errors = bad_cells.find_rejected_nulls(usage, attempt, X)
    elif mark:
        errors = _find_rejected_nans(attempt, X)
    rest = np.setdiff1d(np.arange(X.shape[0]), list(errors))
    if errors and len(rest) and isinstance(outcome := attempt(X[rest]), Predictions):
        return with_failures(outcome, errors)

    def answer_some(start: int, stop: int) -> Predictions:
        found = attempt(some := X[rest[start:stop]])
        if isinstance(found, Exception):
            has_cells = isinstance(some, Table) and len(some) == 1
            cause = bad_cells.find_cause(usage, some, found) if has_cells else None
            raise _Rejected(cause or _describe_rejection(found))
        return found

    answered = []
    for start, _, found in isolate(answer_some, len(rest)):
        row = int(rest[start])
        if isinstance(found, Predictions):
            answered.append(found)
        elif not isinstance(found, _Rejected):  # the fault of a column, which only this row shows
            raise found
        elif not mark:
            remedy = 'Mend the row, or go on without it with on_error="mark" (--on-error mark).'
            raise DataError(f"{found.cause} {remedy}", record=row)
        elif time.monotonic() > deadline:
            raise DataError(
                "the model rejects so many rows that sorting them out took over "
                f"{SEARCH_SECONDS:.0f} seconds. Was the data prepared like the training data?",
                record=row,
            )
        else:
            errors[row] = found.cause
    return with_failures(concat_predictions(answered) if answered else None, errors)


def _find_rejected_nans(attempt: Attempt, X: Any) -> dict[int, str]:
    """The rows with NaN or infinity, if the model refuses that wherever we show it one.

    This spares a call for each row in the commonest case of many bad ones. A pipeline may impute
    some columns only, so each column has a witness: a row whose only bad value is there. Sparse
    rows have too many columns for that, and get a sample.
    """
    errors: dict[int, str] = {}
    for is_bad, reason in ((np.isinf, _INFINITY), (np.isnan, _NAN)):
        if sp.issparse(X):
            entries = np.flatnonzero(is_bad(X.data))
            rows, columns = np.searchsorted(X.indptr, entries, "right") - 1, X.indices[entries]
        else:
            rows, columns = np.nonzero(is_bad(X))
        rows, firsts = np.unique(rows, return_index=True)
        if len(rows) <= WITNESSES:
            continue
        columns, places = np.unique(columns[firsts], return_index=True)
        witnesses = list(zip(rows[places], columns, strict=True))
        if sp.issparse(X):
            witnesses = witnesses[:: -(-len(witnesses) // WITNESSES)]
        outcomes = (attempt(_make_witness(X, row, column)) for row, column in witnesses)
        if all(isinstance(o, Exception) and _find_reason(o) in (_NAN, _INFINITY) for o in outcomes):
            errors.update(dict.fromkeys(rows.tolist(), f"the model rejects this row: {reason}."))
    return errors


def _make_witness(X: Any, row: int, column: int) -> Any:
    """The row, with its bad values mended in all columns but one."""
    alone = X[row : row + 1].copy()
    values, columns = (
        (alone.data, alone.indices) if sp.issparse(X) else (alone[0], np.arange(X.shape[1]))
    )
    values[~np.isfinite(values) & (columns != column)] = 1
    return alone
