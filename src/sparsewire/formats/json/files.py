"""JSON Lines files. Arrow reads a run of lines, unless one of them is not as the schema says."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from sparsewire.core.encoding import decode_text
from sparsewire.core.reading import check_width
from sparsewire.core.rows import Rows
from sparsewire.core.table import OBJECTS, Table
from sparsewire.core.takes import ColumnType, Takes
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa, pj
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.columns.matrix import find_matrix, table_as_rows
from sparsewire.formats.columns.roles import Partition, attach_sides, build_table
from sparsewire.formats.columns.schema import settle_schema
from sparsewire.formats.columns.selection import id_and_label, select_present
from sparsewire.formats.json import objects, tensors
from sparsewire.formats.read_plan import File, Head, ReadPlan
from sparsewire.formats.text.spans import find_line_ends, iter_lines

logger = logging.getLogger(__name__)

HEAD_BYTES = 1 << 20
MOST_HEADS = 8

_START = re.compile(r'\s*+(?:\{\s*+["}]|\[\s*+[-\d\[{"\]])')
# pandas.read_json makes dates of the numbers in such columns, if all are past the year 1970.
_DATE_NAME = re.compile(r"date|datetime|modified|timestamp.*|.*_at|.*_time", re.I)
_SECONDS_IN_1970 = 365 * 24 * 3600
_ONE_DOCUMENT = (
    "this is one JSON document, but a file must have a row on each line. "
    'From pandas, write it with to_json(orient="records", lines=True).'
)


def is_json(head: bytes) -> bool:
    return _START.match(decode_text(head[:1024])) is not None


def _read_head(files: Iterator[File], plan: ReadPlan) -> list[Any]:
    items: list[Any] = []
    size = 0
    for file in islice(files, MOST_HEADS):
        for text in iter_lines(file, plan.reading.encoding, HEAD_BYTES // 4):
            found = objects.parse_lines(text.data)
            if found and not items:
                _refuse_document(found[0], text.data)
            items += found
            if (size := size + len(text.data)) >= HEAD_BYTES:
                return items
    return items


def _refuse_document(first: Any, data: bytes) -> None:
    indented = re.match(rb"\s*+(?:[\[{]++\s*?\n|\[\s*+\{[^\n]*,\s*?\n)", data)
    if indented or (isinstance(first, list) and first and isinstance(first[0], dict | list | str)):
        raise DataError(_ONE_DOCUMENT)


def _holds_tensors(items: list[Any], takes: Takes) -> bool:
    return takes.kind in ("matrix", "table") and any(map(tensors.is_tensor, items))


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    items = _read_head(files, plan)
    if _holds_tensors(items, Takes()):
        return None
    return list({key: None for item in items if isinstance(item, dict) for key in item})


def settle(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    items, reading, takes = _read_head(files, plan), plan.reading, plan.takes or Takes()
    if items and all(isinstance(item, DataError) for item in items):
        raise DataError(f"its first lines are not JSON. {items[0].cause.capitalize()}")
    if not (reading.columns or reading.text_column) and _holds_tensors(items, takes):
        plan = replace(plan, takes=plan.takes and replace(takes, kind="matrix"))
        if not (id_and_label(reading) or reading.keep):
            return plan
        head = objects.survey_objects(items, plan.first_uri, reading, takes)
        return objects.with_stored_types(settle_schema(plan, [head]), head)
    head = objects.survey_objects(items, plan.first_uri, reading, takes)
    if plan.is_table:
        plan = replace(plan, reading=objects.choose_objects(reading, takes))
        settled = replace(settle_schema(plan, [head]), reading=reading)
        _warn_of_dates(items, settled)
        return objects.with_stored_types(settled, head)
    # Only which columns they are is asked here. Their types are judged as numbers below.
    untyped = Head(head.uri, pa.schema((name, pa.null()) for name in head.schema.names))
    return _settle_matrix(items, plan, list(reading.columns or find_matrix(plan, untyped)))


def _warn_of_dates(items: list[Any], plan: ReadPlan) -> None:
    """pandas writes dates as milliseconds, and takes them for dates again by their names alone."""
    told = (plan.takes or Takes()).types
    for field in plan.schema.features:
        if field.type == pa.int64() and field.name not in told and _DATE_NAME.fullmatch(field.name):
            cells = (item.get(field.name) for item in items if isinstance(item, dict))
            if min((cell for cell in cells if type(cell) is int), default=0) > _SECONDS_IN_1970:
                logger.warning(
                    "%s: column %r reaches the model as numbers. If it was fitted on dates, write "
                    'them as text, as to_json(date_format="iso") does, or use Parquet.',
                    plan.first_uri,
                    field.name,
                )


def _settle_matrix(items: list[Any], plan: ReadPlan, names: list[str]) -> ReadPlan:
    """A matrix is read as a table of floats, since fractions may follow the first rows."""
    numbers: dict[str, ColumnType] = dict.fromkeys(names, "number")
    takes = Takes("table", types=numbers)
    head = objects.survey_objects(items, plan.first_uri, plan.reading, takes)
    find_matrix(plan, head)
    as_table = replace(plan, reading=replace(plan.reading, columns=tuple(names)), takes=takes)
    plan = replace(plan, feature_names=tuple(names), schema=settle_schema(as_table, [head]).schema)
    return objects.with_stored_types(plan, head)


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    parser = _Parser(plan, file.partition)
    sides = None if plan.schema.stored is None else parser.parse_table
    for text in iter_lines(file, plan.reading.encoding):
        yield text.as_chunk(file.uri, parser, find_line_ends, sides)


@dataclass(frozen=True)
class _Parser:
    plan: ReadPlan
    partition: Partition

    def __call__(self, data: bytes) -> Rows | Table:
        plan = self.plan
        if plan.is_table:
            return self.parse_table(data)
        try:
            if plan.schema.features is not None:
                rows = table_as_rows(self.parse_table(data), plan.reading)
                check_width(rows.X.shape[1], plan.reading.n_features)
                return rows
            rows = tensors.decode_lines(data, plan.reading)
            if plan.schema.stored is None:
                return rows
            return attach_sides(rows, self.parse_table(data))
        except DataError as error:
            if error.record is None or error.offset is not None:
                raise
            starts = [line.start() for line in re.finditer(rb"(?m)^[^\S\n]*+\S", data)]
            raise DataError(error.cause, None, error.record, starts[error.record]) from None

    def parse_table(self, data: bytes) -> Table:
        if (columns := self._parse_in_bulk(data)) is not None:
            return build_table(self.plan, columns, self.partition)
        return objects.build_objects(objects.parse_lines(data), self.plan, self.partition)

    def _parse_in_bulk(self, data: bytes) -> Any:
        stored = self.plan.schema.stored
        # Arrow takes objects wherever they lie, so see first that each line starts with one.
        codes = np.frombuffer(data, np.uint8)
        later_starts = codes[np.flatnonzero(codes[:-1] == ord("\n")) + 1]
        tidy = data.startswith(b"{") and (later_starts == ord("{")).all()
        if not tidy or OBJECTS in stored.names or not stored.names:
            return None
        try:
            columns = pj.read_json(
                pa.BufferReader(data),
                pj.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pj.ParseOptions(stored, unexpected_field_behavior="ignore"),
            )
        except pa.ArrowException:
            return None
        whole = len(columns) == len(later_starts) + 1
        return columns if whole and not _has_respelled_key(data, columns) else None


def _has_respelled_key(data: bytes, columns: Any) -> bool:
    """Arrow matches keys exactly, and makes nulls of a column that this file spells another way."""
    named = zip(columns.column_names, columns.columns, strict=True)
    empty = {name for name, column in named if column.null_count == len(column)}
    # Most writers put every key on every line, so the first is tried alone.
    for lines in (data[: data.find(b"\n") + 1], data):
        if not empty:
            return False
        keys = set().union(*(item for item in objects.parse_lines(lines) if isinstance(item, dict)))
        empty -= keys
    return bool(select_present(empty, keys))
