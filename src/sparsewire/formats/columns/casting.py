"""Casting an Arrow column to its settled type. A cell that does not fit spoils only its row."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from sparsewire.core.isolation import isolate
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_number, is_text, pa, pc, plain_type

_TIME = re.compile(r"[T ][\d:]++(\.\d*+)?(?:(Z)|([-+]\d\d):?(\d\d)?)?$")


def name_type(kind: Any) -> str:
    """What a cell must be, for messages."""
    kind = plain_type(kind)
    if is_text(kind):
        return "UTF-8 text"
    if pa.types.is_boolean(kind):
        return "true or false"
    if pa.types.is_integer(kind):
        return f"a whole number ({kind})"
    if pa.types.is_timestamp(kind):
        return f"a time like 2024-05-31 or 2024-05-31 13:00{'+02:00' if kind.tz else ''}"
    return "a number like -1234.5" if pa.types.is_floating(kind) else str(kind)


def describe_misfit(name: str, kind: Any) -> str:
    # Causes reach logs and are counted in summaries, so they quote no cell.
    return (
        f"column {name!r} is not {name_type(kind)}, the type that the model or the first rows "
        "gave it. Correct it."
    )


def infer_time_type(cells: Iterable[str]) -> Any:
    """The type for times in ISO 8601. Those of several zones are read in UTC."""
    times = [time for cell in cells if (time := _TIME.search(cell.strip()[:50]))]
    zones = {f"{time[3] or '+00'}:{time[4] or '00'}" for time in times if time[2] or time[3]}
    zone = None if not zones else "UTC" if len(zones) > 1 or "+00:00" in zones else zones.pop()
    return pa.timestamp("ns" if any(len(time[1] or "") > 7 for time in times) else "us", zone)


def infer_integer_type(least: int, most: int) -> Any:
    """None if no type holds both. As floats, long integers that differ would become one."""
    if least >= -(2**63) and most < 2**63:
        return pa.int64()
    return pa.uint64() if least >= 0 and most < 2**64 else None


def cast_cells(column: Any, kind: Any) -> tuple[Any, list[int]]:
    """The column in that type, and the rows that did not fit, which are null. Text is parsed."""
    try:
        return _cast(column, kind), []
    except DataError:
        pass
    parts: list[Any] = []
    bad = []
    for start, _, part in isolate(lambda start, stop: _cast(column[start:stop], kind), len(column)):
        if isinstance(part, DataError):
            bad.append(start)
            part = pa.nulls(1, kind)
        parts += part.chunks if isinstance(part, pa.ChunkedArray) else [part]
    return pa.chunked_array(parts, kind).combine_chunks(), bad


def _cast(column: Any, kind: Any) -> Any:
    try:
        if column.type != kind:
            column = _convert(column, kind)
        if is_text(kind) or pa.types.is_nested(kind):
            column.validate(full=True)  # Parquet's and JSON's readers do not check UTF-8
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(str(error)) from None
    return column


def _convert(column: Any, kind: Any) -> Any:
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if pa.types.is_dictionary(kind):
        if not pa.types.is_dictionary(column.type):
            column = _convert(column, kind.value_type).dictionary_encode()
        return column.cast(kind)
    column = column.cast(plain_type(column.type))
    if is_text(column.type) and is_number(kind):
        column = pc.ascii_trim_whitespace(column)
        if pa.types.is_integer(kind):  # pandas writes 3.0 in a column that has gaps
            column = pc.replace_substring_regex(column, r"^\+?(-?\d+)(?:\.0*)?$", r"\1")
    if pa.types.is_floating(kind):
        if pa.types.is_decimal(column.type):  # the direct cast does not give the nearest float
            column = column.cast(pa.string())
        return column.cast(kind, safe=False)  # large integers round, as in pandas
    return column.cast(kind)
