"""Which runner a job has. This is the only shared code that knows that there are two."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress

from sparsewire import storage
from sparsewire.errors import JobError, SparsewireError, UsageError
from sparsewire.jobs.local.runner import LocalRunner, jobs_folder
from sparsewire.jobs.manifest import FILE_NAME, Manifest, absolute, load_manifest, require_manifest
from sparsewire.jobs.runner import Runner
from sparsewire.jobs.sagemaker.target import SageMaker

logger = logging.getLogger(__name__)


def choose_runner(on: object, *, temporary: bool = False) -> Runner:
    if on is None:
        return LocalRunner(temporary=temporary)
    if not isinstance(on, SageMaker):
        raise UsageError(f"on is {on!r}, but must be sw.SageMaker(...), or None to run here.")
    from sparsewire.jobs.sagemaker.runner import SageMakerRunner

    return SageMakerRunner(on)


def restore_runner(manifest: Manifest) -> Runner:
    options = {name: value for name, value in manifest.state.options.items() if name != "region"}
    return choose_runner(None if manifest.plan.runner == LocalRunner.name else SageMaker(**options))


def find_manifest(job: storage.Uri) -> Manifest:
    """That of the job in this folder, or with this name: on this machine, or else on SageMaker."""
    name = storage.as_uri(job)
    if "/" in name:
        return require_manifest(absolute(name).removesuffix(f"/{FILE_NAME}").rstrip("/"))
    if manifest := load_manifest(str(jobs_folder() / name)):
        return manifest
    from sparsewire.jobs.sagemaker.search import find_folder

    missing = f"there is no job named {name!r} on this machine (in {jobs_folder()})"
    try:
        folder = find_folder(name)
    except SparsewireError as error:
        raise JobError(f"{missing}, and SageMaker could not be asked: {error}") from error
    if folder is None:
        raise JobError(f"{missing}, nor on SageMaker in this region. Give its name or its folder.")
    if manifest := load_manifest(folder.rstrip("/")):
        return manifest
    raise JobError(f"job {name} has been deleted: {folder} has no {FILE_NAME}.")


def find_folders(workspace: str | None) -> Iterator[str]:
    """Those in a workspace; or this machine's, the default workspace's and SageMaker's latest."""
    from sparsewire.aws import defaults
    from sparsewire.jobs.sagemaker import search

    if workspace is not None:
        yield from search.list_folders(str(SageMaker(workspace=workspace).workspace))
        return
    yield from sorted(str(path.parent) for path in jobs_folder().glob(f"*/{FILE_NAME}"))
    if not storage.aws.session().region_name:
        return
    folders: set[str] = set()
    try:
        folders.update(search.list_recent_folders())
        with suppress(JobError):  # there may be no default bucket
            folders.update(search.list_folders(defaults.default_workspace(None)))
    except SparsewireError as error:
        logger.warning("Jobs on SageMaker are left out: %s", error)
    yield from sorted(folders)
