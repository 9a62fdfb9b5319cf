"""A task without a model: its rows are only written anew, into parts of a shard's size.

A part is either a finished shard, or runs in the layout of an LMDB, which hold any rows exactly.
Parsing and encoding are native code that releases the GIL, so threads do them, a chunk each.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from sparsewire.batch.consistency import Consistency
from sparsewire.batch.rows import Rows, with_dtype
from sparsewire.common.threads import map_ahead
from sparsewire.data.lmdb import database as lmdb
from sparsewire.data.source.source import Source
from sparsewire.data.write import writer as write
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk, place_row, read_batch
from sparsewire.formats.lmdb import layout
from sparsewire.formats.registry import Format, format_named
from sparsewire.storage.compression import compression_named, compressor
from sparsewire.worker.receipts import StoredFile
from sparsewire.worker.tasks import Conversion
from sparsewire.worker.work import TaskFault, Work


class _Encoded(NamedTuple):
    range: int
    rows: int
    sample: Rows  # the first of them, to be compared with others
    body: list[bytes]  # not joined, as a fresh buffer of that size is slow to fill


def convert_task(
    work: Work, threads: int = 1, advance: Callable[[int], None] = lambda rows: None
) -> dict[str, Any]:
    """Write the task's parts, and tell `advance` of rows. Returns the fields of its receipt."""
    tasks, consistency, width = work.tasks, Consistency(), 0
    assert tasks.conversion and tasks.part_type
    format = format_named(tasks.part_type)
    encode = partial(_encode_chunk, format, tasks.conversion, work.source)

    def check(chunks: Iterable[_Encoded]) -> Iterator[list[bytes]]:
        nonlocal width
        try:
            for chunk in filter(lambda chunk: chunk.rows, chunks):
                try:
                    consistency.check(chunk.sample, tasks.files[work.ranges[chunk.range].file].uri)
                except DataError as error:
                    raise TaskFault(error, chunk.range) from None
                work.reads[chunk.range].rows += chunk.rows
                width = int(chunk.sample.X.shape[1])
                advance(chunk.rows)
                yield chunk.body
        except TaskFault as error:
            _, position, row, *_ = error.fault
            if row is None:
                raise
            raise TaskFault(error, position, work.reads[position].rows + row) from None

    parts: list[StoredFile] = []
    with closing(map_ahead(encode, work.read_chunks(), threads)) as chunks:
        for first in (bodies := check(chunks)):
            out = work.create(kind := f"part-{len(parts)}")
            shard = _take_shard(chain([first], bodies))
            if format.is_database and not tasks.conversion.as_runs:
                with lmdb.writing_to(out, tasks.uri(kind, work.number)) as writer:
                    for body in shard:
                        writer.append(list(read_runs(io.BytesIO(b"".join(body)))))
                    writer.finish(width, work.source.feature_names)
            else:
                out.writelines(chain.from_iterable(shard))
            parts.append(work.commit(kind))
    rows = sum(read.rows for read in work.reads)
    return {"rows": rows, "kind": consistency.kind, "width": width, "converted": parts}


def _take_shard(bodies: Iterator[list[bytes]]) -> Iterator[list[bytes]]:
    size = 0
    for body in bodies:
        yield body
        if (size := size + sum(map(len, body))) >= write.SHARD_BYTES:
            return


def _encode_chunk(
    format: Format, conversion: Conversion, source: Source, item: tuple[int, Chunk]
) -> _Encoded:
    """The row of a fault counts from the chunk's first."""
    position, chunk = item
    try:
        if source.format.check_conversion:
            source.format.check_conversion(chunk, source.plan)
        rows = read_batch(chunk, Rows(np.empty((0, 0))), most_errors=1)
    except DataError as error:
        raise TaskFault(error, position) from None
    for row, cause in rows.errors.items():
        raise TaskFault(place_row(chunk, row, cause, None), position, row)
    assert isinstance(rows, Rows)
    try:
        rows = with_dtype(rows, conversion.dtype) if conversion.dtype is not None else rows
        sample = rows[np.arange(min(1, len(rows)))]
        body = _encode_rows(rows, format, conversion) if len(rows) else []
    except DataError as error:
        raise TaskFault(DataError(error.cause), position, error.record) from None
    return _Encoded(position, len(rows), sample, body)


def _encode_rows(rows: Rows, format: Format, conversion: Conversion) -> list[bytes]:
    if conversion.as_runs or format.is_database:
        if not format.is_database:
            format.encode(rows[:1])  # refuse unfit rows now, and not at the commit
        return [item for each in layout.encode_runs(rows) for item in _frame_run(*each)]
    body = format.encode(rows)
    if kind := compression_named(conversion.compression):  # streams join end to end, as records do
        stream = compressor(kind)
        body = stream.compress(body) + stream.flush()
    return [body]


def _frame_run(run: layout.Run, blocks: list[bytes]) -> list[bytes]:
    """The number of items, their sizes, and the items: the run's description and its blocks."""
    items = [run.pack(), *blocks]
    return [np.array([len(items), *map(len, items)], "<u4").tobytes(), *items]


def read_runs(part: BinaryIO) -> Iterator[tuple[layout.Run, list[bytes]]]:
    """The runs of a part, each with its blocks."""
    while count := int.from_bytes(part.read(4), "little"):
        packed, *blocks = map(part.read, np.frombuffer(part.read(4 * count), "<u4").tolist())
        yield layout.unpack_run(packed), blocks
