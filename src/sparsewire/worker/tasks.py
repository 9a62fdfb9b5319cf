"""Tasks: the work of a job, cut into shares that one worker does in minutes.

A worker that reads its task is sent only the task's number. All that it may read or write is in the
stored list.

Such a request has the type `application/x-sparsewire-task`, and its reply has the counts. A task
may be done twice, even at once. A file that has changed since it was listed is a 409. A range may
start inside a row group or a compressed file, and its worker then reads past the rows before it. A
job that posts its rows asks for `application/x-sparsewire-result` instead.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import msgspec

from sparsewire import storage
from sparsewire.common.documents import dump_json, dump_stored, read_stored
from sparsewire.data.source.source import Source
from sparsewire.data.source.stored import dump_source, load_source
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import Span
from sparsewire.storage import FileInfo
from sparsewire.storage.paths import parent

_Count = Annotated[int, msgspec.Meta(ge=0)]


class Range(NamedTuple):
    """Records `first` to `stop` of a span of a file.

    A span is as far as a format can seek: to a line, or to a row group. A range that starts inside
    one, or inside a compressed file, is reached by reading past the records before it.
    """

    file: _Count  # its position among the input's files; 0 for data that was in memory
    span: Span | None = None  # None for the whole file
    first: _Count = 0
    stop: _Count | None = None  # None for all the rest


class Task(msgspec.Struct, frozen=True, omit_defaults=True):
    """Consecutive rows of the input.

    Attributes
    ----------
    ranges : where the rows lie in the input.
    request : the object that the runner posts. It holds the rows, or else the task's number.
    output : the name of the task's answers in a folder of the user's.
    rows, ids_digest : what the answers must match, if the client has read the rows.
    extras : a file with the kept columns, and the errors of rows that the client could not read.
    """

    ranges: list[Range]
    request: FileInfo = FileInfo("", 0, "")
    output: str = ""
    rows: int | None = None
    ids_digest: str | None = None
    extras: str | None = None


class Conversion(NamedTuple):
    """How the rows of a job without a model are written, besides their format."""

    compression: str | None = None
    dtype: str | None = None
    as_runs: bool = False  # the parts are to be read again, as they cannot simply be joined


@dataclass(frozen=True)
class TaskList:
    """A job's tasks in row order. A task's number is its position.

    Attributes
    ----------
    files : the user's, as they were listed. None of them for data that was in memory.
    folder : takes the tasks' results, parts and receipts, and nothing else.
    source : what the workers read, which may be copies of `files`. None if the rows are posted.
    part_type : the format or reply type of the parts, if the output is a folder.
    exact_text : whether text in a CSV part stays as it is, even where it looks like a formula.
    infer_below : set if the client could not load the model, so that the workers must choose
        and type its columns. It is the folder that the user named, or "".
    provenance : what makes the answers: the model, the settings and the input.
    in_path : the partition columns that the paths of the parts hold, and so the parts do not.
    """

    tasks: Sequence[Task]
    files: Sequence[FileInfo]
    folder: str
    source: Source | None = None
    part_type: str | None = None
    exact_text: bool = False
    kms_key: str | None = None
    conversion: Conversion | None = None
    infer_below: str | None = None
    provenance: dict[str, Any] | None = None
    in_path: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, number: int) -> Task:
        return self.tasks[number]

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)

    def origin(self, file: int) -> str | None:
        """A file as the user knows it, or None for data that was in memory."""
        return self.files[file].uri if self.files else None

    def digest(self, number: int) -> str:
        """Identifies a task. A local ETag is only a size and a time, so names count."""
        ranges = [(each, self.files and self.files[each.file]) for each in self[number].ranges]
        return hashlib.sha256(dump_json(ranges)).hexdigest()[:32]

    def uri(self, kind: str, number: int) -> str:
        """Where a task's "result", "part" or "receipt" is stored."""
        return f"{self.folder}{kind}-{number:05d}"


def encode_number(number: int) -> bytes:
    return b"%d\n" % number


def decode_number(body: bytes, tasks: TaskList) -> int:
    digits = body.strip()
    if not (digits.isdigit() and len(digits) < 19 and int(digits) < len(tasks)):
        raise DataError(f"the body must be a task's number, from 0 to {len(tasks) - 1}.")
    return int(digits)


class _StoredList(msgspec.Struct, frozen=True):
    tasks: list[Task]
    files: list[FileInfo]
    folder: str
    source: dict[str, Any] | None
    part_type: str | None
    exact_text: bool
    kms_key: str | None
    conversion: Conversion | None
    infer_below: str | None
    provenance: dict[str, Any] | None = None
    in_path: list[str] = []


def save_tasks(tasks: TaskList, uri: str) -> None:
    """Paths in the folder of `uri` are stored relative to it, so that the folder can be moved."""
    relative = _map_paths(tasks, lambda path: path.removeprefix(parent(uri)))
    fields = vars(relative) | {"source": relative.source and dump_source(relative.source)}
    storage.write_bytes(uri, dump_stored(fields, 1), overwrite=True, kms_key=tasks.kms_key)


def load_tasks(uri: str) -> TaskList:
    what, remedy = f"the list of tasks {uri}", "Submit the job under a new name."
    stored = read_stored(storage.read_bytes(uri), {1: _StoredList}, what, remedy)
    fields = msgspec.structs.asdict(stored)
    fields["source"] = stored.source and load_source(stored.source)
    tasks = TaskList(**fields)
    if not _is_valid(tasks):
        raise DataError(f"{what} is damaged: its files and tasks do not match. {remedy}")
    return _map_paths(tasks, lambda path: resolve_path(parent(uri), path))


def resolve_path(folder: str, path: str) -> str:
    return path if "://" in path or path.startswith("/") else storage.join(folder, path)


def _map_paths(tasks: TaskList, change: Callable[[str], str]) -> TaskList:
    def move(file: FileInfo) -> FileInfo:
        return file._replace(uri=change(file.uri))

    moved = [
        msgspec.structs.replace(
            task, request=move(task.request), extras=task.extras and change(task.extras)
        )
        for task in tasks
    ]
    source = tasks.source and tasks.source.with_copies(list(map(move, tasks.source.files)))
    return replace(tasks, tasks=moved, folder=change(tasks.folder), source=source)


def _is_valid(tasks: TaskList) -> bool:
    """Whether the ranges are in the order of the files, and miss none that a worker must read."""
    ranges = [each for task in tasks for each in task.ranges]
    named = [each.file for each in ranges]
    count = len(tasks.source.files if tasks.source else tasks.files) or 1
    if named != sorted(named) or max(named, default=0) >= count:
        return False
    if any("/" in task.output for task in tasks):
        return False
    starts = {each[:3] for each in ranges}
    continued = all(stop is None or (file, span, stop) in starts for file, span, _, stop in ranges)
    return tasks.source is None or (len(set(named)) == count and continued)
