"""CSV files, as people save them. Each has its own layout; their columns are matched by name."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import IO, Any

from sparsewire.core.limits import MAX_RECORD_BYTES
from sparsewire.core.names import has_column, listed
from sparsewire.core.reading import check_width
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk
from sparsewire.formats.columns.schema import settle_schema
from sparsewire.formats.columns.selection import NUMBERS_REMEDY, find_places
from sparsewire.formats.csv.layout import (
    HEADER_REMEDY,
    SAMPLE_BYTES,
    Layout,
    find_decimal_mark,
    is_word,
    name_columns,
    read_layout,
)
from sparsewire.formats.csv.matrices import WHOLE, MatrixParser, is_numeric_label
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import MISSING, Syntax, strip_cell
from sparsewire.formats.csv.tables import TableParser, read_ids
from sparsewire.formats.csv.types import infer_head
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.text.lines import Text, iter_text
from sparsewire.formats.text.spans import iter_span, rows_follow

logger = logging.getLogger(__name__)

# pyarrow pays for every column of every chunk, so wide tables get larger chunks.
BYTES_PER_COLUMN = 2 << 10
MOST_CHUNK_BYTES = 32 << 20
# The columns' types are told from so much of the input.
TYPE_SAMPLE_BYTES = 1 << 20
TYPE_SAMPLE_FILES = 16


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    for file in files:
        if layout := read_layout(file.stream.read, plan):
            return layout.names if layout.header else None
    return None


def settle(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    """Take the columns from the first file, and their types from the model and the first rows."""
    heads: list[tuple[RowRule, list[set[str]]]] = []
    left, with_rows = TYPE_SAMPLE_BYTES, 0
    for file in files:
        layout, file = _peek_layout(file, plan)
        if layout is None:
            continue
        if not plan.is_table and not with_rows:
            plan = _settle_matrix(plan, file, layout)
        if not _needs_types(plan):
            if layout.sample:
                break
            continue
        rule = RowRule(plan, file.uri, layout)
        data = _read_first_rows(file, rule, left)
        heads.append((rule, rule.sample_columns(data)))
        left, with_rows = left - len(data), with_rows + any(heads[-1][1])
        if left < SAMPLE_BYTES or with_rows == TYPE_SAMPLE_FILES:
            break
    if not heads:
        if plan.is_table:
            raise DataError("there are only blank lines, and not even a header.", plan.first_uri)
        return plan
    named, first = plan, heads[0][0].layout
    if plan.takes and name_columns(first, plan) != first.names:  # positions became its names
        named = replace(plan, reading=replace(plan.reading, columns=plan.takes.columns))
    settled = settle_schema(named, [infer_head(named, heads)], typed=False)
    return replace(plan, schema=settled.schema)


def _needs_types(plan: ReadPlan) -> bool:
    labels_optional = plan.takes is not None and plan.reading.label_column is not None
    return plan.is_table or labels_optional or plan.reading.keep is not None


def _read_first_rows(file: File, rule: RowRule, size: int) -> bytes:
    encoding, layout = rule.plan.reading.encoding, rule.layout
    texts = iter_text(file.stream.read, encoding, layout.syntax.last_end, size, layout.data_start)
    return b"".join(text.data for text in islice(texts, 1))


def _settle_matrix(plan: ReadPlan, file: File, layout: Layout) -> ReadPlan:
    parser = _make_matrix_parser(RowRule(plan, file.uri, layout), file)
    if layout.header:
        present = [*layout.names, *parser.partition]
        in_file = [present[at] for at in parser.places.matrix]
        names = plan.feature_names or plan.reading.columns or in_file
        plan = replace(plan, feature_names=tuple(names))
    if parser.places.label is None or plan.reading.text_labels or not layout.sample:
        return plan
    in_paths = dict(enumerate(parser.partition.values(), len(layout.names)))
    at = parser.places.label
    labels = ({in_paths[at]} if at in in_paths else set(layout.sample_column(at))) - MISSING
    if all(is_numeric_label(label, parser.decimal) for label in labels):
        return replace(plan, whole_labels=all(map(WHOLE.fullmatch, labels)))
    return replace(plan, reading=replace(plan.reading, text_labels=True))


class _Replay(io.RawIOBase):
    """A stream that cannot seek, with its first bytes once more."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        block = self._head.read(size)
        return block + self._rest.read(size - len(block))


