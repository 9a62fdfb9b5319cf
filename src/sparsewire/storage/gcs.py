"""Google Cloud Storage as a store. See `files.Backend` for the contract."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from sparsewire.errors import Denied, NotFound, StorageError, import_extra
from sparsewire.storage.paths import FileInfo, changed_error, split_bucket, taken_error
from sparsewire.storage.remote import RemoteReader

_google = import_extra("google.cloud.storage", "google-cloud-storage", "a gs:// path")
_fileio = import_extra("google.cloud.storage.fileio", "google-cloud-storage", "a gs:// path")
_auth = import_extra("google.auth.exceptions", "google-cloud-storage", "a gs:// path")

BLOCK_BYTES = 8 * 2**20
FIRST_BLOCK_BYTES = 2**18  # telling a file's format needs no more


def _client() -> Any:
    settings = (name for name in os.environ if name.startswith(("GOOGLE_", "STORAGE_EMULATOR_")))
    return _client_for(os.getpid(), frozenset((name, os.environ[name]) for name in settings))


@lru_cache(maxsize=4)
def _client_for(process: int, environment: object) -> Any:
    try:
        return _google.Client(project=None)
    except _auth.DefaultCredentialsError:
        return _google.Client.create_anonymous_client()  # enough for a public bucket


def _status(error: Exception) -> int | None:
    response = getattr(error, "response", None)
    return getattr(error, "code", None) or getattr(response, "status_code", None)


@contextmanager
def _explain_errors(action: str, uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the library's errors share no base class
        failed, status = f"cannot {action} {uri}", _status(error)
        if status == 412:
            raise taken_error(uri) from error
        if status == 404:
            raise NotFound(f"{failed}: it was not found. Check the bucket and the name.") from error
        if status in (401, 403) or isinstance(error, _auth.RefreshError):  # expired or revoked
            raise Denied(
                f"{failed}: access was refused ({status or error}). Run `gcloud auth "
                "application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS, and check the "
                "bucket's permissions."
            ) from error
        raise StorageError(f"{failed}: {error}") from error


def _blob(uri: str, generation: int | None = None) -> Any:
    bucket, name = split_bucket(uri)
    return _client().bucket(bucket).blob(name, generation=generation)


def _info(blob: Any) -> FileInfo:
    return FileInfo(f"gs://{blob.bucket.name}/{blob.name}", blob.size, str(blob.generation))


def stat(uri: str) -> FileInfo:
    with _explain_errors("open", uri):
        blob = _blob(uri)
        blob.reload()
    return _info(blob)


def scan(prefix: str, recursive: bool, hidden: bool) -> Iterator[FileInfo]:
    bucket, name = split_bucket(prefix)
    with _explain_errors("list", prefix):
        blobs = _client().list_blobs(bucket, prefix=name, delimiter=None if recursive else "/")
        yield from map(_info, blobs)


def open_raw(uri: str, listed: FileInfo | None = None) -> RemoteReader:
    info = listed or stat(uri)

    def fetch(start: int, stop: int) -> io.BytesIO:
        end = min(stop, start + (BLOCK_BYTES if start else FIRST_BLOCK_BYTES))
        try:
            # The library retries, and resumes a cut body. Raw, or it would undo gzip encoding.
            with _explain_errors("read", uri):
                block = _blob(uri, int(info.etag)).download_as_bytes(
                    start=start, end=end - 1, raw_download=True, checksum=None
                )
        except NotFound as error:
            raise changed_error(uri) from error
        return io.BytesIO(block)

    return RemoteReader(info, fetch)


def remove(uri: str) -> None:
    with suppress(NotFound), _explain_errors("remove", uri):
        _blob(uri).delete()


def copy(source: str, uri: str, kms_key: str | None) -> None:
    """Copy within GCS. A large copy between locations takes several requests."""
    with _explain_errors(f"copy {source} to", uri):
        old, new = _blob(source), _blob(uri)
        token, _, _ = new.rewrite(old)
        while token:
            token, _, _ = new.rewrite(old, token=token)


class _Writer(_fileio.BlobWriter):  # type: ignore[misc,name-defined]
    def __del__(self) -> None:
        """The base class would close, and so publish, an upload that was abandoned."""


class Upload:
    """A resumable upload, which GCS shows only once its last block has arrived."""

    def __init__(self, uri: str, overwrite: bool, kms_key: str | None) -> None:
        self._uri = uri
        condition = {} if overwrite else {"if_generation_match": 0}
        with _explain_errors("write", uri):
            self._writer = _Writer(_blob(uri), chunk_size=BLOCK_BYTES, **condition)

    def write(self, data: memoryview) -> None:
        with _explain_errors("write", self._uri):
            for start in range(0, len(data), BLOCK_BYTES):
                self._writer.write(data[start : start + BLOCK_BYTES])

    def seal(self) -> None:
        """The last block has to wait, as sending it is the commit."""

    def commit(self) -> FileInfo:
        with _explain_errors("write", self._uri):
            self._writer.close()
        return stat(self._uri)

    def abort(self) -> None:
        with suppress(Exception):  # an unfinished upload is invisible, and expires by itself
            self._writer.terminate()
