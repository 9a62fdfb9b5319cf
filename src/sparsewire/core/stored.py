"""Reading the JSON that we store: it names its version, and each version has a typed reader."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from sparsewire.errors import DataError

T = TypeVar("T")


def read_stored(
    stored: bytes | dict[str, Any],
    readers: Mapping[int, type[T]],
    what: str,
    remedy: str,
    *,
    version_key: str = "version",
    error: Callable[[str], Exception] = DataError,
) -> T:
    """The document, checked by its version's reader. A released reader never changes."""
    try:
        # Users' labels and names may hold NaN or lone surrogates, which msgspec's parser refuses.
        document = stored if isinstance(stored, dict) else json.loads(stored)
        version = msgspec.convert(document[version_key], int)
        if version <= max(readers):
            return msgspec.convert(document, readers[version])
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as cause:
        raise error(f"{what} is damaged ({cause}). {remedy}") from None
    raise error(
        f"{what} has format version {version}, and this sparsewire reads up to version "
        f"{max(readers)}. Upgrade sparsewire wherever it is read."
    )
