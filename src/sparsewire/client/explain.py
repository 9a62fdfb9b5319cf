"""The error for a job that has ended without success."""

from __future__ import annotations

import logging
from contextlib import suppress

from sparsewire.client import results
from sparsewire.client.failures import Places, bad_row, blames_a_record, message_of
from sparsewire.client.folders import Scratch
from sparsewire.client.local.batch import play
from sparsewire.client.local.runner import LocalRunner
from sparsewire.client.manifest import Manifest, Shard
from sparsewire.client.runner import Failure, Runner, Status
from sparsewire.errors import JobError, SparsewireError

logger = logging.getLogger(__name__)


def explain(manifest: Manifest, runner: Runner, status: Status) -> Exception:
    local = runner if isinstance(runner, LocalRunner) else None
    if local and local.attempt and local.attempt.number == manifest.attempt and local.attempt.error:
        return local.attempt.error
    temporary = local is not None and local.scratch is not None
    present = results.present_outputs(manifest)
    unfinished = [shard for shard in manifest.shards if shard.output not in present]
    reason = f": {status.reason.rstrip('.')}" if status.reason else ""
    verb = "failed" if status.state == "Failed" else "was stopped"
    headline = f"the job {verb}" if temporary else f"job {manifest.name} {verb}{reason}"
    remedy = (
        f"{len(manifest.shards) - len(unfinished):,} of its {len(manifest.shards):,} shards are "
        f"done. To score the others: sparsewire job resume {manifest.name}"
    )
    lines = [f"{headline}.", *([] if temporary else [remedy])]
    # A temporary job gives up at its first failure, which is then its first unfinished shard.
    if status.state == "Failed" and unfinished:
        shard = unfinished[0]
        if failure := runner.failure(manifest, shard):
            if manifest.replayable and failure.first_record is None and blames_a_record(failure):
                failure = _replayed(manifest, shard) or failure
            first_row = sum(s.rows for s in manifest.shards[: manifest.shards.index(shard)])
            places = Places(manifest.sources, manifest.collecting.source_split_type)
            if error := bad_row(failure, first_row, places):
                error.sequel = "" if temporary else f"So {headline}. The shard is {shard.uri}."
                return error
            lines.insert(1, f"Shard {shard.uri}: {message_of(failure)}")
            if failure.first_record is None and blames_a_record(failure):
                lines.insert(2, "(That record is counted within one request of the shard.)")
        else:
            lines.insert(1, f"Shard {shard.uri} has no output.")
    return JobError("\n".join(lines))


def _replayed(manifest: Manifest, shard: Shard) -> Failure | None:
    """SageMaker does not say which request failed. Scoring the shard here does."""
    logger.info("Finding the row that failed, by scoring %s on this machine", shard.uri)
    with suppress(SparsewireError, OSError), Scratch() as scratch:
        files = [(shard.uri, str(scratch.path / "replay.out"))]
        found = play(manifest.model.uri, files, manifest.transport).get(shard.uri)
        return found if found and blames_a_record(found) else None
    return None
