"""A remote object as a seekable file that carries on after a dropped connection."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable
from typing import IO, Any

from sparsewire.storage.paths import FileInfo, StorageError

ATTEMPTS = 6  # in a row, without a single byte arriving
FIRST_PAUSE_SECONDS = 0.05
# A read that is cut loses what it had received, so one read must not ask for too much.
MAX_READ_BYTES = 2**20


def changed_while_read(uri: str) -> StorageError:
    return StorageError(f"{uri} was replaced or removed while it was being read. Try again.")


class RemoteReader(io.RawIOBase):
    """`fetch(position)` gives bytes from there on, always of the same version of the object."""

    def __init__(
        self,
        info: FileInfo,
        fetch: Callable[[int], IO[bytes]],
        dropped: tuple[type[Exception], ...] = (),
    ) -> None:
        self._info = info
        self._fetch = fetch
        self._dropped = dropped
        self._position = 0
        self._body: IO[bytes] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._info.size)[whence]
        if position < 0:
            raise OSError(f"cannot seek before the start of {self._info.uri}")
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

    def _next(self, size: int) -> bytes:
        size = min(size, MAX_READ_BYTES, self._info.size - self._position)
        if size <= 0:
            return b""
        cause = None
        for attempt in range(ATTEMPTS):
            if self._body is None:
                self._body = self._fetch(self._position)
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
