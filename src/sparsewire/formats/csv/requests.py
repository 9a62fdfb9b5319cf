"""text/csv as SageMaker sends it: a row of numbers on each line, with commas and no header."""

from __future__ import annotations

import codecs
import io
from array import array
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.records.framing import Buffer


def decode(body: Buffer, reading: Reading) -> Rows:
    data, width = bytes(body).removeprefix(codecs.BOM_UTF8), reading.n_features
    first = io.BytesIO(data.lstrip()).readline()
    # With one column, a blank line is an empty cell, and to pass over it would shift the rows.
    if first and width != 1 and width in (None, first.count(b",") + 1):
        # A generator, so that other threads get the GIL now and then, to answer pings.
        lines = (line for line in io.TextIOWrapper(io.BytesIO(data), "ascii"))
        # Quotes are left to _by_line, since an unclosed one would swallow the lines after it.
        with suppress(ValueError):
            return Rows(np.loadtxt(lines, delimiter=",", comments=None, ndmin=2))
    return Rows(_by_line(data, width, len(body) - len(data)))


def refuse_header(body: bytes, width: int | None) -> None:
    """Refuse a first line of names. It is more than a bad row: the columns may be in any order."""
    line = io.BytesIO(body).readline().removeprefix(codecs.BOM_UTF8)
    names = [cell.strip() for cell in line.split(b",", 100)[:100]]
    fills_the_row = line.count(b",") + 1 >= max(2, width or 0)
    if fills_the_row and not any(map(_is_number, names)) and len(set(names)) == len(names):
        raise DataError(
            "the first line is a header, but a request's columns are taken by position, as "
            "SageMaker sends a header with only the first request of a file. Leave it out and "
            "put the columns in the model's order, or use `sparsewire transform`, which matches "
            "them by name.",
            record=0,
            offset=0,
        )


def _number(cell: bytes) -> float:
    cell = cell.strip()
    if b"_" in cell:  # which float() would take
        raise ValueError
    return float(cell[1:-1] if cell[:1] == cell[-1:] == b'"' else cell)


def _is_number(cell: bytes) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def _by_line(data: bytes, width: int | None, offset: int) -> NDArray[Any]:
    """The slow way, which can say where a fault is."""
    whose = "the first row has" if width is None else "the model takes"
    numbers, rows = array("d"), 0
    for line in io.TextIOWrapper(io.BytesIO(data), "latin-1", newline=""):
        if width == 1 or not line.isspace():
            count = line.count(",") + 1
            width = width or count
            if count != width:
                cause = f"the row has {count:,} columns, but {whose} {width:,}."
                raise DataError(f"{cause} Send numbers only, between commas.", None, rows, offset)
            for column, cell in enumerate(line.encode("latin-1").split(b",")):
                try:
                    numbers.append(_number(cell))
                except ValueError:
                    fault = "not a number" if cell.strip() else "empty"
                    cause = f"column {column:,} is {fault}. Write a number there, or nan."
                    raise DataError(cause, None, rows, offset) from None
            rows += 1
        offset += len(line)
    return np.array(numbers).reshape(rows, width or 0)
