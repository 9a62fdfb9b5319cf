"""Files that hold one matrix. npy is streamed; npz, pickle and mtx can only be loaded whole."""

from __future__ import annotations

import bz2
import io
import lzma
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from sparsewire import storage
from sparsewire.data.sources.source import PIECE_BYTES, Loaded, Source, loaded_pieces
from sparsewire.data.sources.text import iter_text
from sparsewire.errors import DataError
from sparsewire.formats import npy, npz, pickled
from sparsewire.formats.names import select_columns
from sparsewire.formats.reading import check_width
from sparsewire.formats.rows import Rows
from sparsewire.formats.sparse_parts import file_allowance
from sparsewire.storage import FileInfo

# The compressors that joblib offers, besides those that storage undoes.
_JOBLIB_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
    b"]\0\0": lzma.open,
}


def has_names(source: Source) -> bool:
    return _stored_names(source) is not None


def settle(source: Source) -> Source:
    names = source.reading.columns or _stored_names(source)
    return replace(source, feature_names=None if names is None else tuple(names))


def _stored_names(source: Source) -> list[str] | None:
    if source.format.name != "npz":
        return None
    file = source.files[0]
    try:
        with _seekable(file) as stream:
            return npz.stored_names(stream, file.size)
    except DataError as error:
        raise error.within(file.uri) from None


def iter_pieces(source: Source, file: FileInfo) -> Iterator[Loaded]:
    try:
        for rows in _LOADERS[source.format.name](source, file):
            if source.feature_names is not None:
                rows = select_columns(rows, source.feature_names)
            check_width(rows.X.shape[1], source.reading.n_features)
            yield from loaded_pieces(rows)
    except DataError as error:
        raise error.within(file.uri) from None


def _npy(source: Source, file: FileInfo) -> Iterator[Rows]:
    with storage.open_read(file.uri) as stream:
        header = npy.read_header(stream)
        if len(header.shape) != 2 or header.fortran_order or 0 in header.shape:
            yield npy.dense_rows(npy.read_values(stream, header))
        else:
            count, width = header.shape
            step = max(1, PIECE_BYTES // (width * header.dtype.itemsize))
            for start in range(0, count, step):
                part = header._replace(shape=(min(step, count - start), width))
                yield npy.dense_rows(npy.read_values(stream, part))
        npy.check_ended(stream)


def _npz(source: Source, file: FileInfo) -> Iterator[Rows]:
    with _seekable(file) as stream:
        rows = npz.load(stream, file.size)
    yield rows


def _mtx(source: Source, file: FileInfo) -> Iterator[Rows]:
    from sparsewire.formats import mtx

    yield mtx.load(b"".join(text.data for text in iter_text(file.uri, source.reading.encoding)))


def _pickle(source: Source, file: FileInfo) -> Iterator[Rows]:
    yield pickled.load(_pickle_bytes(file))


def _pickle_bytes(file: FileInfo) -> bytes:
    with storage.open_read(file.uri) as stream:
        data = _read_bounded(stream, file)
    if data.startswith((b"\x04\x22\x4d\x18", b"ZF0x")):
        raise DataError(
            "it is compressed with lz4, or by a joblib before 0.10. Dump it again with compress=3."
        )
    if data[:3] not in _JOBLIB_OPENERS:
        return data
    try:
        with _JOBLIB_OPENERS[data[:3]](io.BytesIO(data)) as stream:
            return _read_bounded(stream, file)
    except (OSError, EOFError, lzma.LZMAError):
        raise DataError("its compressed data is damaged or cut.") from None


def _seekable(file: FileInfo) -> Any:
    if storage.compression_of(file.uri) is None:
        return storage.open_raw(file.uri)
    with storage.open_read(file.uri) as stream:
        return io.BytesIO(_read_bounded(stream, file))


def _read_bounded(stream: Any, file: FileInfo) -> bytes:
    whole = io.BytesIO()
    while block := stream.read(PIECE_BYTES):
        whole.write(block)
        if whole.tell() > file_allowance(file.size):
            raise DataError(
                f"it decompresses to more than {file_allowance(file.size):,} bytes, the limit for "
                "its size. If it really is so large, save it without compression."
            )
    return whole.getvalue()


_LOADERS = {"npy": _npy, "npz": _npz, "mtx": _mtx, "pickle": _pickle}
