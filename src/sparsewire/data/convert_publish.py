"""Giving a conversion's staged files their final names, in a way that can be started again."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from sparsewire import storage
from sparsewire.data import lmdb
from sparsewire.data.destination import Destination
from sparsewire.data.staging import publish
from sparsewire.storage import sets
from sparsewire.storage.files import COPY_BYTES, refuse_existing
from sparsewire.storage.paths import taken
from sparsewire.storage.shards import part_name


def check_free(target: Destination, *, overwrite: bool) -> None:
    """Refuse a destination that is taken, before any work is done."""
    if target.format.is_database:
        lmdb.check_destination(target.uri, overwrite=overwrite)
    elif target.is_folder:
        sets.check_folder(target.uri, target.suffix, overwrite=overwrite)
    elif target.spec is not None:
        sets.check_spec(target.spec, overwrite=overwrite)
    elif not overwrite:
        refuse_existing(target.uri)


def publish_all(target: Destination, paths: Sequence[Path], run: str, *, overwrite: bool) -> None:
    """In row order, so that a set is whole only at the end. What is in place already is kept."""
    if target.is_folder:
        earlier = sets.check_folder(target.uri, target.suffix, overwrite=overwrite, run=run)
        for number, path in enumerate(paths):
            name = part_name(run, number, number == len(paths) - 1, target.suffix)
            uri = storage.join(target.uri, name)
            if storage.stat(uri) is None:  # nobody else knows the run's name
                publish(path, uri, overwrite=False)
        sets.finish_run(target.uri, run, earlier)
    elif target.spec is not None:
        staged = dict(zip(target.spec.uris(), paths, strict=True))
        present = [file.uri for file in sets.spec_files(target.spec, any_count=True)]
        placed = {uri for uri in present if uri in staged and _is_copy(uri, staged[uri])}
        for uri in reversed(present):  # these names do not tell runs apart, so the old go first
            if uri not in placed:
                if not overwrite:
                    raise taken(uri)
                storage.remove(uri)
        for uri, path in staged.items():
            if uri not in placed:
                publish(path, uri, overwrite=False)
    else:
        uri = lmdb.data_file(target.uri) if target.format.is_database else target.uri
        if overwrite or not _is_copy(uri, paths[0]):
            publish(paths[0], uri, overwrite=overwrite)


def _is_copy(uri: str, path: Path) -> bool:
    """Whether an interrupted run has already put this staged file there."""
    file = storage.stat(uri)
    if file is None or file.size != path.stat().st_size:
        return False
    if not storage.is_remote(uri) and os.path.samefile(uri, path):
        return True
    with storage.open_raw(uri) as theirs, path.open("rb") as ours:
        blocks = iter(lambda: ours.read(COPY_BYTES), b"")
        return all(theirs.read(len(block)) == block for block in blocks)
