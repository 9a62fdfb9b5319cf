"""Rows that the client writes into requests of its own: records, or a table as small Parquet."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.batch.ids import id_bytes
from sparsewire.batch.table import Table, concat_tables
from sparsewire.errors import DataError, UsageError
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.extras import write_extras
from sparsewire.jobs.inputs.record_stream import Block, RecordStream
from sparsewire.jobs.inputs.table_stream import ID_COLUMN, LABEL_COLUMN, TableStream, encode_request
from sparsewire.jobs.request import Request, Workspace
from sparsewire.storage import FileInfo
from sparsewire.worker.cutting import MAX_TASK_SECONDS
from sparsewire.worker.settings import MAX_PAYLOAD_MB, MB, Settings, share_payload_mb
from sparsewire.worker.tasks import Range, Task

PARQUET = "application/x-parquet"
# A failure or a kill loses a whole task, so tasks are kept small.
TASK_BYTES = 64 * MB
# Several for each instance even out SageMaker's assignment, and show progress.
TASKS_PER_INSTANCE = 4
LEAST_TABLE_BYTES, MOST_TABLE_BYTES = 2**14, 4 * MB


class Tally:
    """The count, the size and the ids of some consecutive records."""

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.rows = self.size = self.largest = 0
        self._ids: hashlib._Hash | None = hashlib.sha256()
        for block in blocks:
            self.add(block)

    def add(self, block: Block) -> None:
        self.rows += len(block.ends)
        self.size += len(block.data)
        self.largest = max(self.largest, int(np.diff(block.ends, prepend=0).max()))
        if block.ids is None or np.ma.is_masked(block.ids):
            self._ids = None
        elif self._ids is not None:
            self._ids.update(id_bytes(block.ids))

    @property
    def ids_digest(self) -> str | None:
        return None if self._ids is None else self._ids.hexdigest()


class _Stager:
    """Writes requests in row order, and notes which of the input's rows each one holds."""

    def __init__(self, space: Workspace, suffix: str) -> None:
        self.tasks: list[Task] = []
        self.largest = 0
        self._space, self._suffix = space, suffix
        self._file = self._row = 0

    def name(self, number: int) -> str:
        return f"{self._space.requests}{number:05d}{self._suffix}"

    def preview(self, count: int, rows: int | None) -> list[Task]:
        shares = [None] * count if rows is None else storage.shards.even_sizes(rows, count or 1)
        return [Task([], FileInfo(self.name(n), 0, ""), rows=shares[n]) for n in range(count)]

    def write(self, parts: Iterable[tuple[int, int, Any, Any]], tally: Tally | None = None) -> None:
        """Each part is its file, its count of rows, its bytes, and the batch that they hold."""
        number, kms_key = len(self.tasks), self._space.machines.kms_key
        ranges: list[Range] = []
        kept, errors, rows = [], dict[int, str](), 0
        with storage.atomic_write(self.name(number), kms_key=kms_key) as out:
            for file, count, body, batch in parts:
                out.write(body)
                first = self._row if file == self._file else 0
                self._file, self._row = file, first + count
                first = ranges.pop().first if ranges and ranges[-1].file == file else first
                ranges.append(Range(file, None, first, self._row))
                kept += [] if batch.kept is None else [batch.kept]
                errors |= {rows + row: cause for row, cause in batch.errors.items()}
                rows += count
        if (request := storage.stat(self.name(number))) is None:
            raise DataError("it was removed as soon as it was written.", self.name(number))
        extras = write_extras(f"{self._space.copies}extras-{number:05d}", kept, errors, kms_key)
        digest = tally.ids_digest if tally else None
        self.tasks.append(Task(ranges, request, rows=rows, ids_digest=digest, extras=extras))
        self.largest = max(self.largest, tally.largest if tally else request.size)

    def finish(self, planned: Delivery) -> Delivery:
        sizes = [task.request.size for task in self.tasks]
        return replace(planned, tasks=self.tasks, sizes=sizes, largest_record=self.largest)


def is_too_slow_to_split(sizes: Sequence[int], work: float | None) -> bool:
    """Whether a request from such files takes too long even at the least payload, which is 1 MB."""
    return bool(work and work * min(max(sizes, default=0), MB) > MAX_TASK_SECONDS * sum(sizes))


def stage_records(
    request: Request, records: RecordStream, work: float | None, known: Tally | None = None
) -> Delivery:
    """Even tasks, several for each instance. A local job's are cut by size, in one pass."""
    machines, stager = request.space.machines, _Stager(request.space, records.format.suffixes[0])
    if known is None and request.preflight:
        known = Tally(records.blocks())
    rows, size, count = (known.rows, known.size, 0) if known else (0, 0, 0)
    if known:
        least = TASKS_PER_INSTANCE if machines.remote else 1
        each = max(math.ceil(size / TASK_BYTES / machines.instances), least)
        if work and is_too_slow_to_split([size], work):
            each = max(each, math.ceil(work / MAX_TASK_SECONDS / machines.instances))
        count = min(each * machines.instances, rows)
    planned = Delivery(
        tasks=stager.preview(count, rows),
        sizes=[size / count for _ in range(count)],
        description="of records, to be written",
        largest_record=known.largest if known else 0,
        content_type=records.format.content_types[0],
        split_type=records.format.split_type,
    )

    def tally_parts(blocks: Iterable[tuple[int, Block]], tally: Tally) -> Iterator[Any]:
        for _, block in blocks:
            tally.add(block)
            yield block.source, len(block.ends), block.data, block

    def write() -> Delivery:
        numbered = _cut_blocks(records.blocks(), size / count if count else TASK_BYTES, count, rows)
        for _, blocks in groupby(numbered, lambda pair: pair[0]):
            stager.write(tally_parts(blocks, tally := Tally()), tally)
        if known and sum(task.rows or 0 for task in stager.tasks) != rows:
            raise DataError("the input changed while it was being read. Submit the job again.")
        return stager.finish(planned)

    return replace(planned, write=write)


