"""Doing one task, to score or to convert: read its rows, write its files, store a receipt."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import Any, BinaryIO, cast

from sparsewire import storage
from sparsewire.common.threads import map_ahead, read_ahead
from sparsewire.data.source.source import Source, iter_chunks
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk
from sparsewire.results.statistics import redact
from sparsewire.storage.files import Draft
from sparsewire.storage.local import SYNCING
from sparsewire.storage.paths import changed_error, split_bucket
from sparsewire.worker.receipts import (
    Fault,
    RangeRead,
    Receipt,
    StoredFile,
    add_to_crc,
    save_receipt,
)
from sparsewire.worker.tasks import Range, TaskList

MOST_WARNINGS = 10
FILES_AHEAD = 8


class TaskFault(DataError):
    """Bad data, with its place in the task."""

    def __init__(self, error: DataError, range: int, row: int | None = None) -> None:
        super().__init__(error.cause, error.source, error.record, error.offset)
        self.fault = Fault(error.cause, range, row, error.record, error.offset)


class Work:
    """A task under way. Whoever does it adds each range's rows to `reads`."""

    def __init__(self, tasks: TaskList, number: int, stack: ExitStack) -> None:
        assert tasks.source is not None, "the rows of this task are posted"
        self.tasks, self.number, self.source = tasks, number, tasks.source
        self.ranges = tasks[number].ranges
        self.reads = [RangeRead() for _ in self.ranges]
        self._stack = stack
        self._files: dict[str, _ChecksumWriter] = {}

    def read_chunks(self) -> Iterator[tuple[int, Chunk]]:
        """The task's chunks in order, each with the position of its range."""
        remote = storage.is_remote(self.source.files[0].uri)

        def begin(position: int) -> Iterator[tuple[int, Chunk]]:
            chunks = self._read_range(position)
            return chain(list(islice(chunks, 1)), chunks)

        # Small files are fetched side by side. On a disk, the system reads ahead by itself.
        threads = min(FILES_AHEAD, len(self.ranges)) if remote else 1
        begun = self._stack.enter_context(
            closing(map_ahead(begin, range(len(self.ranges)), threads))
        )
        chunks = chain.from_iterable(begun)
        return self._stack.enter_context(closing(read_ahead(chunks))) if remote else chunks

    def _read_range(self, position: int) -> Generator[tuple[int, Chunk], None, None]:
        try:
            for chunk in read_range(self.source, self.ranges[position], self.reads[position]):
                yield position, chunk
        except DataError as error:
            raise TaskFault(error, position) from None

    def create(self, kind: str) -> BinaryIO:
        """The task's "result" or "part", which is stored if the task ends well."""
        draft = Draft(self.tasks.uri(kind, self.number), overwrite=True, kms_key=self.tasks.kms_key)
        self._files[kind] = _ChecksumWriter(self._stack.enter_context(draft))
        return cast(BinaryIO, self._files[kind])

    def commit(self, kind: str) -> StoredFile:
        return self._files.pop(kind).commit()

    def commit_files(self) -> dict[str, StoredFile]:
        return {kind: self.commit(kind) for kind in list(self._files)}


def do_task(
    tasks: TaskList, number: int, write: Callable[[Work], dict[str, Any]], *, raising: bool = True
) -> Receipt:
    """`write` makes the task's files, and returns the fields of the receipt that it knows.

    Bad data leaves a receipt with the fault, and is raised if `raising`.
    """
    warnings: list[str] = []

    def leave_receipt(reads: list[RangeRead], **outcome: Any) -> Receipt:
        receipt = Receipt(task=tasks.digest(number), reads=reads, warnings=warnings, **outcome)
        save_receipt(tasks, number, receipt)
        return receipt

    try:
        with _collecting_warnings(warnings), ExitStack() as stack:
            work = Work(tasks, number, stack)
            outcome = write(work) | work.commit_files()
    except TaskFault as error:
        receipt = leave_receipt(work.reads[: error.fault.range + 1], fault=error.fault)
        if not raising:
            return receipt
        # SageMaker copies a failed reply to its log, so only the receipt quotes the cell.
        uri = tasks.origin(work.ranges[error.fault.range].file)
        raise DataError(redact(error.cause), uri, error.record, error.offset) from None
    return leave_receipt(work.reads, **outcome)


