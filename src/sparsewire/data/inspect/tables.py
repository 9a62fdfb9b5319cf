"""Describing a table that is not a matrix: its columns, their types and gaps, its first rows."""

from __future__ import annotations

from collections import Counter
from typing import Any

from sparsewire.core.columns import name_type
from sparsewire.core.table import Table
from sparsewire.data.inspect.values import FIRST_BYTES, FIRST_ROWS, FIRST_VALUES, show_value
from sparsewire.formats.arrow import is_text, pa


class TableTally:
    def __init__(self, schema: Any) -> None:
        self.rows = 0
        self._schema = schema
        self._nulls: Counter[str] = Counter()
        self._sides: dict[str, str | None] = {"ids": None, "labels": None}
        self._first: list[dict[str, Any]] = []

    def add(self, table: Table) -> None:
        features = table.features
        self.rows += len(table)
        self._nulls.update({name: features[name].null_count for name in features.column_names})
        self._sides = {"ids": name_type(table.ids), "labels": name_type(table.labels)}
        first = features.slice(0, FIRST_ROWS - len(self._first))
        cells = {name: _show_cells(first[name]) for name in first.column_names}
        self._first += [{name: cells[name][row] for name in cells} for row in range(len(first))]

    def report(self) -> dict[str, Any]:
        columns = {
            field.name: {"type": _name_arrow_type(field.type), "nulls": self._nulls[field.name]}
            for field in self._schema
        }
        return {
            "kind": "table",
            "rows": self.rows,
            **self._sides,
            "columns": columns,
            "first_cells": self._first,
        }


def _name_arrow_type(kind: Any) -> str:
    if pa.types.is_dictionary(kind):
        return "category"
    return "text" if is_text(kind) else str(kind).replace("double", "float64")


def _show_cells(column: Any) -> list[Any]:
    try:
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.string())
        return list(map(_show_cell, column.to_pylist()))
    except (ValueError, OverflowError, pa.ArrowException):  # a year 20,000 within a list, say
        return ["?"] * len(column)


def _show_cell(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _show_cell(item) for key, item in list(value.items())[:FIRST_VALUES]}
    if isinstance(value, list | tuple):
        return list(map(_show_cell, value[:FIRST_VALUES]))
    if value is None or isinstance(value, bytes | int | float):
        return None if value is None else show_value(value)
    text = str(value)
    return text if len(text) <= FIRST_BYTES else f"{text[:FIRST_BYTES]}..."
