"""Telling whether the input and the model are still as they were at submission."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence

from sparsewire import storage
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces.receipts import THREADS
from sparsewire.jobs.manifest import File


def find_changes(files: Sequence[File]) -> Iterator[tuple[File, storage.FileInfo | None]]:
    """Each file that is no longer as it was, with what is there now."""
    threads = THREADS if any(storage.is_remote(file.uri) for file in files) else 1
    found = map_ahead(lambda file: (file, storage.stat(file.uri)), files, threads)
    return ((file, now) for file, now in found if now is None or now.etag != file.etag)


def snapshot(uri: str) -> File | None:
    """A file as it is now, or a folder as one file; None if there is nothing there."""
    if file := storage.stat(uri):
        return File(uri, file.size, file.etag)
    files = [file for file in storage.list_files(uri) if "/__pycache__/" not in file.uri]
    listing = repr([(file.uri.removeprefix(uri), file.etag) for file in files])
    etag = hashlib.sha256(listing.encode()).hexdigest()
    return File(uri, sum(file.size for file in files), etag) if files else None