def read_range(source: Source, wanted: Range, read: RangeRead) -> Iterator[Chunk]:
    """The chunks of a range. It fills in `read`, but for the rows."""
    file = source.files[wanted.file]
    chunks = iter_chunks(source, file, wanted.span, read)
    is_whole = not wanted.first and wanted.stop is None
    yield from chunks if is_whole else _take_records(chunks, wanted, read)
    # Reads check this too, but not those of a mapped file.
    if not storage.is_remote(file.uri) and storage.stat(file.uri) != file:
        raise changed_error(file.uri)


def _take_records(chunks: Iterator[Chunk], wanted: Range, read: RangeRead) -> Iterator[Chunk]:
    for chunk in chunks:
        before, count = read.passed, chunk.count_records()
        start = min(max(wanted.first - before, 0), count)
        stop = count if wanted.stop is None else min(wanted.stop - before, count)
        read.skipped, read.passed = read.skipped + start, before + stop
        if start < stop:
            yield chunk if stop - start == count else chunk.cut(start, stop)
        if read.passed == wanted.stop:
            return


class _ChecksumWriter(io.BufferedIOBase):
    """Passes bytes on to a draft, and keeps their CRC."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._crc = draft, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._draft.tell()

    def write(self, data: Any) -> int:
        self._crc = add_to_crc(data, self._crc)
        return self._draft.write(data)

    def commit(self) -> StoredFile:
        file = self._draft.commit()
        # After a power cut, an unsynced file may keep its ETag but lose bytes. So use its CRC.
        etag = file.etag if SYNCING.get() else ""
        return StoredFile(storage.basename(file.uri), file.size, etag, self._crc)


_warnings: ContextVar[list[str] | None] = ContextVar("a task's warnings", default=None)


@contextmanager
def _collecting_warnings(warnings: list[str]) -> Iterator[None]:
    """Collect the task's warnings for its receipt, as the user may never see a worker's log."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            ours = _warnings.get() is warnings  # other threads may do other tasks
            if ours and len(warnings) < MOST_WARNINGS and record.getMessage() not in warnings:
                warnings.append(record.getMessage())

    logger, collector = logging.getLogger("sparsewire"), Collector(logging.WARNING)
    token = _warnings.set(warnings)
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)
        _warnings.reset(token)


def check_access(tasks: TaskList) -> None:
    """Try each kind of access that the tasks need. It leaves nothing behind."""
    assert tasks.source is not None
    by_bucket = {split_bucket(file.uri)[0]: file for file in tasks.source.files}
    for file in {tasks.source.files[0], *by_bucket.values()}:
        with naming_action("s3:GetObject", "kms:Decrypt", file.uri), storage.open_raw(file) as data:
            data.read(1)
    uri = tasks.uri("receipt", 0)
    with (
        naming_action("s3:PutObject", "kms:GenerateDataKey and kms:Decrypt", uri),
        Draft(uri, overwrite=True, kms_key=tasks.kms_key) as draft,
    ):
        draft.write(b"?")
        draft.seal()  # sent as the first part of an upload, which is then aborted


@contextmanager
def naming_action(action: str, key_actions: str, *uris: str) -> Iterator[None]:
    """Turn S3's refusal of one of these files into one that says what the role lacks."""
    try:
        yield
    except storage.Denied as error:
        for uri in uris:
            if uri.startswith("s3://") and uri in str(error):
                raise storage.Denied(
                    f"the job's role needs {action} on {uri}, and {key_actions} if that has a KMS "
                    f"key. Add it to the role's policy, or the bucket's. ({error})"
                ) from error
        raise
