"""Listing jobs, and deleting what one has left."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sparsewire import storage
from sparsewire.data.lakehouse.iceberg import is_iceberg
from sparsewire.errors import JobError, SparsewireError
from sparsewire.jobs.lifecycle import refresh_job
from sparsewire.jobs.lookup import find_folders, restore_runner
from sparsewire.jobs.manifest import Manifest, load_manifest
from sparsewire.jobs.runner import Status
from sparsewire.storage.paths import resolve_uri

logger = logging.getLogger(__name__)

# What the runners keep in a job's folder. All its other files are named after its run.
_RUNNERS_FILES = r"status\.json|stop|progress|server\.log|inputs-\d+\.manifest"


def describe_status(manifest: Manifest, status: Status) -> dict[str, Any]:
    """For JSON."""
    state = manifest.state  # the earliest releases noted no time, so their file's must do
    started = state.launched_at or state.ended_at or storage.files.changed_at(manifest.uri)
    return {
        "name": manifest.name,
        "status": status.state,
        "reason": status.reason or None,
        "runner": manifest.plan.runner,
        "started_at": started and datetime.fromtimestamp(int(started), UTC).isoformat(),
        "model": manifest.model_name,
        "model_version": manifest.plan.model_version,
        "rows": manifest.rows,
        "folder": manifest.folder,
        "output": manifest.state.output.uri,
        "billed_instance_seconds": status.billed_seconds,
    }


def list_jobs(workspace: str | None) -> Iterator[dict[str, Any]]:
    for folder in find_folders(workspace):
        try:
            if manifest := load_manifest(folder):
                yield describe_status(*refresh_job(folder, restore_runner(manifest)))
        except SparsewireError as error:
            logger.warning("The job in %s is left out: %s", folder, error)


def delete_job(manifest: Manifest) -> None:
    """Remove the files that the job made for itself. Any other file in its folder stays."""
    runner, state = restore_runner(manifest), manifest.state
    if state.pending and not runner.status(manifest).ended:
        raise JobError(
            f"job {manifest.name} is running. Stop it first: sparsewire job stop {manifest.name}"
        )
    runner.release(manifest, for_good=True)
    given = [file.uri for file in (*manifest.tasks.files, state.model_source) if file]
    written = [uri for uri in (state.output.uri, manifest.plan.converts_to) if uri]
    written = [uri for uri in written if not is_iceberg(uri)]
    remove_run(manifest.folder, manifest.plan.run, _RUNNERS_FILES, [*given, *written])
    storage.remove(manifest.uri)  # last, so that a deletion that was cut short can be repeated
    with suppress(OSError):  # it holds a file of the user's
        os.rmdir(manifest.folder)


def remove_run(folder: str, run: str, also: str = "$^", spared: Sequence[str] = ()) -> None:
    """Remove one submission's files, and those that match `also`, but for the user's own."""
    inside, real = storage.join(folder, ""), resolve_uri(folder)
    made = re.compile(rf"[a-z]+-{re.escape(run)}\b.*|{also}", re.DOTALL)
    users = set(map(resolve_uri, spared))
    users_folders = tuple(f"{uri}/" for uri in users if uri != real)

    def is_ours(uri: str) -> bool:
        place = resolve_uri(uri)
        theirs = place in users or place.startswith(users_folders)
        linked = not place.startswith(f"{real}/")
        return bool(made.fullmatch(uri.removeprefix(inside))) and not (theirs or linked)

    storage.remove_many([file.uri for file in storage.list_files(folder) if is_ours(file.uri)])
    for below, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):  # it holds other files
            if below != folder:
                os.rmdir(below)
