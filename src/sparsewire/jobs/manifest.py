"""`job.json`, from which any process can follow, resume and collect a job.

It has two parts. The plan is fixed at submission, and the state changes as the job goes on. Paths
inside the job's folder are stored relative to it.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from sparsewire import storage
from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.errors import DataError, JobError
from sparsewire.storage import FileInfo
from sparsewire.stored import job_files
from sparsewire.stored.jobs import OldJob
from sparsewire.worker.settings import Settings
from sparsewire.worker.tasks import Task, TaskList, load_tasks, resolve_path

FILE_NAME = "job.json"
VERSION = 3


@dataclass(frozen=True)
class Transport:
    """How requests reach the server and replies come back, in CreateTransformJob's spellings.

    Where `strategy`, `max_payload_mb` or `max_concurrency` is None, the server's
    /execution-parameters decides.
    """

    content_type: str
    split_type: str  # "RecordIO", "TFRecord", "Line" or "None"
    accept: str
    compression: str = "None"  # or "Gzip"
    assemble_with: str = "None"  # or "Line"
    strategy: str | None = None  # "MultiRecord" or "SingleRecord"
    max_payload_mb: int | None = None
    max_concurrency: int | None = None
    timeout_seconds: int = 3600
    retries: int = 3
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What was decided at submission.

    Attributes
    ----------
    run : a random token that tells this job's files from those of any other submission.
    runner : "local" or "sagemaker".
    model : the job's model.tar.gz, or for the local runner its unpacked folder.
    model_version : the version in a registry that the caller's reference stood for.
    has_increment : the output is a table with a record, and the job's folder has its Increment.
    adds_rows : that table keeps answers from earlier runs.
    largest_record : in bytes, as far as is known.
    most_payload_mb : the largest request that the model answers in good time, if that is a limit.
    fingerprint : digests of the model, the input and the settings, to recognise a resubmission.
    temporary : the job's files go with its process, so it cannot be resumed.
    raw : the replies are in a script's own format, so they are passed on unread.
    csv_rows : the raw replies are our own CSV, so their rows can be counted.
    rehearsed : the model has run on the client, so a failed task may be tried there too.
    advice : for a warning: why the model might know nothing in the rows.
    chosen_column : the column that was taken for the model's text, if the user named none.
    source_split_type : how to find a record in the user's files, if they have records.
    prepared_at : in seconds since 1970, if the first attempt is left to others to launch.
    converts_to : the destination, if the job has no model and only converts its rows.
    """

    name: str
    run: str
    runner: str
    model: FileInfo | None
    transport: Transport
    model_version: str | None = None
    has_increment: bool = False
    adds_rows: bool = False
    largest_record: int = 0
    most_payload_mb: int | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)
    temporary: bool = False
    marking: bool = False
    raw: bool = False
    csv_rows: bool = False
    rehearsed: bool = False
    advice: str = ""
    chosen_column: str | None = None
    source_split_type: str | None = None
    prepared_at: float | None = None
    converts_to: str | None = None


@dataclass(frozen=True, kw_only=True)
class Output:
    """What the latest submission asked to have written. Files go by name and ETag."""

    uri: str | None = None
    overwrite: bool = False
    exact_text: bool | None = None
    max_errors: int | float | None = None
    replaces: dict[str, str] = field(default_factory=dict)  # what `overwrite` was given for
    written: dict[str, str] = field(default_factory=dict)
    report: str | None = None
    report_replaces: str | None = None
    report_written: str | None = None


@dataclass(frozen=True, kw_only=True)
class State:
    """Where the job stands.

    Attributes
    ----------
    tasks : the stored list of them. It is replaced if a cut between two tasks proves wrong.
    options : what the runner needs to be restored. A resubmission may change them.
    model_source : the user's own model file or folder; None for an estimator.
    attempt : 1 for the first launch, and one more for each resumption.
    pending : the numbers of the tasks that this attempt does.
    launched_at, ended_at : of this attempt, in seconds since 1970.
    launched_as : the name that others gave their latest launch.
    rows, marked : None until this attempt has completed and its receipts were found whole.
    """

    tasks: str
    options: dict[str, Any] = field(default_factory=dict)
    strategy: str | None = None
    max_payload_mb: int | None = None
    model_source: FileInfo | None = None
    output: Output = field(default_factory=Output)
    attempt: int = 1
    pending: list[int] = field(default_factory=list)
    launched_at: float | None = None
    ended_at: float | None = None
    launched_as: str | None = None
    rows: int | None = None
    marked: int | None = None


@dataclass(frozen=True)
class _Document:
    plan: Plan
    state: State
    format: Literal["sparsewire-job"] = "sparsewire-job"


