"""The tag: what a record cannot say about its own types and columns, as a small JSON object.

A Record carries it in `metadata`, and a tf.Example in the feature `sparsewire`. It is left out
when it would be empty, so that plain float rows are byte for byte what other writers produce.

An example is `{"sparsewire":1,"dtype":"int64"}`. After the version come `dtype` and `label` (NumPy
dtypes, where the wire's differ; untagged whole labels are int64), `id` ("int64"), `label_shape`
("column") and `layout` ("dense"). Sparse labels make it version 2, with `label_width`. A row's
label is then a text such as `3:0.5,10`, where no value means 1. Column names make it version 3,
with their digest in `columns`, and in a batch's first record `names`.
"""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.errors import DataError
from sparsewire.formats.column_names import Stamp

TAG_PREFIX = b'{"sparsewire":'

_NumberType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "float128",
]  # fmt: skip


class _Tag(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sparsewire: int
    dtype: _NumberType | UnsetType = UNSET  # of the matrix
    label: _NumberType | UnsetType = UNSET
    id: Literal["int64"] | UnsetType = UNSET  # the uid is a decimal integer
    label_shape: Literal["column"] | UnsetType = UNSET  # one label a row, given as (rows, 1)
    layout: Literal["dense"] | UnsetType = UNSET
    label_width: int | UnsetType = UNSET  # of sparse labels, which are one text a row: "3,10"


class _NamedTag(_Tag, frozen=True, forbid_unknown_fields=True):
    columns: str | UnsetType = UNSET  # the digest of their names
    names: list[str] | UnsetType = UNSET  # in the first record of a batch


def write_tag(facts: dict[str, Any]) -> bytes:
    if not facts:
        return b""
    # A stored job knows its input by a digest of these bytes, so they must not change.
    version = 3 if "columns" in facts else 2 if "label_width" in facts else 1
    return dump_stored(facts, version, version_key="sparsewire")


def read_tag(tag: bytes) -> dict[str, Any]:
    if not tag:
        return {}
    what, remedy = "the sparsewire metadata of a record", "Write the data again."
    if len(tag) >= 1000 and b'"names":' not in tag[:1000]:
        raise DataError(f"{what} is damaged. {remedy}")
    stored = read_stored(
        tag, {1: _Tag, 2: _Tag, 3: _NamedTag}, what, remedy, version_key="sparsewire"
    )
    return {
        name: fact for name, fact in msgspec.to_builtins(stored).items() if name != "sparsewire"
    }


def stamp_in(tag: dict[str, Any]) -> Stamp | None:
    if "columns" not in tag:
        return None
    return Stamp(tag["columns"], tuple(tag["names"]) if "names" in tag else None)


def parse_stamp(tag: bytes) -> Stamp | None:
    return stamp_in(read_tag(tag)) if tag.startswith(TAG_PREFIX) else None
