"""Finding the rows that a model rejects, and saying why without repeating their data.

When the model raises, smaller parts are tried until the rows at fault are found, for up to 300
seconds. Rows with NaN, infinity, a null or an unknown category are marked in bulk, once a few have
shown that the model refuses that in their column. Errors such as TypeError and MemoryError count
against the model, unless a table's row holds a null.
"""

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

from sparsewire.batch.bisection import isolate
from sparsewire.batch.table import Table
from sparsewire.errors import DataError, ModelError
from sparsewire.model import structure
from sparsewire.model.inputs.usage import Usage
from sparsewire.model.scoring import bad_cells
from sparsewire.model.scoring.bad_cells import REJECTS, Attempt
from sparsewire.model.scoring.calling import FAULTS, Caller
from sparsewire.model.scoring.crashes import Crash
from sparsewire.results.predictions import Predictions, concat_predictions, with_failures

SEARCH_SECONDS = 300.0  # in all, for the slices of one batch that hold bad rows
WITNESSES = 32

# A model's own message may quote the row, so only what we recognise in it is passed on.
_NAN, _INFINITY = "it holds NaN", "it holds infinity, or a value too large for the model's dtype"
_NEGATIVE = "it holds a negative value"
_REASONS = {
    r"contains? NaN\b(?!, inf)": _NAN,
    r"contains? (NaN, )?`?inf": _INFINITY,
    r"[Nn]egative values": _NEGATIVE,
    r"unknown categor": "it holds a category that the model was not trained on",
    r"dtype mismatch": "its dtype is not the one that the model was trained on",
}
_SUSPECTS: dict[str, Callable[[Any], Any]] = {
    _NEGATIVE: lambda values: values < 0,
    _INFINITY: np.isinf,
    _NAN: np.isnan,
}
# Steps that may take in one column what they refuse in another.
_BY_COLUMN = ("ColumnTransformer", "SelectorMixin", "_BaseImputer", "_BaseEncoder", "BaseBagging")

Answer = Callable[[Any], Predictions]


def _describe_origin(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"


def _find_reason(error: Exception) -> str | None:
    return next((why for sign, why in _REASONS.items() if re.search(sign, str(error))), None)


def _describe_rejection(error: Exception) -> str:
    if isinstance(error, Crash):
        return "the model crashes on this row, or runs out of memory."
    if reason := _find_reason(error):
        return f"{REJECTS}{reason}."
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
    answer: Answer, caller: Caller, X: Any, *, mark: bool, deadline: float
) -> Predictions:
    """The answers for X. A rejected row is marked, or raised as a DataError with its number."""
    usage = caller.usage
    attempt = partial(_try_answer, answer, usage)
    outcome = attempt(X)
    if isinstance(outcome, Predictions):
        return outcome
    errors: dict[int, str] = {}
    if mark and isinstance(X, Table):
        errors = bad_cells.find_rejected_cells(usage, attempt, X)
    elif mark:
        errors = _find_rejected_values(caller.model, attempt, X)
    rest = np.setdiff1d(np.arange(X.shape[0]), list(errors))
    if errors and len(rest) and isinstance(outcome := attempt(X[rest]), Predictions):
        return with_failures(outcome, errors)

    rejections: dict[int, str] = {}

    def answer_some(start: int, stop: int) -> Predictions:
        found = attempt(some := X[rest[start:stop]])
        if isinstance(found, Predictions):
            return found
        if stop - start == 1:
            has_cause = isinstance(some, Table) and not isinstance(found, Crash)
            cause = bad_cells.find_cause(usage, some, found) if has_cause else None
            rejections[start] = cause or _describe_rejection(found)
        raise DataError("the model rejects one of these rows.")

    answered = []
    for start, _, found in isolate(answer_some, len(rest)):
        row = int(rest[start])
        if isinstance(found, Predictions):
            answered.append(found)
        elif start not in rejections:  # the fault of a column, which only this row shows
            raise found
        elif not mark:
            remedy = 'Mend the row, or go on without it with on_error="mark" (--on-error mark).'
            raise DataError(f"{rejections[start]} {remedy}", record=row)
        elif time.monotonic() > deadline:
            raise DataError(
                "the model rejects so many rows that sorting them out took over "
                f"{SEARCH_SECONDS:.0f} seconds. Was the data prepared like the training data?",
                record=row,
            )
        else:
            errors[row] = rejections[start]
    if len(answered) > 1 and (caller.one_call or usage.opaque):
        # The search scored the sound rows in small groups, which may have changed their answers.
        together = attempt(X[np.setdiff1d(rest, list(errors))])
        if isinstance(together, Predictions):
            return with_failures(together, errors)
        if caller.one_call or not isinstance(together, Crash):  # fewer rows need less memory
            raise DataError(
                f"the model fails with {_describe_origin(together)} on rows that it answers apart, "
                "as when dates have several formats. Give it the rows yourself to see why, or "
                "have it score them one by one with batch_size=1 (--batch-size 1)."
            )
    return with_failures(concat_predictions(answered) if answered else None, errors)


def _find_rejected_values(model: Any, attempt: Attempt, X: Any) -> dict[int, str]:
    """The rows with NaN, infinity or a negative value where the model refuses that.

    This spares a call for each row in the commonest cases of many bad ones. A pipeline may impute
    some columns only, so each column has a witness: a row whose only such value is there. A sample
    of them will do if the model treats all columns alike.
    """
    parts = structure.parts_of(model)
    alike = not any(structure.is_opaque(p) or structure.is_a(p, *_BY_COLUMN) for p in parts)
    errors: dict[int, str] = {}
    for reason, is_bad in _SUSPECTS.items():
        if sp.issparse(X):
            entries = np.flatnonzero(is_bad(X.data))
            rows, columns = np.searchsorted(X.indptr, entries, "right") - 1, X.indices[entries]
        else:
            rows, columns = np.nonzero(is_bad(X))
        rows, firsts = np.unique(rows, return_index=True)
        # The user's own step may refuse only some negative values, or only in some rows.
        if len(rows) <= WITNESSES or (reason == _NEGATIVE and not alike):
            continue
        _, witnesses, groups = np.unique(columns[firsts], return_index=True, return_inverse=True)
        tried = witnesses[:: -(-len(witnesses) // WITNESSES)] if alike else witnesses
        outcomes = (attempt(_make_witness(X, rows[at], columns[firsts[at]])) for at in tried)
        signs = (_NEGATIVE,) if reason == _NEGATIVE else (_NAN, _INFINITY)
        refused = np.array(
            [isinstance(o, Exception) and _find_reason(o) in signs for o in outcomes]
        )
        if refused.all() or not alike:
            bad = rows if alike else rows[refused[groups]]
            errors.update(dict.fromkeys(bad.tolist(), f"{REJECTS}{reason}."))
    return errors


def _make_witness(X: Any, row: int, column: int) -> Any:
    """The row, with NaN and infinity mended in all columns but one."""
    alone = X[row : row + 1].copy()
    values, columns = (
        (alone.data, alone.indices) if sp.issparse(X) else (alone[0], np.arange(X.shape[1]))
    )
    values[~np.isfinite(values) & (columns != column)] = 1
    return alone
