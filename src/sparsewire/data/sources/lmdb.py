"""LMDB databases as a source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sparsewire.data import lmdb
from sparsewire.data.lmdb_store import open_store
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Loaded, Source, fitted
from sparsewire.storage import FileInfo


def _stored_names(source: Source) -> tuple[str, ...] | None:
    with open_store(source.files[0].uri) as store:
        return None if store.feature_names is None else tuple(store.feature_names)


def has_names(source: Source) -> bool:
    return _stored_names(source) is not None


def settle(source: Source) -> Source:
    names = source.reading.columns or _stored_names(source)
    return replace(source, feature_names=None if names is None else tuple(names))


def iter_pieces(source: Source, file: FileInfo) -> Iterator[Loaded]:
    try:
        for rows in lmdb.iter_rows(file.uri):
            yield Loaded(fitted(rows, source))
    except DataError as error:
        raise error.within(error.source or file.uri) from None
