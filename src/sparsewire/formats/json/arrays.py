"""Files that are one JSON array of rows. As they are read, each row is put on a line of its own."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk, Records
from sparsewire.formats.json import reader
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.text.lines import BLANKS, iter_text

BLOCK_BYTES = 1 << 18

# A line of JSON Lines may be an array too, but only of numbers.
_START = re.compile(r'\s*+\[(?:\s*+[\[{"]|\s*+\]\s*+\Z)')
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_NO_ARRAY = (
    "this is not one JSON array of rows. If it has a row on each line, give format='jsonlines' "
    "(--format jsonlines), and read it apart from files that are arrays."
)


def is_array(head: str) -> bool:
    return _START.match(head) is not None


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    return reader.read_names((_as_lines(file, plan) for file in files), plan)


def infer(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    return reader.infer((_as_lines(file, plan) for file in files), plan)


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    for chunk in reader.read_chunks(_as_lines(file, plan), plan):
        yield replace(cast(Records, chunk), line=None, offset=None)  # they are not the file's


def _as_lines(file: File, plan: ReadPlan) -> File:
    lines = io.BufferedReader(_Blocks(_split_rows(file, plan.reading.encoding)))
    return replace(file, stream=lines)


def _split_rows(file: File, encoding: str | None) -> Iterator[bytes]:
    """Only brackets, commas and quotes are looked at. The rows are parsed later, as lines are."""
    yield "\ufeff".encode()  # whatever the file's encoding, this is UTF-8
    depth, quoted, begun = 0, False, False
    # No block ends between a backslash and what it escapes.
    for text in iter_text(
        file.stream.read, encoding, lambda data: len(data.rstrip(b"\\")), BLOCK_BYTES
    ):
        data = text.data
        if not depth and (data := data.lstrip(BLANKS)):
            if begun or not data.startswith(b"["):
                raise DataError(_NO_ARRAY)
            data, depth, begun = data[1:], 1, True
        if not data:
            continue
        codes = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
        inside = (np.cumsum(codes == ord('"'), dtype=np.uint8) & 1) != quoted
        depths = depth + np.cumsum(np.where(inside, 0, _STEPS[codes]))
        end = int(np.argmax(depths == 0)) if depths.min() <= 0 else len(data)
        if data[end:].strip(BLANKS) != (b"]" if end < len(data) else b""):
            raise DataError(_NO_ARRAY)
        lines = np.frombuffer(data, np.uint8).copy()
        breaks = (codes == ord("\n")) | (codes == ord("\r"))
        if (breaks & inside).any():  # else a stray quote would join rows, and shift the later ones
            raise DataError(
                "a quote is not closed on its line. Write \\n for a line break in text."
            )
        lines[breaks] = ord(" ")
        lines[(codes == ord(",")) & (depths == 1) & ~inside] = ord("\n")
        yield re.sub(rb"\n[ \t]+", b"\n", lines[:end].tobytes())
        depth, quoted = int(depths[-1]), bool(inside[-1])
    if depth:
        raise DataError("its array is not closed. Was the file cut short?")
    yield b"\n"


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._rest or next(self._blocks, b"")
        size = min(len(buffer), len(block))
        buffer[:size], self._rest = block[:size], block[size:]
        return size
