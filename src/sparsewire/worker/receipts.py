"""Receipts: what finished tasks leave behind, and the proof from them that no row was lost.

A task's files are stored first, and then its receipt. A task that is done twice writes the same
files again, so either receipt is true of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import msgspec

from sparsewire import storage
from sparsewire.batch.consistency import Consistency
from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError, JobError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.read_plan import Extent
from sparsewire.formats.records import framing
from sparsewire.storage import FileInfo
from sparsewire.storage.files import REQUESTS_AT_ONCE
from sparsewire.worker.tasks import Range, TaskList


class StoredFile(NamedTuple):
    name: str  # within the folder of the task list
    size: int
    etag: str
    crc: int | None  # of its bytes, since writing the same ones again may give another ETag


@dataclass
class RangeRead(Extent):
    """What reading a range found, besides the bytes that its span covered."""

    rows: int = 0
    # The span's records before it, and up to its end. A blank line is a record, but no row.
    skipped: int = 0
    passed: int = 0


class Fault(NamedTuple):
    """The bad data that ended a task."""

    cause: str
    range: int  # among the task's
    row: int | None = None  # among that range's
    record: int | None = None  # among the file's, where a worker can tell
    offset: int | None = None


class Receipt(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One task's outcome: its files, or else a fault.

    Attributes
    ----------
    task : the digest of its task.
    reads : for each range, as far as the task got.
    rows : those that came out. None for replies that only the user's script understands.
    kind : of its rows, as `Consistency` has it.
    result : the answers as Arrow.
    part : the same as a file of the user's folder, ready to be committed.
    apostrophes : how many cells of a CSV part got an apostrophe, so as not to be read as formulas.
    apostrophes_in_keys : how many of those are ids or classes.
    converted, width : a conversion's parts in row order, and the columns of their rows.
    """

    task: str
    reads: list[RangeRead]
    rows: int | None = None
    kind: str | None = None
    result: StoredFile | None = None
    part: StoredFile | None = None
    apostrophes: int = 0
    apostrophes_in_keys: int = 0
    converted: list[StoredFile] = []
    width: int = 0
    statistics: dict[str, Any] = {}
    warnings: list[str] = []
    fault: Fault | None = None


Receipts = Mapping[int, Receipt]


def count_threads(uri: str) -> int:
    """How many small files to handle at once. Threads only help with remote ones."""
    return REQUESTS_AT_ONCE if storage.is_remote(uri) else 1


def add_to_crc(data: Any, crc: int) -> int:
    from isal import isal_zlib  # many times as fast as zlib's

    return isal_zlib.crc32(data, crc)


def read_crc(file: FileInfo) -> int:
    crc = 0
    with storage.open_raw(file) as stream:
        while block := stream.read(CHUNK_BYTES):
            crc = add_to_crc(block, crc)
    return crc


def list_posted_reads(tasks: TaskList, number: int, rows: int) -> list[RangeRead]:
    """The reads of a posted task of `rows` rows. Its ranges count rows, or are one whole file."""
    return [
        RangeRead(0, tasks.files[file].size if tasks.files else 0, end - first, first, end)
        for file, _, first, stop in tasks[number].ranges
        for end in [rows if stop is None else stop]
    ]


def count_records(file: FileInfo, split_type: str) -> int:
    with storage.open_read(file) as stream:
        return sum(len(run.ends) for run in framing.iter_runs(stream, split_type, CHUNK_BYTES))


def save_receipt(tasks: TaskList, number: int, receipt: Receipt) -> None:
    uri = tasks.uri("receipt", number)
    storage.write_bytes(uri, dump_stored(receipt, 1), overwrite=True, kms_key=tasks.kms_key)


def load_receipts(tasks: TaskList) -> dict[int, Receipt]:
    """The valid receipts, by number: each matches its task, and its files are intact."""
    listed = storage.files.scan(tasks.folder, recursive=True)
    present = {file.uri: file for file in listed}

    def is_intact(stored: StoredFile) -> bool:
        file = present.get(tasks.folder + stored.name)
        if file is None or file.size != stored.size:
            return False
        return file.etag == stored.etag or (stored.crc is not None and read_crc(file) == stored.crc)

    def load(number: int) -> Receipt | None:
        # What is damaged, or is being written again, counts as not done.
        with suppress(DataError, storage.Changed, storage.NotFound):
            if file := present.get(tasks.uri("receipt", number)):
                receipt = read_stored(storage.read_bytes(file), {1: Receipt}, "a receipt", "")
                files = filter(None, (receipt.result, receipt.part, *receipt.converted))
                if receipt.task == tasks.digest(number) and all(map(is_intact, files)):
                    return receipt
        return None

    found = map_ahead(load, range(len(tasks)), count_threads(tasks.folder))
    return {number: receipt for number, receipt in enumerate(found) if receipt}


