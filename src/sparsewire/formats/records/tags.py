"""The tag: what a record cannot say about its own types, as a small JSON object.

A Record carries it in `metadata`, and a tf.Example in the feature `sparsewire`. It is left out
when it would be empty, so that plain float rows are byte for byte what other writers produce.
"""

from __future__ import annotations

import json

import numpy as np

from sparsewire.errors import DataError

VERSION = 1
TAG_PREFIX = b'{"sparsewire":'

_NUMBER_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefdg"}
_ALLOWED = {
    "dtype": _NUMBER_TYPES,  # of the matrix
    "label": _NUMBER_TYPES,
    "id": {"int64"},  # the uid is a decimal integer
    "label_shape": {"column"},  # a single label per row was given as shape (rows, 1)
    "layout": {"dense"},
}


def write_tag(facts: dict[str, str]) -> bytes:
    if not facts:
        return b""
    return json.dumps({"sparsewire": VERSION, **facts}, separators=(",", ":")).encode()


def read_tag(tag: bytes) -> dict[str, str]:
    if not tag:
        return {}
    try:
        facts = json.loads(tag) if len(tag) < 1000 else {}
    except (ValueError, RecursionError):
        facts = {}
    version = facts.pop("sparsewire") if facts else None
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"the records are in version {version} of sparsewire's record format, and this "
            f"release reads version {VERSION}. Upgrade sparsewire."
        )
    if version != VERSION or not all(
        isinstance(value, str) and value in _ALLOWED.get(name, ()) for name, value in facts.items()
    ):
        raise DataError("the sparsewire metadata of a record is damaged. Write the data again.")
    return dict(facts)
