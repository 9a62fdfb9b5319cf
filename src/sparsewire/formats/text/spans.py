"""Reading a span of a text file. A line belongs to the span in which it starts."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import IO

from sparsewire.batch.limits import MAX_RECORD_BYTES
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.encoding import find_encoding
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.text.lines import BLANKS, Text, cut_runs, iter_text, last_line_end

_STEP_BYTES = 1 << 14
_LOOK_BYTES = 1 << 16
_TAIL_BYTES = 1 << 13


def cut_lines(file: File, plan: ReadPlan, size: int) -> list[int]:
    """Where the spans after the first start. They need not be at line ends."""
    if _find_utf8_start(file.stream, plan.reading.encoding) is None:
        return []
    cuts = cut_evenly(file.size, size)
    if not (footer := plan.reading.footer):
        return cuts
    # The last span must hold the whole footer, and the last row above it.
    file.stream.seek(tail := max(0, file.size - _TAIL_BYTES))
    lines = [line for line in file.stream.read().split(b"\n") if line.strip(BLANKS + b",;|")]
    return [cut for cut in cuts if cut < tail] if len(lines) > footer + 2 else []


def count_footer(file: File, plan: ReadPlan) -> int | None:
    """How many lines to drop at the end of the file's span."""
    return None if file.span and file.span.stop < file.size else plan.reading.footer


def cut_evenly(total: int, size: int) -> list[int]:
    count = -(-total // size)
    return [total * number // count for number in range(1, count)]


def _find_utf8_start(stream: IO[bytes], encoding: str | None) -> int | None:
    """Past any byte-order mark. None unless it is stored as UTF-8, which can be cut at any LF."""
    if not stream.seekable():
        return None
    stream.seek(0)
    encoding, mark = find_encoding(stream.read(4), encoding)
    return mark if encoding == "utf-8" else None


def iter_span(
    file: File,
    encoding: str | None,
    last_end: Callable[[bytes], int] = last_line_end,
    size: int = CHUNK_BYTES,
    skip: int = 0,
    first_start: Callable[[bytes], int] | None = None,
) -> Iterator[Text]:
    """As `iter_text`, for the file's span if it has one. It fills in `file.extent`.

    `skip` counts from the file's start, past any byte-order mark. Past the first span, lines are
    not numbered. A span that starts at a line is read from there. One that starts inside a line is
    read from the next, or from where `first_start` finds a record in the lines that follow.
    """
    stream = file.stream
    if file.span is None:
        yield from iter_text(stream.read, encoding, last_end, size, skip)
        return
    if (mark := _find_utf8_start(stream, encoding)) is None:
        raise DataError("it can only be read whole. Was it replaced since the job was planned?")
    start, stop = (_find_record_start(file, at, first_start) for at in file.span)
    stop = max(start, stop)
    file.extent.start, file.extent.stop = start, stop
    position, line, skip = (max(start, mark + skip), None, 0) if start else (mark, 1, skip)
    blocks = _read_range(stream, position, stop, size)
    yield from cut_runs(blocks, Text(b"", line, position), last_end, skip)


def _read_range(stream: IO[bytes], start: int, stop: int, size: int) -> Iterator[bytes]:
    stream.seek(start)
    while start < stop:
        if not (block := stream.read(min(size, stop - start))):
            raise DataError("it ends sooner than it did when it was listed. Was it replaced?")
        start += len(block)
        yield block


def _find_record_start(file: File, at: int, first_start: Callable[[bytes], int] | None) -> int:
    start = _find_line_start(file.stream, at, file.size)
    if start == at or first_start is None:
        return start
    file.stream.seek(start)
    lines = file.stream.read(_LOOK_BYTES)
    return start + first_start(lines[: lines.rfind(b"\n") + 1])


def iter_lines(file: File, encoding: str | None, size: int = CHUNK_BYTES) -> Iterator[Text]:
    """As `iter_span`, with LF at each line's end. A CR ends a line only in a file without LF."""
    has_lf = bool(file.span and file.span.start)

    def last_end(data: bytes) -> int:
        return data.rfind(b"\n") + 1 if has_lf else last_line_end(data)

    for text in iter_span(file, encoding, last_end, size):
        has_lf = has_lf or b"\n" in text.data
        yield text if has_lf else text._replace(data=text.data.replace(b"\r", b"\n"))


def rows_follow(file: File, padding: bytes) -> bool:
    """Whether the file goes on after its span, with other bytes than these."""
    if file.span is None:
        return False
    file.stream.seek(file.extent.stop)
    return any(block.strip(padding) for block in iter(partial(file.stream.read, _LOOK_BYTES), b""))


def find_line_ends(data: bytes) -> list[int]:
    return list(accumulate(map(len, io.BytesIO(data))))


def _find_line_start(stream: IO[bytes], at: int, size: int) -> int:
    """The start of the first line that starts at or after this byte."""
    if not 0 < at < size:
        return min(at, size)
    stream.seek(position := at - 1)
    step = _STEP_BYTES
    while block := stream.read(step):
        if (found := block.find(b"\n")) >= 0:
            return position + found + 1
        position, step = position + len(block), min(2 * step, MAX_RECORD_BYTES >> 6)
    return size
