"""Finding a job's row in the user's own files, so that an error can point to it."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from sparsewire import storage
from sparsewire.errors import DataError, RowFailure, SparsewireError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.worker.receipts import Receipts, walk_files
from sparsewire.worker.tasks import TaskList


class _Start(NamedTuple):
    row: int  # among the task's
    source: str | None
    record: int | None  # among the file's, unless a task before it is not done


class RowOrigins:
    """Where the rows of a job's tasks came from."""

    def __init__(self, tasks: TaskList, receipts: Receipts) -> None:
        self._starts: dict[int, list[_Start]] = defaultdict(list)
        task_rows: dict[int, int] = defaultdict(int)
        for steps in walk_files(tasks, receipts):
            record: int | None = 0
            for number, _, (file, _, first, stop), read, fault in steps:
                rows = read.rows if read and not fault else None
                if tasks[number].rows is not None:  # then its ranges were cut by rows
                    record, rows = first, (stop or 0) - first
                self._starts[number].append(_Start(task_rows[number], tasks.origin(file), record))
                task_rows[number] += rows or 0
                record = None if record is None or rows is None else record + rows

    def find(self, task: int, row: int) -> tuple[str | None, int | None]:
        """The file and the row in it. Data that was in memory is one file without a name."""
        starts = self._starts[task]
        start = starts[bisect_right(starts, row, key=lambda each: each.row) - 1]
        return start.source, None if start.record is None else start.record + row - start.row

    def describe(self, task: int, row: int, cause: str) -> str:
        """The cause, after the file and record if there is a file."""
        source, record = self.find(task, row)
        return str(DataError(cause, source, record)) if source else cause


def make_row_failure(
    cause: str, source: str | None, record: int | None, split_type: str | None
) -> RowFailure:
    """With the record's byte, if the file has records of this type."""
    offset = None
    if source and split_type and record is not None:
        with suppress(SparsewireError, OSError):  # the file may be on another machine
            offset = _find_offset(record, source, split_type)
    return RowFailure(cause, source, record, offset)


def _find_offset(record: int, uri: str, split_type: str) -> int | None:
    with storage.open_read(uri) as stream:
        for chunk in framing.iter_runs(stream, split_type, CHUNK_BYTES):
            if (within := record - chunk.first_record) < len(chunk.ends):
                return chunk.offset + (int(chunk.ends[within - 1]) if within else 0)
    return None
