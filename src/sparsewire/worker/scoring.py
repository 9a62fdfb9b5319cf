"""A task's rows on their way through the model: read > score > result and part."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from sparsewire import storage
from sparsewire.batch.batch import Batch, can_concat, concat_batches
from sparsewire.batch.consistency import Consistency
from sparsewire.batch.rows import Rows
from sparsewire.data.read import empty_batch
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk, WrongGuess, place_row, read_batch
from sparsewire.results.csv import Apostrophes
from sparsewire.results.frames import encode_table
from sparsewire.results.predictions import Predictions
from sparsewire.results.table import to_arrow
from sparsewire.results.writers import write_part
from sparsewire.worker.engine import Engine
from sparsewire.worker.exchange import Exchange
from sparsewire.worker.work import TaskFault, Work

# A call of the model has a cost of its own, so small files are scored together, up to so much.
JOINED_ROWS, JOINED_BYTES = 8192, 2**20


class _Read(NamedTuple):
    batch: Batch
    chunk: Chunk
    range: int
    first_row: int  # among that range's
    skipped: int = 0  # the chunk's rows before the batch


def score_task(engine: Engine, work: Work) -> dict[str, Any]:
    """Write the task's result, and its part if it has one. Returns the fields of its receipt."""
    tasks, consistency, clock = work.tasks, Consistency(), Exchange(None, None)
    result, marking = work.create("result"), engine.settings.on_error == "mark"
    compression = "zstd" if storage.is_remote(tasks.folder) else None

    def answer() -> Iterator[Predictions]:
        reads, size = _read_batches(work, consistency, marking), engine.settings.batch_size
        for group in _join_into_calls(reads, size) if size else _join_small_files(work, reads):
            clock.lap("read")
            yield from _score_group(engine, group)
        if not clock.rows:  # its files must still have the columns of the others
            yield from engine.score(empty_batch(work.source))

    def store(answers: Predictions) -> Any:
        result.write(encode_table(table := to_arrow(answers), compression))
        return table

    tables, apostrophes = map(store, clock.tally(answer())), Apostrophes()
    if tasks.part_type is None:
        deque(tables, maxlen=0)
    else:
        apostrophes = write_part(
            work.create("part"),
            tables,
            tasks.part_type,
            marking=marking,
            exact_text=tasks.exact_text,
            in_path=tasks.in_path,
            provenance=tasks.provenance,
        )
    clock.lap("encode")
    return {
        "rows": clock.rows or 0,
        "kind": consistency.kind,
        "apostrophes": apostrophes.count,
        "apostrophes_in_keys": apostrophes.in_keys,
        "statistics": clock.sum_statistics(),
    }


def _read_batches(work: Work, consistency: Consistency, marking: bool) -> Iterator[_Read]:
    blank = empty_batch(work.source)
    for position, chunk in work.read_chunks():
        try:
            batch = read_batch(chunk, blank, most_errors=None if marking else 1)
            if isinstance(batch, Rows) and len(batch) > len(batch.errors):
                uri = work.tasks.origin(work.ranges[position].file) or "the input"
                consistency.check(replace(batch, labels=None), uri)
                blank = batch[:0]  # only rows show the width and ids of records
        except WrongGuess as error:
            raise TaskFault(error, position, work.reads[position].rows + error.row) from None
        except DataError as error:
            raise TaskFault(error, position) from None
        if len(batch):
            yield _Read(batch, chunk, position, work.reads[position].rows)
            work.reads[position].rows += len(batch)


def _join_small_files(work: Work, reads: Iterator[_Read]) -> Iterator[list[_Read]]:
    group: list[_Read] = []
    rows = size = 0
    for read in reads:
        if group and not (read.first_row == 0 and can_concat(group[0].batch, read.batch)):
            yield group
            group, rows, size = [], 0, 0
        group.append(read)
        rows += len(read.batch)
        size += work.source.files[work.ranges[read.range].file].size
        if rows >= JOINED_ROWS or size >= JOINED_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def _join_into_calls(reads: Iterator[_Read], size: int | str) -> Iterator[list[_Read]]:
    """One group for "all". Otherwise each but the last holds a multiple of `size` rows."""
    group: list[_Read] = []
    rows = 0
    for read in reads:
        rows += len(read.batch)
        if isinstance(size, int) and rows >= size:
            rows %= size
            cut = len(read.batch) - rows
            yield [*group, read._replace(batch=read.batch[:cut])]
            rest = _Read(read.batch[cut:], read.chunk, read.range, read.first_row + cut, cut)
            group = [rest] if rows else []
        else:
            group.append(read)
    if group:
        yield group


def _score_group(engine: Engine, group: list[_Read]) -> Iterator[Predictions]:
    try:
        yield from engine.score(concat_batches([read.batch for read in group]))
    except DataError as error:
        if (row := error.record) is None:
            raise TaskFault(error, group[0].range) from None
        for read in group:
            if row < len(read.batch):
                placed = place_row(read.chunk, read.skipped + row, error.cause, None)
                raise TaskFault(placed, read.range, read.first_row + row) from None
            row -= len(read.batch)
        raise
