"""Whole CSV records to a Table: in bulk if they are tidy, and else cell by cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sparsewire.core.names import find_columns, folded
from sparsewire.core.table import Table
from sparsewire.core.takes import MISSING_WORDS, Takes
from sparsewire.formats.arrow import is_number, is_text, pa, pc
from sparsewire.formats.columns.roles import Partition, add_errors, build_table, find_used
from sparsewire.formats.csv.bulk import parse_with_arrow
from sparsewire.formats.csv.layout import (
    find_decimal_mark,
    name_columns,
)
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import strip_cell
from sparsewire.formats.csv.types import TEXT_GAPS
from sparsewire.formats.read_plan import TableSchema
from sparsewire.formats.text.lines import ENCODING_REMEDY


def read_ids(rule: RowRule, partition: Partition, data: bytes) -> Table:
    """The id of a matrix's bad row, for an input that has no schema of its own."""
    name = rule.plan.reading.id_column
    ids = None if name is None else pa.schema([(name, pa.string())])
    plan = replace(rule.plan, schema=TableSchema(id=ids))
    return TableParser(replace(rule, plan=plan), partition)(data)


@dataclass(frozen=True)
class TableParser:
    """Parses one file's records. For a matrix, the Table has only the ids, labels and kept."""

    rule: RowRule
    partition: Partition

    def __call__(self, data: bytes) -> Table:
        columns = self._parse_in_bulk(data)
        return self._parse_by_cell(data) if columns is None else self._cast_columns(columns)

    def check(self) -> None:
        """Refuse a file that lacks a column, before any of its rows."""
        self.build({at: [] for at in self.types}, 0)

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
        kinds = {at: {field.type for field in fields} for at, fields in self._fields.items()}
        return {at: one.pop() if len(one) == 1 else pa.string() for at, one in kinds.items()}

    @cached_property
    def _decimal(self) -> str:
        plan = self.rule.plan
        told = plan.takes.types if plan.takes else {}
        numbers = [at for at, fields in self._fields.items() if is_number(fields[0].type)]
        sure = [at for at in numbers if self._fields[at][0].name in told]
        return plan.reading.decimal or find_decimal_mark(self.rule.layout, sure, numbers)

    def _parse_in_bulk(self, data: bytes) -> Any:
        """In the columns' types, or else as text, which is then cast."""
        if not self.rule.suits_bulk(data):
            return None
        typed = self.types or {0: pa.string()}  # given no column, pyarrow would convert them all
        texts = dict.fromkeys(typed, pa.string())
        for types in [typed] if typed == texts else [typed, texts]:
            table = parse_with_arrow(data, self.rule.layout, types, self._decimal, MISSING_WORDS)
            if table is not None:
                return None if self._may_hold_other_lines(table) else table
        return None

    def _may_hold_other_lines(self, table: Any) -> bool:
        """Whether some record may be a second header, or have only empty cells."""
        layout = self.rule.layout
        if layout.header and all(map(is_text, table.schema.types)):
            column = table.column(table.num_columns - 1)
            short = column.filter(pc.less(pc.binary_length(column), self._longest_name))
            if pc.any(
                pc.is_in(pc.utf8_lower(pc.ascii_trim_whitespace(short)), self._header_cells)
            ).as_py():
                return True
        if self.rule.plan.reading.id_column is None:
            return False
        empty = [
            pc.equal(pc.binary_length(column), 0) if is_text(column.type) else column.is_null()
            for column in table.columns
        ]
        return all(pc.any(column).as_py() for column in empty)

    @cached_property
    def _longest_name(self) -> int:
        return max(len(cell.encode()) for cell in self.rule.layout.header) + 10

    @cached_property
    def _header_cells(self) -> Any:
        names = [strip_cell(cell).lower() for cell in self.rule.layout.header]
        return pa.array([name for name in names if name], pa.string())

    def _parse_by_cell(self, data: bytes) -> Table:
        cells: dict[int, list[str | None]] = {at: [] for at in self.types}
        errors, count = {}, 0
        for count, (_, row) in enumerate(self.rule.iter_rows(data), 1):
            if fault := self.rule.describe_width(row):
                errors[count - 1], row = fault, row[:1]  # the others may have shifted
            for at, column in cells.items():
                column.append(row[at] if at < len(row) else None)
        return add_errors(self.build(cells, count), errors)

    def build(self, cells: Mapping[int, Sequence[str | None]], count: int) -> Table:
        columns = {str(at): _as_strings(cells[at]) for at in self.types}
        table = self._cast_columns(pa.table(columns or {"": pa.nulls(count)}))
        for row, cause in table.errors.items():
            if "UTF-8" in cause:
                table.errors[row] = cause.replace("Correct it.", ENCODING_REMEDY)
        return table

    def _cast_columns(self, parsed: Any) -> Table:
        columns = [self._clean_cells(parsed.column(str(at)), at) for at in self.types]
        names = [self._names[at] for at in self.types]
        # The other names are there for messages, and so that the file's own column wins.
        others = [name for at, name in enumerate(self._names) if at not in self.types]
        if not self._lacks_columns:
            others = others[: not names]
        columns += [pa.nulls(len(parsed))] * len(others)
        table = pa.Table.from_arrays(columns, [*names, *others])
        return build_table(self.rule.plan, table, self.partition)

    @cached_property
    def _lacks_columns(self) -> bool:
        wanted = sum(len(schema or ()) for schema in self.rule.plan.schema)
        return wanted > sum(map(len, self._fields.values()))

    def _clean_cells(self, column: Any, at: int) -> Any:
        """Cells with null for each gap, and spelled as Arrow reads them."""
        if not is_text(column.type):
            return column
        field = self._fields[at][0]
        if not is_text(field.type):
            column = _strip_cells(column)
            if is_number(field.type) and _is_valid(column):
                column = pc.replace_substring(column, "\N{MINUS SIGN}", "-")
                column = _with_nulls(column, MISSING_WORDS)
                if self._decimal == ",":  # a point is then no decimal mark, and must not parse
                    column = pc.replace_substring(pc.replace_substring(column, ".", "'"), ",", ".")
            return _with_nulls(column, MISSING_WORDS)
        if self._is_padded:
            column = (
                _strip_cells(column)
                if self.rule.layout.syntax.quote == '"'
                else pc.ascii_trim_whitespace(column)
            )
        return _with_nulls(column, self._find_text_gaps(field))

    @cached_property
    def _is_padded(self) -> bool:
        """Whether to strip cells. Not for a model whose names show that it saw the spaces too."""
        names = (self.rule.plan.takes or Takes()).columns or ()
        return self.rule.layout.padded and all(name == name.strip() for name in names)

    def _find_text_gaps(self, field: Any) -> Iterable[str]:
        plan = self.rule.plan
        takes, features = plan.takes or Takes(), plan.schema.features
        if features is not None and (position := features.get_field_index(field.name)) >= 0:
            name = str(position) if takes.by_position else field.name
            if takes.kind == "text" or takes.types.get(name) == "text":
                return ()  # a vectorizer cannot take a null, and "null" is a word
            return TEXT_GAPS - set(takes.missing_words.get(name, ()))
        return () if field.name == plan.reading.id_column else ("",)


def _as_strings(cells: Sequence[str | None]) -> Any:
    """Bytes that are not UTF-8 go in as they are, and spoil their own row when it is cast."""
    raw = [None if cell is None else cell.encode("utf-8", "surrogateescape") for cell in cells]
    return pa.array(raw, pa.binary()).view(pa.string())


def _is_valid(column: Any) -> bool:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _strip_cells(column: Any) -> Any:
    """As `syntax.strip_cell`. A quote that came after a space did not open a quoted cell."""
    trimmed = pc.ascii_trim_whitespace(column)
    late = pc.and_(pc.starts_with(trimmed, '"'), pc.starts_with(column, " "))
    if not pc.any(late).as_py():
        return trimmed
    return pc.if_else(late, pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)


def _with_nulls(column: Any, gaps: Iterable[str]) -> Any:
    found = pc.is_in(column, pa.array(gaps, pa.string())) if gaps else None
    return pc.if_else(found, None, column) if gaps and pc.any(found).as_py() else column