def _cut_blocks(
    blocks: Iterable[Block], size: float, tasks: int, rows: int
) -> Iterator[tuple[int, Block]]:
    """Number the records into tasks of about `size` bytes: exactly `tasks`, unless that is 0."""
    number = bytes_done = rows_done = 0
    for block in blocks:
        while len(block.ends):
            room = int(np.searchsorted(block.ends, (number + 1) * size - bytes_done)) + 1
            if tasks:
                # Every later task must get a row, and the last one gets the rest.
                later = tasks - 1 - number
                room = min(room, rows - rows_done - later) if later else len(block.ends) + 1
            taken = min(room, len(block.ends))
            head, block = block.split(taken)
            yield number, head
            bytes_done, rows_done = bytes_done + len(head.data), rows_done + taken
            number += taken == room


def stage_tables(request: Request, stream: TableStream, work: float | None) -> Delivery:
    """SageMaker cannot split Parquet, so each task is one request."""
    machines, table, dataset = request.space.machines, stream.table, request.dataset
    stager = _Stager(request.space, ".parquet")
    size = (
        sum(file.size for file in stream.stored_files) if table is None else table.features.nbytes
    )
    most = (machines.max_payload_mb or share_payload_mb(machines.cpus)) * 10**6
    share = size // (machines.workers * (TASKS_PER_INSTANCE if machines.remote else 1))
    wanted = max(LEAST_TABLE_BYTES, min(share, MOST_TABLE_BYTES))
    wanted = min(wanted, math.ceil(size * MAX_TASK_SECONDS / work)) if work else wanted
    count = max(1, math.ceil(size / max(1, wanted)))
    has_ids = dataset.ids is not None or dataset.reading.id_column is not None
    planned = Delivery(
        tasks=stager.preview(count, None if table is None else len(table)),
        sizes=[size / count] * count,
        description="or so, of Parquet, to be written",
        content_type=PARQUET,
        environment=name_request_columns(has_ids, dataset.reading.label_column is not None),
    )

    def write() -> Delivery:
        for file, batch in stream.tables():
            for part, body in _encode_within(batch, wanted, most):
                stager.write([(file, len(part), body, replace(part, errors={}))])
        return stager.finish(planned)

    return replace(planned, write=write)


def sketch_staging(
    request: Request, stream: RecordStream | TableStream, work: float | None
) -> Delivery:
    """For a dry run, which downloads no large input: the tasks that its stored size suggests."""
    size = sum(file.size for file in stream.files)
    if isinstance(stream, TableStream):
        usual = stage_tables(request, stream, work)
    else:
        guess = Tally()
        guess.rows = guess.size = size  # a row takes at least a byte
        usual = stage_records(request, stream, work, guess)
    whole = request.settings.batch_size is not None
    tasks = [Task([], task.request) for task in usual.tasks[: 1 if whole else None]]
    return replace(
        usual,
        tasks=tasks,
        sizes=[size / len(tasks)] * len(tasks),
        description="or so, to be written",
        split_type="None" if whole else usual.split_type,
    )


def stage_one_request(request: Request, stream: RecordStream | TableStream) -> Delivery:
    """All the rows in a request that the runner does not split."""
    parts: list[tuple[int, int, Any, Any]]
    if isinstance(stream, TableStream):
        usual, suffix, tally = stage_tables(request, stream, None), ".parquet", None
        tables = [(file, table) for file, table in stream.tables() if len(table)]
        parts = [(file, len(table), b"", replace(table, errors={})) for file, table in tables]
        if parts:
            body = encode_request(concat_tables([table for _, table in tables]))
            parts[0] = (*parts[0][:2], body, parts[0][3])
    else:
        tally, suffix = Tally(blocks := list(stream.blocks())), stream.format.suffixes[0]
        usual = stage_records(request, stream, None, tally)
        parts = [(block.source, len(block.ends), block.data, block) for block in blocks]
    if not parts:
        return usual
    stager, size = _Stager(request.space, suffix), sum(len(part[2]) for part in parts)
    if request.space.machines.remote and size > MAX_PAYLOAD_MB * 10**6:
        raise UsageError(
            f"batch_size needs these rows in one request, of {size / 10**6:,.0f} MB, and SageMaker "
            f"takes {MAX_PAYLOAD_MB}. Give files that the workers read, or run the job locally."
        )
    planned = replace(
        usual,
        tasks=stager.preview(1, sum(part[1] for part in parts)),
        sizes=[size],
        description="request, to be written",
        largest_record=size,
        split_type="None",
    )

    def write() -> Delivery:
        stager.write(parts, tally)
        return replace(stager.finish(planned), largest_record=size)

    return replace(planned, write=write)


def _encode_within(table: Table, wanted: int, most: int) -> Iterator[tuple[Table, bytes]]:
    """Bodies of about `wanted` bytes before compression. Only a single row's may exceed `most`."""
    step = max(1, wanted * len(table) // max(1, table.features.nbytes))
    for start in range(0, len(table), step):
        part = table[start : start + step]
        body = encode_request(part)
        if len(body) <= most or len(part) == 1:
            yield part, body
        else:
            for half in (part[: len(part) // 2], part[len(part) // 2 :]):
                yield from _encode_within(half, wanted, most)


def name_request_columns(has_ids: bool, has_labels: bool) -> dict[str, str]:
    """The variables that tell the server which columns of a request are ids and labels."""
    return Settings(
        id_column=ID_COLUMN if has_ids else None,
        metrics_column=LABEL_COLUMN if has_labels else None,
    ).to_environ()
