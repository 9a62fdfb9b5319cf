"""Reading and writing single files, the same way in every store."""

from __future__ import annotations

import io
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any, BinaryIO, Protocol, cast

from sparsewire.common.threads import map_ahead
from sparsewire.errors import Denied, NotFound, StorageError, UsageError
from sparsewire.storage import local
from sparsewire.storage.compression import (
    HEAD_BYTES,
    Compression,
    compression_named,
    compressor,
    open_decompressed,
    sniff,
)
from sparsewire.storage.paths import (
    FileInfo,
    Uri,
    as_uri,
    is_hidden,
    is_remote,
    join,
    natural_key,
    parent,
    split_bucket,
    taken_error,
)
from sparsewire.storage.remote import RangeReader, RemoteReader

BUFFER_BYTES = 2**16
COPY_BYTES = 2**20
REQUESTS_AT_ONCE = 16
KEYS_PER_DELETE = 1000  # the most that S3 takes
ERRORS_SHOWN = 5

# Called with each file that is opened for reading. See `replacement.protecting`.
BEFORE_READING: ContextVar[Callable[[str], None]] = ContextVar("reading", default=lambda uri: None)


class Upload(Protocol):
    """A file that is being written. It appears under its name only at `commit`."""

    def write(self, data: memoryview) -> None: ...
    def seal(self) -> None: ...
    def commit(self) -> FileInfo: ...
    def abort(self) -> None: ...


class Backend(Protocol):
    """What each of the modules local, s3 and gcs offers. They fail with a `StorageError`."""

    def stat(self, uri: str) -> FileInfo | None: ...
    def scan(self, prefix: str, recursive: bool, hidden: bool) -> Iterator[FileInfo]: ...
    def open_raw(self, uri: str, listed: FileInfo | None) -> io.RawIOBase: ...
    def remove(self, uri: str) -> None: ...
    def Upload(self, uri: str, overwrite: bool, kms_key: str | None) -> Upload: ...


class RemoteBackend(Backend, Protocol):
    def copy(self, source: str, uri: str, kms_key: str | None) -> None: ...


def _backend(uri: str) -> Backend:
    name = {"s3://": "s3", "gs://": "gcs"}.get(uri[:5], "local")
    return cast(Backend, import_module(f"sparsewire.storage.{name}"))


def names_folder(uri: str) -> bool:
    """Whether the text alone rules out a file: it ends in a slash, or is a whole bucket."""
    return uri.endswith("/") or (is_remote(uri) and not split_bucket(uri)[1])


def _file_uri(uri: Uri) -> str:
    uri = as_uri(uri)
    if names_folder(uri):
        raise UsageError(f"{uri} is a folder. Give the name of a file.")
    return uri


def stat(uri: Uri) -> FileInfo | None:
    """The file, or None if there is none by that name. A folder is not a file."""
    uri = as_uri(uri)
    try:
        return None if names_folder(uri) else _backend(uri).stat(uri)
    except NotFound:
        return None


def changed_at(uri: str) -> float | None:
    """When a file was last written or replaced, in seconds since 1970, if its store tells."""
    if uri.startswith("s3://"):
        from sparsewire.storage import s3

        return s3.changed_at(uri)
    return None if is_remote(uri) else os.stat(uri).st_ctime


def scan(prefix: str, *, recursive: bool, hidden: bool = True) -> list[FileInfo]:
    """The files whose paths start with this text, in natural order, without folder markers."""
    start = len(parent(prefix))
    files = [
        file
        for file in _backend(prefix).scan(prefix, recursive, hidden)  # a store may list them anyway
        if not file.uri.endswith(("/", "_$folder$"))
        and (hidden or not any(map(is_hidden, file.uri[start:].split("/"))))
    ]
    return sorted(files, key=lambda file: natural_key(file.uri))


def list_files(folder: Uri) -> list[FileInfo]:
    """Every file in a folder and below it, hidden and empty ones too, in natural order."""
    return scan(join(as_uri(folder), ""), recursive=True)


def remove(uri: Uri) -> None:
    """Remove one file, if it is there."""
    uri = _file_uri(uri)
    _backend(uri).remove(uri)


def remove_many(uris: Iterable[Uri]) -> None:
    """Remove the files that are there. All are tried, and one error then reports the failures."""
    buckets: dict[str, list[str]] = defaultdict(list)
    batches = []
    for uri in map(_file_uri, uris):
        if uri.startswith("s3://"):
            buckets[split_bucket(uri)[0]].append(uri)
        else:
            batches.append([uri])
    for keys in buckets.values():
        batches += [keys[at : at + KEYS_PER_DELETE] for at in range(0, len(keys), KEYS_PER_DELETE)]
    threads = REQUESTS_AT_ONCE if any(is_remote(batch[0]) for batch in batches) else 1
    if errors := [error for found in map_ahead(_remove_batch, batches, threads) for error in found]:
        lines = list(map(str, errors[:ERRORS_SHOWN]))
        if more := errors[ERRORS_SHOWN:]:
            lines.append(f"There are {len(more):,} more such errors.")
        raise type(errors[0])("\n".join(lines)) from errors[0]


def _remove_batch(uris: list[str]) -> list[StorageError]:
    try:
        if len(uris) > 1:
            from sparsewire.storage import s3

            return s3.remove_batch(uris)
        remove(uris[0])
    except StorageError as error:
        return [error]
    return []


