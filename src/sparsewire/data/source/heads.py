"""Looking into many files before a job: side by side, and within a budget of bytes."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, TypeVar

from sparsewire import storage
from sparsewire.core.threads import map_ahead
from sparsewire.errors import DataError
from sparsewire.storage import FileInfo

T = TypeVar("T")

# Settling and cutting each get this much: together under 32 MB, and 64 KB a file.
SHARED_BYTES = 12 << 20
BYTES_PER_FILE = 24 << 10
THREADS = 16
MOST_WAVE = 64  # files that share what is left of the budget equally


def look_into(
    files: Sequence[FileInfo], look: Callable[[FileInfo, IO[bytes]], T]
) -> Iterator[T | DataError | None]:
    """What `look` finds in each file's stored bytes, in order; None where the budget forbids it.

    Only remote files draw on it, and the first is always read. Which ones are passed over depends
    on the files alone, not on timing.
    """

    def attempt(limit: float, file: FileInfo) -> tuple[T | DataError | None, int, int]:
        found: T | DataError | None = None
        remote = storage.is_remote(file.uri)
        with _Metered(file, limit if remote else math.inf) as stream, suppress(_OverBudget):
            try:
                found = look(file, stream)  # type: ignore[arg-type]
            except DataError as error:
                found = error if error.source else error.within(file.uri)
        return (found, stream.fetched, stream.wanted) if remote else (found, 0, 0)

    threads = THREADS if any(storage.is_remote(file.uri) for file in files) else 1
    left, done, wave = SHARED_BYTES + BYTES_PER_FILE * len(files), 0, 1
    while done < len(files):
        share, most = partial(attempt, left / wave if done else math.inf), 1
        for found, fetched, wanted in map_ahead(share, files[done : done + wave], threads):
            left, most = left - fetched, max(most, wanted)
            yield found
        done, wave = done + wave, min(left // most if left >= most else MOST_WAVE, MOST_WAVE)


class _OverBudget(Exception):
    pass


class _Metered(io.RawIOBase):
    """A file's stored bytes, of which only so many may be fetched."""

    def __init__(self, file: FileInfo, limit: float) -> None:
        self._stream, self._limit = storage.open_raw(file), limit
        self.fetched = self.wanted = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        self.wanted += len(buffer)
        if self.wanted > self._limit:
            raise _OverBudget
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self.fetched += len(data)
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()
