"""Finding a job's row in the user's own files, so that an error can point to it."""

from __future__ import annotations

from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate

from sparsewire import storage
from sparsewire.errors import DataError, JobError, SparsewireError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.runners.protocol import Failure


class RowFailure(DataError, JobError):
    """A job failed on a row. It is caught as either kind of error."""

    sequel = ""  # what became of the job

    def __str__(self) -> str:
        in_memory = self.record is not None and not self.source
        text = f"row {self.record:,}: {self.cause}" if in_memory else super().__str__()
        return f"{text}\n{self.sequel}".strip()


class RowOrigins:
    """Where the rows of a job came from."""

    def __init__(self, manifest: Manifest) -> None:
        self._sources = manifest.sources
        self._split_type = manifest.collecting.source_split_type
        self._starts = [0, *accumulate(source.rows or 0 for source in self._sources)]

    def _find(self, row: int) -> tuple[str | None, int]:
        if not self._sources:
            return None, row
        position = min(bisect_right(self._starts, row), len(self._sources)) - 1
        return self._sources[position].uri, row - self._starts[position]

    def describe(self, row: int, cause: str) -> str:
        """The cause, after the file and record if there is a file."""
        source, record = self._find(row)
        return str(DataError(cause, source, record)) if source else cause

    def error(self, row: int, cause: str) -> RowFailure:
        source, record = self._find(row)
        offset = None
        if source and self._split_type:
            with suppress(SparsewireError, OSError):  # the file may be on another machine
                offset = _find_offset(record, source, self._split_type)
        return RowFailure(cause, source, record, offset)

    def find_bad_row(self, failure: Failure, first_row: int) -> RowFailure | None:
        """The error for a failure of the shard that starts at `first_row`, if its row is known."""
        if failure.first_record is None or failure.record is None:
            return None
        row = first_row + failure.first_record + failure.record
        return self.error(row, failure.reply.get("cause") or failure.message)


def _find_offset(record: int, uri: str, split_type: str) -> int | None:
    with storage.open_read(uri) as stream:
        for chunk in framing.iter_runs(stream, split_type, CHUNK_BYTES):
            if (within := record - chunk.first_record) < len(chunk.ends):
                return chunk.offset + (int(chunk.ends[within - 1]) if within else 0)
    return None
