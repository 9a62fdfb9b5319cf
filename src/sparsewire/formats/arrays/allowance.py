"""How much memory a file that can only be loaded whole may take."""

from __future__ import annotations

import io
from collections.abc import Iterable
from functools import partial
from typing import IO

from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES

# What a file may take in memory, however small it is. Beyond that it may grow FILE_GROWTH times.
FILE_ALLOWANCE_BYTES = 256 << 20
FILE_GROWTH = 200


def file_allowance(size: int) -> int:
    """The bytes that a file of this size may decompress to, or claim for its empty rows."""
    return max(FILE_ALLOWANCE_BYTES, FILE_GROWTH * size)


def read_bounded(stream: IO[bytes], size: int) -> bytes:
    return join_bounded(iter(partial(stream.read, CHUNK_BYTES), b""), size)


def join_bounded(blocks: Iterable[bytes], size: int) -> bytes:
    _write_bounded(blocks, whole := io.BytesIO(), size)
    return whole.getvalue()


def copy_bounded(stream: IO[bytes], copy: IO[bytes], size: int) -> int:
    """Returns the size of the copy, which is left at its start."""
    _write_bounded(iter(partial(stream.read, CHUNK_BYTES), b""), copy, size)
    copied = copy.tell()
    copy.seek(0)
    return copied


def _write_bounded(blocks: Iterable[bytes], whole: IO[bytes], size: int) -> None:
    for block in blocks:
        whole.write(block)
        if whole.tell() > file_allowance(size):
            raise DataError(
                f"it decompresses to more than {file_allowance(size):,} bytes, the limit for "
                "its size. If it really is so large, save it without compression."
            )