def open_raw(file: Uri | FileInfo) -> BinaryIO:
    """The bytes as they are stored, seekable.

    Given a `FileInfo`, a read raises `Changed` unless the file is still that one. A store is then
    asked only for the bytes that are read.
    """
    listed = file if isinstance(file, FileInfo) else None
    uri = _uri_of(file)
    BEFORE_READING.get()(uri)
    raw = _backend(uri).open_raw(uri, listed)
    if listed and isinstance(raw, RemoteReader):
        return cast(BinaryIO, RangeReader(raw, listed))
    return io.BufferedReader(raw, BUFFER_BYTES)


def _uri_of(file: Uri | FileInfo) -> str:
    return file.uri if isinstance(file, FileInfo) else _file_uri(file)


def open_read(file: Uri | FileInfo, compression: str | None = None) -> BinaryIO:
    """The content, decompressed. It has `peek`, and is seekable only if the file is plain.

    The compression is told by the content, unless it is given ("none" for plain).
    """
    stream = open_raw(file)
    try:
        head = stream.read(HEAD_BYTES)
        if len(head) < HEAD_BYTES:  # the whole file: going back would fetch a remote one again
            stream.close()
            stream = io.BufferedReader(io.BytesIO(head))
        else:
            stream.seek(0)
        kind = sniff(head) if compression is None else compression_named(compression)
    except BaseException:
        stream.close()
        raise
    if kind is None or not head:
        return stream
    return io.BufferedReader(open_decompressed(stream, kind, _uri_of(file)), BUFFER_BYTES)


def compression_of(file: Uri | FileInfo) -> Compression | None:
    with open_raw(file) as stream:
        return sniff(stream.read(HEAD_BYTES))


def refuse_existing(uri: str) -> None:
    """Fail before the work is done. The commit checks again, and that check is the atomic one."""
    with suppress(Denied):  # S3 hides that a key is absent from those who may not list
        if stat(uri) is not None:
            raise taken_error(uri)


class Draft(io.BufferedIOBase):
    """A forward-only binary file that appears, whole, at `commit`.

    `close` neither commits nor aborts. The end of a `with` block aborts, unless it has committed.
    """

    def __init__(
        self,
        uri: Uri,
        *,
        overwrite: bool = False,
        compression: str | None = None,
        kms_key: str | None = None,
    ) -> None:
        self.uri = _file_uri(uri)
        kind = compression_named(compression)
        self._compressor = None if kind is None else compressor(kind)
        self._position = 0
        self._upload: Upload | None = _backend(self.uri).Upload(self.uri, overwrite, kms_key)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if not view.nbytes:
            return 0
        view = view.cast("B")
        with self._aborting() as upload:
            upload.write(memoryview(self._compressor.compress(view)) if self._compressor else view)
        self._position += len(view)
        return len(view)

    def seal(self) -> None:
        """Store all that was written, for a commit much later. Nothing more may be written."""
        with self._aborting() as upload:
            self._end_compression(upload)
            upload.seal()

    def commit(self) -> FileInfo:
        with self._aborting() as upload:
            self._end_compression(upload)
            info = upload.commit()
        self._upload = None
        return info

    def _end_compression(self, upload: Upload) -> None:
        if self._compressor:
            upload.write(memoryview(self._compressor.flush()))
            self._compressor = None

    def abort(self) -> None:
        """Drop what was written. After a commit, this does nothing."""
        upload, self._upload = self._upload, None
        if upload is not None:
            upload.abort()

    def __exit__(self, *error: object) -> None:
        self.abort()

    @contextmanager
    def _aborting(self) -> Iterator[Upload]:
        # Even if the caller swallows a failed write, the file can never be committed without it.
        if self._upload is None:
            raise StorageError(f"cannot write {self.uri}: it was closed, or a write to it failed.")
        try:
            yield self._upload
        except BaseException:
            self.abort()
            raise


@contextmanager
def atomic_write(
    uri: Uri, *, overwrite: bool = False, compression: str | None = None, kms_key: str | None = None
) -> Iterator[BinaryIO]:
    """Write a file that is whole under its name when the block ends, or not there at all.

    The stream cannot seek, in any store. Missing folders are made. `kms_key` applies on S3.
    """
    uri = _file_uri(uri)
    if not overwrite:
        refuse_existing(uri)
    with Draft(uri, overwrite=overwrite, compression=compression, kms_key=kms_key) as draft:
        yield cast(BinaryIO, draft)
        draft.commit()


def read_bytes(file: Uri | FileInfo) -> bytes:
    """A whole file, as it is stored."""
    with open_raw(file) as stream:
        return stream.read()


def write_bytes(
    uri: Uri, data: bytes, *, overwrite: bool = False, kms_key: str | None = None
) -> None:
    with atomic_write(uri, overwrite=overwrite, kms_key=kms_key) as stream:
        stream.write(data)


def same_remote_store(source: str, uri: str) -> bool:
    return is_remote(uri) and source[:5] == uri[:5]


def copy(
    source: Uri,
    uri: Uri,
    *,
    overwrite: bool = False,
    kms_key: str | None = None,
    link: bool = False,
) -> None:
    """Copy a file as it is stored. With `overwrite`, S3 and GCS copy within themselves.

    With `link`, a local copy is a hard link where possible, so an edit of either file changes
    both. Use it for a file of ours that is about to be removed, or is checked before each use.
    """
    source, uri = _file_uri(source), _file_uri(uri)
    if overwrite and same_remote_store(source, uri):
        cast(RemoteBackend, _backend(uri)).copy(source, uri, kms_key)
        return
    if link and not is_remote(source) and not is_remote(uri) and local.link(source, uri, overwrite):
        return
    with open_raw(source) as old, atomic_write(uri, overwrite=overwrite, kms_key=kms_key) as new:
        shutil.copyfileobj(old, new, COPY_BYTES)
