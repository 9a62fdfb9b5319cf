"""The local file system as a store. See `files.Backend` for the contract."""

from __future__ import annotations

import errno
import io
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from stat import S_ISDIR, S_ISREG
from typing import Any

from sparsewire.errors import AlreadyExists, Denied, NotFound, StorageError
from sparsewire.storage.locks import lock
from sparsewire.storage.paths import FileInfo, changed_error, is_hidden, taken_error

# In search of abandoned drafts, a small write looks at only so many names, and a large one at all.
NAMES_TO_SEARCH = 256
LARGE_BYTES = 2**24

SYNCING = ContextVar("whether a file is on the disk before it gets its name", default=True)

_DRAFT = re.compile(r"[._]sparsewire-[0-9a-f]{16}\.tmp")
_KINDS = {FileNotFoundError: NotFound, PermissionError: Denied}
_REMEDIES = {
    errno.ENOSPC: " Free some space, or write elsewhere.",
    errno.EDQUOT: " Free some space, or write elsewhere.",
    errno.ENOENT: " Check the path.",
    errno.EMFILE: " Use fewer shards, or raise the limit with `ulimit -n`.",
}


@contextmanager
def explain_errors(action: str, path: str) -> Iterator[None]:
    """Turn the system's error into one that names the file that the user knows."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "")
        kind = _KINDS.get(type(error), StorageError)
        failure = kind(f"cannot {action} {path}: {error.strerror or error}.{remedy}")
        failure.errno = error.errno
        raise failure from error


@contextmanager
def skipping_sync() -> Iterator[None]:
    """For files that are checked before they are used, and so need not outlast a power cut."""
    token = SYNCING.set(False)
    try:
        yield
    finally:
        SYNCING.reset(token)


def _info(path: str, status: os.stat_result) -> FileInfo:
    return FileInfo(path, status.st_size, f"{status.st_size:x}-{status.st_mtime_ns:x}")


def stat(path: str) -> FileInfo | None:
    with explain_errors("open", path):
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
    if S_ISDIR(status.st_mode):
        return None
    if not S_ISREG(status.st_mode):
        raise StorageError(f"{path} is a pipe or a device. Use a regular file.")
    return _info(path, status)


def scan(prefix: str, recursive: bool, hidden: bool) -> Iterator[FileInfo]:
    folder, slash, start = prefix.rpartition("/")
    folder += slash
    with explain_errors("list", folder or "."):
        try:
            names = os.listdir(folder or ".")
        except (FileNotFoundError, NotADirectoryError):
            return
    for name in names:
        if not name.startswith(start) or _DRAFT.fullmatch(name) or (is_hidden(name) and not hidden):
            continue
        path = folder + name
        with explain_errors("open", path):
            try:
                status = os.stat(path)
            except FileNotFoundError:
                # A link to data that has gone is listed, so that reading it fails.
                if os.path.islink(path):
                    yield _info(path, os.lstat(path))
                continue
        if S_ISREG(status.st_mode):
            yield _info(path, status)
        elif recursive and S_ISDIR(status.st_mode):
            yield from scan(path + "/", recursive, hidden)


def open_raw(path: str, listed: FileInfo | None = None) -> io.RawIOBase:
    with explain_errors("read", path):
        return io.FileIO(path) if listed is None else _PinnedFile(listed)


class _PinnedFile(io.FileIO):
    """Gives no byte, and no end of file, unless the file is still the one that was listed."""

    def __init__(self, listed: FileInfo) -> None:
        super().__init__(listed.uri)
        self._listed = listed

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        self._check()
        return count

    def readall(self) -> bytes:
        data = super().readall()
        self._check()
        return data

    def _check(self) -> None:
        if _info(self._listed.uri, os.fstat(self.fileno())) != self._listed:
            raise changed_error(self._listed.uri)


def remove(path: str) -> None:
    with explain_errors("remove", path), suppress(FileNotFoundError):
        os.unlink(path)


def move(source: str, path: str) -> None:
    """Rename a file. After an interruption, it may be called again."""
    if os.path.lexists(source) or not os.path.lexists(path):
        with explain_errors("write", path):
            os.replace(source, path)


def link(source: str, path: str, overwrite: bool) -> bool:
    """Give a file a second name. Returns False if the file systems do not allow it."""
    target = os.path.realpath(path)
    name = f"{source}.link" if overwrite else target
    with explain_errors("write", path):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if overwrite:
            remove(name)
        try:
            os.link(source, name)
            if overwrite:
                _replace(name, target)
        except FileExistsError:
            raise taken_error(path) from None
        except OSError:
            return False
    return True


def _replace(source: str, target: str) -> None:
    with suppress(OSError):  # a private file stays private
        shutil.copymode(target, source)
    os.replace(source, target)


class Upload:
    """A hidden draft beside the destination, locked for as long as its writer lives."""

    def __init__(self, path: str, overwrite: bool, kms_key: str | None) -> None:
        self._path = path
        self._overwrite = overwrite
        self._size = 0
        self._target = os.path.realpath(path)
        folder = os.path.dirname(self._target)
        if stat(path) is None and os.path.isdir(self._target):  # stat refuses a pipe or a device
            raise AlreadyExists(f"{path} is a folder. Give the name of a file.")
        if os.path.isfile(folder):
            raise AlreadyExists(f"cannot write {path}: {folder} is a file, not a folder.")
        with explain_errors("write", path):
            os.makedirs(folder, exist_ok=True)
            remove_abandoned_drafts(folder, NAMES_TO_SEARCH)
            # In a folder of parts, tools expect all else to start with an underscore.
            mark = "_" if os.path.basename(self._target).startswith(("part-", "_")) else "."
            self._draft, self._file = _new_draft(folder, mark)

    def write(self, data: memoryview) -> None:
        with explain_errors("write", self._path):
            if self._size < LARGE_BYTES <= self._size + len(data):
                remove_abandoned_drafts(os.path.dirname(self._draft))
            self._size += self._file.write(data)

    def seal(self) -> None:
        with explain_errors("write", self._path):
            self._file.flush()
            if SYNCING.get():
                os.fsync(self._file.fileno())

    def commit(self) -> FileInfo:
        self.seal()
        with explain_errors("write", self._path):
            if self._overwrite:
                _replace(self._draft, self._target)
            else:
                self._claim()
            info = _info(self._path, os.fstat(self._file.fileno()))
        self.abort()
        return info

    def _claim(self) -> None:
        try:
            os.link(self._draft, self._target)  # unlike a rename, this fails if the name is taken
        except OSError:
            if os.path.lexists(self._target):
                raise taken_error(self._path) from None
            os.rename(self._draft, self._target)  # the file system has no hard links

    def abort(self) -> None:
        with suppress(OSError):
            os.unlink(self._draft)
        with suppress(OSError):
            self._file.close()


def _new_draft(folder: str, mark: str) -> tuple[str, io.BufferedWriter]:
    while True:
        draft = os.path.join(folder, f"{mark}sparsewire-{secrets.token_hex(8)}.tmp")
        open(draft, "xb").close()
        with suppress(FileNotFoundError):  # until it is locked, it can be taken for abandoned
            if (descriptor := lock(draft, wait=True)) is not None:
                return draft, open(descriptor, "wb")


def remove_abandoned_drafts(folder: str, limit: int | None = None) -> None:
    with suppress(PermissionError, FileNotFoundError), os.scandir(folder) as entries:
        for name in filter(_DRAFT.fullmatch, (entry.name for entry in islice(entries, limit))):
            draft = os.path.join(folder, name)
            with suppress(OSError):
                if (descriptor := lock(draft, required=True)) is not None:
                    with open(descriptor, "wb"):
                        os.unlink(draft)
