"""RecordIO and TFRecord files."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from sparsewire import storage
from sparsewire.data.sources.source import PIECE_BYTES, Records, Source
from sparsewire.errors import DataError
from sparsewire.formats import framing
from sparsewire.formats.codec import decode_body
from sparsewire.formats.reading import check_width


def has_names(source: Source) -> bool:
    """Whether the first record is a tf.Example without the features of a sparse row."""
    if source.format.name != "tfrecord":
        return False
    from sparsewire.formats import named_features

    with closing(_iter_chunks(source.files[0].uri, "TFRecord", 1 << 12)) as chunks:
        chunk = next(chunks, None)
    if chunk is None:
        return False
    reading = source.reading
    names = named_features.first_names(chunk.data)
    sparse = {reading.indices_feature, reading.values_feature, reading.shape_feature}
    return bool(names) and sparse.isdisjoint(names)


def settle(source: Source) -> Source:
    columns = source.reading.columns
    if columns is None:
        return source
    check_width(len(columns), source.reading.n_features)
    return replace(source, feature_names=tuple(columns))


def iter_pieces(source: Source, file: storage.FileInfo) -> Iterator[Records]:
    split_type = source.format.split_type
    decode = partial(decode_body, format=source.format, reading=source.reading)
    if source.feature_names is not None:
        from sparsewire.formats import named_features

        decode = partial(named_features.decode, reading=source.reading)

    def find_ends(data: Any) -> Any:
        # Asked when a piece has failed. A wrong checksum is not one bad row: it fails the file.
        framing.payloads(data, split_type)
        return framing.record_ends(data, split_type)

    for chunk in _iter_chunks(file.uri, split_type, PIECE_BYTES):
        yield Records(chunk.data, decode, find_ends, file.uri, chunk.offset, chunk.first_record)


def _iter_chunks(uri: str, split_type: str, size: int) -> Generator[framing.Chunk, None, None]:
    with storage.open_read(uri) as stream:
        try:
            yield from framing.iter_chunks(stream, split_type, size)
        except DataError as error:
            raise error.within(uri) from None
