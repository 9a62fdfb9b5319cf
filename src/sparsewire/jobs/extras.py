"""A posted task's kept columns, and the errors of rows that the client could not read.

The server needs neither, so the client stores them beside the request and adds them to the answers.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sparsewire import storage
from sparsewire.batch.rows import concat_arrow
from sparsewire.common.documents import dump_json, load_json
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.results.frames import ReplyEnd
from sparsewire.results.table import read_errors, with_errors, with_kept
from sparsewire.worker.tasks import Task

_ERRORS = b"sparsewire.unread"


def write_extras(
    uri: str, kept: Sequence[Any], errors: Mapping[int, str], kms_key: str | None
) -> str | None:
    """Returns `uri`, unless there is nothing to store."""
    if not (kept or errors):
        return None
    table = concat_arrow(list(kept)) if kept else pa.table({})
    table = table.replace_schema_metadata(
        {**(table.schema.metadata or {}), _ERRORS: dump_json(errors)}
    )
    with (
        storage.atomic_write(uri, overwrite=True, kms_key=kms_key) as out,
        pa.ipc.new_stream(out, table.schema) as writer,
    ):
        writer.write_table(table)
    return uri


def add_extras(task: Task, frames: Iterator[Any]) -> Iterator[Any]:
    """The frames of a task's result, with its extras in the tables."""
    if task.extras is None:
        yield from frames
        return
    kept = pa.ipc.open_stream(storage.read_bytes(task.extras)).read_all()
    metadata = dict(kept.schema.metadata)
    unread = load_json(metadata.pop(_ERRORS), dict[int, str])
    kept, start = kept.replace_schema_metadata(metadata or None), 0
    for frame in frames:
        if not isinstance(frame, ReplyEnd):
            if unread and (errors := read_errors(frame)):
                frame = with_errors(frame, {n: unread.get(start + n, errors[n]) for n in errors})
            if kept.num_columns:
                if start + len(frame) > len(kept):
                    raise DataError("there are more answers than rows.")
                frame = with_kept(frame, kept.slice(start, len(frame)))
            start += len(frame)
        yield frame
