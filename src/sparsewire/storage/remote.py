"""A remote object as a seekable file: one long download, or a request for each read."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO, Any

from sparsewire.errors import StorageError
from sparsewire.storage.paths import FileInfo

ATTEMPTS = 6  # in a row, without a single byte arriving
FIRST_PAUSE_SECONDS = 0.05
# A read that is cut loses what it had received, so one read must not ask for too much.
MAX_READ_BYTES = 2**20

KEPT_BYTES = 2**17  # of the head, and of the last read: formats go back over both
SMALL_READS = 4  # after so many small reads in a row, read ahead to save requests
MAX_AHEAD_BYTES = 8 * 2**20


@dataclass
class Allowance:
    limit: float
    fetched: int = 0
    refused: int = 0  # the size of the range that would have gone beyond the limit


class OverAllowance(StorageError):
    """A range was not fetched, as it would have gone beyond the allowance."""


_allowance: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def allowing(size: float) -> Iterator[Allowance]:
    """Fetch no more than so many bytes of listed files within this block."""
    token = _allowance.set(allowance := Allowance(size))
    try:
        yield allowance
    finally:
        _allowance.reset(token)


def _resolve_seek(info: FileInfo, current: int, offset: int, whence: int) -> int:
    position = offset + (0, current, info.size)[whence]
    if position < 0:
        raise OSError(f"cannot seek before the start of {info.uri}")
    return position


class RemoteReader(io.RawIOBase):
    """Carries on after a dropped connection.

    `fetch(start, stop)` gives those bytes or the first of them, always of the same version.
    """

    def __init__(
        self,
        info: FileInfo,
        fetch: Callable[[int, int], IO[bytes]],
        dropped: tuple[type[Exception], ...] = (),
    ) -> None:
        self._info = info
        self._fetch = fetch
        self._dropped = dropped
        self._position, self._stop = 0, info.size
        self._body: IO[bytes] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = _resolve_seek(self._info, self._position, offset, whence)
        if position != self._position:
            self._close_body()
            self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self._next(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(MAX_READ_BYTES), b""))

    def read_range(self, start: int, stop: int) -> bytes:
        """These bytes, by a request for no others."""
        self._position, self._stop = start, min(stop, self._info.size)
        if allowance := _allowance.get():
            if allowance.fetched + (size := self._stop - start) > allowance.limit:
                allowance.refused = size
                raise OverAllowance(f"{self._info.uri} needs too large a download to sample.")
            allowance.fetched += size
        try:
            return self.readall()
        finally:
            self._close_body()

    def _next(self, size: int) -> bytes:
        size = min(size, MAX_READ_BYTES, self._stop - self._position)
        if size <= 0:
            return b""
        cause = None
        for attempt in range(ATTEMPTS):
            if self._body is None:
                self._body = self._fetch(self._position, self._stop)
            try:
                if data := self._body.read(size):
                    self._position += len(data)
                    return data
            except self._dropped as error:
                cause = error
                time.sleep(FIRST_PAUSE_SECONDS * 2**attempt)
            self._close_body()
        raise StorageError(
            f"cannot read {self._info.uri}: the connection dropped {ATTEMPTS} times at byte "
            f"{self._position:,}. Check the network, and try again."
        ) from cause

    def _close_body(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None

    def close(self) -> None:
        self._close_body()
        super().close()


class RangeReader(io.BufferedIOBase):
    """Fetches what is asked for and no more: a head, a footer, one column's chunk."""

    def __init__(self, remote: RemoteReader, info: FileInfo) -> None:
        self._remote, self._info = remote, info
        self._position = 0
        self._head = b""
        self._kept, self._kept_at = b"", 0  # it ends where the last request did
        self._small_reads = self._run_bytes = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = _resolve_seek(self._info, self._position, offset, whence)
        return self._position

    def peek(self, size: int = 0) -> bytes:
        data = self.read(max(size, 1024))
        self._position -= len(data)
        return data

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._info.size if size is None or size < 0 else min(start + size, self._info.size)
        data = self._head[start:stop]
        if (at := start + len(data)) >= self._kept_at:
            data += self._kept[at - self._kept_at : stop - self._kept_at]
        if (at := start + len(data)) < stop:
            data += self._fetch(at, stop)
        self._position += len(data)
        return data

    read1 = read

    def _fetch(self, start: int, stop: int) -> bytes:
        follows = start == self._kept_at + len(self._kept)
        if not follows or stop - start >= MAX_READ_BYTES:
            self._small_reads = self._run_bytes = 0
        self._small_reads += 1
        ahead = min(self._run_bytes, MAX_AHEAD_BYTES) if self._small_reads > SMALL_READS else 0
        data = self._remote.read_range(start, stop + ahead)
        self._run_bytes += len(data)
        if start == len(self._head):
            self._head += data[: KEPT_BYTES - start]
        self._kept = data[max(0, stop - start - KEPT_BYTES) :]
        self._kept_at = start + len(data) - len(self._kept)
        return data[: stop - start]
