"""JSON rows of a matrix.

A row is a list of numbers, or an object in the form of SageMaker's built-in algorithms.
"""

from __future__ import annotations

import codecs
import io
import json
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from sparsewire.core.columns import as_ids
from sparsewire.core.csr import canonical, csr_from_arrays
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.records.framing import Buffer

FORMS = (
    'Send a list of numbers in the order of the model\'s columns, {"features": [...]}, or '
    '{"data": {"features": {"keys": [...], "shape": [width], "values": [...]}}}.'
)


def decode(body: Buffer, reading: Reading) -> Rows:
    """A list of rows, that list under "instances", or a single row."""
    items = parse_json(bytes(body)) if len(body) else []
    if isinstance(items, dict):
        items = items.get("instances", items)
    if not isinstance(items, list) or (items and not isinstance(items[0], list | dict)):
        items = [items]
    return _build_rows(((item, None) for item in items), reading.n_features)


def decode_lines(body: Buffer, reading: Reading) -> Rows:
    """A row on each line. Blank lines are not rows."""
    return _build_rows(_iter_lines(body), reading.n_features)


def _iter_lines(body: Buffer) -> Iterator[tuple[bytes, int]]:
    offset = 0
    for line in io.BytesIO(body):
        if not line.isspace():
            yield line, offset
        offset += len(line)


def find_id(line: bytes, reading: Reading) -> Any:
    with suppress(DataError):
        return _read_id(parse_json(line))
    return None


def parse_json(text: bytes) -> Any:
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            if b"NaN" not in text and b"Infinity" not in text:
                raise
            return json.loads(text)  # these are not JSON, but Python writes them
    except json.JSONDecodeError as error:
        raise DataError(f"this is not valid JSON, from character {error.pos:,} on.") from None
    except (ValueError, RecursionError):
        raise DataError("this is not valid JSON in UTF-8.") from None


def _read_id(item: Any) -> Any:
    """The row's id, if it has one of a type that can travel."""
    found = item.get("id") if isinstance(item, dict) else None
    fits = type(found) is int and -(2**63) <= found < 2**63
    return found if fits or type(found) is str else None


def _build_rows(items: Iterable[tuple[Any, int | None]], width: int | None) -> Rows:
    """Rows from each one's JSON value (or its text, as bytes) and the byte at which it starts."""
    whose = "the first row has" if width is None else "the model takes"
    values, indices, indptr, ids = array("d"), array("q"), [0], []
    first: tuple[bool, type] | None = None
    for record, (item, offset) in enumerate(items):
        try:
            item = parse_json(item) if isinstance(item, bytes) else item
            keys, numbers, stated = _unwrap_tensor(item)
            width = stated if width is None else width
            if width is None:
                raise DataError('the row does not state its width. Add "shape": [width].')
            if stated not in (None, width):
                raise DataError(f"the row has {stated:,} columns, but {whose} {width:,}.")
            if keys and not 0 <= min(keys) <= max(keys) < width:
                column = min(keys) if min(keys) < 0 else max(keys)
                raise DataError(f"column {column:,} is outside the {width:,} features.")
            ids.append(_read_id(item))
            if ids[-1] is None and isinstance(item, dict) and "id" in item:
                raise DataError("the id must be text or a 64-bit integer.")
            first = first or (keys is None, type(ids[0]))
            if first[0] != (keys is None):
                raise DataError("some rows are sparse and others dense. Send all in one form.")
            if first[1] is not type(ids[-1]):
                raise DataError("the ids are missing from some rows, or change in type.")
            values.extend(numbers)
        except DataError as error:
            raise DataError(error.cause, None, record, offset) from None
        except OverflowError:
            raise DataError("a value is too large for float64.", None, record, offset) from None
        indices.extend(keys or ())
        indptr.append(len(values))
    X: Any = np.array(values)
    if first is None or first[0]:
        X = X.reshape(len(ids), width or 0)
    else:
        X = canonical(csr_from_arrays(X, np.array(indices), np.array(indptr), width or 0))
    return Rows(X, as_ids(ids, len(ids)) if ids and ids[0] is not None else None)


def is_tensor(item: Any) -> bool:
    try:
        _unwrap_tensor(item)
    except DataError:
        return False
    return True


def _unwrap_tensor(item: Any) -> tuple[list[int] | None, list[float], int | None]:
    """A row's keys (None if it is dense), its values, and its width if it states one."""
    for wrapper in ("data", "features"):
        if isinstance(item, dict) and wrapper in item:
            item = item[wrapper]
    tensor = {"values": item} if isinstance(item, list) else item
    if not isinstance(tensor, dict) or not tensor.keys() & {"values", "shape"}:
        raise DataError(f"this is not a row. {FORMS}")
    keys, shape, values = tensor.get("keys"), tensor.get("shape"), tensor.get("values", [])
    if not _all_of(values, int, float, bool):
        raise DataError(f"a value is not a number. {FORMS}")
    if shape is not None and not (
        _all_of(shape, int) and len(shape) == 1 and 0 < shape[0] <= MAX_WIDTH
    ):
        raise DataError(f'"shape" must be [width], with a width from 1 to {MAX_WIDTH:,}.')
    if keys is None and (values or shape is None):
        if shape not in (None, [len(values)]):
            raise DataError(f"the row has {len(values):,} values and no keys, but shape {shape}.")
        return None, values, len(values)
    keys = [] if keys is None else keys
    if not _all_of(keys, int):
        raise DataError('"keys" must be a list of column numbers, counted from 0.')
    if len(keys) != len(values):
        raise DataError(f"the row has {len(keys):,} keys but {len(values):,} values.")
    return keys, values, shape and shape[0]


def _all_of(items: Any, *kinds: type) -> bool:
    return isinstance(items, list) and set(map(type, items)).issubset(kinds)
