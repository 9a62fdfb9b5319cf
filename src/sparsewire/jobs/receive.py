"""Checking the replies to posted rows, and storing them as results with receipts.

A worker that reads its task stores both itself. Nothing after this asks how a task travelled.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from sparsewire import storage
from sparsewire.batch.ids import id_bytes
from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError, JobError
from sparsewire.jobs.extras import add_extras
from sparsewire.jobs.manifest import Manifest
from sparsewire.results.csv import count_csv_rows
from sparsewire.results.frames import ReplyEnd, read_frames
from sparsewire.results.statistics import Statistics, statistics_of
from sparsewire.results.table import from_arrow, read_errors, read_ids
from sparsewire.storage import FileInfo
from sparsewire.worker.receipts import (
    Receipt,
    StoredFile,
    count_records,
    list_posted_reads,
    load_receipts,
    read_crc,
    save_receipt,
)
from sparsewire.worker.tasks import Task

READERS = 4


class Gathered(NamedTuple):
    receipts: dict[int, Receipt]
    damage: dict[int, str]  # what is wrong with the replies of tasks that got no receipt


class _BadReplies(Exception):
    """They are not one answer for each of the task's rows."""


def gather_receipts(manifest: Manifest) -> Gathered:
    """The valid receipts of an attempt that has ended."""
    if manifest.old:
        return Gathered(*manifest.old.gather_receipts(manifest.state.ended_at))
    tasks = manifest.tasks
    found = Gathered(load_receipts(tasks), {})

    def receive(number: int) -> None:
        try:
            found.receipts[number] = _make_receipt(manifest, number, replies[number])
        except _BadReplies as error:
            found.damage[number] = f"{replies[number].uri}, {error}"
        else:
            with suppress(storage.Denied):  # a user with read-only access recomputes it each time
                save_receipt(tasks, number, found.receipts[number])

    if tasks.source is None and len(found.receipts) < len(tasks):
        replies = find_replies(manifest)
        list(map_ahead(receive, sorted(replies.keys() - found.receipts.keys()), READERS))
    return found


def name_local_reply(number: int) -> str:
    return f"reply-{number:05d}"


def find_replies(manifest: Manifest) -> dict[int, FileInfo]:
    """The reply files of the latest attempt, by task.

    SageMaker names them after their requests. It does not say in which subfolder those of a
    ManifestFile land, nor whether those of gzip input keep the `.gz`.
    """
    listed = storage.files.scan(manifest.replies, recursive=True)
    files = {storage.basename(file.uri): file for file in listed}
    names = [storage.basename(task.request.uri) for task in manifest.tasks]
    found, taken = {}, set(names)
    for number in manifest.state.pending:
        name = names[number]
        plain = name.removesuffix(".gz") if manifest.plan.transport.compression == "Gzip" else name
        plain = name if plain in taken else plain  # those replies are another task's
        for candidate in (f"{plain}.out", f"{name}.out", name_local_reply(number)):
            if candidate in files:
                found[number] = files[candidate]
    return found


def _make_receipt(manifest: Manifest, number: int, replies: FileInfo) -> Receipt:
    plan, tasks = manifest.plan, manifest.tasks
    task = tasks[number]
    # The runner does not pin a file's version, and a store tells only of its last change.
    if (now := storage.stat(task.request.uri)) and now.etag != task.request.etag:
        raise JobError(
            f"{now.uri} changed while job {plan.name} ran, or before its answers were checked, so "
            "they may mix old and new rows. Submit a job with a new name when nothing writes to "
            "the input."
        )
    statistics, ends = Statistics(), list[ReplyEnd]()
    try:
        with storage.open_read(replies) as stream:
            if plan.raw:
                answers = count_csv_rows(stream) if plan.csv_rows else None
            else:
                answers = _read_replies(task, read_frames(stream), statistics, ends)
    except DataError as error:
        raise _BadReplies(f"is damaged: {str(error).rstrip('.')}") from error
    rows = _count_rows(manifest, task, ends)
    if answers not in (None, rows):
        raise _BadReplies(f"has {answers:,} answers for {rows:,} rows")
    # S3's ETag follows the content. A disk's is a time, which copying the job's folder changes.
    crc = None if storage.is_remote(replies.uri) else read_crc(replies)
    stored = StoredFile(replies.uri.removeprefix(tasks.folder), replies.size, replies.etag, crc)
    return Receipt(
        task=tasks.digest(number),
        reads=list_posted_reads(tasks, number, rows),
        rows=answers,
        result=None if plan.raw else stored,
        part=stored if plan.raw else None,
        statistics=statistics.to_json(),
    )


def _read_replies(
    task: Task, frames: Iterator[Any], statistics: Statistics, ends: list[ReplyEnd]
) -> int:
    """Count the answers, and check their ids. It adds to `statistics` and `ends`."""
    ids, ids_known = hashlib.sha256(), task.ids_digest is not None
    unsummed: list[Any] = []  # the tables of the reply at hand
    for frame in add_extras(task, frames):
        if isinstance(frame, ReplyEnd):
            if frame.statistics is not None:
                statistics.add_answers(Statistics.from_json(frame.statistics))
            for table in unsummed if frame.statistics is None else ():
                statistics.add_answers(statistics_of(from_arrow([table])))
            unsummed.clear()
            ends.append(frame)
            continue
        unsummed.append(frame)
        if marked := read_errors(frame):  # only the client knows why it could not read a row
            statistics.count_rows(from_arrow([frame]))
        else:
            statistics.rows += len(frame)
        found = read_ids(frame) if ids_known else None
        if found is not None and not np.ma.is_masked(found):
            ids.update(id_bytes(found))
        elif marked:
            ids_known = False  # the server could not decode a row
    if unsummed:
        raise DataError("the last reply is cut short.")
    if ids_known and statistics.rows == task.rows and ids.hexdigest() != task.ids_digest:
        raise _BadReplies("does not have the ids of that task's rows, in order")
    return statistics.rows


def _count_rows(manifest: Manifest, task: Task, ends: list[ReplyEnd]) -> int:
    """A task's rows. The file is read only if the replies do not account for all its bytes."""
    transport = manifest.plan.transport
    if task.rows is not None:
        return task.rows
    if transport.compression == "None" and sum(end.size for end in ends) == task.request.size:
        return sum(end.records for end in ends)
    try:
        return count_records(task.request, transport.split_type)
    except storage.NotFound:
        raise _BadReplies("does not add up to its request, which is gone") from None
    except DataError as error:
        raise error.within(manifest.tasks.origin(task.ranges[0].file)) from None
