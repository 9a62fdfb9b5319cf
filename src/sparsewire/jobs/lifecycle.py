"""A job once its files are written: storing an attempt, following it, and resuming it."""

from __future__ import annotations

import logging
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from sparsewire import storage
from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError, JobError, StorageError
from sparsewire.jobs.counting import watch_attempt
from sparsewire.jobs.manifest import (
    Manifest,
    name_task_list,
    require_manifest,
    save_manifest,
    snapshot,
    update_state,
)
from sparsewire.jobs.package import Package
from sparsewire.jobs.receive import gather_receipts
from sparsewire.jobs.runner import Runner, Status
from sparsewire.jobs.server.process import Loaded
from sparsewire.jobs.summary import TooManyErrors, check_chosen_column, check_errors
from sparsewire.jobs.verify import bad_output, list_copies, list_read_files, verify_job
from sparsewire.storage import FileInfo
from sparsewire.worker.cutting import mend_cuts
from sparsewire.worker.receipts import count_threads, find_pending, load_receipts
from sparsewire.worker.tasks import save_tasks

logger = logging.getLogger(__name__)


def launch_attempt(manifest: Manifest, runner: Runner, loaded: Loaded | None = None) -> Manifest:
    """Store the manifest, and start its attempt."""
    manifest = manifest.with_state(launched_at=time.time(), ended_at=None, rows=None, marked=None)
    try:
        save_manifest(manifest, overwrite=manifest.state.attempt > 1)
    except storage.AlreadyExists:
        raise JobError(
            f"another process has just submitted job {manifest.name}. Submit it again to "
            "attach to that one."
        ) from None
    if manifest.state.pending:
        runner.launch(manifest, loaded)
    return manifest


def follow_job(folder: str, runner: Runner) -> tuple[Manifest, Status]:
    """Show the job's progress until it has ended, through any resumption by another process."""
    while True:
        manifest, status = refresh_job(folder, runner)
        if not status.ended:
            watch_attempt(manifest, runner)
        elif status.state == "Failed" and mend_cuts(manifest.tasks, load_receipts(manifest.tasks)):
            logger.info("A file was cut inside a quoted cell, so that stretch is done again.")
            resume_job(folder, runner)
        else:
            return manifest, status


def refresh_job(folder: str, runner: Runner) -> tuple[Manifest, Status]:
    """The job as it is now. It counts as completed only once its receipts have added up."""
    manifest = require_manifest(folder)
    status = runner.status(manifest) if manifest.state.pending else Status("Completed")
    if not status.ended:
        return manifest, status
    attempt = manifest.state.attempt
    if (manifest := require_manifest(folder)).state.attempt != attempt:  # resumed meanwhile
        return refresh_job(folder, runner)
    if status.state == "Completed":
        try:
            if manifest.state.rows is None or manifest.state.launched_as != status.launched_as:
                manifest = _record_completion(manifest, runner, status)
            check_errors(manifest, manifest.state.output.uri)
        except (JobError, DataError) as error:
            status = replace(status, state="Failed", reason=str(error), error=error)
    if len(manifest.tasks):
        runner.release(manifest)
    return manifest, status


def _record_completion(manifest: Manifest, runner: Runner, status: Status) -> Manifest:
    _refuse_changes_meanwhile(manifest, status.ended_at)
    finished = verify_job(manifest.with_state(ended_at=status.ended_at))
    check_chosen_column(finished)
    attempt = manifest.state.attempt
    if manifest.old:
        with suppress(storage.Denied):
            manifest.old.release_folder(keep_answers=True)
    if runner.machines.remote:  # otherwise its server's warnings were passed on as they came
        warnings = (text for each in finished.receipts.values() for text in each.warnings)
        for warning in dict.fromkeys(warnings):
            logger.warning("%s", warning)
    found: dict[str, Any] = {
        "rows": finished.rows,
        "marked": finished.statistics.causes.total,
        "ended_at": status.ended_at or time.time(),
        "launched_as": status.launched_as,
    }
    _remove_copies(manifest)
    update_state(manifest, lambda now: replace(now, **found) if now.attempt == attempt else now)
    return manifest.with_state(**found)


@contextmanager
def removing_copies() -> Iterator[None]:
    """The job has succeeded, so a failure to clear up does not fail it."""
    try:
        yield
    except StorageError as error:
        logger.warning("The job's copy of its input stays until the job is deleted. %s", error)


