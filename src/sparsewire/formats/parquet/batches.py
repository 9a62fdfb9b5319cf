"""A row group in batches, so that memory follows one batch however the file was written.

Three things would let it grow: a dictionary makes repeats of long text very small; Arrow holds a
page of every column at once; and one reader keeps the buffers of all the groups that it has read.
"""

from __future__ import annotations

import io
import os
import tempfile
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

from sparsewire.batch.rows import concat_arrow
from sparsewire.errors import DataError, SparsewireError
from sparsewire.formats.arrow import pa, pc, pq
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.parquet.footer import INT96_UNIT, Footer, chunk_bytes

MOST_ROWS = 1 << 16
SAMPLE_ROWS = 64  # they bring a column's whole dictionary, or else show how long its text is
WORST_BATCH_BYTES = 4 * CHUNK_BYTES  # if every cell were its column's longest
PAGE_BYTES = 2 << 20  # a dictionary and a data page, as most writers size them
MOST_PAGES_BYTES = 64 << 20  # above this, columns are read in bands, through a temporary file
BAND_BYTES = 16 << 20
MOST_FETCHED_BYTES = 16 << 20


def iter_batches(
    stream: IO[bytes],
    footer: Footer,
    group: int,
    names: Sequence[str],
    longest: int = 0,
    limit: int | None = None,
) -> Iterator[Any]:
    """The named columns, as `pyarrow.Table`s.

    For a body that is not trusted, `longest` bounds a row's text, and `limit` its lists' bytes.
    """
    count = footer.metadata.row_group(group).num_rows
    if count <= 0:
        return
    chunks = footer.column_chunks(group, names)
    leaves = [chunk for each in chunks.values() for chunk in each]
    source = _PrefetchedFile(stream, list(map(chunk_bytes, leaves)))

    def read(names: Sequence[str], rows: int, **options: Any) -> Iterator[Any]:
        opened = pq.ParquetFile(
            source,
            metadata=footer.metadata,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit=INT96_UNIT,
            page_checksum_verification=True,
            **options,
        )
        yield from opened.iter_batches(rows, [group], names, use_threads=False)

    for name, each in chunks.items():
        has_text = any(chunk.physical_type == "BYTE_ARRAY" for chunk in each)
        if limit and has_text and footer.is_repeated(name):  # one row could hold all the repeats
            for coded in read([name], count, read_dictionary=footer.leaf_paths(name)):
                if _measure_repeats(coded.column(0)) > limit // len(names):
                    raise DataError(f"the lists in column {name!r} are too large once decoded.")
        if not limit and any(map(_may_swell, each)):
            paths = zip(footer.leaf_paths(name), each, strict=True)
            coded = [path for path, chunk in paths if chunk.has_dictionary_page]
            for first in islice(read([name], SAMPLE_ROWS, read_dictionary=coded), 1):
                values = max(chunk.num_values for chunk in each)
                longest += sum(map(_longest_value, _find_leaves(first.column(0)))) * -(
                    -values // count
                )
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in leaves)
    rows = min(2 * CHUNK_BYTES * count // max(1, size), WORST_BATCH_BYTES // max(1, longest))
    rows = min(max(1, rows), MOST_ROWS)
    pages = {
        name: sum(min(chunk.total_uncompressed_size, PAGE_BYTES) for chunk in each)
        for name, each in chunks.items()
    }
    if sum(pages.values()) > MOST_PAGES_BYTES and len(names) > 1:
        batches = _join_bands(read(band, rows) for band in _group_bands(pages))
    else:
        batches = (pa.Table.from_batches([batch]) for batch in read(names, rows))
    yield from _join_small_batches(batches)


def _may_swell(chunk: Any) -> bool:
    """Whether text is stored as references to other text, and could be much larger once read."""
    shared = chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings
    worst = chunk.total_uncompressed_size * chunk.num_values
    return bool(shared and chunk.physical_type.endswith("BYTE_ARRAY") and worst > CHUNK_BYTES)


def _find_leaves(column: Any) -> list[Any]:
    if pa.types.is_struct(column.type):
        return [leaf for part in column.flatten() for leaf in _find_leaves(part)]
    return _find_leaves(column.values) if pa.types.is_nested(column.type) else [column]


def _longest_value(column: Any) -> int:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary
    try:
        return int(pc.max(pc.binary_length(column)).as_py() or 0)
    except pa.ArrowNotImplementedError:  # a decimal, say
        return int(column.nbytes // max(1, len(column)))


def _join_small_batches(batches: Iterable[Any]) -> Iterator[Any]:
    """Batches that were kept short for the worst case, and turned out small, joined uncopied."""
    held, size, rows = [], 0, 0
    for batch in batches:
        held.append(batch)
        size, rows = size + decoded_bytes(batch), rows + len(batch)
        if 2 * size >= CHUNK_BYTES or 2 * rows >= MOST_ROWS:
            yield concat_arrow(held)
            held, size, rows = [], 0, 0
    if held:
        yield concat_arrow(held)


def decoded_bytes(batch: Any) -> int:
    """A batch's size in memory, at most, once its dictionaries are expanded."""
    spelled = sum(_measure_repeats(part) for column in batch.columns for part in column.chunks)
    return int(batch.get_total_buffer_size() + spelled)


def _measure_repeats(column: Any) -> int:
    return sum(
        len(leaf) * _longest_value(leaf)
        for leaf in _find_leaves(column)
        if pa.types.is_dictionary(leaf.type)
    )


def _group_bands(pages: dict[str, int]) -> Iterable[list[str]]:
    bands: dict[int, list[str]] = {}
    total = 0
    for name, size in pages.items():
        bands.setdefault(total // BAND_BYTES, []).append(name)
        total += size
    return bands.values()


def _join_bands(bands: Iterable[Iterator[Any]]) -> Iterator[Any]:
    """Read the bands in turn, and then give their batches side by side."""
    with tempfile.TemporaryFile() as spill:
        places = [[_spill_batch(batch, spill) for batch in band] for band in bands]
        for row_of_places in zip(*places, strict=False):
            parts = []
            for start, size in row_of_places:
                spill.seek(start)
                parts.append(pa.ipc.open_stream(spill.read(size)).read_all())
            yield pa.Table.from_arrays(
                [column for part in parts for column in part.columns],
                [name for part in parts for name in part.column_names],
            )


def _spill_batch(batch: Any, spill: IO[bytes]) -> tuple[int, int]:
    sink, batch = pa.BufferOutputStream(), batch.replace_schema_metadata()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    try:
        return spill.tell(), spill.write(sink.getvalue())
    except OSError as error:
        raise SparsewireError(
            f"cannot write a temporary file in {tempfile.gettempdir()} (set by TMPDIR): "
            f"{error.strerror}. A wide row group is read through one."
        ) from None


class _PrefetchedFile(io.RawIOBase):
    """A file of which some ranges were read ahead if they are small, neighbours in one request."""

    def __init__(self, stream: IO[bytes], ranges: list[tuple[int, int]]) -> None:
        self._stream, self._position = stream, 0
        self._size = stream.seek(0, os.SEEK_END)
        joined: list[list[int]] = []
        for start, stop in sorted(ranges):
            if joined and start <= joined[-1][1]:
                joined[-1][1] = max(stop, joined[-1][1])
            elif 0 <= start < min(stop, self._size):
                joined.append([start, stop])
        if sum(stop - start for start, stop in joined) > MOST_FETCHED_BYTES:
            joined = []
        self._starts = [start for start, _ in joined]
        self._blocks = [self._read_at(start, stop - start) for start, stop in joined]

    def _read_at(self, start: int, size: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, data = self._position, b""
        if at := bisect(self._starts, start):
            within = start - self._starts[at - 1]
            data = self._blocks[at - 1][within : within + size]
        if len(data) < size:
            data = self._read_at(start, size)
        self._position += len(data)
        return data
