"""The JSON that we store. A document names its version, and each version has a typed reader.

msgspec maps between types and JSON's values, and checks them. The text itself goes through the
standard library, because labels and file names may hold NaN or lone surrogates: msgspec's encoder
turns the first into null and refuses the second, and its parser refuses both.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from sparsewire.errors import DataError

T = TypeVar("T")


def _to_builtins(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_unwrap)


def _unwrap(value: Any) -> Any:
    """msgspec refuses NumPy's scalars and subclasses of str, which users' labels often are."""
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


def dump_json(value: object) -> bytes:
    """One line of ASCII, from structs, dataclasses and plain values."""
    return json.dumps(_to_builtins(value), separators=(",", ":")).encode()


def load_json(text: bytes | str, kind: type[T]) -> T:
    """The inverse of `dump_json`. Raises ValueError if the text is not JSON of this kind."""
    try:
        return msgspec.convert(json.loads(text), kind, str_keys=True)
    except (RecursionError, msgspec.ValidationError) as cause:
        raise ValueError(str(cause)) from None


def dump_stored(document: object, version: int, *, version_key: str = "version") -> bytes:
    """A struct, dataclass or dict as `read_stored` takes it, with the version as its first key."""
    fields = _to_builtins(document)
    return dump_json({version_key: version} | fields | {version_key: version})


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
        document = stored if isinstance(stored, dict) else json.loads(stored)
        version = msgspec.convert(document[version_key], int)
        if version <= max(readers):
            return msgspec.convert(document, readers[version], str_keys=True)
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as cause:
        raise error(f"{what} is damaged ({cause}). {remedy}") from None
    raise error(
        f"{what} has format version {version}, and this sparsewire reads up to version "
        f"{max(readers)}. Upgrade sparsewire wherever it is read."
    )
