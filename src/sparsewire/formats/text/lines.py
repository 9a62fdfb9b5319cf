"""Text files as UTF-8, in runs of whole lines."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sparsewire.core.encoding import find_encoding
from sparsewire.core.limits import MAX_RECORD_BYTES
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, count_lines

ENCODING_REMEDY = "Give its encoding= (--encoding), such as cp1252, or save it as UTF-8."


class Text(NamedTuple):
    data: bytes
    line: int | None  # of its start, from 1; None if earlier lines were not read
    offset: int | None  # None if the file is not UTF-8, so that its bytes are not these


def last_line_end(data: bytes, stop: int | None = None) -> int:
    """Where the last whole line ends, or 0. A final CR may be half of CRLF, and does not count."""
    stop = len(data) if stop is None else stop
    return data.rfind(b"\n", 0, stop) + 1 or data.rfind(b"\r", 0, min(stop, len(data) - 1)) + 1


def stripped_length(data: bytes, padding: bytes) -> int:
    """The length of `data.rstrip(padding)`, seldom at the cost of its copy."""
    tail = data[-256:]
    kept = len(tail.rstrip(padding))
    return len(data) - len(tail) + kept if kept else len(data.rstrip(padding))


def iter_text(
    read: Callable[[int], bytes],
    encoding: str | None,
    last_end: Callable[[bytes], int] = last_line_end,
    size: int = CHUNK_BYTES,
    skip: int = 0,
) -> Iterator[Text]:
    """Runs of about `size` bytes, each cut where `last_end` says that its last record ends.

    The first `skip` bytes, which must be whole lines, are left out.
    """
    block = read(max(size, 4))
    encoding, offset = find_encoding(block, encoding)
    decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
    block, data, line = block[offset:] or read(size), b"", 1
    while True:
        try:
            data += decoder.decode(block, not block).encode() if decoder else block
        except UnicodeError:
            raise DataError(f"it is not {encoding} text. {ENCODING_REMEDY}") from None
        if 0 < skip <= len(data):
            line, offset = line + count_lines(data[:skip]), offset + skip
            data, skip = data[skip:], 0
        end = 0 if skip else last_end(data) if block else len(data)
        if end:
            text = Text(data[:end], line, None if decoder else offset)
            yield text
            data, line, offset = data[end:], line + count_lines(text.data), offset + end
        elif len(data) > MAX_RECORD_BYTES:
            raise DataError(
                f"line {line:,} does not end within {MAX_RECORD_BYTES >> 20} MiB. "
                "Is this text, and are its quotes closed?"
            )
        if not block:
            return
        block = read(max(size, min(len(data), MAX_RECORD_BYTES - len(data))))
