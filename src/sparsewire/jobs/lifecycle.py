"""A job once its files are written: storing an attempt, following it, and resuming it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain

from sparsewire import storage
from sparsewire.core.progress import progress
from sparsewire.data.pieces.receipts import load_receipts, mend_cuts, pending_pieces
from sparsewire.errors import DataError, JobError
from sparsewire.jobs.changes import find_changes, snapshot
from sparsewire.jobs.manifest import File, Manifest, record_written, require_manifest, save_manifest
from sparsewire.jobs.manifest.piece_list import load_pieces, replace_pieces
from sparsewire.jobs.outputs.answers import is_whole
from sparsewire.jobs.outputs.destination import claim_folder, owns_folder, release_folder
from sparsewire.jobs.outputs.row_counts import count_shards, replies_can_count, with_counts
from sparsewire.jobs.runners.protocol import Runner, Status
from sparsewire.jobs.summary import check_errors
from sparsewire.jobs.verify import verify_attempt
from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)


@contextmanager
def store_attempt(manifest: Manifest, kms_key: str | None) -> Iterator[None]:
    """Store the manifest. Launch within the block, while no other job can claim the output."""
    again = manifest.attempt > 1
    with ExitStack() as stack:
        if manifest.writes_to_destination:
            stack.enter_context(claim_folder(manifest, kms_key))
        if again:
            pending = {shard.output for shard in manifest.pending_shards}
            for name in manifest.list_outputs().keys() & pending:
                storage.remove(manifest.output + name)
        try:
            timed = replace(manifest, launched_at=time.time(), ended_at=None)
            save_manifest(timed, overwrite=again, kms_key=kms_key)
        except storage.AlreadyExists:
            raise JobError(
                f"another process has just submitted job {manifest.name}. Submit it again to "
                "attach to that one."
            ) from None
        yield


def follow_job(folder: str, runner: Runner) -> tuple[Manifest, Status]:
    """Show the job's progress until it has ended, through any resumption by another process."""
    counts = None
    while True:
        manifest, status = refresh_job(folder, runner)
        _refuse_conversion(manifest)
        uncounted = not (manifest.counted or manifest.pieces)
        if not status.ended:
            if uncounted and counts is None and not replies_can_count(manifest):
                counts = count_shards(manifest, from_replies=False)  # while the job runs
            show_progress(manifest, runner)
        elif status.state == "Failed" and _has_bad_cuts(manifest):
            resume_job(folder, runner)
        else:
            break
    if uncounted and status.state == "Completed":
        counts = counts or count_shards(manifest, from_replies=True)
        manifest = _save_if_allowed(with_counts(manifest, counts), runner)
    return manifest, status


def _refuse_conversion(manifest: Manifest) -> None:
    if manifest.converts_to:
        raise JobError(
            f"job {manifest.name} converts data to {manifest.converts_to}. To follow or "
            f"finish it, run that conversion again with the name {manifest.name}."
        )


def _save_if_allowed(manifest: Manifest, runner: Runner) -> Manifest:
    with suppress(storage.Denied):  # whoever may only read the job finds it out each time
        save_manifest(manifest, overwrite=True, kms_key=runner.kms_key)
    return manifest


def _has_bad_cuts(manifest: Manifest) -> bool:
    """Whether a CSV file was cut inside a quoted cell, which is no fault of the user's."""
    pieces = load_pieces(manifest) if manifest.pieces else None
    return pieces is not None and mend_cuts(pieces, load_receipts(pieces)) is not None


def refresh_job(folder: str, runner: Runner) -> tuple[Manifest, Status]:
    """The job as it is now: another process may have resumed or collected it."""
    manifest = require_manifest(folder)
    status = runner.status(manifest) if manifest.pending else Status("Completed")
    if not status.ended:
        return manifest, status
    # Whoever unmarks the user's folder has first recorded which files in it are this job's.
    marked = manifest.writes_to_destination and owns_folder(manifest)
    if (latest := require_manifest(folder)).attempt != manifest.attempt:
        return refresh_job(folder, runner)
    refuted = False
    if status.launched_as and status.launched_as != latest.launched_as:
        latest = replace(latest, launched_as=status.launched_as, verified=False)
    if status.state == "Completed" and latest.needs_verifying:
        try:
            ended_at = latest.ended_at or status.ended_at or time.time()
            checked = replace(verify_attempt(latest, runner, status), ended_at=ended_at)
            check_errors(checked)
            latest = _save_if_allowed(checked, runner)
        except (JobError, DataError) as error:
            status, refuted = Status("Failed", str(error), error=error), True
    if marked:
        present = latest.list_outputs()
        latest = record_written(latest, present, runner.kms_key)
        # A piece's part may be there without being right: only the receipts tell.
        whole = latest.verified if latest.pieces else len(present) == len(latest.shards)
        if (whole and not refuted) or (status.state == "Failed" and not present):
            release_folder(latest.output)
    if latest.shards:
        runner.tidy(latest)
    return latest, status


