"""What must hold when a job ends: its input is unchanged, and how many rows it had is known."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sparsewire import storage
from sparsewire.core.threads import map_ahead
from sparsewire.data.receipts import check_receipts, load_receipts
from sparsewire.errors import DataError, JobError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.jobs.delivery import find_changes
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.jobs.pieces import load_pieces
from sparsewire.jobs.runners.protocol import Runner, Status
from sparsewire.replies import RECORDIO
from sparsewire.replies.recordio import count_requests

logger = logging.getLogger(__name__)

COUNTERS = 4


def verify_attempt(manifest: Manifest, runner: Runner, status: Status) -> Manifest:
    """Raise unless a completed attempt answered the input as it was submitted."""
    for file, now in find_changes(manifest.sources if manifest.reads_sources else ()):
        # Once the job has ended, the input is the user's again. So is one that is only removed.
        if now is not None and not _changed_after(file.uri, status.ended_at):
            raise JobError(
                f"{file.uri} changed while job {manifest.name} ran, so its answers may mix old "
                "and new rows. Submit a job with a new name when nothing writes to the input."
            )
    if manifest.pieces is None:
        return replace(manifest, verified=True)
    pieces = load_pieces(manifest)
    receipts = load_receipts(pieces)
    check_receipts(pieces, receipts)
    rows = [0] * len(pieces.source.files)
    for number, piece in enumerate(pieces.pieces):
        rows[piece.file] += receipts[number].rows_out
    if runner.detached:  # otherwise its server's warnings were passed on as they came
        for warning in dict.fromkeys(text for each in receipts.values() for text in each.warnings):
            logger.warning("%s", warning)
    return replace(
        manifest,
        shards=[replace(s, rows=receipts[n].rows_out) for n, s in enumerate(manifest.shards)],
        sources=[replace(file, rows=n) for file, n in zip(manifest.sources, rows, strict=False)],
        verified=True,
    )


def _changed_after(uri: str, time: float | None) -> bool:
    return time is not None and (storage.files.changed_at(uri) or 0) > time


def replies_can_count(manifest: Manifest) -> bool:
    """Whether the replies will say how many of each file's stored bytes they answer."""
    transport = manifest.transport
    as_stored = transport.compression == "None" and transport.strategy != "SingleRecord"
    return as_stored and transport.accept == RECORDIO and not manifest.raw


def count_shards(manifest: Manifest, *, from_replies: bool) -> list[int]:
    """The rows in each file of records."""

    def count(shard: Shard) -> int:
        return count_shard(manifest, shard, from_replies=from_replies)

    return list(map_ahead(count, manifest.shards, COUNTERS))


def count_shard(manifest: Manifest, shard: Shard, *, from_replies: bool = True) -> int:
    """By its replies, if the requests that they answer add up to the file; else by reading it."""
    if shard.rows is not None:
        return shard.rows
    if from_replies and replies_can_count(manifest):
        with (
            suppress(ValueError, storage.NotFound),
            storage.open_read(manifest.output_of(shard)) as out,
        ):
            size, records = count_requests(out)
            if size == shard.size:
                return records
    try:
        with storage.open_read(storage.FileInfo(shard.uri, shard.size, shard.etag)) as stream:
            runs = framing.iter_runs(stream, manifest.transport.split_type, CHUNK_BYTES)
            return sum(len(run.ends) for run in runs)
    except DataError as error:
        raise error.within(manifest.sources[manifest.shards.index(shard)].uri) from None


def with_counts(manifest: Manifest, counts: Sequence[int]) -> Manifest:
    """Files that were not counted before the launch are a shard each."""
    return replace(
        manifest,
        shards=[replace(shard, rows=n) for shard, n in zip(manifest.shards, counts, strict=True)],
        sources=[replace(file, rows=n) for file, n in zip(manifest.sources, counts, strict=True)],
    )