def find_pending(tasks: TaskList, receipts: Receipts) -> list[int]:
    return [n for n in range(len(tasks)) if n not in receipts or receipts[n].fault]


class Step(NamedTuple):
    """A range, with what its task's receipt says of it."""

    task: int
    position: int  # among the task's ranges
    range: Range
    read: RangeRead | None  # None if the task did not get that far
    fault: Fault | None


def walk_files(tasks: TaskList, receipts: Receipts) -> Iterator[list[Step]]:
    """For each file, its ranges in order."""

    def walk() -> Iterator[Step]:
        for number, task in enumerate(tasks):
            receipt = receipts.get(number)
            reads, fault = (receipt.reads, receipt.fault) if receipt else ([], None)
            for position, each in enumerate(task.ranges):
                read = reads[position] if position < len(reads) else None
                own_fault = fault if fault and fault.range == position else None
                yield Step(number, position, each, read, own_fault)

    return (list(steps) for _, steps in groupby(walk(), lambda step: step.range.file))


def leaves_gap(before: Step, after: Step) -> bool:
    """Whether two neighbours are known to disagree on where the one ends and the other starts."""
    if before.read is None or after.read is None or before.fault:
        return False
    if before.range.span == after.range.span:
        return not after.fault and before.read.passed != after.read.skipped
    never_began = after.fault and not after.read.start
    return not never_began and before.read.stop != after.read.start


def find_fault(tasks: TaskList, receipts: Receipts) -> DataError | None:
    """The first fault whose range started at a true record: no gap lies before it in its file."""
    for steps in walk_files(tasks, receipts):
        rows = 0
        for before, step in zip([None, *steps], steps, strict=False):
            if step.read is None or (before and leaves_gap(before, step)):
                break
            if fault := step.fault:
                record = fault.record if fault.row is None else rows + fault.row
                uri = tasks.origin(step.range.file)
                return DataError(fault.cause, uri, record, fault.offset if uri else None)
            rows += step.read.rows
    return None


def check_receipts(tasks: TaskList, receipts: Receipts) -> None:
    """Raise unless the receipts cover every file exactly, and each row got an answer."""
    if fault := find_fault(tasks, receipts):
        raise fault

    def refuse(number: int, fault: str) -> JobError:
        where = f", of {describe_task(tasks, number)}," if tasks.files else ""
        return JobError(f"task {number:,}{where} {fault}. Run the job again.")

    consistency = Consistency()
    for number, task in enumerate(tasks):
        receipt = receipts.get(number)
        if receipt is None or receipt.fault or len(receipt.reads) != len(task.ranges):
            raise refuse(number, "has no receipt, or its answers are missing or have changed")
        if receipt.rows not in (None, read := sum(each.rows for each in receipt.reads)):
            raise refuse(number, f"gave {receipt.rows:,} rows for {read:,}")
        if receipt.kind is not None:
            consistency.check_kind(receipt.kind, describe_task(tasks, number))
    files = tasks.source.files if tasks.source else tasks.files
    for steps in walk_files(tasks, receipts):
        first, last = steps[0], steps[-1]
        assert first.read and last.read
        if first.read.start or first.read.skipped:
            raise refuse(first.task, "did not begin at the start of its file")
        for before, step in pairwise(steps):
            if leaves_gap(before, step):
                raise refuse(step.task, "did not begin where the one before it ended")
        if files and last.read.stop != (size := files[last.range.file].size):
            raise refuse(last.task, f"ended at byte {last.read.stop:,} of {size:,}")


def describe_task(tasks: TaskList, number: int) -> str:
    """The files that a task's rows are in, for a message."""
    names = list(dict.fromkeys(tasks.origin(each.file) for each in tasks[number].ranges))
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"{next(filter(None, names), 'the input')}{more}"