def _remove_copies(manifest: Manifest) -> None:
    """The receipts now vouch for the answers, so the rows are not needed again."""
    with removing_copies():
        storage.remove_many(list_copies(manifest))
    if manifest.plan.temporary and manifest.plan.model:
        shutil.rmtree(manifest.plan.model.uri, ignore_errors=True)


def _refuse_changes_meanwhile(manifest: Manifest, ended_at: float | None) -> None:
    """Once the job has ended, the input is the user's again. So is a file that is only removed."""
    in_place = sorted({*manifest.tasks.files} & {*list_read_files(manifest)})
    for file, now in zip(in_place, _stat_files(in_place), strict=True):
        changed = now is not None and now.etag != file.etag
        if changed and (storage.files.changed_at(file.uri) or 0) <= (ended_at or math.inf):
            raise JobError(
                f"{file.uri} changed while job {manifest.name} ran, so the answers may not be "
                "those of its rows. Submit a job with a new name when nothing writes to the input."
            )


def _stat_files(files: Sequence[FileInfo]) -> Iterator[FileInfo | None]:
    threads = max((count_threads(file.uri) for file in files), default=1)
    return map_ahead(storage.stat, (file.uri for file in files), threads)


def resume_job(folder: str, runner: Runner, package: Package | None = None) -> None:
    """Launch an attempt on the tasks that are not done, unless one is running.

    With a `package` of the same model, the runner's options replace the stored ones.
    """
    manifest, status = refresh_job(folder, runner)
    if not status.ended:
        return
    if manifest.old:
        done = status.state == "Completed" or isinstance(status.error, TooManyErrors)
        if done and not find_pending(manifest.tasks, gather_receipts(manifest).receipts):
            return
        raise JobError(
            f"job {manifest.name} is from an earlier sparsewire, so it cannot be resumed. Run its "
            "original command again, which starts it anew under the same name."
        )
    _refuse_changes(manifest)
    receipts, attempt = gather_receipts(manifest).receipts, manifest.state.attempt + 1
    if mended := mend_cuts(manifest.tasks, receipts):
        save_tasks(mended, uri := name_task_list(folder, manifest.plan.run, attempt))
        manifest = replace(manifest, tasks=mended).with_state(tasks=uri)
        receipts = load_receipts(mended)
    if not (pending := find_pending(manifest.tasks, receipts)):
        if status.state != "Completed":  # it was stopped or killed with nothing left to do
            save_manifest(manifest.with_state(pending=[]), overwrite=True)
        return
    if not all(map(storage.stat, list_copies(manifest))):
        raise bad_output(manifest, pending[0], "is missing or has changed")
    count = len(manifest.tasks)
    logger.info("Resuming job %s: %d of its %d tasks", manifest.name, len(pending), count)
    manifest, machines = manifest.with_state(attempt=attempt, pending=pending), runner.machines
    if package is not None:
        if manifest.tasks.source and machines.obstacle:
            raise JobError(
                f"job {manifest.name} cannot be resumed so: its workers read the input "
                f"themselves, but {machines.obstacle}. Submit a job with a new name."
            )
        manifest = manifest.with_state(
            options=runner.configure(package.info, manifest),
            strategy=machines.strategy,
            max_payload_mb=machines.choose_payload_mb(manifest.plan),
        )
        runner.check(manifest)
    launch_attempt(manifest, runner, package.loaded if package else None)


def _refuse_changes(manifest: Manifest) -> None:
    """Where the job has a copy, the original may be gone, but must not be different."""
    tasks, own_model = manifest.tasks, manifest.plan.model
    read = list_read_files(manifest)
    needed = {file.uri for file in (own_model, *read) if file}
    if manifest.state.rows is not None:
        needed -= set(list_copies(manifest))
    models = [file for file in (own_model, manifest.state.model_source) if file]
    inputs = list({file.uri: file for file in (*tasks.files, *read)}.values())
    found = chain(_stat_files(inputs), (snapshot(file.uri) for file in models))
    for file, now in zip([*inputs, *models], found, strict=True):
        if now.etag != file.etag if now else file.uri in needed:
            what = "model" if file in models else "input"
            raise JobError(
                f"job {manifest.name} cannot be resumed: its {what} has changed since it was "
                f"submitted ({file.uri} {'differs' if now else 'is gone'}), so old and new answers "
                "would be mixed. Submit a job with a new name."
            )
