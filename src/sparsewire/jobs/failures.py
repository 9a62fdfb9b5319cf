"""The error for a job that did not succeed. Where it can, it points into the user's own input."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace

from sparsewire.core.settings import PIECE_TYPE
from sparsewire.data.pieces.receipts import load_receipts, pending_pieces, raise_fault
from sparsewire.errors import DataError, JobError, SparsewireError
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.jobs.manifest.piece_list import load_pieces
from sparsewire.jobs.row_origins import RowFailure, RowOrigins
from sparsewire.jobs.runners.local.batch import container_environment, run_batch
from sparsewire.jobs.runners.local.server import serving
from sparsewire.jobs.runners.protocol import Failure, Runner, Status
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)


def diagnose_job(manifest: Manifest, runner: Runner, status: Status) -> Exception:
    if status.error is not None:
        return status.error
    if manifest.launched_by_others and status.launched_as is None:
        return JobError(
            f"job {manifest.name} is prepared, but no launch of it was found. If a pipeline is to "
            f"launch it, wait for that. To launch it now: sparsewire job resume {manifest.folder}"
        )
    verb = "failed" if status.state == "Failed" else "was stopped"
    reason = f": {status.reason.rstrip('.')}" if status.reason else ""
    headline = f"the job {verb}." if runner.temporary else f"job {manifest.name} {verb}{reason}."
    diagnose = _diagnose_pieces if manifest.pieces else _diagnose_shards
    unfinished, found = diagnose(manifest, runner, status.state == "Failed")
    if isinstance(found, RowFailure):
        found.sequel = "" if runner.temporary else f"So {headline}{found.sequel}"
        return found
    count = len(manifest.shards)
    remedy = (
        f"{count - unfinished:,} of its {count:,} {manifest.unit} are done. "
        f"To score the others: sparsewire job resume {manifest.name}"
    )
    return JobError("\n".join(filter(None, [headline, found, "" if runner.temporary else remedy])))


def _diagnose_pieces(
    manifest: Manifest, runner: Runner, failed: bool
) -> tuple[int, RowFailure | str]:
    """How many pieces are not done, and why the first of them is not."""
    pieces = load_pieces(manifest)
    receipts = load_receipts(pieces)
    pending = pending_pieces(pieces, receipts)
    if not (failed and pending):
        return len(pending), ""
    try:
        raise_fault(pieces, receipts)
    except DataError as error:
        if manifest.sources:
            return len(pending), RowFailure(error.cause, error.source, error.record, error.offset)
        # The data was in memory, so the files are our own and mean nothing to the user.
        first = next(n for n in range(len(pieces.pieces)) if pieces.origin_of(n) == error.source)
        before = sum(shard.rows or 0 for shard in manifest.shards[:first])
        row = None if error.record is None else before + error.record
        return len(pending), RowFailure(error.cause, None, row)
    shards = [manifest.shards[number] for number in pending]
    shard, failure = runner.first_failure(manifest, shards) or (
        shards[0],
        Failure("it is not done."),
    )
    number = manifest.shards.index(shard)
    said = f"Piece {number:,}, of {pieces.origin_of(number)}: {failure.message}"
    if PIECE_TYPE in failure.message:
        said += (
            "\nIs the image from an earlier sparsewire? Leave image= out, and make a new one with: "
            "sparsewire image build MODEL && sparsewire image push MODEL"
        )
    return len(pending), said


def _diagnose_shards(
    manifest: Manifest, runner: Runner, failed: bool
) -> tuple[int, RowFailure | str]:
    present = manifest.list_outputs()
    unfinished = [shard for shard in manifest.shards if shard.output not in present]
    if not (failed and unfinished):
        return len(unfinished), ""
    shard, failure = runner.first_failure(manifest, unfinished) or (unfinished[0], None)
    if failure is None:
        return len(unfinished), f"Shard {shard.uri} has no output."
    if manifest.replayable and failure.first_record is None and failure.record is not None:
        failure = _replay_shard(manifest, shard) or failure
    position = manifest.shards.index(shard)
    first_row = sum(earlier.rows or 0 for earlier in manifest.shards[:position])
    if not manifest.counted:  # each shard is one of the user's files
        manifest = replace(manifest, sources=[manifest.sources[position]])
    if error := RowOrigins(manifest).find_bad_row(failure, first_row):
        error.sequel = "" if shard.uri == error.source else f" That row is in shard {shard.uri}."
        return len(unfinished), error
    said = f"Shard {shard.uri}: {failure.message}"
    if failure.record is not None and shard.rows is not None:
        said += (
            "\n(That record is counted within one request. The shard holds rows "
            f"{first_row:,} to {first_row + shard.rows - 1:,} of the input.)"
        )
    return len(unfinished), said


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