def show_progress(manifest: Manifest, runner: Runner) -> None:
    in_rows = manifest.counted and not manifest.pieces
    sizes = {shard.output: (shard.rows or 0) if in_rows else 1 for shard in manifest.shards}
    shown, total = 0, sum(sizes.values())
    earlier = total - sum(sizes[shard.output] for shard in manifest.pending_shards)
    # If this process dies, the name is what the user needs.
    label = "Scoring" if runner.temporary else f"Job {manifest.name}"
    with progress(label, total, "rows" if in_rows else manifest.unit) as advance:
        while not (status := runner.status(manifest)).ended:
            reported = status.rows_done if in_rows else status.shards_done
            done = shown if reported is None else earlier + reported
            if reported is None:
                with suppress(OSError):  # progress is not worth giving up the wait for
                    done = sum(sizes[name] for name in manifest.list_outputs())
            advance(done - shown)
            shown = done
            runner.pause()
        if status.state == "Completed":
            advance(total - shown)


def resume_job(folder: str, runner: Runner, info: ModelInfo | None = None) -> None:
    """Launch an attempt on the shards without a whole output, unless one is running.

    With the model's `info`, the runner's options replace the stored ones: other instances, say.
    """
    manifest, status = refresh_job(folder, runner)
    _refuse_conversion(manifest)
    if not status.ended:
        return
    manifest, pending = _find_pending(manifest)
    if not pending:
        if status.state != "Completed":  # it was stopped or killed with nothing left to do
            save_manifest(replace(manifest, pending=[]), overwrite=True, kms_key=runner.kms_key)
        return
    count, unit = len(manifest.shards), manifest.unit
    logger.info("Resuming job %s: %d of its %d %s", manifest.name, len(pending), count, unit)
    manifest = replace(manifest, attempt=manifest.attempt + 1, pending=pending, verified=False)
    if info is not None:
        largest = manifest.largest_record
        if manifest.version == 1:  # it tells only what was enough
            largest = (manifest.transport.max_payload_mb or 0) * 10**6
        manifest = replace(
            manifest,
            runner_options=runner.resolve_options(info, manifest),
            transport=replace(
                manifest.transport,
                strategy=runner.strategy,
                max_payload_mb=runner.choose_payload_mb(largest, pieces=bool(manifest.pieces)),
            ),
        )
        if manifest.pieces and runner.obstacle:
            raise JobError(
                f"job {manifest.name} cannot be resumed so: its workers read the input "
                f"themselves, but {runner.obstacle}. Submit a job with a new name."
            )
        runner.check(manifest)
    with store_attempt(manifest, runner.kms_key):
        runner.launch(manifest)


def _find_pending(manifest: Manifest) -> tuple[Manifest, list[int]]:
    """The positions of the shards that are not done, and the manifest under which to do them."""
    if manifest.pieces is None:
        _refuse_changes(manifest, manifest.shards)
        present = manifest.list_outputs()
        return manifest, [
            position
            for position, shard in enumerate(manifest.shards)
            if shard.output not in present or not is_whole(manifest, shard)
        ]
    pieces = load_pieces(manifest)
    _refuse_changes(manifest, [File(*file) for file in pieces.source.files])
    receipts = load_receipts(pieces)
    if mended := mend_cuts(pieces, receipts):
        manifest, pieces, receipts = replace_pieces(manifest, mended), mended, load_receipts(mended)
    return manifest, pending_pieces(pieces, receipts)


def _refuse_changes(manifest: Manifest, read: Sequence[File]) -> None:
    # The job has copies of the originals that it does not `read`, so those may be absent.
    needed = {manifest.model.uri, *(file.uri for file in read)}
    models = [manifest.model, *filter(None, [manifest.model_source])]
    inputs = list({file.uri: file for file in (*manifest.sources, *read)}.values())
    for file, now in chain(find_changes(inputs), ((file, snapshot(file.uri)) for file in models)):
        if now.etag != file.etag if now else file.uri in needed:
            what = "model" if file in models else "input"
            raise JobError(
                f"job {manifest.name} cannot be resumed: its {what} has changed since it was "
                f"submitted ({file.uri} {'differs' if now else 'is gone'}), so old and new answers "
                "would be mixed. Submit a job with a new name."
            )
