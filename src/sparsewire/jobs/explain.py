"""The error for a job that has ended without success."""

from __future__ import annotations

import logging
from contextlib import suppress

from sparsewire.errors import JobError, SparsewireError
from sparsewire.jobs import results
from sparsewire.jobs.failures import Places, bad_row, blames_a_record, message_of
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.jobs.runners.local.batch import play
from sparsewire.jobs.runners.local.runner import LocalRunner, is_temporary
from sparsewire.jobs.runners.protocol import Failure, Runner, Status
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)


def explain(manifest: Manifest, runner: Runner, status: Status) -> Exception:
    attempt = runner.attempt if isinstance(runner, LocalRunner) else None
    if attempt and attempt.number == manifest.attempt and attempt.error:
        return attempt.error
    present = results.present_outputs(manifest)
    unfinished = [shard for shard in manifest.shards if shard.output not in present]
    verb = "failed" if status.state == "Failed" else "was stopped"
    if is_temporary(runner):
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
    if manifest.replayable and failure.first_record is None and blames_a_record(failure):
        failure = _replayed(manifest, shard) or failure
    first_row = sum(s.rows for s in manifest.shards[: manifest.shards.index(shard)])
    places = Places(manifest.sources, manifest.collecting.source_split_type)
    if error := bad_row(failure, first_row, places):
        if remedy:
            where = "" if shard.uri == error.source else f" That row is in shard {shard.uri}."
            error.sequel = f"So {headline}{where}"
        return error
    said = f"Shard {shard.uri}: {message_of(failure)}"
    if blames_a_record(failure):
        said += (
            "\n(That record is counted within one request. The shard holds rows "
            f"{first_row:,} to {first_row + shard.rows - 1:,} of the input.)"
        )
    return JobError("\n".join([headline, said, *remedy]))


def _replayed(manifest: Manifest, shard: Shard) -> Failure | None:
    """SageMaker does not say which request failed. Scoring the shard here does."""
    logger.info("Finding the row that failed, by scoring %s on this machine", shard.uri)
    with suppress(SparsewireError, OSError), Scratch() as scratch:
        files = [(shard.uri, str(scratch.path / "replay.out"))]
        found = play(manifest.model.uri, files, manifest.transport).get(shard.uri)
        return found if found and blames_a_record(found) else None
    return None
