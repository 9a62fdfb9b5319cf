"""CSV files, as people save them. Each has its own layout; their columns are matched by name."""

from __future__ import annotations

import io
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any, cast

from sparsewire.batch.limits import MAX_RECORD_BYTES
from sparsewire.batch.names import has_column, listed
from sparsewire.batch.reading import check_width
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, Records, on_line
from sparsewire.formats.columns.schema import infer_schema
from sparsewire.formats.columns.selection import NUMBERS_REMEDY, find_places
from sparsewire.formats.csv.layout import (
    HEADER_REMEDY,
    SAMPLE_BYTES,
    Layout,
    find_decimal_mark,
    has_fraction,
    is_word,
    name_columns,
    read_layout,
    refuse_unclear_commas,
)
from sparsewire.formats.csv.matrices import WHOLE, MatrixParser, is_numeric_label
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import (
    MISSING,
    Syntax,
    strip_cell,
)
from sparsewire.formats.csv.tables import TableParser
from sparsewire.formats.csv.types import has_blank_feature, infer_head, keep_as_text, sample_columns
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.text.lines import Text, drop_footer, iter_text
from sparsewire.formats.text.spans import count_footer, cut_lines, iter_span, rows_follow

logger = logging.getLogger(__name__)

# pyarrow pays for every column of every chunk, so wide tables get larger chunks.
BYTES_PER_COLUMN = 2 << 10
MOST_CHUNK_BYTES = 32 << 20
# The columns' types are inferred from this much of the input.
TYPE_SAMPLE_BYTES = 1 << 20
TYPE_SAMPLE_FILES = 16
# While a feature has shown no value, up to this many times as much is read.
MOST_TYPE_SAMPLES = 8
# This much of each file is read to plan its cuts. The client has a budget for remote files.
QUOTE_SAMPLE_BYTES = 8 << 10

_COMMA_AND_THREE_DIGITS = re.compile(rb",(?<=\d,)\d{3}(?!\d)")


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    for file in files:
        if layout := read_layout(file.stream.read, plan):
            return layout.names if layout.header else None
    return None


