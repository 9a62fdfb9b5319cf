"""Locks on local files and folders. The system releases them when their process dies."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparsewire.storage.paths import is_remote


def lock(
    path: str | Path, *, wait: bool = False, shared: bool = False, required: bool = False
) -> int | None:
    """A descriptor that holds the path until it is closed, or None if another one holds it.

    Where the file system has no locks, everyone gets a descriptor, unless a lock is `required`.
    """
    # NFS locks only what is open for writing.
    descriptor = os.open(path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
    except OSError as error:
        if required or isinstance(error, BlockingIOError):
            os.close(descriptor)
            return None
    if not os.fstat(descriptor).st_nlink:
        os.close(descriptor)
        raise FileNotFoundError(f"{path} was removed by its last holder")
    return descriptor


def unlock(descriptor: int) -> None:
    # Closing is not enough if this process has forked since.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


@contextmanager
def locked(folder: str | Path, *, wait: bool = True) -> Iterator[bool]:
    """Make a folder and hold it. Yields False if another holds it. A remote one is never held."""
    if is_remote(folder):
        yield True
        return
    while True:
        os.makedirs(folder, exist_ok=True)
        with suppress(FileNotFoundError):
            descriptor = lock(folder, wait=wait)
            break
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            unlock(descriptor)
