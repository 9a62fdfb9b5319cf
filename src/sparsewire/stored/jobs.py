"""Jobs of versions 1 and 2, seen as today's tasks, receipts and results.

A task was a "shard" of posted records, or a "piece" that a worker read and left a receipt for. Its
answers are one file, which may lie in the user's own folder. Nothing here writes to the job's.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from sparsewire import storage
from sparsewire.batch.ids import id_bytes
from sparsewire.common.documents import load_json, read_stored
from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.read_plan import Span
from sparsewire.results.csv import count_csv_rows
from sparsewire.results.predictions import Predictions
from sparsewire.results.replies import RECORDIO
from sparsewire.results.statistics import Statistics, statistics_of
from sparsewire.results.table import to_arrow
from sparsewire.storage import FileInfo
from sparsewire.stored import job_files
from sparsewire.stored.replies import read_answers, read_notes
from sparsewire.worker.receipts import (
    RangeRead,
    Receipt,
    StoredFile,
    count_records,
    count_threads,
    list_posted_reads,
    read_crc,
)
from sparsewire.worker.tasks import Range, Task, TaskList, resolve_path

MARKER = "_UNFINISHED"  # named the job that was writing straight into a folder


class OldJob:
    """`plan` and `state` have the fields of today's manifest."""

    def __init__(self, folder: str, job: job_files.Job) -> None:
        def locate(file: job_files.File) -> FileInfo:
            return FileInfo(resolve_path(folder, file.uri), file.size, file.etag)

        self._folder, self._job, asked = folder, job, job.collecting
        self._output = resolve_path(folder, job.output)
        self._destination = job.destination and resolve_path(folder, job.destination)
        self._starts = [0, *accumulate(shard.rows or 0 for shard in job.shards)]
        self._pieces: Any = job.pieces and self._read(job.pieces, job_files.PieceList)
        self._type = self._pieces.part_type if self._pieces else job.transport["accept"]
        files = list(map(locate, job.sources))
        if self._pieces:  # the workers may have read copies, which have other sizes
            sizes = [size for _, size, _ in self._pieces.source.files]
            files = [file._replace(size=size) for file, size in zip(files, sizes, strict=False)]
            # The copies of data that was in memory count as one file.
            self._offsets = [0] * len(sizes) if files else [0, *accumulate(sizes)]
        part_type = asked.output_format or asked.rewrite_as or self._type
        self.tasks = TaskList(
            [self._make_task(number, locate(shard)) for number, shard in enumerate(job.shards)],
            files,
            self._output,
            part_type=part_type if (job.destination or "").endswith("/") else None,
            exact_text=asked.exact_text,
            kms_key=job.runner_options.get("kms_key"),
        )
        fields = msgspec.structs.asdict(job) | msgspec.structs.asdict(asked)
        self.plan = fields | {"model": locate(job.model), "raw": job.raw or bool(job.converts_to)}
        # Where the job's own release had nothing left to check, its status reads no answers.
        checked = job.verified if job.version > 1 else self._output != self._destination
        checked &= all(shard.rows is not None for shard in job.shards)
        self.state = fields | {
            "tasks": "",
            "options": job.runner_options,
            "model_source": job.model_source and locate(job.model_source),
            "output": fields | {"uri": self._destination, "replaces": asked.replaces or {}},
            "rows": self._starts[-1] if checked or job.converts_to else None,
        }

    def _read(self, path: str, kind: type[Any]) -> Any:
        uri = resolve_path(self._folder, path)
        return read_stored(storage.read_bytes(uri), {1: kind}, uri, "")

    def _make_task(self, number: int, request: FileInfo) -> Task:
        job, shard = self._job, self._job.shards[number]
        name = shard.output
        if suffix := job.collecting.output_format:
            last = number == len(job.shards) - 1
            name = storage.shards.part_name(job.run, number, last, f".{suffix}", len(job.shards))
        if self._pieces:
            file, span = self._pieces.pieces[number]
            if span and span[0] == span[1]:  # a neighbour took over its bytes
                return Task([], request, name)
            start, stop = span or (0, self._pieces.source.files[file][1])
            whole = Span(self._offsets[file] + start, self._offsets[file] + stop)
            return Task([Range(file if job.sources else 0, whole)], request, name)
        if shard.rows is None:  # a file that was posted before its rows were counted
            return Task([Range(number)], request, name)
        return Task(self._cut_by_rows[number], request, name, shard.rows)

    @cached_property
    def _cut_by_rows(self) -> list[list[Range]]:
        """For each shard, the rows that it took from each file."""
        counts = [file.rows or 0 for file in self._job.sources] or [self._starts[-1]]
        cut: list[list[Range]] = [[] for _ in self._job.shards]
        file = first = 0
        for ranges, shard in zip(cut, self._job.shards, strict=True):
            left = shard.rows or 0
            while left:
                if taken := min(left, counts[file] - first):
                    ranges.append(Range(file, None, first, first + taken))
                left, first = left - taken, first + taken
                if first == counts[file]:
                    file, first = file + 1, 0
        return cut

    def gather_receipts(self, ended_at: float | None) -> tuple[dict[int, Receipt], dict[int, str]]:
        """The valid receipts, and what is wrong with the answers of other tasks."""
        job, receipts, damage = self._job, dict[int, Receipt](), dict[int, str]()
        present, marked = self._list_answers(), self._has_marker()

        def is_own(file: FileInfo) -> bool:
            """Another job may have been given the user's folder since."""
            recorded = job.collecting.written.get(storage.basename(file.uri)) == file.etag
            if recorded or marked or self._output != self._destination:
                return True
            changed_at = None if job.verified else storage.files.changed_at(file.uri)
            return bool(changed_at and ended_at and changed_at <= ended_at)

        def check(number: int) -> None:
            file = present[number]
            try:
                if self._pieces:
                    receipt = self._check_piece(number, file)
                elif is_own(file):
                    receipt = self._check_shard(number, file)
                else:
                    raise DataError("it is not the file that this job wrote.")
                stored = StoredFile(storage.basename(file.uri), file.size, file.etag, None)
                remade = job.collecting.rewrite_as or job.collecting.kept
                part = stored if self.tasks.part_type and not remade else None
                receipts[number] = msgspec.structs.replace(receipt, result=stored, part=part)
            except (DataError, storage.NotFound) as error:
                damage[number] = f"{file.uri}, cannot be used: {str(error).rstrip('.')}"

        list(map_ahead(check, present, min(4, count_threads(self._output))))
        return receipts, damage

    def _read_receipt(self, number: int) -> job_files.Receipt:
        path = f"receipts-{self._job.run}/_{number:05d}.json"
        receipt: job_files.Receipt = self._read(path, job_files.Receipt)
        return receipt

    def _check_piece(self, number: int, file: FileInfo) -> Receipt:
        old, piece = self._read_receipt(number), self._pieces.pieces[number]
        uri, _, etag = self._pieces.source.files[piece[0]]
        if (old.number, old.piece, old.file_uri, old.file_etag) != (number, piece, uri, etag):
            raise DataError("its receipt is that of other rows.")
        part = old.part
        if not (part and part.size == file.size) or (
            part.etag != file.etag and part.crc != read_crc(file)
        ):
            raise DataError("it is not the file that this job wrote.")
        statistics, offset = Statistics.from_json(old.statistics or {}), self._offsets[piece[0]]
        statistics.count_time(old.worker, old.rows_out, old.seconds)
        read = RangeRead(offset + old.start, offset + old.stop, old.rows_in)
        return Receipt(
            task="",
            reads=[read for _ in self.tasks[number].ranges],
            rows=old.rows_out,
            kind=old.kind,
            apostrophes=(old.layout or {}).get("apostrophes", 0),
            statistics=statistics.to_json(),
            warnings=old.warnings,
        )

    def _check_shard(self, number: int, file: FileInfo) -> Receipt:
        job, noted, size, records = self._job, list[Statistics](), 0, 0
        if self._type == RECORDIO and not job.raw:
            with storage.open_read(file) as stream:
                noted, size, records = read_notes(stream)
        rows = self._count_rows(number, size, records)
        statistics, ids, wanted = Statistics(), hashlib.sha256(), job.shards[number].ids_digest
        for each in noted:
            statistics.add_answers(each)
        with storage.open_read(file) as stream:
            for batch in () if job.raw else self._read_batches(number, stream):
                statistics.count_rows(batch)
                if not noted:
                    statistics.add_answers(statistics_of(batch))
                if batch.ids is not None and not np.ma.is_masked(batch.ids):
                    ids.update(id_bytes(batch.ids))
                elif batch.errors:
                    wanted = None  # the server could not decode a row
            answers = rows if job.raw else statistics.rows
            if job.raw and job.collecting.csv_rows:
                answers = count_csv_rows(stream)
        if answers != rows:
            raise DataError(f"it has {answers:,} answers for {rows:,} rows.")
        if not job.raw and wanted not in (None, ids.hexdigest()):
            raise DataError("it does not have the ids of that task's rows, in order.")
        reads = list_posted_reads(self.tasks, number, rows)
        return Receipt(task="", reads=reads, rows=rows, statistics=statistics.to_json())

    def _count_rows(self, number: int, size: int, records: int) -> int:
        """A task's rows. The file is read only if the replies do not cover all its bytes."""
        task, transport = self.tasks[number], self._job.transport
        if task.rows is not None:
            return task.rows
        as_stored = transport["compression"] == "None" and transport["strategy"] != "SingleRecord"
        if as_stored and size == task.request.size:
            return records
        return count_records(task.request, transport["split_type"])

    def read_tables(self, number: int, stream: Any) -> Iterator[Any]:
        """A task's result, from the file of its answers."""
        start = self._starts[number]
        for batch in self._read_batches(number, stream):
            kept = batch.kept if self._kept is None else self._kept.slice(start, len(batch))
            if kept is not None and len(kept) != len(batch):
                raise DataError("there are more answers than rows.")
            start += len(batch)
            yield to_arrow(replace(batch, kept=kept))

    def _read_batches(self, number: int, stream: Any) -> Iterator[Predictions]:
        asked, start = self._job.collecting, self._starts[number]
        layout = self._read_receipt(number).layout if self._pieces else asked.layout
        for batch in read_answers(stream, self._type, layout):
            causes = batch.errors.items()  # only the client knew why it could not read a row
            batch.errors = {n: asked.unreadable.get(str(start + n), why) for n, why in causes}
            start += len(batch)
            yield batch

    @cached_property
    def _kept(self) -> Any:
        """The columns that no worker saw."""
        if not (path := self._job.collecting.kept):
            return None
        return pa.ipc.open_stream(storage.read_bytes(resolve_path(self._folder, path))).read_all()

    def _list_answers(self) -> dict[int, FileInfo]:
        listed = storage.files.scan(self._output, recursive=False)
        files = {storage.basename(file.uri): file for file in listed}
        names = (shard.output for shard in self._job.shards)
        return {number: files[name] for number, name in enumerate(names) if name in files}

    def _has_marker(self) -> bool:
        if self._output == self._destination:
            with suppress(storage.NotFound, ValueError):
                marker = load_json(storage.read_bytes(self._output + MARKER), dict[str, str])
                return marker.get("run") == self._job.run
        return False

    def release_folder(self, *, keep_answers: bool) -> None:
        """Remove the marker, if the user's folder still has this job's."""
        if self._has_marker():
            if not keep_answers:
                storage.remove_many([file.uri for file in self._list_answers().values()])
            storage.remove(self._output + MARKER)

    def has_settings(
        self, accept: str, environment: Any, stated: Any, output: str | None, format: str | None
    ) -> bool:
        """Whether the stored digest is that of these settings. It named a folder of the user's."""
        folder = (output or "").endswith("/")
        accept = accept if folder and not format else RECORDIO
        digests = (
            hashlib.sha256(repr((accept, environment, direct, stated, *formats)).encode())
            for formats in [[format] if format else []]
            for direct in (output, False)
        )
        same = any(each.hexdigest() == self._job.fingerprint.get("settings") for each in digests)
        return same and folder == (self.tasks.part_type is not None)
