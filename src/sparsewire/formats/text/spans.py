"""Reading a span of a text file. A line belongs to the span in which it starts."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import IO

from sparsewire.core.encoding import find_encoding
from sparsewire.core.limits import MAX_RECORD_BYTES
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.text.lines import Text, iter_text, last_line_end

_STEP_BYTES = 1 << 14
_LOOK_BYTES = 1 << 16


def cut_lines(file: File, plan: ReadPlan, size: int) -> list[int]:
    """Where the spans after the first start. They need not be at line ends."""
    if not _has_plain_lines(file, plan.reading.encoding):
        return []
    return cut_evenly(file.size, size)


def cut_evenly(total: int, size: int) -> list[int]:
    count = -(-total // size)
    return [total * number // count for number in range(1, count)]


def _has_plain_lines(file: File, encoding: str | None) -> bool:
    """Whether the stored bytes are UTF-8, in which the byte of LF means nothing else."""
    if not file.stream.seekable():
        return False
    file.stream.seek(0)
    return find_encoding(file.stream.read(4), encoding)[0] == "utf-8"


def iter_span(
    file: File,
    encoding: str | None,
    last_end: Callable[[bytes], int] = last_line_end,
    size: int | None = None,
    skip: int = 0,
    first_start: Callable[[bytes], int] | None = None,
) -> Iterator[Text]:
    """As `iter_text`, for the file's span if it has one. It fills in `file.extent`.

    `skip` counts from the file's start, past any byte-order mark. Past the first span, lines are
    not numbered. Where a record may have several lines, `first_start` finds one's start in lines.
    """
    sized = {} if size is None else {"size": size}
    if file.span is None:
        yield from iter_text(file.stream.read, encoding, last_end, skip=skip, **sized)
        return
    if not _has_plain_lines(file, encoding):
        raise DataError("it can only be read whole. Was it replaced since the job was planned?")
    stream = file.stream
    stream.seek(0)
    first = find_encoding(stream.read(4))[1] + skip  # where the rows start
    start, stop = (_line_start(stream, at, file.size) for at in file.span)
    if first_start:
        start, stop = (_record_start(stream, at, first_start) for at in (start, stop))
        stop = max(start, stop)
    file.extent.start, file.extent.stop = start, stop
    position = start and max(start, first)
    if stop <= max(start, first):
        return
    stream.seek(position)
    # With a mark of its own before it, one that starts a later line is not taken for the file's.
    mark = b"\xef\xbb\xbf" if start else b""
    left, shift = stop - position, position - len(mark)

    def read(count: int) -> bytes:
        nonlocal left, mark
        block = stream.read(min(count, left))
        left, block, mark = left - len(block), mark + block, b""
        return block

    for text in iter_text(read, None, last_end, skip=0 if start else skip, **sized):
        assert text.offset is not None, "it is UTF-8"
        yield Text(text.data, None if start else text.line, text.offset + shift)
    if left:
        raise DataError("it ends sooner than it did when it was listed. Was it replaced?")


def _record_start(stream: IO[bytes], at: int, first_start: Callable[[bytes], int]) -> int:
    if not at:
        return 0
    stream.seek(at)
    lines = stream.read(_LOOK_BYTES)
    return at + first_start(lines[: lines.rfind(b"\n") + 1])


def iter_lines(file: File, encoding: str | None, size: int | None = None) -> Iterator[Text]:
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


def _line_start(stream: IO[bytes], at: int, size: int) -> int:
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
