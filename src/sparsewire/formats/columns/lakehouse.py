"""The types of columns that both Delta Lake and Iceberg have."""

from __future__ import annotations

from typing import Any

from sparsewire.formats.arrow import is_binary, is_text, pa, plain_type

_NEAREST = {
    "uint8": "int16",
    "uint16": "int32",
    "uint32": "int64",
    "halffloat": "float32",
    "date64[ms]": "date32",
    "null": "string",
}


def lakehouse_type(kind: Any, *, exact: bool = False) -> Any:
    """The nearest such type. With `exact`, only another way to store the same type is taken."""
    kind = plain_type(kind)

    def inner(kind: Any) -> Any:
        return lakehouse_type(kind, exact=exact)

    if is_text(kind) or is_binary(kind):
        return pa.string() if is_text(kind) else pa.binary()
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, inner(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_type), inner(kind.item_type))
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        return pa.list_(inner(kind.value_type))
    if exact:
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_fixed_size_binary(getattr(kind, "storage_type", kind)):
        return pa.binary()
    if pa.types.is_duration(kind):
        return pa.int64()
    if kind == pa.uint64():
        return pa.decimal128(20)
    return pa.type_for_alias(_NEAREST[str(kind)]) if str(kind) in _NEAREST else kind


def as_lakehouse_table(table: Any) -> Any:
    return table.cast(pa.schema((field.name, lakehouse_type(field.type)) for field in table.schema))
