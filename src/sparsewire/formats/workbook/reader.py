"""Workbooks: the table on one sheet of each. Its header is found as in CSV."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sparsewire.batch.names import folded
from sparsewire.batch.signature import MISSING_WORDS
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_text, pa, pc
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk
from sparsewire.formats.columns.casting import cast_cells
from sparsewire.formats.columns.reader import ColumnChunk, find_needed, infer_from_heads
from sparsewire.formats.columns.regrouping import regroup
from sparsewire.formats.csv.tables import with_nulls
from sparsewire.formats.csv.types import find_text_gaps
from sparsewire.formats.read_plan import File, Head, ReadPlan
from sparsewire.formats.workbook.sheet import CODES, NUMBERS, Sheet, read_sheet

_ROW = "__row__"  # a further column, so that a row keeps its number however a chunk is cut


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str]:
    return list(read_sheet(next(files), plan, typed=False).schema.names)


def infer(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    """Every cell of every file has a say in the types."""
    heads = [_as_head(read_sheet(file, plan), file, plan) for file in files]
    fields = [field for head in heads for field in head.schema]
    texts = {folded(field.name) for field in fields if is_text(field.type)}
    codes = {folded(field.name) for field in fields if CODES in field.metadata}
    texts |= codes & {folded(plan.reading.id_column or "")}
    heads = [head._replace(schema=_with_text(head.schema, texts)) for head in heads]
    try:
        plan = infer_from_heads(heads, plan, typed=False)
    except DataError as error:
        raise error.within(error.source or heads[0].uri) from None
    # A vectorizer gets "" for an empty cell, which is no number.
    codes |= {folded(f.name) for f in plan.schema.features or () if not find_text_gaps(plan, f)}
    kept = plan.schema.kept
    return replace(plan, schema=plan.schema._replace(kept=kept and _with_text(kept, codes)))


def _with_text(schema: Any, names: set[str]) -> Any:
    return pa.schema(f.with_type(pa.string()) if folded(f.name) in names else f for f in schema)


def _as_head(sheet: Sheet, file: File, plan: ReadPlan) -> Head:
    """In a matrix, a word among numbers makes one bad row, and not a column of text."""
    reading = plan.reading
    roles = {folded(name or "") for name in (reading.id_column, reading.label_column)}
    roles |= set(map(folded, reading.keep or ())) - set(map(folded, reading.columns or ()))

    def as_field(field: Any) -> Any:
        is_mixed = is_text(field.type) and NUMBERS in field.metadata
        in_matrix = not plan.is_table and folded(field.name) not in roles
        return field.with_type(pa.float64()) if is_mixed and in_matrix else field

    return Head(file.uri, pa.schema(map(as_field, sheet.schema)), sheet.spare)


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    sheet = read_sheet(file, plan)
    numbers, used = find_needed(plan, _as_head(sheet, file, plan))
    # A feature comes last, so that its type holds where a column has two roles.
    roles = (plan.schema.kept, plan.schema.label, plan.schema.id, plan.schema.features)
    planned = {folded(field.name): field for schema in roles for field in schema or ()}
    columns = {_ROW: pa.array(sheet.rows)}
    for at, name in enumerate(sheet.schema.names):
        if name in used:
            column, field = sheet.texts[at].fill_null(""), planned.get(folded(name))
            if field is not None and is_text(field.type) and name not in numbers:
                columns[name] = with_nulls(column, find_text_gaps(plan, field))
                continue
            columns[name] = with_nulls(pc.utf8_trim_whitespace(column), MISSING_WORDS)
            if name in numbers and not is_text(kind := sheet.schema.types[at]):
                columns[name] = cast_cells(columns[name], kind)[0]
    table, done = pa.table(columns), 0
    for part in regroup([table], table.schema, CHUNK_BYTES):
        yield _SheetChunk(part, plan, file.uri, done, numbers, file.partition)
        done += len(part)


class _SheetChunk(ColumnChunk):
    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        if error.record is not None:
            cause = f"row {self.columns[_ROW][error.record].as_py():,} of the sheet: {error.cause}"
            error = DataError(cause, None, error.record)
        return super().place(error, rows_before)
