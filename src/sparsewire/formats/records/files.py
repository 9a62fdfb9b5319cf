"""RecordIO and TFRecord files."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from sparsewire import storage
from sparsewire.core.names import folded, listed
from sparsewire.core.reading import check_width
from sparsewire.errors import DataError
from sparsewire.formats.chunks import PIECE_BYTES, Records, Source
from sparsewire.formats.codec import decode_body
from sparsewire.formats.records import framing


def has_names(source: Source) -> bool:
    """Whether the first record is a tf.Example without the features of a sparse row."""
    if source.format.name != "tfrecord":
        return False
    with closing(_iter_names(source)) as records:
        names = next(records, [])
    reading = source.reading
    sparse = {reading.indices_feature, reading.values_feature, reading.shape_feature}
    return bool(names) and sparse.isdisjoint(names)


def settle(source: Source) -> Source:
    columns = source.reading.columns
    if columns is None:
        return source
    _refuse_unknown(source, columns)
    try:
        check_width(len(columns), source.reading.n_features)
    except DataError as error:
        raise error.within(source.files[0].uri) from None
    return replace(source, feature_names=tuple(columns))


def _refuse_unknown(source: Source, columns: Sequence[str]) -> None:
    """A name that no record has is a mistake, which `missing` must not turn into a column."""
    seen: set[str] = set()
    absent = {folded(name): name for name in columns}
    with closing(_iter_names(source)) as records:
        # Without `missing`, every record needs every name, so a few records are proof enough.
        for names in islice(records, 1000 if source.reading.missing is None else None):
            for name in set(names) - seen:
                absent.pop(folded(name), None)
                seen.add(name)
            if not absent:
                return
    if seen:
        raise DataError(
            f"there is no feature {listed(absent.values())}. The features are "
            f"{listed(sorted(seen))}.",
            source.files[0].uri,
        )


def _iter_names(source: Source) -> Generator[list[str], None, None]:
    from sparsewire.formats.records.named_features import names_in

    for file in source.files:
        for chunk in _iter_chunks(file.uri, "TFRecord", 1 << 14):
            try:
                payloads = framing.payloads(chunk.data, "TFRecord")
            except DataError as error:
                raise error.within(file.uri, chunk.first_record, chunk.offset) from None
            yield from map(names_in, payloads)


def iter_pieces(source: Source, file: storage.FileInfo) -> Iterator[Records]:
    split_type = source.format.split_type
    decode = partial(decode_body, format=source.format, reading=source.reading)
    if source.feature_names is not None:
        from sparsewire.formats.records import named_features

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
