"""The types of a CSV input's columns: the model's, or what pandas would make of the first rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from sparsewire.batch.names import folded, has_column
from sparsewire.batch.signature import MISSING_WORDS, Signature
from sparsewire.batch.table import with_gaps
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.casting import infer_integer_type, infer_time_type
from sparsewire.formats.columns.selection import chosen_columns, id_and_label
from sparsewire.formats.csv.layout import Layout, find_decimal_mark, is_word, name_columns
from sparsewire.formats.csv.parser import list_cells, parse_columns
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import BOOLEANS, CODE, parse_number, strip_cell, ungroup
from sparsewire.formats.read_plan import Head, ReadPlan

# What pandas.read_csv takes for a gap, and Hive's \N. In text, "?" is a value.
TEXT_GAPS = MISSING_WORDS - {"?"}

# Some rows of each of the first files: its rule, and the distinct cells of each column.
Heads = Sequence[tuple[RowRule, Sequence[set[str]]]]

_DIGITS = re.compile(r"[-.0-9]+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")


def sample_columns(rule: RowRule, data: bytes) -> list[set[str]]:
    """The distinct cells of each column, in the sound rows. Faults are left for the reader."""
    rule, texts = replace(rule, quiet=True), dict.fromkeys(range(len(rule.layout.names)), "string")
    try:
        rows = rule.tidy(data.rstrip(b"\r\n"))
    except DataError as error:
        rows = rule.tidy(data[: error.offset])
    columns = parse_columns(rows, rule.layout, texts, ".", ())
    cells = [set(list_cells(column.unique())) for column in columns.values()]
    if thousands := rule.plan.reading.thousands:
        return [{ungroup(cell, thousands) for cell in column} for column in cells]
    return cells


def list_guessed(plan: ReadPlan, names: Iterable[str]) -> set[str]:
    """The features, folded, whose types neither the model nor an option tells."""
    signature, reading = plan.signature or Signature(), plan.reading
    if signature.kind in ("matrix", "text"):
        return set()
    features = set(map(folded, chosen_columns(reading) or names))
    return features - set(map(folded, ["", *signature.types, *id_and_label(reading)]))


def find_text_gaps(plan: ReadPlan, field: Any) -> Collection[str]:
    """The cells that stand for a null in a column of text."""
    signature, features = plan.signature or Signature(), plan.schema.features
    if features is not None and (position := features.get_field_index(field.name)) >= 0:
        name = str(position) if signature.by_position else field.name
        if signature.kind == "text" or signature.types.get(name) == "text":
            return ()  # a vectorizer cannot take a null, and "null" is a word
        return TEXT_GAPS - set(signature.missing_words.get(name, ()))
    return ("",)


def has_blank_feature(plan: ReadPlan, heads: Heads) -> bool:
    """Whether a feature's type must be guessed, and these rows have no value to guess it from."""
    blank = list_guessed(plan, name_columns(heads[0][0].layout, plan))
    for rule, columns in heads:
        named = zip(name_columns(rule.layout, plan), columns, strict=True)
        blank -= {folded(name) for name, cells in named if not cells <= TEXT_GAPS}
    return bool(blank)


def keep_as_text(plan: ReadPlan, names: Sequence[str]) -> ReadPlan:
    """The plan with text as the type of each kept column that is in the file, not in its path."""
    if plan.schema.kept is None:
        return plan
    fields = [
        f.with_type(pa.string()) if has_column(f.name, names) else f for f in plan.schema.kept
    ]
    return replace(plan, schema=plan.schema._replace(kept=pa.schema(fields)))


def infer_head(plan: ReadPlan, heads: Heads) -> Head:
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
    signature, reading = plan.signature or Signature(), plan.reading
    roles = set(map(folded, id_and_label(reading)))
    told = {folded(name): kind for name, kind in signature.types.items()}
    texts = {reading.id_column, reading.text_column, reading.text_labels and reading.label_column}
    told |= {folded(name): "text" for name in texts if isinstance(name, str)}
    chosen = set(map(folded, chosen_columns(reading) or ()))
    guessed = list_guessed(plan, first_names)

    def infer(name: str) -> Any:
        key = folded(name)
        if key not in roles and (not plan.is_table or (chosen and key not in chosen)):
            return pa.field(name, pa.null())  # it is never read, or only kept
        if (
            told.get(key) == "number"
            and key not in roles
            and any(map(_DIGITS.fullmatch, cells[key]))
        ):
            return pa.field(name, pa.float64())  # one number shows that they are not booleans
        field = _infer_field(name, cells[key], codes=key in roles and key not in chosen)
        if key in guessed and field.type == pa.null() and any(cells.values()):
            return field.with_type(pa.float64())  # as pandas reads a column of gaps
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
