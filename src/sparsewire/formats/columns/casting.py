"""Casting an Arrow column to the schema's type. A cell that does not fit makes one bad row."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from sparsewire.batch.bisection import isolate
from sparsewire.errors import DataError
from sparsewire.formats.arrow import as_numbers, is_binary, is_number, is_text, pa, pc, plain_type

_TIME = re.compile(r"[T ][\d:]++(\.\d*+)? ?(?:(Z|UTC|GMT)|([-+]\d\d):?(\d\d)?)?$")
# Dates that can be read in only one way: the year comes first, or the month has a name.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_PLAIN_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}},? )?"
    rf"(?:\d{{4}}(?:[-/.](?:0?[1-9]|1[0-2])[-/.]|[-/ ]{_MONTH}[-/ ])\d\d?|\d{{8}}"
    rf"|(?:{_DAY}[-/ ]?{_MONTH}[-/ ]?|{_MONTH}[-/ ]{_DAY},?[-/ ])\d{{4}})"
    r"(?:(?:T|,? )\d\d?(?::\d\d(?::\d\d(?:\.\d{1,9})?)?)?"
    r"(?: ?[ap]m| ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?)?",
    re.I | re.A,
)
_INTEGER = r"^-?\d+$"
_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_BOOLEAN = r"(?i)^(true|false|0|1)$"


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
    remedy = "Correct it."
    if pa.types.is_timestamp(kind):
        remedy = "Say how it is written with date_format= (--date-format), such as '%d/%m/%Y'."
    return (
        f"column {name!r} is not {name_type(kind)}, the type that the model or the first rows "
        f"gave it. {remedy}"
    )


def infer_time_type(cells: Iterable[str]) -> Any:
    """The type for times in text. Those of several zones are read in UTC."""
    times = [time for cell in cells if (time := _TIME.search(cell.strip()[:50]))]
    zones = {f"{time[3] or '+00'}:{time[4] or '00'}" for time in times if time[2] or time[3]}
    zone = None if not zones else "UTC" if len(zones) > 1 or "+00:00" in zones else zones.pop()
    return pa.timestamp("ns" if any(len(time[1] or "") > 7 for time in times) else "us", zone)


def has_fixed_offset(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")))


def find_other_offsets(texts: Any, times: Any) -> list[int]:
    """The rows whose text has another UTC offset than the times that were parsed from it."""
    if not (is_text(texts.type) and has_fixed_offset(times.type)):
        return []
    hours, minutes = times.type.tz.split(":")
    pattern = rf"\{hours}(:?{minutes}){'?' if minutes == '00' else ''}\s*$"
    same = as_numbers(pc.match_substring_regex(texts, pattern).fill_null(True))
    rows: list[int] = np.flatnonzero(~same & as_numbers(times.is_valid())).tolist()
    return rows


def infer_integer_type(least: int, most: int) -> Any:
    """None if no type holds both. As floats, long integers that differ would become one."""
    if least >= -(2**63) and most < 2**63:
        return pa.int64()
    return pa.uint64() if least >= 0 and most < 2**64 else None


def cast_cells(column: Any, kind: Any, date_format: str | None = None) -> tuple[Any, list[int]]:
    """The column in that type, and the rows that did not fit, which are null. Text is parsed."""
    parses_times = is_text(column.type) and pa.types.is_timestamp(kind)
    if not (parses_times and date_format):
        with suppress(DataError):
            return _cast(column, kind), []
    if parses_times:
        cast = _parse_times(_drop_misfits(column, pa.string()), kind, date_format)
    elif is_text(column.type) or is_binary(column.type):
        cast = _cast_by_halves(_drop_misfits(column, kind), kind)
    else:
        cast = _cast_by_halves(column, kind)
    lost = as_numbers(cast.is_null()) & as_numbers(column.is_valid())
    return cast, np.flatnonzero(lost).tolist()


def _drop_misfits(column: Any, kind: Any) -> Any:
    """Text with null in the cells that cannot spell that type. It finds them all in one pass."""
    column, kind = column.cast(plain_type(column.type)), plain_type(kind)
    if is_text(kind):
        cells = column.cast(pa.large_binary()).to_pylist()
        return pa.array(map(_decode_or_none, cells), pa.large_string())
    if not (is_text(column.type) and is_number(kind)):
        return column
    column = _trim_numbers(column, kind)
    pattern = _BOOLEAN if kind == pa.bool_() else _INTEGER if pa.types.is_integer(kind) else _FLOAT
    return pc.if_else(pc.match_substring_regex(column, pattern), column, None)


def _decode_or_none(cell: bytes | None) -> str | None:
    try:
        return None if cell is None else cell.decode()
    except UnicodeDecodeError:
        return None


def _parse_times(column: Any, kind: Any, date_format: str | None) -> Any:
    """Null where a cell is no time. pandas is never left to guess a format from other cells."""
    import pandas as pd

    distinct = column.drop_null().unique()
    # Times with a zone and without one do not mix. And in any format, pandas would read "now".
    left = {
        at: cell.strip()
        for at, cell in enumerate(distinct.to_pylist())
        if _has_zone(cell) == bool(kind.tz) and re.search(r"\d", cell)
    }
    times = np.full(len(distinct), "NaT", f"datetime64[{kind.unit}]")
    for form in filter(None, (date_format, "ISO8601", "mixed")):
        tried = [at for at in left if form == date_format or _PLAIN_DATE.fullmatch(left[at])]
        cells = [left[at] for at in tried]
        found = pd.to_datetime(cells, format=form, errors="coerce", utc=True).tz_localize(None)
        exact = cast_cells(pa.array(found), pa.timestamp(kind.unit))[0]
        times[tried] = exact.to_numpy(zero_copy_only=False)
        left = {at: cell for at, cell in left.items() if np.isnat(times[at])}
    return pa.array(times, from_pandas=True).cast(kind).take(pc.index_in(column, distinct))


def _has_zone(cell: str) -> bool:
    time = _TIME.search(cell.strip()[:50])
    return bool(time and (time[2] or time[3]))


def _cast_by_halves(column: Any, kind: Any) -> Any:
    """Null where a cell does not fit. Each such cell costs a cast, so they should be few."""
    parts: list[Any] = []
    for _, _, part in isolate(lambda start, stop: _cast(column[start:stop], kind), len(column)):
        if isinstance(part, DataError):
            part = pa.nulls(1, kind)
        parts += part.chunks if isinstance(part, pa.ChunkedArray) else [part]
    return pa.chunked_array(parts, kind).combine_chunks()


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
        column = _trim_numbers(column, kind)
        if pa.types.is_integer(kind) and pc.any(pc.match_substring_regex(column, "^0[xX]")).as_py():
            raise DataError("Arrow would read it as hexadecimal.")
    if pa.types.is_floating(kind):
        if pa.types.is_decimal(column.type):  # the direct cast does not give the nearest float
            column = column.cast(pa.string())
        return column.cast(kind, safe=False)  # large integers round, as in pandas
    return column.cast(kind)


def _trim_numbers(column: Any, kind: Any) -> Any:
    column = pc.ascii_trim_whitespace(column)
    if pa.types.is_integer(kind):  # pandas writes 3.0 in a column that has gaps
        return pc.replace_substring_regex(column, r"^\+?(-?\d+)(?:\.0*)?$", r"\1")
    return column
