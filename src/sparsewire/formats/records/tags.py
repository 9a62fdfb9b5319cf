"""The tag: what a record cannot say about its own types, as a small JSON object.

A Record carries it in `metadata`, and a tf.Example in the feature `sparsewire`. It is left out
when it would be empty, so that plain float rows are byte for byte what other writers produce.
"""

from __future__ import annotations

import json
from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from sparsewire.core.stored import read_stored
from sparsewire.errors import DataError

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


class _TagV2(_TagV1, frozen=True):
    """Written only for sparse labels, which are then one text a row, such as "3,10"."""

    label_width: int | UnsetType = UNSET


def write_tag(facts: dict[str, Any]) -> bytes:
    if not facts:
        return b""
    version = 2 if "label_width" in facts else 1
    return json.dumps({"sparsewire": version, **facts}, separators=(",", ":")).encode()


def read_tag(tag: bytes) -> dict[str, Any]:
    if not tag:
        return {}
    what, remedy = "the sparsewire metadata of a record", "Write the data again."
    if len(tag) >= 1000:
        raise DataError(f"{what} is damaged. {remedy}")
    stored = read_stored(tag, {1: _TagV1, 2: _TagV2}, what, remedy, version_key="sparsewire")
    return {
        name: fact for name, fact in msgspec.to_builtins(stored).items() if name != "sparsewire"
    }
