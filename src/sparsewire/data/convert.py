"""Converting any source to any format that we write: on all cores, in order, and resumable.

One thread cuts the input into chunks and appends their results. The others parse and encode, which
is native code that releases the GIL. So there is no worker process to start, to feed or to orphan.
"""

from __future__ import annotations

import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.heap import return_free_memory, share_one_heap
from sparsewire.core.progress import progress
from sparsewire.core.rows import Rows, with_dtype
from sparsewire.data.convert_publish import check_free, publish_all
from sparsewire.data.convert_sinks import Sink, open_sink
from sparsewire.data.convert_state import Journal, Mark, State
from sparsewire.data.destination import Destination, destination
from sparsewire.data.source import Source, iter_chunks, open_source
from sparsewire.data.splitting import NO_ROWS
from sparsewire.data.staging import staging
from sparsewire.errors import DataError, SparsewireError, UsageError
from sparsewire.formats.chunks import Chunk
from sparsewire.storage.local import explained
from sparsewire.storage.paths import resolved

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 1.0
CHUNKS_BETWEEN_TRIMS = 32


class Converted(NamedTuple):
    rows: int
    width: int
    format: str


def convert(
    sources: Any,
    uri: storage.Uri,
    *,
    format: str | None = None,
    input_format: str | None = None,
    compression: str | None = None,
    shards: int | None = None,
    dtype: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    **reading: Any,
) -> Converted:
    """Do the work of `sparsewire convert`, carrying on from an interrupted run if there is one."""
    target = destination(uri, format, compression, shards)
    source = open_source(sources, input_format, **reading)
    _refuse_own_input(source, target)
    with staging(target.uri) as folder:
        journal = Journal(folder, source, (target[1:], shards, dtype))
        state = journal.load()
        if state.staged is None:
            check_free(target, overwrite=overwrite)
        if state.latest.rows:
            logger.info("Carrying on after row %s.", f"{state.latest.rows:,}")
        try:
            if state.staged is None:
                with (
                    explained("write", target.uri),
                    closing(open_sink(target, shards, folder, state.latest.position)) as sink,
                ):
                    _Conversion(source, sink, dtype, state, journal).run(workers or cpu_count())
                    paths = sink.finish(state.width, state.feature_names)
                state.staged = [str(path.relative_to(folder)) for path in paths]
                journal.save(state)
            staged = [folder / name for name in state.staged]
            if storage.is_remote(target.uri):
                size = sum(path.stat().st_size for path in staged)
                logger.info("Uploading %s bytes to %s.", f"{size:,}", target.uri)
            publish_all(target, staged, state.run, overwrite=overwrite)
        except BaseException as error:
            _keep_or_forget(journal, state, folder, error)
            raise
        journal.forget()
    return Converted(state.latest.rows, state.width, target.format.name)


def _refuse_own_input(source: Source, target: Destination) -> None:
    place = resolved(target.uri)
    for file in source.files:
        if place in (resolved(file.uri), resolved(os.path.dirname(file.uri) or ".")):
            raise UsageError(f"{file.uri} is both read and written. Choose another destination.")


def _keep_or_forget(journal: Journal, state: State, folder: Path, error: BaseException) -> None:
    # Bad data has to be mended, and then its file is read again from the start.
    kept = state.file_start if isinstance(error, DataError) else state.latest
    if kept.rows and journal.is_saved():
        logger.warning(
            "The work so far is kept in %s. Run the same command to carry on, "
            "or remove that folder to give up.",
            folder,
        )
    else:
        journal.forget()


class _Batch(NamedTuple):
    sample: Rows  # the first row, so that the others can be freed
    rows: int
    encoded: Any


class _Conversion:
    def __init__(
        self, source: Source, sink: Sink, dtype: str | None, state: State, journal: Journal
    ) -> None:
        self._source, self._sink, self._dtype = source, sink, dtype
        self._state, self._journal = state, journal
        self._agreement = Agreement(state.kind, state.first_uri)
        self._saved = 0.0

    def run(self, workers: int) -> None:
        state, files = self._state, len(self._source.files)
        # The number of rows is not known ahead, so several files make the better measure.
        total, unit = (files, "files") if files > 1 else (None, "rows")
        share_one_heap()
        pool = ThreadPoolExecutor(workers, "convert")
        try:
            with progress("Converting", total, unit) as advance:
                shown = 0
                for number, (chunk, work) in enumerate(self._started(pool, workers + 1), 1):
                    if chunk is None:
                        self._end_file()
                    else:
                        self._append(chunk, work)
                    if number % CHUNKS_BETWEEN_TRIMS == 0:
                        return_free_memory()
                    done = getattr(state.latest, unit)
                    advance(done - shown)
                    shown = done
                    if time.monotonic() - self._saved >= SECONDS_BETWEEN_SAVES:
                        self._save()
        except DataError:  # no other failure is sure to leave the sink in step with the state
            with suppress(OSError):
                self._save()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        if not state.latest.rows:
            raise DataError(NO_ROWS)
        self._save()

    def _chunks(self, start: Mark) -> Iterator[Chunk | None]:
        """The chunks that are left, with None after each file."""
        skipped = start.pieces
        for file in self._source.files[start.files :]:
            yield from islice(iter_chunks(self._source, file), skipped, None)
            yield None
            skipped = 0

    def _started(self, pool: ThreadPoolExecutor, ahead: int) -> Iterator[tuple[Chunk | None, Any]]:
        """The chunks in order, each with its future, while only a few more are under way."""
        pending: deque[tuple[Chunk | None, Future[_Batch] | None]] = deque()
        try:
            for chunk in self._chunks(self._state.latest):
                pending.append((chunk, None if chunk is None else pool.submit(self._work, chunk)))
                while sum(work is not None for _, work in pending) > ahead:
                    yield pending.popleft()
        except SparsewireError:
            yield from pending  # an earlier chunk may hold an earlier error
            raise
        yield from pending

    def _work(self, chunk: Chunk) -> _Batch:
        rows = chunk()
        if not len(rows):
            return _Batch(rows, 0, None)
        rows = rows if self._dtype is None else with_dtype(rows, self._dtype)
        return _Batch(rows[np.arange(1)], len(rows), self._sink.encode(rows))

    def _append(self, chunk: Chunk, work: Future[_Batch]) -> None:
        state, mark = self._state, self._state.latest
        uri = self._source.files[mark.files].uri
        try:
            batch = work.result()
        except DataError as error:
            chunk(mark.file_rows)  # if it was the parsing that failed, it can now number the row
            raise error.within(uri, records=mark.file_rows) from None
        if batch.rows:
            self._agreement.check(batch.sample, uri)
            if not mark.rows:
                names = batch.sample.feature_names
                state.kind, state.first_uri = self._agreement.kind, uri
                state.width = int(batch.sample.X.shape[1])
                state.feature_names = None if names is None else names.tolist()
            self._sink.append(batch.encoded)
        state.latest = Mark(
            mark.files,
            mark.pieces + 1,
            mark.file_rows + batch.rows,
            mark.rows + batch.rows,
            self._sink.position(),
        )

    def _end_file(self) -> None:
        mark = self._state.latest
        mark = replace(mark, files=mark.files + 1, pieces=0, file_rows=0)
        self._state.latest = self._state.file_start = mark

    def _save(self) -> None:
        self._sink.sync()
        self._journal.save(self._state)
        self._saved = time.monotonic()
