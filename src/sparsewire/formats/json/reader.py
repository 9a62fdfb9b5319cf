"""JSON Lines files. Arrow reads a run of lines, unless one of them is not as the schema says."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from sparsewire.batch.names import folded
from sparsewire.batch.reading import check_width
from sparsewire.batch.rows import Rows
from sparsewire.batch.series import note_of
from sparsewire.batch.signature import ColumnType, Signature
from sparsewire.batch.table import OBJECTS, Table
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_text, pa, pc, pj
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.columns.matrix import find_matrix, table_as_rows
from sparsewire.formats.columns.roles import Partition, attach_sides, build_table
from sparsewire.formats.columns.schema import infer_schema
from sparsewire.formats.columns.selection import chosen_columns, id_and_label, select_present
from sparsewire.formats.encoding import decode_text
from sparsewire.formats.json import objects, tensors
from sparsewire.formats.read_plan import File, Head, ReadPlan
from sparsewire.formats.text.spans import find_line_ends, iter_lines

HEAD_BYTES = 1 << 20
MOST_HEADS = 8  # files in a store, where each costs a request
# How far to look for a named key that the head lacks, and for values that need a wider type.
# Beyond that the first is refused, and the second is a bad row.
KEY_SEARCH_BYTES = 256 << 20
TYPE_SEARCH_BYTES = 64 << 20

_START = re.compile(r'\s*+(?:\{\s*+["}]|\[\s*+[-\d\[{"\]])')
# pandas.read_json makes dates of the numbers in such columns, if all are past the year 1970.
_DATE_NAME = re.compile(r"date|datetime|modified|timestamp.*|.*_at|.*_time", re.I)
_KEYS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SECONDS_IN_1970 = 365 * 24 * 3600
_ONE_DOCUMENT = (
    "this is one JSON document. The files must each have a row on each line, or each be one "
    'array of rows. From pandas, write it with to_json(orient="records").'
)


def is_json(head: bytes) -> bool:
    return _START.match(decode_text(head[:1024])) is not None


def _sample_rows(files: Iterator[File], plan: ReadPlan) -> list[Any]:
    """The first rows, and the later ones that could change the type of a column in use."""
    items: list[Any] = []
    size, remote, doubts = 0, "://" in plan.first_uri, None
    shapes: set[Any] = set()
    for number, file in enumerate(files):
        for text in iter_lines(file, plan.reading.encoding, HEAD_BYTES // 4):
            if size < HEAD_BYTES and not (remote and number >= MOST_HEADS):
                found = objects.parse_lines(text.data)
                if found and not items:
                    _refuse_document(found[0], text.data)
                items += found
            else:
                absent, narrow = doubts = doubts or _find_doubts(items, plan)
                if not (
                    size < KEY_SEARCH_BYTES
                    if absent
                    else narrow and not remote and size < TYPE_SEARCH_BYTES
                ):
                    return items
                if absent or _read_with_arrow(text.data, pa.schema(narrow), plan) is None:
                    keys = absent | {folded(field.name) for field in narrow}
                    if found := _select_new_shapes(objects.parse_lines(text.data), keys, shapes):
                        items, doubts = items + found, None
            size += len(text.data)
    return items


def _find_doubts(items: list[Any], plan: ReadPlan) -> tuple[set[str], list[Any]]:
    """The named keys that these rows lack, and the fields whose type later rows could widen."""
    reading, signature = plan.reading, plan.signature or Signature()
    kept = set(map(folded, reading.keep or ()))
    named = kept | set(map(folded, id_and_label(reading)))
    takes_all = False
    if not (signature.kind == "dicts" or _holds_tensors(items, signature)):
        chosen = chosen_columns(reading) or signature.columns
        named |= set(map(folded, chosen or ()))
        takes_all = not chosen and signature.kind == "table"
    if not (named or takes_all):
        return set(), []
    head = objects.survey_objects(items, "", reading, signature).schema
    filled = {
        key for item in items if isinstance(item, dict) for key in item if item[key] is not None
    }
    told, narrow = set(map(folded, signature.types)), []
    for field in head:
        name = folded(field.name)
        is_open = plan.is_table and name not in told and (takes_all or name in named)
        if field.name not in filled and (is_open or name in kept):
            narrow.append(pa.field(field.name, pa.null()))
        elif (name in kept and not is_text(field.type)) or (
            is_open and field.type == pa.int64() and field.name not in id_and_label(reading)
        ):
            narrow.append(field)
    spelled = [*head.names, *plan.partitions]
    spelled += [name.replace(" ", "_") for name in spelled if signature.underscores]
    return named - set(map(folded, spelled)), narrow


def _select_new_shapes(items: list[Any], keys: set[str], shapes: set[Any]) -> list[Any]:
    """The rows in which one of these keys has a kind of value that is not yet in `shapes`."""
    rows = [item for item in items if isinstance(item, dict)]
    spelled = [key for key in set().union(*rows) if folded(key) in keys]
    found = []
    for row in rows:
        if new := {(key, _find_shape(row[key])) for key in spelled if key in row} - shapes:
            shapes |= new
            found.append(row)
    return found


def _find_shape(value: Any, depth: int = 32) -> Any:
    """All that a value's type depends on."""
    if isinstance(value, dict) and depth:
        return frozenset((key, _find_shape(each, depth - 1)) for key, each in value.items())
    if isinstance(value, list) and depth:
        return list, frozenset(_find_shape(each, depth - 1) for each in value)
    return (value < 0, abs(value) > 2**53, value >= 2**63) if type(value) is int else type(value)


