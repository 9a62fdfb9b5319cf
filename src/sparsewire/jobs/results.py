"""Reading a job's .out files in row order, each checked against what was submitted."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from sparsewire import storage
from sparsewire.core.predictions import Predictions
from sparsewire.errors import DataError, JobError, UsageError
from sparsewire.jobs.failures import Places
from sparsewire.jobs.feed import id_bytes
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.replies import CHUNK_BYTES, iter_replies

logger = logging.getLogger(__name__)

MARKED_ROWS_SHOWN = 5


class BadOutput(JobError):
    """A shard's .out file is not one answer for each of its rows."""

    def __init__(self, manifest: Manifest, shard: Shard, fault: str) -> None:
        super().__init__(manifest, shard, fault)

    def __str__(self) -> str:
        manifest, shard, fault = self.args
        return (
            f"the output of shard {shard.uri}, {manifest.output_of(shard)}, {fault}. "
            f"To score that shard again, resume the job: sparsewire job resume {manifest.name}"
        )


def present_outputs(manifest: Manifest, shards: Sequence[Shard] = ()) -> dict[str, str]:
    """The ETags of the .out files that are there, by name: of these shards, or of all."""
    files = storage.files.scan(manifest.output, recursive=False)
    found = {storage.basename(file.uri): file.etag for file in files}
    return {s.output: found[s.output] for s in shards or manifest.shards if s.output in found}


def require_outputs(manifest: Manifest) -> None:
    present = present_outputs(manifest)
    for shard in manifest.shards:
        if shard.output not in present:
            raise BadOutput(manifest, shard, "is missing")


def is_whole(manifest: Manifest, shard: Shard) -> bool:
    try:
        for _ in _answers(manifest, shard):
            pass
    except BadOutput:
        return False
    return True


def check_outputs(manifest: Manifest) -> None:
    """Go through every output without keeping it."""
    for _ in _placed(manifest, summary=True):
        pass


def only_raw(manifest: Manifest) -> str:
    return (
        f"the replies of job {manifest.name} are in a format of your own choosing, so only the raw "
        f".out files are offered. They are in {manifest.output}"
    )


def iter_predictions(manifest: Manifest, *, summary: bool = True) -> Iterator[Predictions]:
    """All the answers in batches, with each marked row placed in the user's input."""
    if manifest.raw:
        raise UsageError(only_raw(manifest))
    return _placed(manifest, summary)


def _placed(manifest: Manifest, summary: bool) -> Iterator[Predictions]:
    places = Places(manifest.sources, None)
    unreadable = manifest.collecting.unreadable
    start = marked = 0
    shown: list[str] = []
    for shard in manifest.shards:
        for batch in _answers(manifest, shard):
            errors = {
                row: places.describe(start + row, unreadable.get(str(start + row), cause))
                for row, cause in batch.errors.items()
            }
            for row in islice(errors, MARKED_ROWS_SHOWN - len(shown)):
                shown.append(
                    errors[row] if manifest.sources else f"row {start + row:,}: {errors[row]}"
                )
            start, marked = start + len(batch), marked + len(errors)
            yield replace(batch, errors=errors)
    if marked and summary:
        more = [f"and {marked - len(shown):,} more"] if marked > len(shown) else []
        listed = "\n  ".join(shown + more)
        logger.warning(
            f"{marked:,} of {start:,} rows are marked, and have no answer:\n  %s", listed
        )


def _answers(manifest: Manifest, shard: Shard) -> Iterator[Predictions]:
    uri = manifest.output_of(shard)
    try:
        if not manifest.raw:
            with storage.open_read(uri) as stream:
                batches = iter_replies(
                    stream, manifest.transport.accept, manifest.collecting.layout
                )
                yield from _checked(manifest, shard, batches)
        elif manifest.collecting.csv_rows:
            _check_count(manifest, shard, _csv_rows(uri))
    except storage.NotFound:
        raise BadOutput(manifest, shard, "is missing") from None
    except DataError as error:
        raise BadOutput(manifest, shard, f"is damaged: {str(error).rstrip('.')}") from error
    # Another job may have been given the user's folder since.
    if manifest.writes_to_destination:
        found = storage.stat(uri)
        if found is None or found.etag != manifest.collecting.written.get(shard.output):
            raise BadOutput(manifest, shard, "is not the file that this job wrote")


def _checked(
    manifest: Manifest, shard: Shard, batches: Iterator[Predictions]
) -> Iterator[Predictions]:
    rows, ids = 0, hashlib.sha256()
    unknown_ids = False
    for batch in batches:
        rows += len(batch)
        if batch.ids is not None and not np.ma.is_masked(batch.ids):
            ids.update(id_bytes(batch.ids))
        elif batch.errors:
            unknown_ids = True  # the server could not decode a row
        yield batch
    _check_count(manifest, shard, rows)
    if not unknown_ids and shard.ids_digest not in (None, ids.hexdigest()):
        raise BadOutput(manifest, shard, "does not have the ids of that shard's rows, in order")


def _check_count(manifest: Manifest, shard: Shard, rows: int) -> None:
    if rows != shard.rows:
        raise BadOutput(manifest, shard, f"has {rows:,} answers for {shard.rows:,} rows")


def _csv_rows(uri: str) -> int:
    """How many lines end outside quotes."""
    rows = quotes = 0
    with storage.open_read(uri) as stream:
        while block := stream.read(CHUNK_BYTES):
            parts = block.split(b'"')
            rows += b"".join(parts[quotes % 2 :: 2]).count(b"\n")
            quotes += len(parts) - 1
    return rows
