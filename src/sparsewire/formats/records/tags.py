"""The tag: what a record cannot say about its own types, as a small JSON object.

A Record carries it in `metadata`, and a tf.Example in the feature `sparsewire`. It is left out
when it would be empty, so that plain float rows are byte for byte what other writers produce.
"""

from __future__ import annotations

import json
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from sparsewire.core.stored import read_stored
from sparsewire.errors import DataError

VERSION = 1
TAG_PREFIX = b'{"sparsewire":'

_NumberType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "float128",
]  # fmt: skip


class _TagV1(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sparsewire: int
    dtype: _NumberType | UnsetType = UNSET  # of the matrix
    label: _NumberType | UnsetType = UNSET
    id: Literal["int64"] | UnsetType = UNSET  # the uid is a decimal integer
    label_shape: Literal["column"] | UnsetType = UNSET  # one label a row, given as (rows, 1)
    layout: Literal["dense"] | UnsetType = UNSET


def write_tag(facts: dict[str, str]) -> bytes:
    if not facts:
        return b""
    return json.dumps({"sparsewire": VERSION, **facts}, separators=(",", ":")).encode()


def read_tag(tag: bytes) -> dict[str, str]:
    if not tag:
        return {}
    what, remedy = "the sparsewire metadata of a record", "Write the data again."
    if len(tag) >= 1000:
        raise DataError(f"{what} is damaged. {remedy}")
    stored = read_stored(tag, {1: _TagV1}, what, remedy, version_key="sparsewire")
    return {
        name: fact for name, fact in msgspec.to_builtins(stored).items() if name != "sparsewire"
    }
