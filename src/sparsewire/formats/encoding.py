"""Bytes as text: by a byte-order mark, else as the caller says, else as UTF-8. Never a guess."""

from __future__ import annotations

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    name: "\ufeff".encode(name)
    for name in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
}


def find_encoding(head: bytes, given: str | None = None) -> tuple[str, int]:
    """The encoding of text that starts so, and the length of its byte-order mark."""
    marked = ((name, len(mark)) for name, mark in _MARKS.items() if head.startswith(mark))
    return next(marked, (given or "utf-8", 0))


def decode_text(data: bytes) -> str:
    """The text without its mark. Bytes that do not fit the encoding become U+FFFD."""
    encoding, start = find_encoding(data)
    return data[start:].decode(encoding, "replace")
