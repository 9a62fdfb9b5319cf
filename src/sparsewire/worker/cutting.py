"""Cutting an input into tasks of about equal work, from its listing, heads and footers alone."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import msgspec

from sparsewire import storage
from sparsewire.data.source.source import Source, find_spans, iter_chunks, open_files
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import Span
from sparsewire.formats.records import framing
from sparsewire.storage import FileInfo, compression
from sparsewire.worker.receipts import Receipts, leaves_gap, walk_files
from sparsewire.worker.tasks import Range, Task, TaskList

# SageMaker assigns tasks by name and not by load, so each worker needs many to even that out.
TASKS_PER_WORKER = 8
# A smaller task is mostly overhead. A larger one is much to lose, and SageMaker ends it at an hour.
MIN_TASK_BYTES, MAX_TASK_BYTES = 2**20, 64 * 2**20
MIN_TASK_SECONDS, MAX_TASK_SECONDS = 5.0, 300.0
# Opening a file costs about as much as reading so many bytes.
FILE_BYTES = 2**14
TINY_FILE_BYTES = 8 * FILE_BYTES
# Assumed: how fast one core skips the records before a range.
SKIP_BYTES_PER_SECOND = 100e6
HEAD_BYTES = 2**18
# The client may read remote input up to this size whole, up to three times, before a launch.
AFFORDABLE_BYTES = 8 * 2**20


class Sized(NamedTuple):
    task: Task
    size: float  # its share of the input, in stored bytes


def choose_task_bytes(total: int, workers: int, byte_seconds: float | None) -> int:
    """The size of a task, for an input that takes `byte_seconds` a byte to score."""
    least, most = MIN_TASK_BYTES, MAX_TASK_BYTES
    if byte_seconds:
        least = min(least, int(MIN_TASK_SECONDS / byte_seconds))
        most = min(most, int(MAX_TASK_SECONDS / byte_seconds))
    return max(1, min(max(total // (TASKS_PER_WORKER * workers), least), most))


def cut_tasks(
    source: Source,
    workers: int,
    byte_seconds: float | None = None,
    *,
    size: int = 0,
    apart: bool = False,
) -> list[Sized]:
    """Large files are cut into ranges, and small ones share a task, of `size` bytes if given.

    If their answers must be `apart`, they share one only if they are tiny and many. The client
    then has to divide that task's answers.
    """
    total = sum(file.size for file in source.files)
    size = size or choose_task_bytes(total, workers, byte_seconds)
    if byte_seconds and size < MIN_TASK_BYTES:
        # One record may take a slow model longer than a task should, but cannot be divided.
        largest = max(source.files, key=lambda file: file.size)
        if density := measure_density(source, largest, at_any_cost=True):
            size = max(size, math.ceil(1 / density))
    tasks: list[Sized] = []
    room, are_many = 0.0, len(source.files) > TASKS_PER_WORKER * workers
    for position, spans in enumerate(find_spans(source, size)):
        file = source.files[position]
        larger = max(file.size, source.files[position - 1].size)
        if apart and not (are_many and larger < TINY_FILE_BYTES):
            room = 0
        for span in spans:
            length = file.size if span is None else span.stop - span.start
            count = _count_ranges(length, size, total / workers, byte_seconds or 0)
            records = count > 1 and measure_density(source, file, at_any_cost=bool(byte_seconds))
            ranges = list(_cut_span(Range(position, span), (records or 0) * length, count))
            for each in ranges:
                weight = length / len(ranges)
                cost = weight + min(FILE_BYTES, size / 64)
                if cost > room or each.first:
                    tasks.append(Sized(Task([]), 0))
                    room = size
                tasks[-1].task.ranges.append(each)
                tasks[-1] = Sized(tasks[-1].task, tasks[-1].size + weight)
                room -= cost
    return tasks


def _count_ranges(length: int, size: int, share: float, byte_seconds: float) -> int:
    """Into how many ranges to cut a span. Each reads past those before it, so as few as will do."""
    to_keep_workers_busy = round(length / share) if share else 1
    to_end_in_time = math.ceil(length * byte_seconds / MAX_TASK_SECONDS)
    for_a_tenth_more_work = int(1 + 0.2 * byte_seconds * SKIP_BYTES_PER_SECOND)
    wanted = max(to_keep_workers_busy, to_end_in_time, for_a_tenth_more_work)
    return min(wanted, math.ceil(length / size)) if length > 1.5 * size else 1


def _cut_span(whole: Range, records: float, count: int) -> Iterator[Range]:
    """The number of records is an estimate, so the last range takes whatever is left."""
    starts = sorted({0, *(int(records * number / count) for number in range(count))})
    for first, stop in zip(starts, [*starts[1:], None], strict=True):
        yield whole._replace(first=first, stop=stop)


def is_cheap_to_read(files: Sequence[FileInfo]) -> bool:
    """Whether the client may read all of these files before a launch."""
    return sum(file.size for file in files if storage.is_remote(file.uri)) <= AFFORDABLE_BYTES


def measure_density(source: Source, file: FileInfo, *, at_any_cost: bool) -> float | None:
    """About how many records a stored byte of the file holds, or None if that is unknown."""
    with suppress(DataError, ZeroDivisionError):  # a bad file is for the job to report
        if source.format.count_rows:
            with open_files(source, [file]) as files:
                return source.format.count_rows(next(files)) / file.size
        if density := measure_head(file, source.format.split_type):
            return density
        if at_any_cost and is_cheap_to_read([file]):
            return sum(chunk.count_records() for chunk in iter_chunks(source, file)) / file.size
    return None


def measure_head(file: FileInfo, split_type: str) -> float | None:
    """The records or lines in each stored byte of a file's head. A bzip2 head yields none."""
    if split_type == "None":
        return None
    with storage.open_raw(file) as raw:
        head = raw.read(HEAD_BYTES)
    stored, kind, records = io.BytesIO(head), compression.sniff(head), 0
    stream = kind and io.BufferedReader(compression.open_decompressed(stored, kind, file.uri))
    with suppress(DataError):  # the head ends within a record
        for run in framing.iter_runs(stream or stored, split_type, 2**14):
            records += len(run.ends)
    return records / len(head) if records else None


def mend_cuts(tasks: TaskList, receipts: Receipts) -> TaskList | None:
    """The list without the cuts that fell inside a quoted cell, or None if there were none.

    The span before such a cut takes over those that start inside the cell. Their tasks stay, if
    need be without ranges, so that the others keep their numbers.
    """
    changed: dict[tuple[int, Span | None], Span | None] = {}  # by file and span
    for steps in walk_files(tasks, receipts):
        file, owner, cell_end = steps[0].range.file, steps[0].range.span, 0
        for before, step in pairwise(steps):
            span = step.range.span
            if span is None or owner is None or span == before.range.span:
                continue
            gap = leaves_gap(before, step)
            if gap and before.range.span == owner and before.read:
                cell_end = before.read.stop
            if gap or span.start < cell_end:
                changed[file, owner], changed[file, span] = Span(owner.start, span.stop), None
            else:
                owner = span
    if not changed:
        return None

    def mend(ranges: list[Range]) -> Iterator[Range]:
        for each in ranges:
            if (each.file, each.span) not in changed:
                yield each
            elif span := changed[each.file, each.span]:
                yield each._replace(span=span)

    mended = [msgspec.structs.replace(task, ranges=list(mend(task.ranges))) for task in tasks]
    return replace(tasks, tasks=mended)
