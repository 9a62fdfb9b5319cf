"""The error for a job that did not succeed. Where it can, it points into the user's own input."""

from __future__ import annotations

import logging
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate

from sparsewire import storage
from sparsewire.errors import DataError, JobError, SparsewireError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.jobs.runners.local.batch import container_environment, run_batch
from sparsewire.jobs.runners.local.server import serving
from sparsewire.jobs.runners.protocol import Failure, Runner, Status
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)


class BadRow(DataError, JobError):
    """A job failed on a row. It is caught as either kind of error."""

    sequel = ""  # what became of the job

    def __str__(self) -> str:
        text = super().__str__() if self.source else f"row {self.record:,}: {self.cause}"
        return f"{text}\n{self.sequel}".strip()


class Places:
    """Where the rows of a job came from."""

    def __init__(self, manifest: Manifest) -> None:
        self._sources = manifest.sources
        self._split_type = manifest.collecting.source_split_type
        self._starts = [0, *accumulate(source.rows for source in self._sources)]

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
                offset = _find_offset(record, source, self._split_type)
        return BadRow(cause, source, record, offset)


def _find_offset(record: int, uri: str, split_type: str) -> int | None:
    with storage.open_read(uri) as stream:
        for chunk in framing.iter_runs(stream, split_type, CHUNK_BYTES):
            if (within := record - chunk.first_record) < len(chunk.ends):
                return chunk.offset + (int(chunk.ends[within - 1]) if within else 0)
    return None


def find_bad_row(failure: Failure, first_row: int, manifest: Manifest) -> BadRow | None:
    """The error for a failure of the shard that starts at `first_row`, if its row is known."""
    if failure.first_record is None or failure.record is None:
        return None
    row = first_row + failure.first_record + failure.record
    return Places(manifest).error(row, failure.reply.get("cause") or failure.message)


def diagnose_job(manifest: Manifest, runner: Runner, status: Status) -> Exception:
    if status.error is not None:
        return status.error
    present = manifest.list_outputs()
    unfinished = [shard for shard in manifest.shards if shard.output not in present]
    verb = "failed" if status.state == "Failed" else "was stopped"
    if runner.temporary:
        headline, remedy = f"the job {verb}.", []
    else:
        reason = f": {status.reason.rstrip('.')}" if status.reason else ""
        headline = f"job {manifest.name} {verb}{reason}."
        remedy = [
            f"{len(present):,} of its {len(manifest.shards):,} shards are done. "
            f"To score the others: sparsewire job resume {manifest.name}"
        ]
    if status.state != "Failed" or not unfinished:
        return JobError("\n".join([headline, *remedy]))
    shard, failure = runner.first_failure(manifest, unfinished) or (unfinished[0], None)
    if failure is None:
        return JobError("\n".join([headline, f"Shard {shard.uri} has no output.", *remedy]))
    if manifest.replayable and failure.first_record is None and failure.record is not None:
        failure = _replay_shard(manifest, shard) or failure
    first_row = sum(s.rows for s in manifest.shards[: manifest.shards.index(shard)])
    if error := find_bad_row(failure, first_row, manifest):
        if remedy:
            where = "" if shard.uri == error.source else f" That row is in shard {shard.uri}."
            error.sequel = f"So {headline}{where}"
        return error
    said = f"Shard {shard.uri}: {failure.message}"
    if failure.record is not None:
        said += (
            "\n(That record is counted within one request. The shard holds rows "
            f"{first_row:,} to {first_row + shard.rows - 1:,} of the input.)"
        )
    return JobError("\n".join([headline, said, *remedy]))


def _replay_shard(manifest: Manifest, shard: Shard) -> Failure | None:
    """SageMaker does not say which request failed. Scoring the shard here does."""
    logger.info("Finding the row that failed, by scoring %s on this machine", shard.uri)
    environment = container_environment(manifest.transport)
    with (
        suppress(SparsewireError, OSError),
        Scratch() as scratch,
        serving(manifest.model.uri, environment) as server,
    ):
        files = [(shard.uri, str(scratch.path / "replay.out"))]
        found = run_batch(server.url, files, manifest.transport).get(shard.uri)
        return found if found and found.record is not None else None
    return None
