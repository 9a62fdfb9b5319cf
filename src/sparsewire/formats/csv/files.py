"""CSV files, as people save them. Each has its own layout; their columns are matched by name."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace

from sparsewire.core.names import listed
from sparsewire.core.reading import check_width
from sparsewire.errors import DataError
from sparsewire.formats.chunks import PIECE_BYTES, Records, Source
from sparsewire.formats.csv.layout import (
    HEADER_REMEDY,
    Layout,
    decimal_mark,
    is_word,
    read_layout,
)
from sparsewire.formats.csv.rows import WHOLE, Parser, is_numeric_label
from sparsewire.formats.csv.syntax import MISSING, bare
from sparsewire.formats.lines import iter_text
from sparsewire.formats.tabular import NUMBERS_REMEDY, find_places
from sparsewire.storage import FileInfo

logger = logging.getLogger(__name__)

# pyarrow pays for every column of every piece, so wide tables get larger pieces.
BYTES_PER_COLUMN = 2 << 10
MOST_PIECE_BYTES = 32 << 20


def has_names(source: Source) -> bool:
    for file in source.files:
        if layout := _layout(source, file):
            return layout.has_header
    return False


def settle(source: Source) -> Source:
    """Take the columns from the first file, and the labels' type from the first rows."""
    for file in source.files:
        if layout := _layout(source, file):
            parser = _parser(source, file, layout)
            if layout.has_header and source.reading.text_column is None:
                in_file = [layout.names[at] for at in parser.places.matrix]
                names = source.feature_names or source.reading.columns or in_file
                source = replace(source, feature_names=tuple(names))
            if layout.sample:
                return _with_label_type(source, parser)
    return source


def _with_label_type(source: Source, parser: Parser) -> Source:
    if parser.places.label is None or source.reading.text_labels:
        return source
    labels = set(_sampled(parser.layout, parser.places.label)) - MISSING
    if all(is_numeric_label(label, parser.decimal) for label in labels):
        return replace(source, whole_labels=all(map(WHOLE.fullmatch, labels)))
    return replace(source, reading=replace(source.reading, text_labels=True))


def iter_pieces(source: Source, file: FileInfo) -> Iterator[Records]:
    layout = _layout(source, file)
    if layout is None:
        return
    unnamed = source.feature_names is None and source.reading.text_column is None
    if layout.has_header and unnamed:
        raise DataError(
            f"it has a header, but {source.files[0].uri} has none. {HEADER_REMEDY}", file.uri
        )
    parser = _parser(source, file, layout)
    if layout.titles and source.reading.header is None:
        logger.info("%s: passing over %d line(s) above the header.", file.uri, layout.titles)
    size = min(max(PIECE_BYTES, BYTES_PER_COLUMN * len(layout.names)), MOST_PIECE_BYTES)
    syntax, encoding = layout.syntax, source.reading.encoding
    for text in iter_text(file.uri, encoding, syntax.last_end, size, layout.data_start):
        yield Records(text.data, parser, syntax.record_ends, file.uri, text.offset, line=text.line)


def _layout(source: Source, file: FileInfo) -> Layout | None:
    try:
        return read_layout(file.uri, source.reading)
    except DataError as error:
        raise error.within(file.uri) from None


def _parser(source: Source, file: FileInfo, layout: Layout) -> Parser:
    reading = source.reading
    try:
        try:
            places = find_places(source, layout.names, layout.spare(reading))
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
    except DataError as error:
        raise error.within(file.uri) from None
    return Parser(source, file.uri, layout, places, decimal)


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
