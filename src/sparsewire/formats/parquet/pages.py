"""What a column chunk's pages say that they hold.

Arrow allocates what each page's own header claims, whatever the footer says, and has no call that
shows those headers. They are Thrift structs in the compact protocol.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from sparsewire.errors import DataError

_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12
# Field numbers in parquet.thrift. Each kind of page has a struct that starts with num_values.
_UNCOMPRESSED_SIZE, _COMPRESSED_SIZE, _KINDS, _NUM_VALUES = 2, 3, (5, 7, 8), 1
_DICTIONARY, _ENCODING, _DELTA_BYTE_ARRAY = 7, {5: 2, 8: 4}, 7
_MOST_FIELDS, _MOST_DEPTH = 16, 3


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
