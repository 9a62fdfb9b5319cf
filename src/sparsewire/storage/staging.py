"""A local folder in which a destination is built, by one process at a time, and then moved."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from sparsewire import storage
from sparsewire.storage.local import explain_errors
from sparsewire.storage.locks import locked


def staging_folder(uri: str) -> Path:
    """The same folder for every run at this destination, and on its file system if it is local."""
    if storage.is_remote(uri):
        digest = hashlib.sha256(uri.rstrip("/").encode()).hexdigest()
        return platformdirs.user_state_path("sparsewire") / "staging" / digest[:16]
    target = Path(uri).resolve()
    if target.is_dir() and (target.is_mount() or not os.access(target.parent, os.W_OK)):
        return target / ".sparsewire-staging"
    name = os.fsencode(target.name)
    fits = len(name) + len("..staging") <= 255
    return target.with_name(f".{target.name if fits else hashlib.sha256(name).hexdigest()}.staging")


@contextmanager
def hold_staging(uri: str) -> Iterator[Path]:
    """Hold the folder, with whatever an earlier run left in it. It is removed if it ends empty."""
    folder = staging_folder(uri)
    with ExitStack() as stack:
        with explain_errors("write", uri):
            if not stack.enter_context(locked(folder, wait=False)):
                raise storage.AlreadyExists(
                    f"another process is writing {uri}. Wait for it, or choose another name."
                )
        try:
            yield folder
        finally:
            with suppress(OSError):
                folder.rmdir()


def clear_folder(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
