"""Text files as UTF-8, in runs of whole lines."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from sparsewire.batch.limits import MAX_RECORD_BYTES
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, Records, count_lines
from sparsewire.formats.encoding import find_encoding

BLANKS = b" \t\r\n"
ENCODING_REMEDY = "Give its encoding= (--encoding), such as cp1252, or save it as UTF-8."


class Text(NamedTuple):
    """Whole lines in UTF-8, and where they start in their file."""

    data: bytes
    line: int | None  # from 1; None if earlier lines were not read
    offset: int | None  # None if the file is not UTF-8, so that its bytes are not these

    def split(self, at: int) -> tuple[Text, Text]:
        first = self._replace(data=self.data[:at])
        line = None if self.line is None else self.line + count_lines(first.data)
        return first, Text(self.data[at:], line, None if self.offset is None else self.offset + at)

    def as_chunk(self, uri: str, decode: Any, find_ends: Any, decode_sides: Any = None) -> Records:
        return Records(
            self.data, decode, find_ends, uri, self.offset, None, self.line, decode_sides
        )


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
    """A whole file in runs of about `size` bytes."""
    head = read(max(size, 4))
    encoding, mark = find_encoding(head, encoding)
    blocks: Iterator[bytes] = chain([head[mark:]], iter(partial(read, size), b""))
    start = Text(b"", 1, mark)
    if encoding != "utf-8":
        blocks, start = map(str.encode, codecs.iterdecode(blocks, encoding)), Text(b"", 1, None)
    try:
        yield from cut_runs(blocks, start, last_end, skip)
    except UnicodeError:
        raise DataError(f"it is not {encoding} text. {ENCODING_REMEDY}") from None


def cut_runs(
    blocks: Iterator[bytes], rest: Text, last_end: Callable[[bytes], int], skip: int
) -> Iterator[Text]:
    """The blocks that follow `rest`, cut where `last_end` says that their last record ends.

    The first `skip` bytes, which must be whole lines, are left out.
    """
    # While no record ends the text is doubled, so that a long one is scanned only a few times.
    while more := _take_blocks(blocks, min(len(rest.data), MAX_RECORD_BYTES - len(rest.data))):
        rest = rest._replace(data=b"".join([rest.data, *more]))
        if 0 < skip <= len(rest.data):
            rest, skip = rest.split(skip)[1], 0
        if not skip and (end := last_end(rest.data)):
            run, rest = rest.split(end)
            yield run
        elif len(rest.data) > MAX_RECORD_BYTES:
            line = "a line" if rest.line is None else f"line {rest.line:,}"
            raise DataError(
                f"{line} does not end within {MAX_RECORD_BYTES >> 20} MiB. "
                "Is this text, and are its quotes closed?"
            )
    if rest.data and not skip:
        yield rest


def _take_blocks(blocks: Iterator[bytes], size: int) -> list[bytes]:
    taken = []
    for block in blocks:
        taken.append(block)
        if (size := size - len(block)) <= 0:
            break
    return taken


def drop_footer(texts: Iterable[Text], count: int | None) -> Iterator[Text]:
    """The texts without their last `count` lines."""
    if not count:
        yield from texts
        return
    held = None
    for text in texts:
        if held and _find_footer(text.data, count):
            yield held
            held = None
        held = held._replace(data=held.data + text.data) if held else text
    if held and (end := _find_footer(held.data, count)):
        yield held._replace(data=held.data[:end])


def _find_footer(data: bytes, count: int) -> int:
    """Where the last `count` lines start, or 0 if there are no others."""
    mark = b"\n" if b"\n" in data else b"\r"
    above, *last = data.removesuffix(mark).rsplit(mark, count)
    return len(above) + 1 if len(last) == count else 0


def drop_last_blanks(
    texts: Iterable[Text], find_rows_end: Callable[[bytes], int], rows_follow: Callable[[], bool]
) -> Generator[Text, None, list[Text]]:
    """Hold back blank lines until a row follows them. It returns those that ended the file.

    `find_rows_end` says where the last line that is not blank ends, or 0. `rows_follow` says
    whether the file has such a line after these texts.
    """
    held: list[Text] = []
    for text in texts:
        end = find_rows_end(text.data)
        if end:
            yield from held
            yield text._replace(data=text.data[:end])
            held = []
        if end < len(text.data):
            held.append(text.split(end)[1])
        if sum(len(blanks.data) for blanks in held) > MAX_RECORD_BYTES:
            raise DataError(
                f"it has over {MAX_RECORD_BYTES >> 20} MiB of blank lines on end. Remove them."
            )
    if held and rows_follow():
        yield from held
        return []
    return held
