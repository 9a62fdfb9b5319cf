"""CSV files, as people save them. Each has its own layout; their columns are matched by name."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from dataclasses import replace

from sparsewire.core.names import listed
from sparsewire.core.reading import check_width
from sparsewire.errors import DataError, import_extra
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, File, ReadPlan, Records
from sparsewire.formats.csv.layout import HEADER_REMEDY, Layout, decimal_mark, is_word, read_layout
from sparsewire.formats.csv.rows import WHOLE, Parser, is_numeric_label
from sparsewire.formats.csv.syntax import MISSING, bare
from sparsewire.formats.lines import iter_text
from sparsewire.formats.tabular import NUMBERS_REMEDY, find_places

logger = logging.getLogger(__name__)

# pyarrow pays for every column of every chunk, so wide tables get larger chunks.
BYTES_PER_COLUMN = 2 << 10
MOST_CHUNK_BYTES = 32 << 20


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    for file in files:
        if layout := read_layout(file.stream.read, plan.reading):
            return layout.names if layout.has_header else None
    return None


def settle(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    """Take the columns from the first file, and the labels' type from the first rows."""
    import_extra("pyarrow", "tables", "Reading CSV")
    for file in files:
        if layout := read_layout(file.stream.read, plan.reading):
            parser = _parser(plan, file, layout)
            if layout.has_header and plan.reading.text_column is None:
                in_file = [layout.names[at] for at in parser.places.matrix]
                names = plan.feature_names or plan.reading.columns or in_file
                plan = replace(plan, feature_names=tuple(names))
            if layout.sample:
                return _with_label_type(plan, parser)
    return plan


def _with_label_type(plan: ReadPlan, parser: Parser) -> ReadPlan:
    if parser.places.label is None or plan.reading.text_labels:
        return plan
    labels = set(_sampled(parser.layout, parser.places.label)) - MISSING
    if all(is_numeric_label(label, parser.decimal) for label in labels):
        return replace(plan, whole_labels=all(map(WHOLE.fullmatch, labels)))
    return replace(plan, reading=replace(plan.reading, text_labels=True))


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    head = io.BytesIO()  # a compressed stream cannot go back to what the layout was told from

    def look(size: int) -> bytes:
        head.write(block := file.stream.read(size))
        return block

    def read(size: int) -> bytes:
        block = head.read(size)
        return block + file.stream.read(size - len(block))

    layout = read_layout(look, plan.reading)
    head.seek(0)
    if layout is None:
        return
    unnamed = plan.feature_names is None and plan.reading.text_column is None
    if layout.has_header and unnamed:
        raise DataError(f"it has a header, but {plan.first_uri} has none. {HEADER_REMEDY}")
    parser = _parser(plan, file, layout)
    if layout.titles and plan.reading.header is None:
        logger.info("%s: passing over %d line(s) above the header.", file.uri, layout.titles)
    size = min(max(CHUNK_BYTES, BYTES_PER_COLUMN * len(layout.names)), MOST_CHUNK_BYTES)
    syntax, encoding = layout.syntax, plan.reading.encoding
    for text in iter_text(read, encoding, syntax.last_end, size, layout.data_start):
        yield Records(text.data, parser, syntax.record_ends, file.uri, text.offset, line=text.line)


def _parser(plan: ReadPlan, file: File, layout: Layout) -> Parser:
    reading = plan.reading
    try:
        places = find_places(plan, layout.names, layout.spare(reading))
    except DataError as error:
        if layout.has_header:
            raise
        raise DataError(f"{error.cause} No header was found. {HEADER_REMEDY}") from None
    numeric = [] if places.label is None or reading.text_labels else [places.label]
    if reading.text_column is None:
        _refuse_text(layout, places.matrix)
        _refuse_unnamed(layout, set(layout.spare(reading)) - set(places.used()))
        check_width(len(places.matrix), reading.n_features)
        numeric = places.matrix + numeric
    decimal = reading.decimal or decimal_mark(layout, numeric)
    return Parser(plan, file.uri, layout, places, decimal)


def _sampled(layout: Layout, at: int) -> Iterator[str]:
    return (bare(line.cells[at]) for line in layout.sample if at < len(line.cells))


def _refuse_text(layout: Layout, positions: list[int]) -> None:
    """A column of nothing but words is the wrong column, rather than so many bad rows."""
    worded = [
        at
        for at in positions
        if all(is_word(cell) or cell in MISSING for cell in _sampled(layout, at))
        and any(map(is_word, _sampled(layout, at)))
    ]
    if worded:
        at = worded[0]
        line = next(
            one for one in layout.sample if any(map(is_word, map(bare, one.cells[at:][:1])))
        )
        raise DataError(
            f"line {line.number:,}, column {layout.names[at]!r}: {line.cells[at][:40]!r} is not a "
            "number. Only numeric columns can be carried, and these hold text: "
            f"{listed(layout.names[at] for at in worded)}. {NUMBERS_REMEDY}"
        )


def _refuse_unnamed(layout: Layout, positions: set[int]) -> None:
    for at in sorted(positions):
        if any(_sampled(layout, at)):
            raise DataError(
                f"column {at + 1:,} has values but no name. If it is a DataFrame's index, give "
                "id_column='' (--id-column ''), or choose the others with columns= (--columns)."
            )