@dataclass(frozen=True)
class Manifest:
    folder: str
    plan: Plan
    state: State
    tasks: TaskList
    old: OldJob | None = None  # reads the files of a job of version 1 or 2

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def model_name(self) -> str | None:
        """Its version in a registry or its file's name, without folders, and its type."""
        facts = (self.tasks.provenance or {}).get("model", {})
        source, kind = self.state.model_source, facts.get("type")
        name = self.plan.model_version or (source and storage.basename(source.uri.rstrip("/")))
        return f"{name} ({kind})" if name and kind else name or kind

    @property
    def uri(self) -> str:
        return storage.join(self.folder, FILE_NAME)

    @property
    def rows(self) -> int | None:
        """None until they are known."""
        counts = [task.rows for task in self.tasks]
        return self.state.rows if None in counts else sum(filter(None, counts))

    @property
    def launched_by_others(self) -> bool:
        return self.plan.prepared_at is not None and self.state.attempt == 1

    @property
    def pending_tasks(self) -> list[Task]:
        return [self.tasks[number] for number in self.state.pending]

    @property
    def replies(self) -> str:
        """Where the runner stores this attempt's replies."""
        return f"{self.tasks.folder}replies-{self.state.attempt}/"

    @property
    def transport(self) -> Transport:
        """The plan's transport, with this attempt's settings."""
        plan, state = self.plan.transport, self.state
        listed = Settings(tasks=state.tasks if self.tasks.source else None).to_environ()
        return replace(
            plan,
            strategy=state.strategy,
            max_payload_mb=state.max_payload_mb,
            environment=plan.environment | listed,
        )

    def with_state(self, **changes: Any) -> Manifest:
        return replace(self, state=replace(self.state, **changes))


# The folder of an old job is only read, so a change to its state lasts as long as this process.
_old_states: dict[tuple[str, str, int], State] = {}


def absolute(uri: storage.Uri) -> str:
    """A path that means the same in any working folder. A final slash is kept."""
    uri = storage.as_uri(uri)
    return uri if storage.is_remote(uri) else os.path.join(os.getcwd(), uri).replace("/./", "/")


def snapshot(uri: str) -> FileInfo | None:
    """A file as it is now, or a folder as one file; None if there is nothing there."""
    if file := storage.stat(uri):
        return file._replace(uri=uri)
    files = [file for file in storage.list_files(uri) if "/__pycache__/" not in file.uri]
    listing = repr([(file.uri.removeprefix(uri), file.etag) for file in files])
    etag = hashlib.sha256(listing.encode()).hexdigest()
    return FileInfo(uri, sum(file.size for file in files), etag) if files else None


def name_task_list(folder: str, run: str, attempt: int) -> str:
    return storage.join(folder, f"tasks-{run}-{attempt}.json")


def save_manifest(manifest: Manifest, *, overwrite: bool) -> None:
    if manifest.old:
        _old_states[manifest.folder, manifest.plan.run, manifest.state.attempt] = manifest.state
        return
    inside = storage.join(manifest.folder, "")
    document = _map_paths(manifest.plan, manifest.state, lambda uri: uri.removeprefix(inside))
    text = dump_stored(document, VERSION) + b"\n"
    storage.write_bytes(manifest.uri, text, overwrite=overwrite, kms_key=manifest.tasks.kms_key)


def update_state(manifest: Manifest, change: Callable[[State], State]) -> None:
    """Change the state as it is stored now, since another process may have changed it too."""
    stored: _Document | job_files.Job | Manifest
    with suppress(storage.Denied):  # a user with read-only access recomputes it each time
        stored = _read_document(manifest.folder)
        if isinstance(stored, job_files.Job):
            stored = _open_old_job(manifest.folder, stored)
        if stored.plan.run == manifest.plan.run and (new := change(stored.state)) != stored.state:
            save_manifest(replace(manifest, state=new), overwrite=True)


def load_manifest(folder: str) -> Manifest | None:
    """The manifest in this folder, or None if there is none."""
    try:
        document = _read_document(folder)
    except storage.NotFound:
        return None
    if isinstance(document, job_files.Job):
        return _open_old_job(folder, document)
    try:
        tasks = load_tasks(document.state.tasks)
    except (DataError, storage.NotFound) as error:
        raise JobError(f"the job in {folder} cannot be opened: {error}") from None
    if not all(0 <= number < len(tasks) for number in document.state.pending):
        raise JobError(
            f"the job manifest {storage.join(folder, FILE_NAME)} is damaged (it names tasks that "
            "the job lacks). Submit the job under a new name."
        )
    return Manifest(folder, document.plan, document.state, tasks)


def require_manifest(folder: str) -> Manifest:
    manifest = load_manifest(folder)
    if manifest is None:
        raise JobError(f"there is no job in {folder}: it has no {FILE_NAME}.")
    return manifest


def _open_old_job(folder: str, job: job_files.Job) -> Manifest:
    try:
        old = OldJob(folder, job)
        plan, state = msgspec.convert(old.plan, Plan), msgspec.convert(old.state, State)
        manifest = Manifest(folder, plan, state, old.tasks, old)
        if not set(state.pending) <= set(range(len(old.tasks))):
            raise DataError("it names tasks that the job lacks.")
    except (DataError, storage.NotFound, LookupError, msgspec.ValidationError) as error:
        raise JobError(f"the job in {folder} cannot be opened: {error}") from None
    return replace(manifest, state=_old_states.get((folder, plan.run, state.attempt), state))


def _read_document(folder: str) -> _Document | job_files.Job:
    uri = storage.join(folder, FILE_NAME)
    what, remedy = f"the job manifest {uri}", "Submit the job under a new name."
    readers: dict[int, type[Any]] = {1: job_files.Job, 2: job_files.Job, VERSION: _Document}
    stored = read_stored(storage.read_bytes(uri), readers, what, remedy, error=JobError)
    if isinstance(stored, job_files.Job):
        return stored
    return _map_paths(stored.plan, stored.state, lambda path: resolve_path(folder, path))


def _map_paths(plan: Plan, state: State, change: Callable[[str], str]) -> _Document:
    model = plan.model and plan.model._replace(uri=change(plan.model.uri))
    return _Document(replace(plan, model=model), replace(state, tasks=change(state.tasks)))
