"""From a failed shard to an error that points into the user's own input."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from sparsewire import storage
from sparsewire.errors import DataError, JobError, SparsewireError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.jobs.manifest import File
from sparsewire.jobs.runners.protocol import Failure


class BadRow(DataError, JobError):
    """A job failed on a row. It is caught as either kind of error."""

    sequel = ""  # what became of the job

    def __str__(self) -> str:
        text = super().__str__() if self.source else f"row {self.record:,}: {self.cause}"
        return f"{text}\n{self.sequel}".strip()


class Places:
    """Where the rows of a job came from."""

    def __init__(self, sources: Sequence[File], split_type: str | None) -> None:
        self._sources = sources
        self._split_type = split_type
        self._starts = [0, *accumulate(source.rows for source in sources)]

    def _find(self, row: int) -> tuple[str | None, int]:
        if not self._sources:
            return None, row
        position = min(bisect_right(self._starts, row), len(self._sources)) - 1
        return self._sources[position].uri, row - self._starts[position]

    def describe(self, row: int, cause: str) -> str:
        """The cause, after the file and record if there is a file."""
        source, record = self._find(row)
        return str(DataError(cause, source, record)) if source else cause

    def error(self, row: int, cause: str) -> BadRow:
        source, record = self._find(row)
        offset = None
        if source and self._split_type:
            with suppress(SparsewireError, OSError):  # the file may be on another machine
                offset = _offset_of(record, source, self._split_type)
        return BadRow(cause, source, record, offset)


def _offset_of(record: int, uri: str, split_type: str) -> int | None:
    with storage.open_read(uri) as stream:
        for chunk in framing.iter_chunks(stream, split_type, CHUNK_BYTES):
            if (within := record - chunk.first_record) < len(chunk.ends):
                return chunk.offset + (int(chunk.ends[within - 1]) if within else 0)
    return None


def _reply(failure: Failure) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(reply := json.loads(failure.body), dict):
            return reply
    return {}


def message_of(failure: Failure) -> str:
    reply = _reply(failure)
    return str(reply.get("error") or reply.get("cause") or failure.body).strip()


def blames_a_record(failure: Failure) -> bool:
    return isinstance(_reply(failure).get("record"), int)


def bad_row(failure: Failure, first_row: int, places: Places) -> BadRow | None:
    """The error for a failure of the shard that starts at `first_row`, if its row is known."""
    if failure.first_record is None or not blames_a_record(failure):
        return None
    reply = _reply(failure)
    row = first_row + failure.first_record + reply["record"]
    return places.error(row, reply.get("cause") or message_of(failure))