def _refuse_document(first: Any, data: bytes) -> None:
    indented = re.match(rb"\s*+(?:[\[{]++\s*?\n|\[\s*+\{[^\n]*,\s*?\n)", data)
    rows = isinstance(first, list) and first and isinstance(first[0], dict | list | str)
    if indented or rows or (_is_frame(first) and b"\n" not in data.strip()):
        raise DataError(_ONE_DOCUMENT)


def _is_frame(row: Any) -> bool:
    """Whether it is columns of numbered cells, as pandas' `to_json` writes by default."""
    columns = row.values() if isinstance(row, dict) else ()
    numbered = (isinstance(each, dict) and each and all(map(str.isdigit, each)) for each in columns)
    return len(columns) > 1 and all(numbered)


def _holds_tensors(items: list[Any], signature: Signature) -> bool:
    return signature.kind in ("matrix", "table") and any(map(tensors.is_tensor, items))


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    items = _sample_rows(files, plan)
    if _holds_tensors(items, Signature()):
        return None
    return list({key: None for item in items if isinstance(item, dict) for key in item})


def infer(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    items, reading, signature = (
        _sample_rows(files, plan),
        plan.reading,
        plan.signature or Signature(),
    )
    if items and all(isinstance(item, DataError) for item in items):
        raise DataError(f"its first lines are not JSON Lines: {items[0].cause}")
    if not (reading.columns or reading.text_column) and _holds_tensors(items, signature):
        plan = replace(plan, signature=plan.signature and replace(signature, kind="matrix"))
        if not (id_and_label(reading) or reading.keep):
            return plan
        head = objects.survey_objects(items, plan.first_uri, reading, signature)
        return objects.with_stored_types(infer_schema(plan, [head]), head)
    head = objects.survey_objects(items, plan.first_uri, reading, signature)
    if plan.is_table:
        plan = replace(plan, reading=objects.choose_objects(reading, signature))
        inferred = replace(infer_schema(plan, [head]), reading=reading)
        _refuse_numbers_like_dates(items, inferred)
        return objects.with_stored_types(inferred, head)
    # Only which columns they are is asked here. Their types are judged as numbers below.
    untyped = Head(head.uri, pa.schema((name, pa.null()) for name in head.schema.names))
    return _infer_matrix(items, plan, list(reading.columns or find_matrix(plan, untyped)))


def _refuse_numbers_like_dates(items: list[Any], plan: ReadPlan) -> None:
    """pandas writes dates as milliseconds, and takes them for dates again by their names alone."""
    signature = plan.signature or Signature()
    told = signature.types
    if signature.any_cell:
        return
    for field in plan.schema.features:
        if field.type == pa.int64() and field.name not in told and _DATE_NAME.fullmatch(field.name):
            cells = (item.get(field.name) for item in items if isinstance(item, dict))
            if min((cell for cell in cells if type(cell) is int), default=0) > _SECONDS_IN_1970:
                raise DataError(
                    f"column {field.name!r} could be numbers, or dates as pandas writes them, and "
                    "the model does not tell which it takes. Write dates as text, as "
                    'to_json(date_format="iso") does. Parquet can hold either.'
                )


def _infer_matrix(items: list[Any], plan: ReadPlan, names: list[str]) -> ReadPlan:
    """A matrix is read as a table of floats, since fractions may follow the first rows."""
    numbers: dict[str, ColumnType] = dict.fromkeys(names, "number")
    signature = Signature("table", types=numbers)
    head = objects.survey_objects(items, plan.first_uri, plan.reading, signature)
    find_matrix(plan, head)
    as_table = replace(
        plan, reading=replace(plan.reading, columns=tuple(names)), signature=signature
    )
    plan = replace(plan, feature_names=tuple(names), schema=infer_schema(as_table, [head]).schema)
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
                check_width(len(plan.schema.features), plan.reading.n_features)
                return rows
            rows = tensors.decode_lines(data, plan.reading, mark=True)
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
        if OBJECTS in stored.names or not stored.names:
            return None
        if objects.takes_every_key(self.plan):
            return _read_with_arrow(data, stored, self.plan, other_keys="error")
        columns = _read_with_arrow(data, stored, self.plan)
        return None if columns is None or _has_respelled_key(data, columns) else columns


def _read_with_arrow(data: bytes, schema: Any, plan: ReadPlan, other_keys: str = "ignore") -> Any:
    """None unless each line is one object that fits. Arrow would change nested values to fit."""
    # Arrow takes objects wherever they lie, so see first that each line starts with one.
    codes = np.frombuffer(data, np.uint8)
    later_starts = codes[np.flatnonzero(codes[:-1] == ord("\n")) + 1]
    tidy = data.startswith(b"{") and (later_starts == ord("{")).all()
    if not tidy or any(pa.types.is_nested(field.type) or note_of(field) for field in schema):
        return None
    try:
        columns = pj.read_json(
            pa.BufferReader(data),
            pj.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pj.ParseOptions(schema, unexpected_field_behavior=other_keys),
        )
    except pa.ArrowException:
        return None
    for name in select_present(schema.names, plan.reading.keep or ()):
        is_float = columns[name].type == pa.float64()
        if is_float and (pc.max(pc.abs(columns[name])).as_py() or 0) >= 2**53:
            return None  # it may be an integer that was rounded
    return columns if len(columns) == len(later_starts) + 1 else None


def _has_respelled_key(data: bytes, columns: Any) -> bool:
    """Arrow matches keys exactly, and makes a null where a row spells one another way."""
    named = zip(columns.column_names, columns.columns, strict=True)
    if not (with_nulls := [name for name, column in named if column.null_count]):
        return False
    try:
        keys = set().union(*_KEYS.decode_lines(data))
    except (ValueError, RecursionError, msgspec.DecodeError):  # such as NaN, which Arrow takes
        return True
    return bool(select_present(with_nulls, keys - set(columns.column_names)))
