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
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.text import plain_csv
from sparsewire.batch.names import folded, listed
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table
from sparsewire.errors import DataError
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.columns.schema import as_table_signature, plan_request, with_default_id
from sparsewire.formats.columns.selection import chosen_columns
from sparsewire.formats.csv.layout import (
    SAMPLE_BYTES,
    Layout,
    is_word,
    list_named_columns,
    name_columns,
    read_layout,
)
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import (
    BOOLEANS,
    LINE,
    MISSING,
    decode_cells,
    parse_number,
    strip_cell,
)
from sparsewire.formats.csv.tables import TableParser
from sparsewire.formats.csv.types import infer_head, keep_as_text, sample_columns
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
    width = _find_first_line(data).count(b",") + 1
    if data and reading.n_features in (None, width):
        parsed = plain_csv.parse(data, ord(","), width, np.arange(width), [], count_lines(data) + 1)
        if parsed:
            return Rows(parsed[0])
    return Rows(_parse_by_cell(data, reading, len(body) - len(data)))


def _find_first_line(body: bytes) -> bytes:
    """The first that is not blank."""
    first = _FIRST_LINE.match(body)
    assert first is not None, "the pattern matches any text"
    return first[1]


def _parse_by_cell(data: bytes, reading: Reading, offset: int) -> NDArray[Any]:
    """For gaps and words such as true, and to say where a fault is. It needs no pyarrow."""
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
            value = parse_number(cell, ".", reading.missing)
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


def decode_table(
    body: bytes, content_type: str, reading: Reading, signature: Signature
) -> Table | None:
    """None for numbers without a header, which are a matrix."""
    has_header = _HEADER_PRESENT.search(content_type) is not None
    if not has_header and _is_matrix(body, signature):
        return None
    # Whatever `missing` says, no line of empty cells is passed over.
    missing = np.nan if reading.missing is None else reading.missing
    reading = replace(
        reading, delimiter=",", decimal=".", quote='"', header=int(has_header), footer=None
    )
    plan = ReadPlan("", replace(reading, missing=missing), signature=signature)
    if (layout := read_layout(io.BytesIO(body).read, plan)) is None:
        return None
    if not has_header:
        _check_positions(layout, signature)
        return _parse_table(body, replace(layout, names=name_columns(layout, plan)), plan)
    # The "header" may be a row of data, whose cells must reach neither an error nor the log.
    hidden = _hide_unknown_names(layout.names, reading, signature)
    if signature.columns or signature.kind == "text" or chosen_columns(reading):
        return _parse_table(body, replace(layout, names=hidden), plan)
    named = [name for name in layout.names if name]
    if len(set(named)) < len(named):
        raise DataError("two columns have the same name. Is the first line a header?", None, 0, 0)
    if signature.kind == "matrix":
        return _parse_table(body, replace(layout, names=hidden), plan)

    @cache
    def hide(cause: str) -> str:
        for name, position in zip(layout.names, hidden, strict=True):
            cause = cause.replace(repr(name), repr(position))
            cause = cause.replace(listed([name]), repr(position))
        return cause

    try:  # this model may use any name, so only the causes go without them
        table = _parse_table(body, layout, plan)
    except DataError as error:
        raise DataError(hide(error.cause), error.source, error.record, error.offset) from None
    return replace(table, errors={row: hide(cause) for row, cause in table.errors.items()})


def _parse_table(body: bytes, layout: Layout, plan: ReadPlan) -> Table:
    signature = plan.signature or Signature()
    # Before the types are inferred, so that the id is text.
    plan = replace(plan, reading=with_default_id(plan.reading, signature, layout.names))
    rule = RowRule(plan, "the request", layout)
    texts = iter_text(io.BytesIO(body).read, None, layout.syntax.last_end, skip=layout.data_start)
    if (
        plan.reading.header
    ):  # without one it may be part of a file, whose blank lines are not its last
        texts = rule.drop_padding(texts, lambda _: False)
    data = b"".join(text.data for text in texts)
    sample = data[: layout.syntax.last_end(data[:SAMPLE_BYTES]) or None]
    # A matrix is read as a table here, where a column of numbers may be True and False.
    typed = replace(plan, signature=as_table_signature(signature, layout.names))
    head = infer_head(typed, [(rule, sample_columns(rule, sample))])
    plan = plan_request(plan.reading, signature, head._replace(uri=""), typed=False)
    return TableParser(replace(rule, plan=keep_as_text(plan, layout.names)), {})(data)


def _hide_unknown_names(names: list[str], reading: Reading, signature: Signature) -> list[str]:
    """Positions in place of the names that nothing asks for."""
    wanted = ["", "id", *(signature.columns or ()), *list_named_columns(reading)]
    known = {folded(name.replace("_", " ")) for name in wanted}
    return [
        name if folded(name.replace("_", " ")) in known else f"(column {at + 1})"
        for at, name in enumerate(names)
    ]


def _is_matrix(body: bytes, signature: Signature) -> bool:
    first = _find_first_line(body)
    if signature.kind == "matrix" or not first:
        return True
    cells = decode_cells(first).split(",", 1000)[:1000]
    if any(is_word(strip_cell(cell)) for cell in cells):
        return False
    if signature.kind == "table":
        return not {"text", "category", "timestamp"} & set(signature.types.values())
    return len(cells) > 1  # the rows that the model's first step would have made


def _check_positions(layout: Layout, signature: Signature) -> None:
    first = {folded(strip_cell(cell)) for cell in layout.sample[0].cells}
    if signature.columns and set(map(folded, signature.columns)) <= first:
        raise DataError(_HEADER, record=0, offset=0)
    width = 1 if signature.kind == "text" else len(signature.columns or layout.names)
    if signature.kind == "dicts" or len(layout.names) != width:
        raise DataError(
            f"the first row has {len(layout.names):,} columns, but which of them the model takes "
            "is not clear. Start with a header, and send it as 'text/csv; header=present'. A text "
            "on each line can be sent as text/plain."
        )
