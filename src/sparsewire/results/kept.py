"""Arrow columns of any type, such as the kept ones, as the values that JSON and CSV can hold.

Numbers, booleans and text stay as they are. Dates and times are ISO 8601, decimals and UUIDs are
text, bytes are Base64, a duration is a count of its unit, and lists and structs are JSON.
"""

from __future__ import annotations

import base64
import datetime
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.formats.arrow import pa, pc

# A layout lists a column's categories, to restore their order, unless they are many and unordered.
MAX_LISTED_CATEGORIES = 1000


def pack_table(table: Any) -> bytes:
    """An Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack_table(packed: bytes) -> Any:
    try:
        table = pa.ipc.open_stream(packed).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the kept columns cannot be read: {error}") from error
    return table


def describe(kept: Any) -> str:
    """The columns with a row of nulls, as text for a layout."""
    columns = [pa.nulls(1, column.type) for column in kept.columns]
    for place, column in enumerate(kept.columns):
        if pa.types.is_dictionary(column.type) and column.num_chunks:
            first = column.chunk(0)
            if column.type.ordered or len(first.dictionary) <= MAX_LISTED_CATEGORIES:
                columns[place] = first.take(pa.nulls(1, pa.int8()))
    return base64.b64encode(pack_table(pa.table(columns, names=kept.column_names))).decode()


def blank_table(described: str) -> Any:
    return unpack_table(base64.b64decode(described)).slice(0, 0)


def value_type(column: Any) -> Any:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def casts_to_text(kind: Any) -> bool:
    tests = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_decimal)
    return str(kind) in ("string", "large_string", "string_view") or any(t(kind) for t in tests)


def is_nested(column: Any) -> bool:
    """Whether `plain_values` gives JSON texts."""
    kind = value_type(column)
    return bool(pa.types.is_nested(getattr(kind, "storage_type", kind)))


def plain_values(column: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The values that are not null, as numbers or strings, and the rows that they are in."""
    kind = value_type(column)
    column = column.cast(pa.large_string() if str(kind) == "string_view" else kind)
    present = column.is_valid().to_numpy()
    column = column.drop_null()
    if pa.types.is_duration(kind):
        return column.cast(pa.int64()).to_numpy(), present
    if is_number(kind):
        return column.to_numpy(), present
    if casts_to_text(kind):
        texts = column.cast(pa.large_string())
        if pa.types.is_timestamp(kind):
            texts = pc.replace_substring(texts, " ", "T")
        return texts.to_numpy(), present
    spell = _json_text if is_nested(column) else _spell
    return np.array(list(map(spell, column.to_pylist())), object), present


def as_array(column: Any) -> NDArray[Any]:
    """Floats, with NaN for null, or else objects, with None. The type alone decides which."""
    values, present = plain_values(column)
    is_float = values.dtype.kind == "f"
    array = np.full(
        len(present), np.nan if is_float else None, values.dtype if is_float else object
    )
    array[present] = values
    return array


def _json_text(value: Any) -> str:
    return json.dumps(value, default=_spell, separators=(",", ":"))


def _spell(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.timedelta):
        return value // datetime.timedelta(microseconds=1)
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
