"""A local folder in which a destination is built, by one process at a time, and then moved."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparsewire import storage
from sparsewire.storage.local import explained
from sparsewire.storage.paths import taken


def staging_folder(uri: str) -> Path:
    """The same folder for every run at this destination, and on its file system if it is local."""
    if storage.is_remote(uri):
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        digest = hashlib.sha256(uri.rstrip("/").encode()).hexdigest()
        return state / "sparsewire" / "staging" / digest[:16]
    target = Path(uri).resolve()
    if target.is_dir() and (target.is_mount() or not os.access(target.parent, os.W_OK)):
        return target / ".sparsewire-staging"
    return target.with_name(f".{target.name}.staging")


@contextmanager
def staging(uri: str) -> Iterator[Path]:
    """Hold the folder, with whatever an earlier run left in it. It is removed if it ends empty."""
    folder = staging_folder(uri)
    with explained("write", uri):
        descriptor = _lock(folder, uri)
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough after a fork
        os.close(descriptor)


def _lock(folder: Path, uri: str) -> int:
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # the last holder removed it just now
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                raise storage.AlreadyExists(
                    f"another process is writing {uri}. Wait for it, or choose another name."
                ) from None
            except OSError:
                pass  # not every file system has locks
            if os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)


def clear(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def publish(path: Path, uri: str, *, overwrite: bool) -> None:
    """Give a staged file its final name. A local one is linked, not copied, and stays staged."""
    if storage.is_remote(uri):
        storage.copy(path, uri, overwrite=overwrite)
        return
    target = Path(uri).resolve()
    with explained("write", uri):
        target.parent.mkdir(parents=True, exist_ok=True)
        link = path.with_name("link") if overwrite else target
        try:
            if overwrite:
                link.unlink(missing_ok=True)
            os.link(path, link)
        except FileExistsError:
            raise taken(uri) from None
        except OSError:  # the file system has no hard links
            storage.copy(path, uri, overwrite=overwrite)
            return
        if overwrite:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(target, link)
            link.replace(target)
