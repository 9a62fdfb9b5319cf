"""Local folders that belong to a running process, and are known to be free when it has died."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

SCRATCH_PREFIX = "sparsewire-scratch-"
# A new folder is unlocked for a moment.
YOUNG_SECONDS = 5


def lock(folder: str | Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the folder until it is closed, or None if another one does."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def unlock(descriptor: int) -> None:
    # Closing is not enough if this process has forked since.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Make a folder, wait for it and hold it. A remote one cannot be held."""
    if "://" in folder:
        yield
        return
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        unlock(descriptor)


class Scratch:
    """A temporary folder that lasts until it is removed, or until nothing refers to this object.

    Making one also removes those that killed processes have left behind.
    """

    def __init__(self) -> None:
        _sweep()
        self.path = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
        self.remove = weakref.finalize(self, _remove, self.path, lock(self.path), os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def _remove(path: Path, descriptor: int | None, owner: int) -> None:
    if os.getpid() == owner:  # not a forked child on its way out
        shutil.rmtree(path, ignore_errors=True)
    if descriptor is not None:
        os.close(descriptor)


def _sweep() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):
            found = path.lstat()
            old = found.st_uid == os.getuid() and time.time() - found.st_mtime > YOUNG_SECONDS
            if old and (descriptor := lock(path)) is not None:
                _remove(path, descriptor, os.getpid())