def infer(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    """Take the columns from the first file, and their types from the model and the first rows."""
    heads: list[tuple[RowRule, list[set[str]]]] = []
    taken = with_rows = 0

    def is_enough() -> bool:
        # A block's whole records are a little less than the block.
        share = max(taken / (0.9 * TYPE_SAMPLE_BYTES), with_rows / TYPE_SAMPLE_FILES)
        return share >= MOST_TYPE_SAMPLES or (share >= 1 and not has_blank_feature(plan, heads))

    for file in files:
        layout, file = _peek_layout(file, plan)
        if layout is None:
            continue
        if not plan.is_table and not with_rows:
            plan = _infer_matrix(plan, file, layout)
        if not _needs_types(plan):
            if layout.sample:
                break
            continue
        rule = RowRule(plan, file.uri, layout)
        heads.append((rule, [set() for _ in layout.names]))
        for text in _iter_first_rows(file, rule):
            heads.append((rule, sample_columns(rule, text.data)))
            taken += len(text.data)
            if is_enough():
                break
        with_rows += bool(layout.sample)
        if is_enough():
            break
    if not heads:
        if plan.is_table:
            raise DataError("there are only blank lines, and not even a header.", plan.first_uri)
        return plan
    named, first = plan, heads[0][0].layout
    if plan.signature and name_columns(first, plan) != first.names:  # positions became its names
        named = replace(plan, reading=replace(plan.reading, columns=plan.signature.columns))
    inferred = infer_schema(named, [infer_head(named, heads)], typed=False)
    return replace(plan, schema=keep_as_text(inferred, first.names).schema)


def _needs_types(plan: ReadPlan) -> bool:
    labels_optional = plan.signature is not None and plan.reading.label_column is not None
    return plan.is_table or labels_optional or plan.reading.keep is not None


def _iter_first_rows(file: File, rule: RowRule) -> Iterator[Text]:
    reading, layout = rule.plan.reading, rule.layout
    texts = iter_text(
        file.stream.read,
        reading.encoding,
        layout.syntax.last_end,
        TYPE_SAMPLE_BYTES,
        layout.data_start,
    )
    return drop_footer(texts, reading.footer)


def _infer_matrix(plan: ReadPlan, file: File, layout: Layout) -> ReadPlan:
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


def find_cuts(file: File, plan: ReadPlan, size: int) -> list[int]:
    """Where the spans after the first start.

    A span that starts at a line is read from there. So if the head has lines with an odd number of
    quotes, as cells of several lines do, the cuts avoid line starts and readers look for a row.
    """

    def move_into_line(cut: int) -> int:
        file.stream.seek(cut - 1)
        ahead = file.stream.read(16)
        return cut + len(ahead) - len(ahead.lstrip(b"\n"))

    cuts, quote = cut_lines(file, plan, size), (plan.reading.quote or '"').encode()
    file.stream.seek(0)
    lines = file.stream.read(QUOTE_SAMPLE_BYTES).split(b"\n")[:-1] if cuts else []
    if any(line.count(quote) % 2 for line in lines):
        return sorted(set(map(move_into_line, cuts)) - {file.size})
    return cuts


class _MatrixRecords(Records):
    """The causes of a matrix's bad rows name their lines, where those are known."""

    def __call__(self, rows_before: int | None = None) -> Any:
        batch = super().__call__(rows_before)
        if batch.errors and self.line is not None:
            (records,) = cast(MatrixParser, self.decode).rule.tidy(self.data).is_row.nonzero()
            for row, cause in batch.errors.items():
                batch.errors[row] = on_line(self._lines[records[row]], cause)
        return batch

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        chunk = replace(self, line=None) if error.cause.startswith("line ") else self
        return Records.place(chunk, error, rows_before)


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
    # A decimal comma that only the delimiter suggests must be proved before 1,234 is read by it.
    unproven = (
        layout.syntax.delimiter == ";"
        and plan.reading.decimal is None
        and not has_fraction(map(layout.sample_column, parse.numbers))
    )
    follows = partial(rows_follow, file)
    texts = drop_footer(_iter_records(file, rule), count_footer(file, plan))
    for text in rule.drop_padding(rule.refuse_totals(texts, follows), follows):
        rule.check_long_cells(text)
        if unproven and _COMMA_AND_THREE_DIGITS.search(text.data):
            cells = sample_columns(rule, text.data)
            refuse_unclear_commas({layout.names[at]: cells[at] for at in parse.numbers})
            unproven = not has_fraction(cells[at] for at in parse.numbers)
        kind = Records if plan.is_table else _MatrixRecords
        yield kind(text.data, parse, rule.record_ends, file.uri, text.offset, line=text.line)


def _iter_records(file: File, rule: RowRule) -> Iterator[Text]:
    """Runs of whole records, from the file or from its span.

    A span's start is a guess, but its end is a record's true end. So no cell was cut if each span
    began where the one before it ended.
    """
    layout, syntax = rule.layout, rule.layout.syntax
    size = min(max(CHUNK_BYTES, BYTES_PER_COLUMN * len(layout.names)), MOST_CHUNK_BYTES)
    encoding, skip = rule.plan.reading.encoding, layout.data_start
    for text in iter_span(file, encoding, syntax.last_end, size, skip, syntax.guess_start):
        ends_span = file.span and text.offset == file.extent.stop - len(text.data)
        yield text._replace(data=_finish_record(file, syntax, text.data)) if ends_span else text


def _finish_record(file: File, syntax: Syntax, data: bytes) -> bytes:
    """A span's last bytes, and the rest of a record that goes on past them."""
    start = syntax.last_end(data)
    if start == len(data) or file.extent.stop == file.size:
        return data
    file.stream.seek(file.extent.stop)
    record, end = data[start:], None
    while end is None and len(record) < MAX_RECORD_BYTES:
        if not (block := file.stream.read(max(len(record), SAMPLE_BYTES))):
            break
        record += block
        # The next span can only start after an LF.
        ends = syntax.scan(record).bounds[1:-1]
        end = next((int(at) for at in ends if record[at - 1] == ord("\n")), None)
    finished = data[:start] + record[:end]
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
        spare = [at for at, name in enumerate(layout.names) if not name]
        places = find_places(plan, [*layout.names, *partition], spare)
    except DataError as error:
        if layout.header:
            raise
        raise DataError(f"{error.cause} No header was found. {HEADER_REMEDY}") from None
    labels = [] if places.label is None or reading.text_labels else [places.label]
    _refuse_text(layout, places.matrix, quote=plan.signature is None)
    if "" not in (reading.keep or ()):
        _refuse_unnamed(layout, set(layout.find_unnamed(reading)) - set(places.used()))
    check_width(len(places.matrix), reading.n_features)
    if plan.signature is not None:
        places = places._replace(label=None)  # they are among the sides
    decimal = reading.decimal or find_decimal_mark(layout, places.matrix, labels)
    return MatrixParser(rule, places, decimal, partition)


def _refuse_text(layout: Layout, positions: list[int], *, quote: bool) -> None:
    """A column of nothing but words is the wrong column, rather than so many bad rows.

    A job's errors reach its log, so they `quote` no cell.
    """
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
        cell = repr(line.cells[at][:40]) if quote else "it"
        raise DataError(
            f"line {line.number:,}, column {layout.names[at]!r}: {cell} is not a "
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
