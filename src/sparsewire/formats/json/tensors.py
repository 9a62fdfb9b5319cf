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

from sparsewire.batch.batch import insert_bad_rows
from sparsewire.batch.csr import canonical, csr_from_arrays
from sparsewire.batch.ids import as_ids
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows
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


def decode_lines(body: Buffer, reading: Reading, *, mark: bool = False) -> Rows:
    """A row on each line. Blank lines are not rows. A bad one raises, unless `mark`."""
    return _build_rows(_iter_lines(body), reading.n_features, mark)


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
        before, after = error.doc[: error.pos].strip(), error.doc[error.pos : error.pos + 1]
        if before[:1] + before[-1:] + after == "{}{":
            raise DataError(
                "objects follow each other with no line break, as Firehose joins them. Put one "
                "after each, with Firehose's newline delimiter or with: jq -c . FILE"
            ) from None
        raise DataError(f"this is not valid JSON, from character {error.pos:,} on.") from None
    except (ValueError, RecursionError):
        raise DataError("this is not valid JSON in UTF-8.") from None


def _read_id(item: Any) -> Any:
    """The row's id, if it has one of a type that can travel."""
    found = item.get("id") if isinstance(item, dict) else None
    fits = type(found) is int and -(2**63) <= found < 2**63
    return found if fits or type(found) is str else None


def _build_rows(
    items: Iterable[tuple[Any, int | None]], width: int | None, mark: bool = False
) -> Rows:
    """Rows from each one's JSON value (or its text, as bytes) and the byte at which it starts.

    Rows that disagree with each other always raise, as none is more wrong than another.
    """
    given = width
    values, indices, indptr, ids = array("d"), array("q"), [0], []
    errors: dict[int, str] = {}
    bad_ids = []
    first: tuple[bool, type] | None = None
    for record, (item, offset) in enumerate(items):
        try:
            item = parse_json(item) if isinstance(item, bytes) else item
            keys, numbers, stated, row_id = _check_row(item, given, width)
        except DataError as error:
            if not mark:
                raise DataError(error.cause, None, record, offset) from None
            errors[record] = error.cause
            bad_ids.append(_read_id(item))
            continue
        ids.append(row_id)
        width = stated if width is None else width
        first = first or (keys is None, type(ids[0]))
        conflict = None
        if stated != width:
            conflict = f"the row has {stated:,} columns, but the first row has {width:,}."
        elif first[0] != (keys is None):
            conflict = "some rows are sparse and others dense. Send all in one form."
        elif first[1] is not type(ids[-1]):
            conflict = "the ids are missing from some rows, or change in type."
        if conflict:
            raise DataError(conflict, None, record, offset)
        values.extend(numbers)
        indices.extend(keys or ())
        indptr.append(len(values))
    X: Any = np.array(values)
    if first is None or first[0]:
        X = X.reshape(len(ids), width or 0)
    else:
        X = canonical(csr_from_arrays(X, np.array(indices), np.array(indptr), width or 0))
    rows = Rows(X, as_ids(ids, len(ids)) if ids and ids[0] is not None else None)
    return insert_bad_rows(rows, errors, bad_ids)


def _check_row(
    item: Any, given: int | None, default: int | None
) -> tuple[list[int] | None, array[float], int, Any]:
    """A row's keys, values, width and id. One that states no width has the default."""
    keys, numbers, width = _unwrap_tensor(item)
    if (width := default if width is None else width) is None:
        raise DataError('the row does not state its width. Add "shape": [width].')
    if given not in (None, width):
        raise DataError(f"the row has {width:,} columns, but the model takes {given:,}.")
    if keys and not 0 <= min(keys) <= max(keys) < width:
        column = min(keys) if min(keys) < 0 else max(keys)
        raise DataError(f"column {column:,} is outside the {width:,} features.")
    if (row_id := _read_id(item)) is None and isinstance(item, dict) and "id" in item:
        raise DataError("the id must be text or a 64-bit integer.")
    try:
        return keys, array("d", numbers), width, row_id
    except OverflowError:
        raise DataError("a value is too large for float64.") from None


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
