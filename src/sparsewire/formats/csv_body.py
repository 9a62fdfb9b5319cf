"""text/csv as SageMaker sends it: a row of numbers on each line, with commas and no header."""

from __future__ import annotations

import codecs
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.errors import DataError
from sparsewire.formats.framing import Buffer
from sparsewire.formats.reading import Reading
from sparsewire.formats.rows import Rows


def decode(body: Buffer, reading: Reading) -> Rows:
    data = bytes(body)
    # With one column, a blank line is an empty cell, and to pass over it would shift the rows.
    if reading.n_features == 1 and not all(line.strip() for line in data.splitlines()):
        return Rows(_by_line(data, 1))
    if not data.removeprefix(codecs.BOM_UTF8).strip():
        return Rows(np.empty((0, reading.n_features or 0)))
    try:
        X = _numbers(data)
    except ValueError:
        return Rows(_by_line(data, reading.n_features))
    return Rows(
        X if reading.n_features in (None, X.shape[1]) else _by_line(data, reading.n_features)
    )


def refuse_header(body: bytes) -> None:
    """Refuse a first line of names. It is more than a bad row: the columns may be in any order."""
    cells = io.BytesIO(body).readline(2**16).split(b",")
    if all(cell.strip() and not _is_number(cell) for cell in cells[:100]) and len(cells) > 1:
        raise DataError(
            "the first line is a header, but a request's columns are taken by position, as "
            "SageMaker sends a header with only the first request of a file. Leave it out and "
            "put the columns in the model's order, or use `sparsewire transform`, which matches "
            "them by name.",
            record=0,
            offset=0,
        )


def _numbers(text: bytes) -> NDArray[Any]:
    lines = io.StringIO(text.decode("utf-8-sig"), newline=None)
    # Quotes are left to _by_line, since an unclosed one would swallow the lines after it.
    return np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)


def _number(cell: bytes) -> float:
    cell = cell.removeprefix(codecs.BOM_UTF8).strip()
    if b"_" in cell:  # which float() would take
        raise ValueError
    return float(cell[1:-1] if cell[:1] == cell[-1:] == b'"' else cell)


def _is_number(cell: bytes) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def _by_line(data: bytes, width: int | None) -> NDArray[Any]:
    """The slow way, which can say where a fault is."""
    whose = "the first row has" if width is None else "the model takes"
    rows: list[list[float]] = []
    offset = 0
    for line in data.splitlines(keepends=True):
        if width == 1 or line.removeprefix(codecs.BOM_UTF8).strip():
            cells = line.split(b",")
            width = width or len(cells)
            if len(cells) != width:
                cause = f"the row has {len(cells):,} columns, but {whose} {width:,}."
                raise DataError(
                    f"{cause} Send numbers only, between commas.", None, len(rows), offset
                )
            try:
                rows.append([_number(cell) for cell in cells])
            except ValueError:
                column = [_is_number(cell) for cell in cells].index(False)
                fault = "not a number" if cells[column].strip() else "empty"
                cause = f"column {column:,} is {fault}. Write a number there, or nan."
                raise DataError(cause, None, len(rows), offset) from None
        offset += len(line)
    return np.array(rows)
