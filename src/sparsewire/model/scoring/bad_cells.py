"""Which of a table's columns is at fault when a model raises. Causes quote no cell."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from sparsewire.batch.names import listed
from sparsewire.batch.series import note_of
from sparsewire.batch.table import OBJECTS, Table
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_number, is_text, pa, pc, plain_type
from sparsewire.model.inputs.arguments import build_argument, columns_of, find_nulls
from sparsewire.model.inputs.checks import reads_as_number
from sparsewire.model.inputs.column import Column
from sparsewire.model.inputs.usage import Usage
from sparsewire.results.predictions import Predictions

Attempt = Callable[[Any], Predictions | Exception]

WITNESSES = 8
READS_INDEX = (
    "a step of the model reads the index, which is not sent to it. Make the index a column with "
    "reset_index(), and have the step read that."
)
# What pandas and scikit-learn raise when a step wants the index, or columns that it made of it.
_INDEX_SIGNS = ("'RangeIndex'", "not in index", "are in the [columns]", "columns are missing")
REJECTS = "the model rejects this row: "


def _null_cause(name: str) -> str:
    return f"{REJECTS}column {name!r} is null."


def _category_cause(name: str) -> str:
    return f"{REJECTS}column {name!r} holds a category that it was not trained on."


def _text_cause(name: str) -> str:
    return f"{REJECTS}column {name!r} holds text, where it takes numbers."


def _holds_objects(field: Any) -> bool:
    return field.name == OBJECTS or bool(note_of(field).get("packed"))


def check_missing_columns(usage: Usage, X: Table, error: Exception) -> None:
    """Raise if the model asked a DataFrame for a column that the input lacks."""
    names = X.features.column_names
    fitted = usage.signature.columns if usage.signature.optional else None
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
    if "feature names should match" in str(error) or "feature_names mismatch" in str(error):
        raise DataError(
            f"the model refuses the columns {listed(names)}: {' '.join(str(error).split())[:500]} "
            "Name those that it was fitted with, in that order, with columns= (--columns)."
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


def find_rejected_cells(usage: Usage, attempt: Attempt, X: Table) -> dict[int, str]:
    """The rows with a kind of cell that the model refuses, found without a call for each.

    If a few sound rows all fail once they get a column's nulls, say, the model takes none there.
    Steps that we do not know may take some and not others, so what they read is left to the search.
    """
    columns = columns_of(usage, X.features)
    suspects = [
        (place, cause, rows)
        for place, told in enumerate(columns)
        if told.direct and None not in told.types
        for cause, rows in _find_suspects(X.features.field(place), X.features.column(place), told)
        if len(rows)
    ]
    if all(len(rows) <= WITNESSES for *_, rows in suspects):
        return {}
    counts = np.bincount(np.concatenate([rows for *_, rows in suspects]), minlength=len(X))
    sound = X[np.argsort(counts, kind="stable")[:WITNESSES]]
    for place in {place for place, *_ in suspects}:
        odd = np.concatenate([rows for at, _, rows in suspects if at == place])
        sound = _with_usual_cells(sound, X, place, odd, columns[place])
    is_sound = isinstance(attempt(sound), Predictions)
    errors: dict[int, str] = {}
    for place, cause, rows in suspects:
        told, column = columns[place], X.features.column(place)
        witnesses = (
            attempt(_with_column(sound[at], place, column.slice(rows[at], 1)))
            for at in range(WITNESSES)
        )
        # A column of nothing but null texts has no sound row to show, and needs none.
        shown = is_sound or ("text" in told.direct and find_nulls(column).all())
        if len(rows) > WITNESSES and shown and all(isinstance(o, Exception) for o in witnesses):
            errors = dict.fromkeys(rows.tolist(), cause) | errors
    return errors


def _find_suspects(field: Any, column: Any, told: Column) -> Iterator[tuple[str, Any]]:
    """For each kind of cell that the column's steps may refuse: the cause, and its rows."""
    nulls, kind = find_nulls(column), plain_type(field.type)
    if not told.imputed:
        yield _null_cause(field.name), np.flatnonzero(nulls)
    if _holds_objects(field) or not (is_text(kind) or is_number(kind)):
        return
    column = column.cast(kind)

    def find(is_odd: Callable[[Any], bool]) -> Any:
        odd = [c for c in column.unique() if c.as_py() != told.placeholder and is_odd(c)]
        return np.flatnonzero(np.asarray(pc.is_in(column, pa.array(odd, kind))) & ~nulls)

    if told.known and not told.float32:
        known = set(told.known)
        if isinstance(told.known[0], str if is_text(kind) else (int, float)):
            yield _category_cause(field.name), find(lambda cell: cell.as_py() not in known)
    elif told.type == "number" and is_text(kind):
        yield _text_cause(field.name), find(lambda cell: not reads_as_number(cell))
    elif told.type == "number" and pa.types.is_floating(kind):
        infinite = np.flatnonzero(np.isinf(np.asarray(column)))
        yield f"{REJECTS}column {field.name!r} holds infinity.", infinite


def _with_usual_cells(rows: Table, source: Table, place: int, odd: Any, told: Column) -> Table:
    """The rows, with a cell in that column which is not among the `odd` ones of `source`."""
    column = source.features.column(place)
    if len(usual := np.delete(np.arange(len(source)), odd)):
        return _with_column(rows, place, column.take([usual[0]] * len(rows)))
    with suppress(pa.ArrowException):
        cells = pa.array([told.examples[0] if told.examples else 1] * len(rows))
        return _with_column(rows, place, cells.cast(column.type))
    return rows


def find_cause(usage: Usage, row: Table, error: Exception) -> str | None:
    """Why the model rejects one row, if a column shows it."""
    features, message = row.features, str(error)
    columns = list(zip(features.schema, features.columns, columns_of(usage, features), strict=True))
    if len(columns) == 1 and _holds_objects(features.field(0)):
        [cell] = build_argument("list", usage, features)
        if usage.signature.kind == "text" and not isinstance(cell, str):
            return f"{REJECTS}it holds a {type(cell).__name__}, not text."
        return None
    for field, column, told in columns:
        cell = column.cast(plain_type(field.type))[0]
        if not cell.is_valid or _holds_objects(field):
            continue
        if "unknown categor" in message and told.known and cell.as_py() not in told.known:
            return _category_cause(field.name)
        if told.type == "number" and is_text(field.type) and not reads_as_number(cell):
            return _text_cause(field.name)
    empty = [(field.name, told) for field, column, told in columns if find_nulls(column)[0]]
    names = [name for name, told in empty if not told.imputed] or [name for name, _ in empty]
    if len(names) == 1 and (len(columns) == 1 or _is_about_null(error)):
        return _null_cause(names[0])
    if names and _is_about_null(error):
        return f"{REJECTS}it has nulls in {', '.join(f'column {n!r}' for n in names[:5])}."
    return None


def _is_about_null(error: Exception) -> bool:
    signs = ("NaN", "nan", "None", "NAType", "'float'", "NA is")
    return any(sign in str(error) for sign in signs)


def _with_column(table: Table, place: int, column: Any) -> Table:
    return Table(table.features.set_column(place, table.features.field(place), column))
