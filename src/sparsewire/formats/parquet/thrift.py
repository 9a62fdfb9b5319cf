"""What pyarrow cannot be asked safely, read from Parquet's Thrift structs (compact protocol).

Arrow allocates what each page's own header claims, whatever the footer says, and has no call that
shows those headers. And it ends the process when it is asked for a damaged statistic.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sparsewire.errors import DataError

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST = range(1, 10)
_STRUCT = 12
# Field numbers in parquet.thrift. Each kind of page has a struct that starts with num_values.
_UNCOMPRESSED_SIZE, _COMPRESSED_SIZE, _KINDS, _NUM_VALUES = 2, 3, (5, 7, 8), 1
_DICTIONARY, _ENCODING, _DELTA_BYTE_ARRAY = 7, {5: 2, 8: 4}, 7
_ROW_GROUPS, _COLUMNS, _META_DATA, _TYPE, _STATISTICS = 4, 1, 3, 1, 12
_NULL_COUNT, _BOUNDS = 3, (1, 2, 5, 6)
_WIDTHS = {0: 1, 1: 4, 2: 8}  # of BOOLEAN, INT32 and INT64
_MOST_FIELDS, _MOST_DEPTH = 16, 3  # in a page's header


class Page(NamedTuple):
    size: int  # once decompressed
    values: int
    shared: bool  # its bytes may stand in many values: it is a dictionary, or holds prefixes


def iter_pages(body: bytes, start: int, stop: int) -> Iterator[Page]:
    try:
        if not 0 <= start <= stop <= len(body):
            raise ValueError
        while start < stop:
            header, start = _read_struct(body, start, _MOST_DEPTH)
            size, stored = header[_UNCOMPRESSED_SIZE], header[_COMPRESSED_SIZE]
            counts = [header[kind][_NUM_VALUES] for kind in _KINDS if kind in header]
            if not all(0 <= number < 2**31 for number in (size, stored, *counts)):
                raise ValueError
            encodings = [header[kind].get(at) for kind, at in _ENCODING.items() if kind in header]
            yield Page(size, sum(counts), _DICTIONARY in header or _DELTA_BYTE_ARRAY in encodings)
            start += stored
    except (LookupError, TypeError, ValueError):
        raise DataError("this is not Parquet, or a page's header is damaged.") from None


def find_null_leaves(footer: bytes, leaves: Sequence[int]) -> set[int]:
    """Which of these integer or bool columns have nulls, by a footer that Arrow has accepted."""
    found = set()
    try:
        for group in _read_value(footer, 0, _STRUCT)[0][_ROW_GROUPS]:
            for leaf in leaves:
                chunk = group[_COLUMNS][leaf][_META_DATA]
                stated = chunk.get(_STATISTICS, {})
                if any(0 < len(stated.get(at, b"")) < _WIDTHS[chunk[_TYPE]] for at in _BOUNDS):
                    raise ValueError
                if stated.get(_NULL_COUNT):
                    found.add(leaf)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise DataError("the statistics in its footer are damaged. Write it again.") from None
    return found


def _read_value(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    """It has no limits, so a page's header, which nothing has checked, needs `_read_struct`."""
    if kind == _STRUCT:
        fields, number = {}, 0
        while byte := data[at]:
            number, at = (
                (number + (byte >> 4), at + 1) if byte > 15 else _read_value(data, at + 1, _I16)
            )
            if byte & 15 > _FALSE:  # a bool field has no further bytes
                fields[number], at = _read_value(data, at, byte & 15)
        return fields, at + 1
    if kind == _LIST:
        count, kind = divmod(data[at], 16)
        count, at = (count, at + 1) if count < 15 else _read_varint(data, at + 1)
        items = []
        for _ in range(min(count, len(data) - at)):
            item, at = _read_value(data, at, kind)
            items.append(item)
        return items, at
    if kind <= _BYTE or kind == _DOUBLE:
        return None, at + (8 if kind == _DOUBLE else 1)
    if kind > _BINARY:
        raise ValueError
    value, at = (data[at], at + 1) if data[at] < 128 else _read_varint(data, at)
    if kind == _BINARY:
        return data[at : at + value], at + value
    return (value >> 1) ^ -(value & 1), at


def _read_struct(data: bytes, at: int, depth: int) -> tuple[dict[int, Any], int]:
    fields: dict[int, Any] = {}
    number = 0
    for _ in range(_MOST_FIELDS if depth else 0):
        (step, kind), at = divmod(data[at], 16), at + 1
        if not kind:
            return fields, at
        number += step
        # Writers number the fields in rising steps, so no field can be given twice.
        if not step or kind not in (_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT):
            break
        if kind == _STRUCT:
            fields[number], at = _read_struct(data, at, depth - 1)
        elif kind not in (_TRUE, _FALSE):
            value, at = _read_varint(data, at)
            if kind == _BINARY:
                at += value
            else:
                fields[number] = (value >> 1) ^ -(value & 1)
    raise ValueError


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, at + count + 1
    raise ValueError
