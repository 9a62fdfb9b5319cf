"""NumPy's .npy. Objects are never unpickled, and memory follows the bytes that are there."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0
from numpy.typing import NDArray

from sparsewire.batch.limits import MAX_RECORD_BYTES
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows, as_given, as_rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, load_chunks
from sparsewire.formats.read_plan import File, ReadPlan

MAX_HEADER_BYTES = 10_000  # as in NumPy, where real headers are about 128
# Of an array in Fortran order. A band costs a read for each column, so it is larger than a chunk.
BAND_BYTES = 32 << 20
CUT = "the array is cut: its header claims more values than there are."


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def read_header(stream: Any) -> Header:
    start = stream.read(8)
    if start[:6] != b"\x93NUMPY" or len(start) < 8:
        raise DataError("this is not npy. Write it with numpy.save.")
    if start[6] not in (1, 2, 3):
        raise DataError(f"npy version {start[6]} is newer than this sparsewire. Upgrade it.")
    stated = stream.read(2 if start[6] == 1 else 4)
    text = stream.read(min(int.from_bytes(stated, "little"), MAX_HEADER_BYTES))
    parse = read_array_header_1_0 if start[6] == 1 else read_array_header_2_0
    try:
        header = Header(*parse(io.BytesIO(stated + text)))
    except Exception:  # NumPy hands the text to Python's parser and tokenizer, which raise many
        raise DataError("the npy header is damaged or cut.") from None
    if header.dtype.hasobject:
        raise DataError(
            "the array holds Python objects, which are never unpickled. Save a numeric array, "
            "or a sparse matrix with scipy.sparse.save_npz."
        )
    if header.dtype.kind not in "biufcSU" or header.dtype.itemsize == 0:
        raise DataError(f"the array holds {str(header.dtype)[:60]} values. Give plain numbers.")
    if any(type(length) is not int or length < 0 for length in header.shape):
        raise DataError("the npy header is damaged: its shape is not one of sizes.")
    return header


def read_values(stream: Any, header: Header) -> NDArray[Any]:
    """The array that the header describes, in this machine's byte order."""
    size = math.prod(header.shape) * header.dtype.itemsize
    data = bytearray()
    while len(data) < size:
        if not (more := stream.read(min(size - len(data), CHUNK_BYTES))):
            raise DataError(CUT)
        data += more
    return array_from_bytes(data, header)


def array_from_bytes(data: Any, header: Header) -> NDArray[Any]:
    try:
        flat = np.frombuffer(data, header.dtype)
        array = flat.reshape(header.shape, order="F" if header.fortran_order else "C")
    except (ValueError, OverflowError):
        raise DataError("an array is damaged: its shape does not fit its values.") from None
    if header.dtype.kind == "b":
        return array.view(np.uint8).astype(bool)  # a byte above 1 would count as several
    return array.astype(header.dtype.newbyteorder("="), copy=not array.flags.writeable)


def check_ended(stream: Any) -> None:
    if stream.read(1):
        raise DataError("bytes follow the array. Were several arrays saved to one file?")


def read_array(stream: Any) -> NDArray[Any]:
    array = read_values(stream, read_header(stream))
    check_ended(stream)
    return array


def dense_rows(array: NDArray[Any]) -> Rows:
    if array.ndim == 2 and len(array) and not array.size:
        raise DataError(f"the array has {len(array):,} rows, but no columns.")
    return as_rows(array)


def decode(body: Any, reading: Reading) -> Rows:
    array = read_array(io.BytesIO(body))
    # The SageMaker SDK sends a single row as a vector.
    return dense_rows(array.reshape(min(1, len(array)), len(array)) if array.ndim == 1 else array)


def encode(rows: Rows) -> bytes:
    if rows.layout != "dense" or rows.ids is not None or rows.labels is not None:
        raise DataError("npy holds only a dense matrix, without ids or labels. Use npz.")
    buffer = io.BytesIO()
    np.save(buffer, as_given(rows), allow_pickle=False)
    return buffer.getvalue()


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    for array in _iter_arrays(file):
        yield from load_chunks(dense_rows(array), plan)


def count_rows(file: File) -> int:
    return _read_matrix_header(file).shape[0]


def _read_matrix_header(file: File) -> Header:
    header = read_header(file.stream)
    if len(header.shape) != 2:
        raise DataError(
            f"expected a 2-D matrix, but the array has shape {header.shape}. "
            "For a single row, use X.reshape(1, -1)."
        )
    return header


def _iter_arrays(file: File) -> Iterator[NDArray[Any]]:
    stream, header = file.stream, _read_matrix_header(file)
    if header.shape[1] * header.dtype.itemsize > MAX_RECORD_BYTES:
        raise DataError(
            f"a row of {header.shape[1]:,} values is beyond the limit of "
            f"{MAX_RECORD_BYTES >> 20} MiB. Save the matrix as a sparse one."
        )
    size = math.prod(header.shape) * header.dtype.itemsize
    if not size or (header.fortran_order and size <= BAND_BYTES):
        yield read_values(stream, header)
    elif header.fortran_order:
        with file.on_disk() as copy:
            yield from _iter_bands(copy, header)
    else:
        count, width = header.shape
        step = max(1, CHUNK_BYTES // (width * header.dtype.itemsize))
        for start in range(0, count, step):
            part = header._replace(shape=(min(step, count - start), width))
            yield read_values(stream, part)
    check_ended(stream)


def _iter_bands(stream: Any, header: Header) -> Iterator[NDArray[Any]]:
    """The rows of an array that lies column after column, as a DataFrame's values do."""
    (count, width), itemsize = header.shape, header.dtype.itemsize
    origin = stream.tell()
    if stream.seek(0, io.SEEK_END) - origin < count * width * itemsize:
        raise DataError(CUT)
    step = max(1, BAND_BYTES // (width * itemsize))
    for start in range(0, count, step):
        height = min(step, count - start)
        band = np.empty((width, height * itemsize), np.uint8)
        for column, values in enumerate(band):
            stream.seek(origin + (column * count + start) * itemsize)
            if stream.readinto(values) < len(values):
                raise DataError(CUT)
        yield array_from_bytes(band, header._replace(shape=(height, width)))
    check_ended(stream)
