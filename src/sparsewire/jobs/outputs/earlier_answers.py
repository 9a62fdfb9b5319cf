"""Which files in a user's folder are a job's answers, and so may be replaced.

A folder holds no record of that. A file tells it by its name, or else by its content.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Collection
from itertools import islice

from sparsewire import storage
from sparsewire.core.predictions import ERROR, ID, LABEL, REASONS, SCORE
from sparsewire.errors import DataError
from sparsewire.formats.table import format_by_suffix
from sparsewire.replies import JSONLINES, RECORDIO, iter_replies
from sparsewire.replies.parts import PART_TYPES
from sparsewire.storage import FileInfo, shards
from sparsewire.storage.paths import is_hidden

LONGEST_LINE_BYTES = 2**24
LINES_TO_CHECK = 20


def list_answers(
    folder: str, output_format: str | None, own_names: Collection[str] = ()
) -> tuple[list[FileInfo], list[FileInfo]]:
    """The answers, and the other .out files. `own_names` are those that the new job may write.

    The folder of a table may hold nothing else.
    """
    answers, others = [], []
    for file in storage.files.scan(folder, recursive=output_format is not None):
        name = file.uri.removeprefix(folder)
        is_out = "/" not in name and name.endswith(".out")
        if name in own_names or _is_named_by_job(name) or (is_out and _holds_replies(file)):
            answers.append(file)
        elif output_format is not None and not any(map(is_hidden, name.split("/"))):
            raise storage.AlreadyExists(
                f"{folder} holds {name}, which would be read as part of the table. No job wrote "
                "it, so it is not replaced. Choose an empty folder, or move it away."
            )
        elif is_out and file.size:
            others.append(file)
    return answers, others


def _is_named_by_job(name: str) -> bool:
    """A finished part, or the .out file of a shard or of a file of records."""
    stem = name.removesuffix(".out")
    if "/" in name or stem == name:
        part = None if "/" in name else shards.parse_part(name)
        return part is not None and any(part.suffix == kind.suffix for kind in PART_TYPES.values())
    format = format_by_suffix(stem)
    return bool(shards.parse_part(stem) or shards.spec_of(stem) or (format and format.framed))


def _holds_replies(file: FileInfo) -> bool:
    try:
        with storage.open_raw(file.uri) as stream:
            is_json = stream.read(1) == b"{"
            stream.seek(0)
            if not is_json:
                return next(iter_replies(stream, RECORDIO), None) is not None
            lines = islice(iter(lambda: stream.readline(LONGEST_LINE_BYTES), b""), LINES_TO_CHECK)
            return all(
                keys & {LABEL, SCORE, ERROR} and keys <= {ID, LABEL, SCORE, ERROR, REASONS}
                for keys in (set(json.loads(line)) for line in lines)
            )
    except (DataError, ValueError, TypeError, storage.NotFound, storage.Denied):
        return False


def is_damaged(file: FileInfo, accept: str) -> bool:
    """Whether it cannot be any job's answers of this type."""
    if accept not in (JSONLINES, RECORDIO):
        return False
    try:
        with storage.open_read(file) as stream:
            return not deque(iter_replies(stream, accept), maxlen=1)
    except DataError:
        return True
