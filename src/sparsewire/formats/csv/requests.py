"""text/csv as SageMaker sends it: a row of numbers on each line, with commas and no header.

Cells are parsed as those of a file are. But SageMaker cuts at line ends, so a quoted cell never
spans lines; a line of empty cells is a row; and errors, which reach logs, quote no cell.
"""

from __future__ import annotations

import codecs
import io
import re
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.csv.bulk import parse_plain
from sparsewire.formats.csv.syntax import BOOLEANS, LINE, MISSING, bare, decode_cells, number
from sparsewire.formats.records.framing import Buffer

_FIRST_LINE = re.compile(rb"\s*+([^\r\n]*+)")


def decode(body: Buffer, reading: Reading) -> Rows:
    data = bytes(body).removeprefix(codecs.BOM_UTF8)
    first = _FIRST_LINE.match(data)
    assert first is not None, "the pattern matches any text"
    width = first[1].count(b",") + 1
    # With one column, a blank line is an empty cell, and to pass over it would shift the rows.
    gaps = reading.n_features == 1 and (
        data[:1] in b"\r\n" or any(gap in data for gap in (b"\n\n", b"\n\r", b"\r\r"))
    )
    plausible = first[1] and reading.n_features in (None, width) and not gaps
    if plausible and (parsed := parse_plain(data, ",", width, np.arange(width))):
        return Rows(parsed[0])
    return Rows(_parse_by_cell(data, reading, len(body) - len(data)))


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
        for column, cell in enumerate(map(bare, text.split(","))):
            value = reading.missing if cell in MISSING else number(cell, ".")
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
    names = [bare(decode_cells(cell)) for cell in line.split(b",", 100)[:100]]
    words = [name for name in names if name not in MISSING and name.lower() not in BOOLEANS]
    fills_the_row = line.count(b",") + 1 >= max(2, reading.n_features or 0)
    distinct = len(set(names)) == len(names)
    if fills_the_row and distinct and words and all(number(word, ".") is None for word in words):
        raise DataError(
            "the first line is a header, but a request's columns are taken by position, as "
            "SageMaker sends a header with only the first request of a file. Leave it out and "
            "put the columns in the model's order, or use `sparsewire transform`, which matches "
            "them by name.",
            record=0,
            offset=0,
        )
