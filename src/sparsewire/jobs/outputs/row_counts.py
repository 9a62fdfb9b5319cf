"""Counting the rows of record files that were too large to read before the launch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sparsewire import storage
from sparsewire.core.threads import map_ahead
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.replies import RECORDIO
from sparsewire.replies.recordio import count_requests

COUNTERS = 4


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
