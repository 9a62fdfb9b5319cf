"""Temporary files and folders that a killed process does not leave behind for good."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from sparsewire.storage.local import explain_errors
from sparsewire.storage.locks import lock

SCRATCH_PREFIX = "sparsewire-scratch-"
# A new folder is unlocked for a moment, so one younger than this is never swept.
YOUNG_SECONDS = 5


def explain_temporary_errors() -> AbstractContextManager[None]:
    return explain_errors("write", f"a temporary file in {tempfile.gettempdir()} (set by TMPDIR)")


@contextmanager
def open_temporary() -> Iterator[IO[bytes]]:
    """A file without a name."""
    with explain_temporary_errors():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # closing tries a failed write again
            file.close()


class Scratch(AbstractContextManager["Scratch"]):
    """A temporary folder that lasts until it is removed, or until nothing refers to this object.

    Making one also removes those that killed processes have left behind.
    """

    def __init__(self) -> None:
        _sweep()
        self.path = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
        self.remove = weakref.finalize(self, _remove, self.path, lock(self.path), os.getpid())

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
            if old and (descriptor := lock(path, required=True)) is not None:
                _remove(path, descriptor, os.getpid())
