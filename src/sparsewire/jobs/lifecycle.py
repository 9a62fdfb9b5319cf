"""A job once its files are written: storing an attempt, following it, and resuming it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from sparsewire import storage
from sparsewire.core.progress import progress
from sparsewire.errors import JobError
from sparsewire.jobs.destination import claim_folder, owns_folder, release_folder
from sparsewire.jobs.manifest import (
    Manifest,
    record_written,
    require_manifest,
    save_manifest,
    snapshot,
)
from sparsewire.jobs.results import is_whole
from sparsewire.jobs.runners.protocol import Runner, Status
from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)


@contextmanager
def store_attempt(manifest: Manifest, kms_key: str | None) -> Iterator[None]:
    """Store the manifest. Launch within the block, while no other job can claim the output."""
    again = manifest.attempt > 1
    with ExitStack() as stack:
        if manifest.writes_to_destination:
            overwrite = manifest.collecting.overwrite
            stack.enter_context(claim_folder(manifest, manifest.output, overwrite, kms_key))
        if again:
            pending = {shard.output for shard in manifest.pending_shards}
            for name in manifest.list_outputs().keys() & pending:
                storage.remove(manifest.output + name)
        try:
            save_manifest(manifest, overwrite=again, kms_key=kms_key)
        except storage.AlreadyExists:
            raise JobError(
                f"another process has just submitted job {manifest.name}. Submit it again to "
                "attach to that one."
            ) from None
        yield


def follow_job(folder: str, runner: Runner) -> tuple[Manifest, Status]:
    """Show the job's progress until it has ended, through any resumption by another process."""
    while True:
        manifest, status = refresh_job(folder, runner)
        if status.ended:
            return manifest, status
        _show_progress(manifest, runner)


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
    if marked:
        present = latest.list_outputs()
        latest = record_written(latest, present, runner.kms_key)
        if len(present) == len(latest.shards) or (status.state == "Failed" and not present):
            release_folder(latest.output)
    runner.tidy(latest)
    return latest, status


def _show_progress(manifest: Manifest, runner: Runner) -> None:
    shown, earlier = 0, manifest.rows - sum(shard.rows for shard in manifest.pending_shards)
    # If this process dies, the name is what the user needs.
    label = "Scoring" if runner.temporary else f"Job {manifest.name}"
    with progress(label, manifest.rows) as advance:
        while not (status := runner.status(manifest)).ended:
            done = shown if status.rows_done is None else earlier + status.rows_done
            if status.rows_done is None:
                with suppress(OSError):  # progress is not worth giving up the wait for
                    present = manifest.list_outputs()
                    done = sum(shard.rows for shard in manifest.shards if shard.output in present)
            advance(done - shown)
            shown = done
            time.sleep(runner.poll_seconds)
        if status.state == "Completed":
            advance(manifest.rows - shown)


def resume_job(folder: str, runner: Runner, info: ModelInfo | None = None) -> None:
    """Launch an attempt on the shards without a whole output, unless one is running.

    With the model's `info`, the runner's options replace the stored ones: other instances, say.
    """
    manifest, status = refresh_job(folder, runner)
    if not status.ended:
        return
    _refuse_changes(manifest)
    present = manifest.list_outputs()
    pending = [
        position
        for position, shard in enumerate(manifest.shards)
        if shard.output not in present or not is_whole(manifest, shard)
    ]
    if not pending:
        if status.state != "Completed":  # it was stopped or killed with nothing left to do
            save_manifest(replace(manifest, pending=[]), overwrite=True, kms_key=runner.kms_key)
        return
    count = len(manifest.shards)
    logger.info("Resuming job %s: %d of its %d shards", manifest.name, len(pending), count)
    manifest = replace(manifest, attempt=manifest.attempt + 1, pending=pending)
    if info is not None:
        payload_mb = runner.choose_payload_mb(manifest.transport.max_payload_mb)
        manifest = replace(
            manifest,
            runner_options=runner.resolve_options(info),
            transport=replace(
                manifest.transport, strategy=runner.strategy, max_payload_mb=payload_mb
            ),
        )
        runner.check(manifest)
    with store_attempt(manifest, runner.kms_key):
        runner.launch(manifest)


def _refuse_changes(manifest: Manifest) -> None:
    # The job has copies of the originals that it does not use in place, so those may be absent.
    needed = {manifest.model.uri, *(shard.uri for shard in manifest.shards)}
    models = [manifest.model, *filter(None, [manifest.model_source])]
    files = {file.uri: file for file in (*manifest.sources, *manifest.shards, *models)}
    for uri, file in files.items():
        now = snapshot(uri)
        if now.etag != file.etag if now else uri in needed:
            what = "model" if file in models else "input"
            raise JobError(
                f"job {manifest.name} cannot be resumed: its {what} has changed since it was "
                f"submitted ({uri} {'differs' if now else 'is gone'}), so old and new answers "
                "would be mixed. Submit a job with a new name."
            )
