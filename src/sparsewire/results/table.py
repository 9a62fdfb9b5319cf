"""Answers as an Arrow table, which is how they travel and are stored.

The columns are the id, the kept columns, the answers and `error`. Each field's metadata has its
role and its NumPy type. A marked row has null answers, and any other row a null error.

A column without that metadata is one more answer. Every writer writes it under its own name.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.results import kept as kept_columns
from sparsewire.results import layout, outputs
from sparsewire.results.arrays import as_numpy, from_array, to_array
from sparsewire.results.layout import Layout
from sparsewire.results.predictions import (
    ERROR,
    ID,
    KEPT,
    Column,
    Predictions,
    answer_columns,
    concat_predictions,
    failed_rows,
    from_columns,
)

ANSWER = "answer"
# Keys in a field's metadata. The role has its own, so that finding it parses no list of classes.
ROLE, TYPE, CATEGORIES = b"sparsewire.role", b"sparsewire.type", b"sparsewire.categories"


def to_arrow(answers: Predictions) -> Any:
    """All of the answers but their statistics, summary and index."""
    failed = failed_rows(answers)
    columns = []
    if answers.ids is not None:
        columns.append(_encode(ID, Column(ID, answers.ids), np.ma.getmaskarray(answers.ids)))
    columns += [_encode(ANSWER, column, failed) for column in answer_columns(answers)]
    if sum(field.name in (ID, ERROR) for field, _ in columns) > (answers.ids is not None):
        raise _name_taken()
    fields, arrays = zip(*columns, _encode_errors(answers.errors, failed), strict=True)
    table = pa.Table.from_arrays(list(arrays), schema=pa.schema(fields))
    return table if answers.kept is None else with_kept(table, answers.kept)


def _encode(role: str, column: Column, missing: NDArray[np.bool_]) -> tuple[Any, Any]:
    name, values, classes = column
    if outputs.is_arrow(values):
        return pa.field(name, values.type), values
    array, described = to_array(outputs.take(values, ~missing) if missing.any() else values)
    if classes is not None:
        described["classes"] = layout.describe_classes(classes)
    field = pa.field(name, array.type, metadata={ROLE: role, TYPE: json.dumps(described)})
    return field, outputs.spread_arrow(array, missing)


def _encode_errors(errors: Mapping[int, str], failed: NDArray[np.bool_]) -> tuple[Any, Any]:
    array, described = to_array(np.array([errors[row] for row in sorted(errors)], object))
    field = pa.field(ERROR, array.type, metadata={ROLE: ERROR, TYPE: json.dumps(described)})
    if not errors:
        return field, pa.nulls(len(failed), array.type)
    return field, outputs.spread_arrow(array, ~failed)


def _name_taken() -> DataError:
    return DataError(
        f"two columns of the answers have one name, or one is named {ID!r} or {ERROR!r}. Rename it."
    )


def from_arrow(tables: Iterable[Any]) -> Predictions:
    """Join consecutive batches of one job's answers."""
    whole = concat_predictions(map(view_answers, tables))
    columns = [Column(n, _writable(v), deepcopy(known)) for n, v, known in answer_columns(whole)]
    return from_columns(columns, ids=_writable(whole.ids), errors=whole.errors, kept=whole.kept)


def _writable(output: Any) -> Any:
    if isinstance(output, list):
        return list(map(_writable, output))
    return np.require(output, requirements=["W", "A"]) if isinstance(output, np.ndarray) else output


def view_answers(table: Any) -> Predictions:
    """One table's answers, whose numbers may be read-only views of it."""
    errors = read_errors(table)
    failed = np.zeros(len(table), bool)
    failed[list(errors)] = True
    columns = [_decode(table, place, failed) for place in _places(table, ANSWER)]
    names = [ID, ERROR, *(column.name for column in columns)]
    if len(set(names)) < len(names):
        raise _name_taken()
    return from_columns(columns, ids=read_ids(table), errors=errors, kept=_read_kept(table))


def _places(table: Any, role: str) -> list[int]:
    roles = ((field.metadata or {}).get(ROLE, ANSWER.encode()) for field in table.schema)
    return [place for place, found in enumerate(roles) if found == role.encode()]


def _decode(table: Any, place: int, missing: NDArray[np.bool_]) -> Column:
    field, column = table.field(place), table.column(place)
    if TYPE not in (field.metadata or {}):
        values, classes = outputs.take(column, ~missing) if missing.any() else column, None
    else:
        values, classes = _read_present(field, column)
    if outputs.row_count(values) + missing.sum() != len(table):
        raise DataError("a row has neither an answer nor an error, or both. Run this input again.")
    return Column(field.name, outputs.spread(values, missing) if missing.any() else values, classes)


def _read_present(field: Any, column: Any) -> tuple[Any, Any]:
    """The values that are not null, and their classes."""
    described, classes = _read_type(field.metadata[TYPE])
    array = _one_array(column.drop_null() if column.null_count else column)
    return from_array(array, described), classes


@lru_cache(maxsize=16)  # every batch of a job repeats its classes
def _read_type(text: bytes) -> tuple[Layout, Any]:
    described = json.loads(text)
    return described, layout.read_classes(described.pop("classes", None))


def _one_array(column: Any) -> Any:
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def _null_rows(column: Any) -> NDArray[np.bool_]:
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count > 0)
    return as_numpy(_one_array(column.is_null()))


def read_ids(table: Any) -> NDArray[Any] | None:
    for place in _places(table, ID):
        ids: NDArray[Any] = _decode(table, place, _null_rows(table.column(place))).values
        return ids
    return None


def read_errors(table: Any) -> dict[int, str]:
    """Row number -> why that row has no answer."""
    (place,) = _places(table, ERROR)
    column = table.column(place)
    if column.null_count == len(column):
        return {}
    texts, _ = _read_present(table.field(place), column)
    return dict(zip(np.flatnonzero(~_null_rows(column)).tolist(), texts.tolist(), strict=True))


def with_errors(table: Any, errors: Mapping[int, str]) -> Any:
    """The table with new texts for the same marked rows."""
    (place,) = _places(table, ERROR)
    failed = ~_null_rows(table.column(place))
    if sorted(errors) != np.flatnonzero(failed).tolist():
        raise ValueError("the errors are not those of the table's marked rows")
    return table.set_column(place, *_encode_errors(errors, failed))


def with_kept(table: Any, kept: Any) -> Any:
    """The table with these kept columns, in place of any that it has."""
    for place in reversed(_places(table, KEPT)):
        table = table.remove_column(place)
    metadata = {ROLE: KEPT}
    if not len(kept):  # an IPC stream without rows has no dictionaries
        metadata[CATEGORIES] = kept_columns.describe(kept)
    for place, field in enumerate(kept.schema, first := len(_places(table, ID))):
        table = table.add_column(place, field.with_metadata(metadata), kept.column(place - first))
    return table


def _read_kept(table: Any) -> Any:
    places = _places(table, KEPT)
    if not places:
        return None
    fields = [table.field(place) for place in places]
    if not len(table) and CATEGORIES in fields[0].metadata:
        return kept_columns.blank_table(fields[0].metadata[CATEGORIES].decode())
    schema = pa.schema([field.remove_metadata() for field in fields])
    return pa.Table.from_arrays([table.column(place) for place in places], schema=schema)
