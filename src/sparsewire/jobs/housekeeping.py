"""Listing jobs, and deleting what one has left."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sparsewire import storage
from sparsewire.errors import JobError, SparsewireError
from sparsewire.jobs.manifest import Manifest, load_manifest
from sparsewire.jobs.runners.lookup import find_folders, restore_runner
from sparsewire.jobs.runners.protocol import Status
from sparsewire.storage.paths import resolve_uri

logger = logging.getLogger(__name__)


def describe_status(manifest: Manifest, status: Status) -> dict[str, Any]:
    """For JSON."""
    return {
        "name": manifest.name,
        "status": status.state,
        "reason": status.reason or None,
        "runner": manifest.runner,
        "rows": manifest.rows if manifest.counted else None,
        "folder": manifest.folder,
        "output": manifest.destination,
        "billed_instance_seconds": status.billed_seconds,
    }


def list_jobs(workspace: str | None) -> Iterator[dict[str, Any]]:
    """Each as its runner reports it: nothing is verified."""
    for folder in find_folders(workspace):
        try:
            if manifest := load_manifest(folder):
                runner = restore_runner(manifest)
                status = runner.status(manifest) if manifest.pending else Status("Completed")
                yield describe_status(manifest, status)
        except SparsewireError as error:
            logger.warning("The job in %s is left out: %s", folder, error)


def delete_job(manifest: Manifest) -> None:
    """Remove the files that the job made for itself. Any other file in its folder stays."""
    runner = restore_runner(manifest)
    if manifest.pending and not runner.status(manifest).ended:
        raise JobError(
            f"job {manifest.name} is running. Stop it first: sparsewire job stop {manifest.name}"
        )
    runner.forget(manifest)
    inside = storage.join(manifest.folder, "")
    made = re.compile(rf"[a-z]+-{re.escape(manifest.run)}\b.*|{runner.own_files}", re.DOTALL)
    given = [*manifest.sources, *filter(None, [manifest.model_source])]
    written = [manifest.destination, manifest.converts_to]
    users = {resolve_uri(uri) for uri in (*(file.uri for file in given), *written) if uri}
    folders = tuple(f"{uri}/" for uri in users if uri != resolve_uri(manifest.folder))
    for file in storage.list_files(manifest.folder):
        place = resolve_uri(file.uri)
        theirs = place in users or place.startswith(folders)
        linked = not place.startswith(f"{resolve_uri(manifest.folder)}/")
        if made.fullmatch(file.uri.removeprefix(inside)) and not (theirs or linked):
            storage.remove(file.uri)
    storage.remove(manifest.uri)  # last, so that a deletion that was cut short can be repeated
    for folder, _, _ in os.walk(manifest.folder, topdown=False):
        with suppress(OSError):  # it holds a file of the user's
            os.rmdir(folder)
