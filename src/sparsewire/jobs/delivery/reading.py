"""Tasks that the workers read: each request is a tiny file with a task's number."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from sparsewire import storage
from sparsewire.common.threads import map_ahead
from sparsewire.data.source.source import Source
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.manifest import absolute
from sparsewire.jobs.request import Workspace
from sparsewire.storage import FileInfo
from sparsewire.storage.paths import changed_error, resolve_uri
from sparsewire.worker.cutting import Sized, cut_tasks
from sparsewire.worker.receipts import count_threads
from sparsewire.worker.settings import TASK_TYPE
from sparsewire.worker.tasks import Range, Task, encode_number

COPIES_AT_ONCE = 4


def plan_reading(
    space: Workspace,
    source: Source,
    work: float | None,
    *,
    temporary: bool = False,
    whole: bool = False,
    apart: bool = False,
) -> Delivery:
    """Tasks for `work` seconds of scoring, or one for the `whole` input.

    Files that are out of reach, or `temporary`, are copied. `apart` is as for `cut_tasks`.
    """
    machines = space.machines
    source = source.with_copies([file._replace(uri=absolute(file.uri)) for file in source.files])
    size = sum(file.size for file in source.files)
    if whole:
        cuts = [Sized(Task([Range(file) for file in range(len(source.files))]), size)]
    else:
        byte_seconds = work / size if work and size else None
        cuts = cut_tasks(source, machines.workers, byte_seconds, apart=apart)
    tasks = [
        msgspec.structs.replace(task, request=FileInfo(f"{space.requests}task-{n:06d}", 0, ""))
        for n, (task, _) in enumerate(cuts)
    ]
    scratch = source.scratch and f"{source.scratch.path}/"
    fleeting = {f for f in source.files if temporary or (scratch and f.uri.startswith(scratch))}
    in_place = not fleeting and all(machines.reach(file.uri) for file in source.files)
    planned = Delivery(
        tasks=tasks,
        sizes=[size for _, size in cuts],
        description="read by the workers" + ("" if in_place else ", from copies"),
        source=source,
        content_type=TASK_TYPE,
    )

    def write_request(number: int) -> None:
        uri, body = tasks[number].request.uri, encode_number(number)
        storage.write_bytes(uri, body, overwrite=True, kms_key=machines.kms_key)

    def write() -> Delivery:
        files = source.files if in_place else _copy_files(space, source.files, fleeting)
        list(map_ahead(write_request, range(len(tasks)), count_threads(space.folder)))
        return replace(planned, source=source.with_copies(files))

    return replace(planned, write=write)


def _copy_files(
    space: Workspace, files: Sequence[FileInfo], fleeting: set[FileInfo]
) -> list[FileInfo]:
    def copy(file: FileInfo) -> FileInfo:
        temporary = file in fleeting
        if space.machines.reach(file.uri) and not temporary:
            return file
        # Named by its version, so that a conversion which is run again finds it.
        version = hashlib.sha256(ascii((resolve_uri(file.uri), file.etag)).encode()).hexdigest()
        if found := storage.stat(uri := space.copies + version[:16]):
            return found
        if temporary and not storage.is_remote(uri):
            os.makedirs(os.path.dirname(uri), exist_ok=True)
            shutil.move(file.uri, uri)
        else:
            with (
                storage.open_raw(file) as old,
                storage.atomic_write(uri, overwrite=True, kms_key=space.machines.kms_key) as new,
            ):
                shutil.copyfileobj(old, new, storage.files.COPY_BYTES)
        if (made := storage.stat(uri)) is None:
            raise changed_error(uri)
        return made

    return list(map_ahead(copy, files, COPIES_AT_ONCE))
