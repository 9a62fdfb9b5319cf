"""From a manifest to its transform job, and from a name or a workspace to jobs' folders.

SageMaker cuts a listing's page before it filters by name, so a search that matches nothing would
lead through the account's whole history. Each one here has a bound.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sparsewire import storage
from sparsewire.aws import defaults
from sparsewire.aws.calls import Refused, call, list_items
from sparsewire.errors import SparsewireError
from sparsewire.jobs.manifest import FILE_NAME, Manifest
from sparsewire.jobs.sagemaker.requests import (
    FOLDER_VARIABLE,
    RUN_VARIABLE,
    job_name,
    model_name,
    name_stem,
)

TransformJob = dict[str, Any]  # as DescribeTransformJob gives it

PAGES = 5  # of 100 jobs
RECENT_JOBS = 50
CLOCK_SLACK_SECONDS = 900  # AWS refuses the calls of a machine whose clock is further off


def describe_job(name: str, region: str | None = None) -> TransformJob | None:
    try:
        return dict(call("sagemaker", "describe_transform_job", region, TransformJobName=name))
    except Refused as error:
        if error.not_found:
            return None
        raise


def folder_of(job: TransformJob | None) -> str | None:
    return job.get("Environment", {}).get(FOLDER_VARIABLE) if job else None


class AttemptFinder:
    """Finds the transform job of a manifest's latest attempt, and remembers what it has seen."""

    def __init__(self) -> None:
        self._running: dict[str, str | None] = {}  # an attempt's model -> its job, while that runs
        self._unrelated: set[tuple[str, str]] = set()  # an attempt's model, and a job not its own

    def describe(self, manifest: Manifest) -> TransformJob | None:
        """None if it was never launched, even if an unrelated job has taken its name."""
        model = model_name(manifest)
        known = self._running.get(model)
        for name in [known] if known else _possible_names(manifest):
            if (model, name) in self._unrelated:
                continue
            job = describe_job(name, manifest.state.options["region"])
            if job is None:
                continue
            run = job.get("Environment", {}).get(RUN_VARIABLE)
            if job["ModelName"] == model or (
                manifest.launched_by_others and run == manifest.plan.run
            ):
                running = job["TransformJobStatus"] in ("InProgress", "Stopping")
                self._running[model] = name if running else None
                return job
            self._unrelated.add((model, name))
        return None


def _possible_names(manifest: Manifest) -> Iterator[str]:
    """Pipelines and Airflow choose names of their own, and may launch again. The latest counts."""
    if manifest.plan.prepared_at and manifest.launched_by_others:
        since = datetime.fromtimestamp(manifest.plan.prepared_at - CLOCK_SLACK_SECONDS, UTC)
        pages = 1 if manifest.state.launched_as else PAGES
        try:
            yield from _list_names(
                manifest.state.options["region"], pages=pages, CreationTimeAfter=since
            )
        except Refused as error:
            if not error.denied:
                raise
        if manifest.state.launched_as:
            yield manifest.state.launched_as
    yield from dict.fromkeys([job_name(manifest), model_name(manifest)])


def _list_names(region: str | None, **request: Any) -> Iterator[str]:
    """The newest first."""
    request = {"MaxResults": 100, "SortBy": "CreationTime", "SortOrder": "Descending", **request}
    found = list_items("sagemaker", "list_transform_jobs", region, **request)
    jobs = sorted(found, key=lambda job: job["CreationTime"], reverse=True)
    return (job["TransformJobName"] for job in jobs)


def find_folder(name: str) -> str | None:
    """The folder of the job that has this name, or that SageMaker knows by it, in this region."""
    if not re.fullmatch("[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?", name):
        return None  # SageMaker would answer with its rules for names
    if folder := folder_of(describe_job(name)):
        return folder
    with suppress(Refused):  # if the first launch was refused, only later attempts exist
        for later in _list_names(None, pages=PAGES, brief=True, NameContains=f"{name_stem(name)}-"):
            folder = folder_of(describe_job(later))
            if folder and storage.basename(folder.rstrip("/")) == name:
                return folder
    with suppress(SparsewireError):  # a prepared job is known only by its files
        folder = storage.join(defaults.default_workspace(None), name)
        if storage.stat(storage.join(folder, FILE_NAME)):
            return folder
    return None


def list_recent_folders() -> Iterator[str]:
    """Those of the region's latest transform jobs, whatever their workspace."""
    names = _list_names(None, pages=1, brief=True, MaxResults=RECENT_JOBS)
    return filter(None, (folder_of(describe_job(name)) for name in names))


def list_folders(workspace: str) -> Iterator[str]:
    bucket, prefix = storage.split_bucket(storage.join(workspace, ""))
    request: dict[str, Any] = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/"}
    for found in list_items("s3", "list_objects_v2", None, items="CommonPrefixes", **request):
        yield f"s3://{bucket}/{found['Prefix'].rstrip('/')}"
