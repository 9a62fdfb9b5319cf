"""LMDB databases as a source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sparsewire.data import lmdb
from sparsewire.formats.names import select_columns
from sparsewire.data.sources.source import Loaded, Source
from sparsewire.errors import DataError
from sparsewire.formats.reading import check_width
from sparsewire.storage import FileInfo


def _stored_names(source: Source) -> tuple[str, ...] | None:
    first = next(iter(lmdb.iter_rows(source.files[0].uri)), None)
    return None if first is None or first.feature_names is None else tuple(first.feature_names)


def has_names(source: Source) -> bool:
    return _stored_names(source) is not None


def settle(source: Source) -> Source:
    names = source.reading.columns or _stored_names(source)
    return replace(source, feature_names=None if names is None else tuple(names))


def iter_pieces(source: Source, file: FileInfo) -> Iterator[Loaded]:
    try:
        for rows in lmdb.iter_rows(file.uri):
            if source.feature_names is not None:
                rows = select_columns(rows, source.feature_names)
            check_width(rows.X.shape[1], source.reading.n_features)
            yield Loaded(rows)
    except DataError as error:
        raise error.within(error.source or file.uri) from None
