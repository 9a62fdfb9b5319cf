"""text/csv as SageMaker sends it: a row of numbers on each line, with commas and no header.

Cells are parsed as those of a file are. But SageMaker cuts at line ends, so a quoted cell never
spans lines; a line of empty cells is a row; and errors, which reach logs, quote no cell.

With `header=present`, or for a model that takes more than numbers, a body is read as a Table.
"""

from __future__ import annotations

import codecs
import io
import re
from array import array
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.names import folded
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.core.table import Table
from sparsewire.core.takes import Takes
from sparsewire.errors import DataError
from sparsewire.formats.columns.schema import plan_request, with_default_id
from sparsewire.formats.csv.bulk import parse_plain
from sparsewire.formats.csv.layout import SAMPLE_BYTES, Layout, is_word, name_columns, read_layout
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import (
    BOOLEANS,
    LINE,
    MISSING,
    decode_cells,
    has_blank_line,
    parse_number,
    strip_cell,
)
from sparsewire.formats.csv.tables import TableParser
from sparsewire.formats.csv.types import infer_head
from sparsewire.formats.read_plan import ReadPlan
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.text.lines import iter_text

_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+([^\r\n]*+)")
_HEADER_PRESENT = re.compile(r';\s*header\s*=\s*"?present', re.I)
_HEADER = (
    "the first line is a header, but a request's columns are taken by position, as SageMaker "
    "sends a header with only the first request of a file. If every request has one, send them as "
    "'text/csv; header=present'. Else leave it out and put the columns in the model's order, or "
    "use `sparsewire transform`, which matches them by name."
)


def decode(body: Buffer, reading: Reading) -> Rows:
    data = bytes(body).removeprefix(codecs.BOM_UTF8)
    first = _find_first_line(data)
    width = first.count(b",") + 1
    # With one column, a blank line is an empty cell, and to pass over it would shift the rows.
    gaps = reading.n_features == 1 and has_blank_line(data)
    plausible = first and reading.n_features in (None, width) and not gaps
    if plausible and (parsed := parse_plain(data, ",", width, np.arange(width))):
        return Rows(parsed[0])
    return Rows(_parse_by_cell(data, reading, len(body) - len(data)))


def _find_first_line(body: bytes) -> bytes:
    """The first that is not blank."""
    first = _FIRST_LINE.match(body)
    assert first is not None, "the pattern matches any text"
    return first[1]


def _parse_by_cell(data: bytes, reading: Reading, offset: int) -> NDArray[Any]:
    """The slow way, which can say where a fault is."""
    width = reading.n_features
    whose = "the first row has" if width is None else "the model takes"
    numbers, rows = array("d"), 0
    for line in LINE.finditer(data):
        text, start = decode_cells(line[1]), offset + line.start()
        if not (text.strip() or (reading.n_features == 1 and line[0])):
            continue
        count = text.count(",") + 1
        width = width or count
        if count != width:
            cause = f"the row has {count:,} columns, but {whose} {width:,}."
            raise DataError(f"{cause} Send numbers only, between commas.", None, rows, start)
        for column, cell in enumerate(map(strip_cell, text.split(","))):
            value = reading.missing if cell in MISSING else parse_number(cell, ".")
            if value is None:
                fault = "not a number" if cell else "empty"
                cause = f"column {column:,} is {fault}. Write a number there, or nan."
                if cell in MISSING:
                    cause += " Or say what such a cell stands for, with SPARSEWIRE_MISSING."
                raise DataError(cause, None, rows, start)
            numbers.append(value)
        rows += 1
    return np.array(numbers).reshape(rows, width or 0)


def refuse_header(body: bytes, reading: Reading) -> None:
    """Refuse a first line of names. It is more than a bad row: the columns may be in any order."""
    line = io.BytesIO(body).readline().removeprefix(codecs.BOM_UTF8)
    names = [strip_cell(decode_cells(cell)) for cell in line.split(b",", 100)[:100]]
    words = [name for name in names if name not in MISSING and name.lower() not in BOOLEANS]
    fills_the_row = line.count(b",") + 1 >= max(2, reading.n_features or 0)
    distinct = len(set(names)) == len(names)
    if (
        fills_the_row
        and distinct
        and words
        and all(parse_number(word, ".") is None for word in words)
    ):
        raise DataError(_HEADER, record=0, offset=0)


def decode_table(body: bytes, content_type: str, reading: Reading, takes: Takes) -> Table | None:
    """None for numbers without a header, which are a matrix."""
    has_header = _HEADER_PRESENT.search(content_type) is not None
    if not has_header and _is_matrix(body, takes):
        return None
    # Whatever `missing` says, no line of empty cells is passed over.
    missing = np.nan if reading.missing is None else reading.missing
    reading = replace(reading, delimiter=",", decimal=".", quote='"', header=int(has_header))
    plan = ReadPlan("", replace(reading, missing=missing), takes=takes)
    if (layout := read_layout(io.BytesIO(body).read, plan)) is None:
        return None
    if not has_header:
        _check_positions(layout, takes)
        layout = replace(layout, names=name_columns(layout, plan))
    # Before the types are inferred, so that the id is text.
    plan = replace(plan, reading=with_default_id(plan.reading, takes, layout.names))
    rule = RowRule(plan, "the request", layout)
    texts = iter_text(io.BytesIO(body).read, None, layout.syntax.last_end, skip=layout.data_start)
    if has_header:  # without one it may be part of a file, whose blank lines are not its last
        texts = rule.drop_padding(texts, lambda _: False)
    data = b"".join(text.data for text in texts)
    sample = data[: layout.syntax.last_end(data[:SAMPLE_BYTES]) or None]
    head = infer_head(plan, [(rule, rule.sample_columns(sample))])
    plan = plan_request(plan.reading, takes, head._replace(uri=""), typed=False)
    return TableParser(replace(rule, plan=plan), {})(data)


def _is_matrix(body: bytes, takes: Takes) -> bool:
    first = _find_first_line(body)
    if takes.kind == "matrix" or not first:
        return True
    cells = decode_cells(first).split(",", 1000)[:1000]
    if any(is_word(strip_cell(cell)) for cell in cells):
        return False
    if takes.kind == "table":
        return not {"text", "category", "timestamp"} & set(takes.types.values())
    return len(cells) > 1  # the rows that the model's first step would have made


def _check_positions(layout: Layout, takes: Takes) -> None:
    first = {folded(strip_cell(cell)) for cell in layout.sample[0].cells}
    if takes.columns and set(map(folded, takes.columns)) <= first:
        raise DataError(_HEADER, record=0, offset=0)
    width = 1 if takes.kind == "text" else len(takes.columns or layout.names)
    if takes.kind == "dicts" or len(layout.names) != width:
        raise DataError(
            f"the first row has {len(layout.names):,} columns, but which of them the model takes "
            "is not clear. Start with a header, and send it as 'text/csv; header=present'. A text "
            "on each line can be sent as text/plain."
        )
