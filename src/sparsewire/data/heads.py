"""Looking into many files before a job: side by side, and within a budget of bytes."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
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


def look_into(
    files: Sequence[FileInfo], look: Callable[[FileInfo, IO[bytes]], T]
) -> Iterator[T | DataError]:
    """What `look` finds in each file's stored bytes, in order, until the budget is spent.

    Only remote files draw on it. How far it goes depends on the files alone, not on timing.
    """

    def attempt(file: FileInfo) -> tuple[T | DataError, int]:
        with _Metered(file) as stream:
            try:
                found: T | DataError = look(file, stream)  # type: ignore[arg-type]
            except DataError as error:
                found = error if error.source else error.within(file.uri)
            return found, stream.count if storage.is_remote(file.uri) else 0

    left, done, wave, most = SHARED_BYTES + BYTES_PER_FILE * len(files), 0, 1, 1
    remote = any(storage.is_remote(file.uri) for file in files)
    while wave > 0 and done < len(files):
        for found, count in map_ahead(attempt, files[done : done + wave], THREADS if remote else 1):
            left, most = left - count, max(most, count)
            yield found
        done, wave = done + wave, min(4 * THREADS, left // most)


class _Metered(io.RawIOBase):
    """A file's stored bytes, and a count of those that were asked for."""

    def __init__(self, file: FileInfo) -> None:
        self._stream = storage.open_raw(file)
        self.count = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()
