"""Files that hold one matrix. npy is streamed; npz, pickle and mtx can only be loaded whole."""

from __future__ import annotations

import bz2
import io
import lzma
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.core.limits import MAX_RECORD_BYTES
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.arrays import npy, npz, pickled
from sparsewire.formats.arrays.sparse_parts import file_allowance
from sparsewire.formats.chunks import PIECE_BYTES, Loaded, Source, fitted, loaded_pieces
from sparsewire.formats.lines import iter_text
from sparsewire.storage import FileInfo
from sparsewire.storage.local import explained

# Of an array in Fortran order. A band costs a read for each column, so it is larger than a piece.
BAND_BYTES = 32 << 20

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
            yield from loaded_pieces(fitted(rows, source))
    except DataError as error:
        raise error.within(file.uri) from None


def _npy(source: Source, file: FileInfo) -> Iterator[Rows]:
    with storage.open_read(file.uri) as stream:
        header = npy.read_header(stream)
        if len(header.shape) != 2:
            raise DataError(
                f"expected a 2-D matrix, but the array has shape {header.shape}. "
                "For a single row, use X.reshape(1, -1)."
            )
        if header.shape[1] * header.dtype.itemsize > MAX_RECORD_BYTES:
            raise DataError(
                f"a row of {header.shape[1]:,} values is beyond the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB. Save the matrix as a sparse one."
            )
        size = math.prod(header.shape) * header.dtype.itemsize
        if not size or (header.fortran_order and size <= BAND_BYTES):
            yield npy.dense_rows(npy.read_values(stream, header))
        elif header.fortran_order:
            yield from _bands(stream, header, file)
        else:
            count, width = header.shape
            step = max(1, PIECE_BYTES // (width * header.dtype.itemsize))
            for start in range(0, count, step):
                part = header._replace(shape=(min(step, count - start), width))
                yield npy.dense_rows(npy.read_values(stream, part))
        npy.check_ended(stream)


def _bands(stream: Any, header: npy.Header, file: FileInfo) -> Iterator[Rows]:
    """The rows of an array that lies column after column, as a DataFrame's values do."""
    (count, width), itemsize = header.shape, header.dtype.itemsize
    with ExitStack() as stack:
        if storage.is_remote(file.uri) or not stream.seekable():
            with explained("write", f"a temporary file in {tempfile.gettempdir()} (set by TMPDIR)"):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
            stream = copy
        origin = stream.tell()
        if stream.seek(0, io.SEEK_END) - origin < count * width * itemsize:
            raise DataError(npy.CUT)
        step = max(1, BAND_BYTES // (width * itemsize))
        for start in range(0, count, step):
            height = min(step, count - start)
            band = np.empty((width, height * itemsize), np.uint8)
            for column, values in enumerate(band):
                stream.seek(origin + (column * count + start) * itemsize)
                if stream.readinto(values) < len(values):
                    raise DataError(npy.CUT)
            yield npy.dense_rows(npy.array_from_bytes(band, header._replace(shape=(height, width))))
        npy.check_ended(stream)


def _npz(source: Source, file: FileInfo) -> Iterator[Rows]:
    with _seekable(file) as stream:
        rows = npz.load(stream, file.size)
    yield rows


def _mtx(source: Source, file: FileInfo) -> Iterator[Rows]:
    from sparsewire.formats.arrays import mtx

    texts = iter_text(file.uri, source.reading.encoding)
    yield mtx.load(_joined((text.data for text in texts), file), file.size)


def _pickle(source: Source, file: FileInfo) -> Iterator[Rows]:
    yield pickled.load(_pickle_bytes(file), file.size)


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
    return _joined(iter(partial(stream.read, PIECE_BYTES), b""), file)


def _joined(blocks: Iterable[bytes], file: FileInfo) -> bytes:
    whole = io.BytesIO()
    for block in blocks:
        whole.write(block)
        if whole.tell() > file_allowance(file.size):
            raise DataError(
                f"it decompresses to more than {file_allowance(file.size):,} bytes, the limit for "
                "its size. If it really is so large, save it without compression."
            )
    return whole.getvalue()


_LOADERS = {"npy": _npy, "npz": _npz, "mtx": _mtx, "pickle": _pickle}
