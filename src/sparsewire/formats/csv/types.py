"""The types of a CSV input's columns: the model's, or what pandas would make of the first rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sparsewire.core.names import folded
from sparsewire.core.table import with_gaps
from sparsewire.core.takes import MISSING_WORDS, Takes
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.casting import infer_integer_type, infer_time_type
from sparsewire.formats.columns.selection import chosen_columns, id_and_label
from sparsewire.formats.csv.layout import Layout, find_decimal_mark, is_word, name_columns
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import BOOLEANS, CODE, parse_number, strip_cell
from sparsewire.formats.read_plan import Head, ReadPlan

# What pandas.read_csv takes for a gap, and Hive's \N. In text, "?" is a value.
TEXT_GAPS = MISSING_WORDS - {"?"}

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")


def infer_head(plan: ReadPlan, heads: Iterable[tuple[RowRule, Sequence[set[str]]]]) -> Head:
    """The first file's columns, with the types that the first rows of the first files show."""
    cells: dict[str, set[str]] = {}
    for rule, columns in heads:
        layout, names = rule.layout, name_columns(rule.layout, rule.plan)
        if not cells:
            uri, first_names = rule.uri, names
        unsure = [at for at in range(len(names)) if not any(map(is_word, layout.sample_column(at)))]
        decimal = plan.reading.decimal or _decimal_or_point(layout, unsure)
        with_commas = set(unsure if decimal == "," else ())
        for at, (name, column) in enumerate(zip(names, columns, strict=True)):
            if at in with_commas:
                column = {cell.replace(",", ".") for cell in column}
            cells.setdefault(folded(name), set()).update(column)
    takes, reading = plan.takes or Takes(), plan.reading
    roles = set(map(folded, id_and_label(reading)))
    sides = roles | set(map(folded, reading.keep or ()))
    told = {folded(name): kind for name, kind in takes.types.items()}
    texts = {reading.id_column, reading.text_column, reading.text_labels and reading.label_column}
    told |= {folded(name): "text" for name in texts if isinstance(name, str)}
    chosen = set(map(folded, chosen_columns(reading) or ()))
    takes_all = not chosen and takes.kind == "table"

    def infer(name: str) -> Any:
        key = folded(name)
        if key not in sides and chosen and (key not in chosen or not plan.is_table):
            return pa.field(name, pa.null())  # it is never read
        # To keep a column must not change what the model is given.
        is_feature = key in chosen or (takes_all and key not in roles)
        field = _infer_field(name, cells[key], codes=key in sides and not is_feature)
        if told.get(key) == "timestamp":
            return field.with_type(infer_time_type(map(strip_cell, cells[key])))
        return field.with_type(pa.string()) if told.get(key) in ("text", "category") else field

    return Head(uri, pa.schema(map(infer, first_names)), spare=("",))


def _decimal_or_point(layout: Layout, unsure: list[int]) -> str:
    try:
        return find_decimal_mark(layout, [], unsure)
    except DataError:
        return ","  # either way they are numbers; the parser asks, if the column is used


def _infer_field(name: str, cells: Collection[str], *, codes: bool) -> Any:
    """With `codes`, digits such as 007 or +4930 are text, where pandas would make numbers."""
    spelled = set(map(strip_cell, cells))
    values = spelled - TEXT_GAPS
    field = pa.field(name, _infer_type(values, codes))
    return with_gaps(field) if len(values) < len(spelled) else field


def _infer_type(values: set[str], codes: bool) -> Any:
    if not values:
        return pa.null()
    if all(value.lower() in BOOLEANS for value in values):
        return pa.bool_()
    if any(parse_number(value, ".") is None or value.lower() in BOOLEANS for value in values):
        return pa.string()
    if codes and any(CODE.fullmatch(value) or value[0] == "+" for value in values):
        return pa.string()
    if not all(map(_INTEGER.fullmatch, values)):
        return pa.float64()
    integers = list(map(int, values))
    return infer_integer_type(min(integers), max(integers)) or pa.string()
