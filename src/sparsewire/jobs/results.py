"""The verify and collect stages: from a job's .out files to the output that was asked for."""

from __future__ import annotations

import hashlib
import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from sparsewire import storage
from sparsewire.core.predictions import Predictions
from sparsewire.errors import DataError, JobError, UsageError
from sparsewire.jobs.destination import claim_folder, is_folder, release_folder
from sparsewire.jobs.failures import Places
from sparsewire.jobs.manifest import Manifest, Shard, record_written
from sparsewire.jobs.records import id_bytes
from sparsewire.replies import CHUNK_BYTES, iter_replies
from sparsewire.replies.files import write_predictions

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


def require_outputs(manifest: Manifest) -> None:
    present = manifest.list_outputs()
    for shard in manifest.shards:
        if shard.output not in present:
            raise BadOutput(manifest, shard, "is missing")


def is_whole(manifest: Manifest, shard: Shard) -> bool:
    try:
        deque(_verify_shard(manifest, shard), maxlen=0)
    except BadOutput:
        return False
    return True


def read_predictions(manifest: Manifest, *, summary: bool = True) -> Iterator[Predictions]:
    if manifest.raw:
        raise UsageError(
            f"the replies of job {manifest.name} are in a format of your own choosing, so only the "
            f"raw .out files are offered. They are in {manifest.output}"
        )
    return verify_outputs(manifest, summary=summary)


def verify_outputs(manifest: Manifest, *, summary: bool = True) -> Iterator[Predictions]:
    """The answers in row order, checked against each shard, with marked rows placed in the input.

    Raw replies are checked as far as they can be, and yield nothing.
    """
    places = Places(manifest)
    unreadable = manifest.collecting.unreadable
    start = marked = 0
    shown: list[str] = []
    for shard in manifest.shards:
        for batch in _verify_shard(manifest, shard):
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


def _verify_shard(manifest: Manifest, shard: Shard) -> Iterator[Predictions]:
    uri = manifest.output_of(shard)
    try:
        if not manifest.raw:
            with storage.open_read(uri) as stream:
                batches = iter_replies(
                    stream, manifest.transport.accept, manifest.collecting.layout
                )
                yield from _check_batches(manifest, shard, batches)
        elif manifest.collecting.csv_rows:
            _check_count(manifest, shard, _count_csv_rows(uri))
    except storage.NotFound:
        raise BadOutput(manifest, shard, "is missing") from None
    except DataError as error:
        raise BadOutput(manifest, shard, f"is damaged: {str(error).rstrip('.')}") from error
    # Another job may have been given the user's folder since.
    if manifest.writes_to_destination:
        found = storage.stat(uri)
        if found is None or found.etag != manifest.collecting.written.get(shard.output):
            raise BadOutput(manifest, shard, "is not the file that this job wrote")


def _check_batches(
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


def _count_csv_rows(uri: str) -> int:
    """How many lines end outside quotes."""
    rows = quotes = 0
    with storage.open_read(uri) as stream:
        while block := stream.read(CHUNK_BYTES):
            parts = block.split(b'"')
            rows += b"".join(parts[quotes % 2 :: 2]).count(b"\n")
            quotes += len(parts) - 1
    return rows


def collect_results(
    manifest: Manifest, output: str, kms_key: str | None, *, overwrite: bool, exact_text: bool
) -> Manifest:
    """Write `output`. What the job has written before is left alone."""
    settings, own = manifest.collecting, output == manifest.destination
    etags = settings.written if own else {}
    written = bool(etags) and _find_etags(output, list(etags)) == etags
    if output == manifest.output or (written and not exact_text):
        deque(verify_outputs(manifest), maxlen=0)
        return manifest
    overwrite = overwrite or written or (own and settings.overwrite)
    if is_folder(output):
        deque(verify_outputs(manifest), maxlen=0)
        names = [shard.output for shard in manifest.shards]
        with claim_folder(manifest, output, overwrite, kms_key):
            for name in names:
                storage.copy(manifest.output + name, output + name, overwrite=True, kms_key=kms_key)
            release_folder(output)
    else:
        names = [storage.basename(output)]
        write_predictions(
            read_predictions(manifest),
            output,
            overwrite=overwrite,
            marking=settings.marking,
            exact_text=exact_text or (own and settings.exact_text),
            kms_key=kms_key,
        )
    return record_written(manifest, _find_etags(output, names), kms_key) if own else manifest


def _find_etags(output: str, names: list[str]) -> dict[str, str]:
    folder = output[: output.rfind("/") + 1]
    return {name: file.etag for name in names if (file := storage.stat(folder + name))}