def _peek_layout(file: File, plan: ReadPlan) -> tuple[Layout | None, File]:
    """The layout, and the file from its start again."""
    head = []

    def look(size: int) -> bytes:
        head.append(file.stream.read(size))
        return head[-1]

    layout = read_layout(look, plan)
    stream: Any = file.stream if file.span else _Replay(b"".join(head), file.stream)
    return layout, replace(file, stream=stream)


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    layout, file = _peek_layout(file, plan)
    if layout is None:
        file.extent.start, file.extent.stop = file.span or (0, file.size)
        return
    rule, sides = RowRule(plan, file.uri, layout), None
    if layout.header and not plan.is_table and plan.feature_names is None:
        raise DataError(f"it has a header, but {plan.first_uri} has none. {HEADER_REMEDY}")
    if _needs_types(plan):
        sides = TableParser(rule, file.partition)
        sides.check()
    parse = (
        sides if sides and plan.is_table else replace(_make_matrix_parser(rule, file), sides=sides)
    )
    if layout.titles and plan.reading.header is None and not (file.span and file.span.start):
        logger.info("%s: passing over %d line(s) above the header.", file.uri, layout.titles)
    read_sides = sides or partial(read_ids, rule, file.partition)
    text = None
    for text in rule.drop_padding(_iter_records(file, rule), partial(rows_follow, file)):
        rule.check_text(text)
        yield text.as_chunk(file.uri, parse, rule.record_ends, read_sides)
    if text:
        rule.check_last_row(text.data, partial(rows_follow, file))


def _iter_records(file: File, rule: RowRule) -> Iterator[Text]:
    """Runs of whole records, from the file or from its span.

    A span's start is a guess, but its end is a record's true end. So no cell was cut if each span
    began where the one before it ended.
    """
    layout, syntax = rule.layout, rule.layout.syntax
    size = min(max(CHUNK_BYTES, BYTES_PER_COLUMN * len(layout.names)), MOST_CHUNK_BYTES)
    encoding, skip = rule.plan.reading.encoding, layout.data_start
    texts = iter_span(file, encoding, syntax.last_end, size, skip, syntax.first_start)
    if file.span is None:
        yield from texts
        return
    last = None
    for text in texts:
        if last is not None:
            yield last
        last = text
    if last is not None:
        yield last._replace(data=_finish_record(file, syntax, last.data))


def _finish_record(file: File, syntax: Syntax, data: bytes) -> bytes:
    """A span's last bytes, and the rest of a record that goes on past them."""
    start = syntax.last_end(data)
    if start == len(data) or file.extent.stop == file.size:
        return data
    record = data[start:]
    file.stream.seek(file.extent.stop)
    while not (end := syntax.first_end(record)) and len(record) < MAX_RECORD_BYTES:
        if not (block := file.stream.read(max(len(record), SAMPLE_BYTES))):
            break
        record += block
    finished = data[:start] + record[: end or None]
    file.extent.stop += len(finished) - len(data)
    return finished


def _make_matrix_parser(rule: RowRule, file: File) -> MatrixParser:
    plan, layout, reading = rule.plan, rule.layout, rule.plan.reading
    partition = {
        name: value or ""
        for name, value in file.partition.items()
        if not has_column(name, layout.names)
    }
    try:
        places = find_places(plan, [*layout.names, *partition], layout.find_unnamed(reading))
    except DataError as error:
        if layout.header:
            raise
        raise DataError(f"{error.cause} No header was found. {HEADER_REMEDY}") from None
    labels = [] if places.label is None or reading.text_labels else [places.label]
    _refuse_text(layout, places.matrix)
    if "" not in (reading.keep or ()):
        _refuse_unnamed(layout, set(layout.find_unnamed(reading)) - set(places.used()))
    check_width(len(places.matrix), reading.n_features)
    if plan.takes is not None:
        places = places._replace(label=None)  # they are among the sides
    decimal = reading.decimal or find_decimal_mark(layout, places.matrix, labels)
    return MatrixParser(rule, places, decimal, partition)


def _refuse_text(layout: Layout, positions: list[int]) -> None:
    """A column of nothing but words is the wrong column, rather than so many bad rows."""
    worded = [
        at
        for at in positions
        if all(is_word(cell) or cell in MISSING for cell in layout.sample_column(at))
        and any(map(is_word, layout.sample_column(at)))
    ]
    if worded:
        at = worded[0]
        line = next(
            one for one in layout.sample if any(map(is_word, map(strip_cell, one.cells[at:][:1])))
        )
        raise DataError(
            f"line {line.number:,}, column {layout.names[at]!r}: {line.cells[at][:40]!r} is not a "
            "number. Only numeric columns can be carried, and these hold text: "
            f"{listed(layout.names[at] for at in worded)}. {NUMBERS_REMEDY}"
        )


def _refuse_unnamed(layout: Layout, positions: set[int]) -> None:
    for at in sorted(positions):
        if any(layout.sample_column(at)):
            raise DataError(
                f"column {at + 1:,} has values but no name. If it is a DataFrame's index, give "
                "id_column='' (--id-column ''), or choose the others with columns= (--columns)."
            )
