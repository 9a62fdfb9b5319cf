"""Local folders that belong to a running process, and are known to be free when it has died."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
import weakref
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from sparsewire.storage.locks import lock

SCRATCH_PREFIX = "sparsewire-scratch-"
# A new folder is unlocked for a moment.
YOUNG_SECONDS = 5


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
