"""Which of a table's columns is at fault when a model raises. Causes quote no cell."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsewire.core.names import listed
from sparsewire.core.predictions import Predictions
from sparsewire.core.series import note_of
from sparsewire.core.table import OBJECTS, Table
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_text, pa, pc, plain_type
from sparsewire.model.inputs.arguments import build_argument, columns_of, find_nulls
from sparsewire.model.inputs.checks import reads_as_number
from sparsewire.model.inputs.usage import Usage

Attempt = Callable[[Any], Predictions | Exception]

WITNESSES = 8
READS_INDEX = (
    "a step of the model reads the index, which is not sent to it. Make the index a column with "
    "reset_index(), and have the step read that."
)
# What pandas and scikit-learn raise when a step wants the index, or columns that it made of it.
_INDEX_SIGNS = ("'RangeIndex'", "not in index", "are in the [columns]", "columns are missing")
_REJECTS = "the model rejects this row: "


def _null_cause(name: str) -> str:
    return f"{_REJECTS}column {name!r} is null."


def _holds_objects(field: Any) -> bool:
    return field.name == OBJECTS or bool(note_of(field).get("packed"))


def check_missing_columns(usage: Usage, X: Table, error: Exception) -> None:
    """Raise if the model asked a DataFrame for a column that the input lacks."""
    names = X.features.column_names
    fitted = usage.takes.columns if usage.takes.optional else None
    absent = [name for name in fitted or () if name not in names]
    # As pandas and as scikit-learn name a missing column, and as the latter counts them.
    lacking = [name for name in absent if repr(name) in str(error) or f"- {name}\n" in str(error)]
    if " features, but " in str(error):
        lacking = absent
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, KeyError) and not lacking:
        asked = any(f.name == "__getitem__" and f.filename.endswith("frame.py") for f in frames)
        lacking = list(error.args[:1]) if asked else []
    indexed = note_of(X.features.field(0)).get("index")
    if indexed and not lacking and any(sign in str(error) for sign in _INDEX_SIGNS):
        raise DataError(READS_INDEX) from None
    if lacking:
        raise DataError(
            f"the model needs columns that the input lacks: {listed(lacking)}. "
            f"The input has {listed(names)}."
        ) from None


def describe_columns(X: Table) -> str:
    kinds = [
        f"{field.name!r} ({'text' if is_text(field.type) else field.type})"
        for field in list(X.features.schema)[:20]
    ]
    return f" It was given {', '.join(kinds)}. Did these have other types in training?"


def may_be_a_cell(X: Table, error: Exception) -> bool:
    """Whether a null or an odd object may have raised what is otherwise the model's fault."""
    if not isinstance(error, TypeError | AttributeError):
        return False
    pairs = zip(X.features.schema, X.features.columns, strict=True)
    return any(_holds_objects(field) or find_nulls(column).any() for field, column in pairs)


def find_rejected_nulls(usage: Usage, attempt: Attempt, X: Table) -> dict[int, str]:
    """The rows with a null where the model takes none, found without a call for each.

    If a few sound rows all fail once a column is set to null, the model takes none there. The
    user's own steps may fill some nulls and not others, so what they read is left to the search.
    """
    nulls = [find_nulls(column) for column in X.features.columns]
    whole = np.flatnonzero(~np.any(nulls, axis=0))[:WITNESSES]
    errors: dict[int, str] = {}
    sound: Table | None = None
    for place, told in enumerate(columns_of(usage, X.features)):
        if nulls[place].sum() <= WITNESSES or not told.direct or None in told.types:
            continue
        sound = sound or _fill_nulls(X[whole] if len(whole) else X[:WITNESSES], X)
        witnesses = (attempt(_set_null(sound[row], place)) for row in range(len(sound)))
        # A column of nothing but null texts has no sound row to show, and needs none.
        shown = "text" in told.direct and nulls[place].all() and not told.imputed
        shown = shown or isinstance(attempt(sound), Predictions)
        if shown and all(isinstance(outcome, Exception) for outcome in witnesses):
            cause = _null_cause(X.features.column_names[place])
            errors = dict.fromkeys(np.flatnonzero(nulls[place]).tolist(), cause) | errors
    return errors


def find_cause(usage: Usage, row: Table, error: Exception) -> str | None:
    """Why the model rejects one row, if a column shows it."""
    features, message = row.features, str(error)
    columns = list(zip(features.schema, features.columns, columns_of(usage, features), strict=True))
    if len(columns) == 1 and _holds_objects(features.field(0)):
        [cell] = build_argument("list", usage, features)
        if usage.takes.kind == "text" and not isinstance(cell, str):
            return f"{_REJECTS}it holds a {type(cell).__name__}, not text."
        return None
    for field, column, told in columns:
        cell = column.cast(plain_type(field.type))[0]
        if not cell.is_valid or _holds_objects(field):
            continue
        if "unknown categor" in message and told.known and cell.as_py() not in told.known:
            return f"{_REJECTS}column {field.name!r} holds a category that it was not trained on."
        if told.type == "number" and is_text(field.type) and not reads_as_number(cell):
            return f"{_REJECTS}column {field.name!r} holds text, where it takes numbers."
    empty = [(field.name, told) for field, column, told in columns if find_nulls(column)[0]]
    names = [name for name, told in empty if not told.imputed] or [name for name, _ in empty]
    if len(names) == 1 and (len(columns) == 1 or _is_about_null(error)):
        return _null_cause(names[0])
    if names and _is_about_null(error):
        return f"{_REJECTS}it has nulls in {', '.join(f'column {n!r}' for n in names[:5])}."
    return None


def _is_about_null(error: Exception) -> bool:
    signs = ("NaN", "nan", "None", "NAType", "'float'", "NA is")
    return any(sign in str(error) for sign in signs)


def _with_column(table: Table, place: int, column: Any) -> Table:
    return Table(table.features.set_column(place, table.features.field(place), column))


def _set_null(row: Table, place: int) -> Table:
    kind = row.features.field(place).type
    return _with_column(
        row, place, pa.array([np.nan if pa.types.is_floating(kind) else None], kind)
    )


def _fill_nulls(rows: Table, source: Table) -> Table:
    """The rows, with each column that has a null replaced by a value that `source` has there."""
    for place, column in enumerate(source.features.columns):
        there = np.flatnonzero(~find_nulls(column))
        if len(there) and find_nulls(rows.features.column(place)).any():
            rows = _with_column(rows, place, pc.take(column, there[[0] * len(rows)]))
    return rows
