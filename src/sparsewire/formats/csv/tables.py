"""Whole CSV records to a Table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sparsewire.batch.batch import B, insert_bad_rows
from sparsewire.batch.names import find_columns, folded
from sparsewire.batch.signature import MISSING_WORDS, Signature
from sparsewire.batch.table import Table
from sparsewire.formats.arrow import is_number, is_text, pa, pc
from sparsewire.formats.chunks import MOVE_REMEDY
from sparsewire.formats.columns.casting import cast_cells, describe_misfit, has_fixed_offset
from sparsewire.formats.columns.roles import Partition, add_errors, build_table, find_used
from sparsewire.formats.csv.layout import find_decimal_mark, name_columns
from sparsewire.formats.csv.parser import parse_columns
from sparsewire.formats.csv.rows import RowRule, Tidy
from sparsewire.formats.csv.syntax import MINUS, grouped_pattern
from sparsewire.formats.csv.types import find_text_gaps, list_guessed
from sparsewire.formats.read_plan import TableSchema
from sparsewire.formats.text.lines import ENCODING_REMEDY

_NUMBER_REMEDY = "If it has other marks, give thousands= (--thousands) or decimal= (--decimal)."
_GUESS_REMEDY = f"If the column is text, {MOVE_REMEDY}"


@dataclass(frozen=True)
class TableParser:
    """Parses one file's records. For a matrix, the Table has only the ids, labels and kept."""

    rule: RowRule
    partition: Partition

    def __call__(self, data: bytes) -> Table:
        rows = self.rule.tidy(data)
        columns = parse_columns(rows, self.rule.layout, self.types, self._decimal, MISSING_WORDS)
        return self.insert_ragged_rows(self._build(columns, rows.n_rows), rows)

    def check(self) -> None:
        """Refuse a file that lacks a column, before any of its rows."""
        empty = pa.Table.from_arrays([pa.nulls(0)] * len(self._names), self._names)
        build_table(self.rule.plan, empty, self.partition)

    def build_from_cells(self, cells: Mapping[int, Sequence[str]], count: int) -> Table:
        """The columns that `cells` lacks are null."""
        return self._build({at: _as_strings(cells[at]) for at in self.types if at in cells}, count)

    def insert_ragged_rows(self, batch: B, rows: Tidy) -> B:
        """Put the rows of the wrong width in their places, with what their first cells tell."""
        if not rows.errors:
            return batch
        known = self.build_from_cells({0: rows.first_cells}, len(rows.errors))
        ids = None if known.ids is None else known.ids.tolist()
        return insert_bad_rows(batch, rows.errors, ids, known.kept)

    @cached_property
    def _names(self) -> list[str]:
        return name_columns(self.rule.layout, self.rule.plan)

    @cached_property
    def _fields(self) -> dict[int, list[Any]]:
        """For each column that is used, a field for each of its roles. A feature's is first."""
        plan = self.rule.plan
        fields: dict[int, list[Any]] = {at: [] for at in find_used(plan, self._names)}
        present = {folded(self._names[at]) for at in fields}
        for schema in plan.schema:
            found = [field for field in schema or () if folded(field.name) in present]
            places = find_columns([field.name for field in found], self._names)
            for at, field in zip(places, found, strict=True):
                fields[at].append(field)
        return fields

    @cached_property
    def types(self) -> dict[int, Any]:
        """What pyarrow can convert each column to at once, which is text if its roles differ."""
        date_format = self.rule.plan.reading.date_format
        kinds = {at: {field.type for field in fields} for at, fields in self._fields.items()}
        types = {at: one.pop() if len(one) == 1 else pa.string() for at, one in kinds.items()}
        # pyarrow knows no `date_format`, and would move every time to the column's offset.
        for at, kind in types.items():
            if pa.types.is_timestamp(kind) and (date_format or has_fixed_offset(kind)):
                types[at] = pa.string()
        return types

    @cached_property
    def _decimal(self) -> str:
        plan = self.rule.plan
        told = plan.signature.types if plan.signature else {}
        sure = [at for at in self.numbers if self._fields[at][0].name in told]
        return plan.reading.decimal or find_decimal_mark(self.rule.layout, sure, self.numbers)

    @cached_property
    def numbers(self) -> list[int]:
        """The columns that are read as numbers."""
        return [at for at, fields in self._fields.items() if is_number(fields[0].type)]

    def _build(self, parsed: Mapping[int, Any], count: int) -> Table:
        """Features and labels come from cleaned cells; ids and kept columns from their own text."""
        plan, nulls = self.rule.plan, pa.nulls(count)
        cells = {at: self._unpad(parsed.get(at, nulls)) for at in self.types}

        def build(schema: TableSchema, columns: Mapping[int, Any]) -> Table:
            # Without any column, Arrow would lose count of the rows.
            names = [self._names[at] for at in columns] or [""]
            named = pa.Table.from_arrays(list(columns.values()) or [nulls], names)
            return build_table(replace(plan, schema=schema), named, self.partition)

        cleaned = {at: self._clean_cells(column, at) for at, column in cells.items()}
        features = self._widen_features(cleaned)
        table = build(TableSchema(features, label=plan.schema.label), cleaned)
        if plan.schema.id is not None:
            ids = build(TableSchema(id=plan.schema.id), self._select(cells, plan.schema.id))
            table = add_errors(replace(table, ids=ids.ids), ids.errors | table.errors)
        if plan.schema.kept is not None:
            texts = self._select(cells, plan.schema.kept)
            texts = {at: with_nulls(column, ("",)) for at, column in texts.items()}
            kept = build(TableSchema(kept=plan.schema.kept), texts)
            table = add_errors(replace(table, kept=kept.kept), kept.errors | table.errors)
        for row, cause in table.errors.items():
            table.errors[row] = self._causes.get(cause, cause)
        return table

    def _select(self, cells: Mapping[int, Any], schema: Any) -> dict[int, Any]:
        wanted = set(map(folded, schema.names))
        return {at: column for at, column in cells.items() if folded(self._names[at]) in wanted}

    @cached_property
    def _guessed(self) -> dict[int, Any]:
        """The features whose types come from the first rows, by their places in the file."""
        guessed = list_guessed(self.rule.plan, self._names)
        first = {at: fields[0] for at, fields in self._fields.items()}
        return {at: field for at, field in first.items() if folded(field.name) in guessed}

    def _widen_features(self, columns: Mapping[int, Any]) -> Any:
        """The features' schema, with floats where these rows have fractions among integers."""
        features = self.rule.plan.schema.features
        for at, field in self._guessed.items():
            if pa.types.is_integer(field.type) and is_text(columns[at].type):
                misfits = columns[at].take(
                    pa.array(cast_cells(columns[at], field.type)[1], "int64")
                )
                fractions = misfits.filter(pc.match_substring_regex(misfits, r"[.eEfF]"))
                if len(cast_cells(fractions, pa.float64())[1]) < len(fractions):
                    position = features.get_field_index(field.name)
                    features = features.set(position, field.with_type(pa.float64()))
        return features

    @cached_property
    def _causes(self) -> dict[str, str]:
        """For each cause that `build_table` may give, the same with CSV's own way out."""
        causes = {}
        for at, fields in self._fields.items():
            for field in fields:
                remedies = [ENCODING_REMEDY] if is_text(field.type) else ["Correct it."]
                if is_number(field.type) and field.type != pa.bool_():
                    remedies.append(_NUMBER_REMEDY)
                if at in self._guessed and not is_text(field.type):
                    remedies.append(_GUESS_REMEDY)
                for kind in (field.type, *[pa.float64()] * pa.types.is_integer(field.type)):
                    cause = describe_misfit(field.name, kind)
                    causes[cause] = cause.replace("Correct it.", " ".join(remedies))
        return causes

    def _unpad(self, column: Any) -> Any:
        if not (self._is_padded and is_text(column.type)):
            return column
        quoted = self.rule.layout.syntax.quote == '"'
        return _strip_cells(column) if quoted else pc.ascii_trim_whitespace(column)

    def _clean_cells(self, column: Any, at: int) -> Any:
        """Cells with null for each gap, and spelled as Arrow reads them."""
        if not is_text(column.type):
            return column
        field = self._fields[at][0]
        if is_text(field.type):
            return with_nulls(column, find_text_gaps(self.rule.plan, field))
        column = with_nulls(_strip_cells(column), MISSING_WORDS)
        if field.type == pa.bool_() and at in self._guessed:  # pandas takes no 1 for True
            return pc.replace_substring_regex(column, "^[01]$", "?")
        if not is_number(field.type):
            return column
        if thousands := self.rule.plan.reading.thousands:
            grouped = pc.match_substring_regex(column, grouped_pattern(thousands))
            column = pc.if_else(grouped, pc.replace_substring(column, thousands, ""), column)
        column = pc.replace_substring(column, MINUS, "-")
        if self._decimal == ",":  # a point is then no decimal mark, and must not parse
            column = pc.replace_substring(pc.replace_substring(column, ".", "'"), ",", ".")
        return column

    @cached_property
    def _is_padded(self) -> bool:
        """Whether to strip cells. Not for a model whose names show that it saw the spaces too."""
        names = (self.rule.plan.signature or Signature()).columns or ()
        return self.rule.layout.padded and all(name == name.strip() for name in names)


def _as_strings(cells: Sequence[str]) -> Any:
    """Bytes that are not UTF-8 go in as they are, and make a bad row when they are cast."""
    raw = [cell.encode("utf-8", "surrogateescape") for cell in cells]
    return pa.array(raw, pa.binary()).view(pa.string())


def _strip_cells(column: Any) -> Any:
    """As `syntax.strip_cell`. A quote that came after a space did not open a quoted cell."""
    trimmed = pc.ascii_trim_whitespace(column)
    late = pc.and_(pc.starts_with(trimmed, '"'), pc.starts_with(column, " "))
    if not pc.any(late).as_py():
        return trimmed
    return pc.if_else(late, pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)


def with_nulls(column: Any, gaps: Iterable[str]) -> Any:
    if not (gaps and is_text(column.type)):
        return column
    found = pc.is_in(column, pa.array(gaps, pa.string()))
    return pc.if_else(found, None, column) if pc.any(found).as_py() else column
