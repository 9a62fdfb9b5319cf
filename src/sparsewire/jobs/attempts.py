"""A job's attempts: launching one, noting how it ended, and deciding what the next must do."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from sparsewire import storage
from sparsewire.errors import JobError
from sparsewire.jobs import destination, results
from sparsewire.jobs.manifest import Manifest, load, required, save, snapshot
from sparsewire.jobs.runners.local.runner import LocalRunner
from sparsewire.jobs.runners.protocol import Runner, Status

logger = logging.getLogger(__name__)


def runner_of(manifest: Manifest) -> Runner:
    if manifest.runner == LocalRunner.name:
        return LocalRunner()
    from sparsewire.jobs.runners.sagemaker.runner import SageMakerRunner

    return SageMakerRunner.restore(manifest)


def is_running(folder: str) -> bool:
    manifest = load(folder)
    return manifest is not None and not runner_of(manifest).status(manifest).ended


def launch(manifest: Manifest, runner: Runner) -> None:
    """Store the manifest and start its attempt."""
    again, kms_key = manifest.attempt > 1, runner.kms_key
    with ExitStack() as stack:
        if manifest.writes_to_destination:
            overwrite = manifest.collecting.overwrite
            stack.enter_context(
                destination.claiming(manifest, manifest.output, is_running, overwrite, kms_key)
            )
        if again:
            for name in results.present_outputs(manifest, manifest.pending_shards):
                storage.remove(manifest.output + name)
        try:
            save(manifest, overwrite=again, kms_key=kms_key)
        except storage.AlreadyExists:
            raise JobError(
                f"another process has just submitted job {manifest.name}. Submit it again to "
                "attach to that one."
            ) from None
        runner.launch(manifest)


def observe(folder: str, runner: Runner) -> tuple[Manifest, Status]:
    """The job as it is now: another process may have resumed or collected it."""
    manifest = required(folder)
    status = runner.status(manifest) if manifest.pending else Status("Completed")
    if not status.ended:
        return manifest, status
    # Whoever unmarks the user's folder has first recorded which files in it are this job's.
    marked = manifest.writes_to_destination and destination.owns(manifest)
    if (latest := required(folder)).attempt != manifest.attempt:
        return observe(folder, runner)
    if marked:
        present = results.present_outputs(latest)
        latest = record_written(latest, present, runner.kms_key)
        if len(present) == len(latest.shards) or (status.state == "Failed" and not present):
            destination.release(latest.output)
    return latest, status


def record_written(manifest: Manifest, written: dict[str, str], kms_key: str | None) -> Manifest:
    if written != manifest.collecting.written:
        manifest = replace(manifest, collecting=replace(manifest.collecting, written=written))
        save(manifest, overwrite=True, kms_key=kms_key)
    return manifest


def resume(
    folder: str, runner: Runner, prepare: Callable[[Manifest], Manifest] = lambda same: same
) -> None:
    """Launch an attempt on the shards without a whole output, unless one is running."""
    manifest, status = observe(folder, runner)
    if not status.ended:
        return
    runner.tidy(manifest)
    _refuse_changes(manifest)
    present = results.present_outputs(manifest)
    pending = [
        position
        for position, shard in enumerate(manifest.shards)
        if shard.output not in present or not results.is_whole(manifest, shard)
    ]
    if pending:
        count = len(manifest.shards)
        logger.info("Resuming job %s: %d of its %d shards", manifest.name, len(pending), count)
        launch(prepare(replace(manifest, attempt=manifest.attempt + 1, pending=pending)), runner)
    elif status.state != "Completed":  # it was stopped or killed with nothing left to do
        save(replace(manifest, pending=[]), overwrite=True, kms_key=runner.kms_key)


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
