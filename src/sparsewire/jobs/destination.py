"""The user's output, one file or a folder: what may be written there, checked at submission.

A folder holds no record of which files are a job's answers, and so may be replaced. A file shows
that by its name, or else by its content.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice

from sparsewire import storage
from sparsewire.data.lakehouse.iceberg import is_iceberg, name_output
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.registry import format_by_suffix
from sparsewire.jobs.manifest import absolute
from sparsewire.results.predictions import ERROR, ID, LABEL, REASONS, SCORE
from sparsewire.results.recordio import read_records
from sparsewire.results.replies import JSONLINES, RECORDIO
from sparsewire.results.writers import PART_SUFFIXES, is_gathered
from sparsewire.storage import FileInfo, shards
from sparsewire.storage.paths import (
    is_hidden,
    is_remote,
    parent,
    resolve_uri,
    split_bucket,
    taken_error,
)
from sparsewire.storage.replacement import refuse_inputs
from sparsewire.storage.sets import part_files
from sparsewire.storage.table_logs import DELTA, find_log, has_record

_LOG = re.compile(r"nohup\.out|slurm-.*\.out")
_WAYS_IN = {
    DELTA: ', or give that table as the output, with output_format="delta" (--output-format)',
    "Iceberg": ", or give that table as the output: iceberg://CATALOG/database.table",
}
LONGEST_NAME_BYTES = 255
LONGEST_LINE_BYTES = 2**24
LINES_TO_CHECK = 20


def as_destination(output: storage.Uri) -> str:
    """The output as an absolute path, which ends in a slash if it is a folder; or Iceberg's URI."""
    if is_iceberg(output):
        return name_output(output)
    uri = absolute(output)
    if uri.endswith("/") or os.path.isdir(uri) or storage.files.names_folder(uri):
        return storage.join(uri, "")
    if is_gathered(uri):
        return uri
    if os.path.splitext(uri)[1] or os.path.exists(uri):
        raise UsageError(
            f"cannot tell what to write to {output}. Name a .csv, .jsonl, .parquet or .npy file, "
            "or a folder, ending in a slash."
        )
    return uri + "/"


def is_folder(destination: str | None) -> bool:
    """Whether the output is many files."""
    return destination is not None and (destination.endswith("/") or is_iceberg(destination))


def format_by_name(destination: str) -> str | None:
    """The format of a table whose folder is named like a file, as in `scores.parquet/`."""
    name = storage.basename(destination.rstrip("/")).lower()
    is_bucket = is_remote(destination) and not split_bucket(destination)[1]
    if is_bucket or not (name and is_folder(destination)):
        return None
    for format, suffix in PART_SUFFIXES.items():
        if name.endswith(suffix):
            return format
    if is_gathered(name) or format_by_suffix(name):
        raise UsageError(
            f"{destination} is named like a format that a job cannot fill a folder with. Choose "
            "another name, or say what it holds with output_format (--output-format) or accept."
        )
    return None


def refuse_tables_around(destination: str, table_format: str | None = None) -> None:
    """Refuse a place in a table: its readers would mix the answers with its rows, or miss them.

    The folders that count are the output's own, the one that holds it, and those above as far as
    they are partitions such as `dt=2/`. With a `table_format`, the output itself may be one.
    """
    folders = [destination] if is_folder(destination) else []
    place = destination.rstrip("/")
    while (folder := parent(place)) and not folder.endswith("://"):
        if is_hidden(storage.basename(place)):
            break
        folders.append(folder)
        if "=" not in storage.basename(place := folder.rstrip("/")):
            break
    for folder in folders:
        kind = find_log(folder)
        if kind and (kind, folder, table_format) != (DELTA, destination, "delta"):
            raise UsageError(
                f"{folder} is a table of {kind}, whose readers see only the files in its log. "
                f"Answers in {destination} would not be among them. Write elsewhere"
                f"{_WAYS_IN.get(kind, '')}."
            )
        if (folder != destination or table_format in (None, "delta")) and has_record(folder):
            raise storage.AlreadyExists(
                f"{folder} holds a table that runs add to, whose readers would take anything else "
                f"in it for more rows. Write elsewhere, or give that folder as the output with "
                "its own output_format (--output-format)."
            )
        with suppress(storage.Denied):  # a policy may cover only the output
            parts = [] if folder == destination else part_files(folder)
            if any(file.uri.endswith(tuple(PART_SUFFIXES.values())) for file in parts):
                raise storage.AlreadyExists(
                    f"{folder} holds a table, whose readers would take {destination} for more of "
                    "its rows. Write elsewhere, or move that table's parts away."
                )


def check_destination(
    destination: str,
    inputs: Sequence[str],
    data: object,
    model: Sequence[object],
    *,
    overwrite: bool,
    output_format: str | None,
    accept: str | None,
    attaching: bool,
) -> dict[str, str]:
    """Refuse now what would be refused once the work is done. Returns what the job may replace.

    `inputs` are the data's files. `data` is as it was given, and so are the model's parts.
    A job that is `attaching` to an earlier submission may find its own answers there.
    """
    refuse_tables_around(destination)
    names = {fit_name(destination, f"{storage.basename(uri)}.out") for uri in inputs}
    earlier, others = find_earlier(destination, output_format, names)
    protect_inputs(destination, earlier, inputs, model, data)
    # Only their names tell answers in a type such as CSV from other files.
    doubtful = [file for file in others if not _LOG.fullmatch(storage.basename(file.uri))]
    if accept not in (None, JSONLINES, RECORDIO) and (doubtful := _drop_files(doubtful, inputs)):
        raise storage.AlreadyExists(
            f"{doubtful[0].uri} may be an earlier job's answers, or a file of yours. It is neither "
            "replaced nor mixed with the new answers: move it away, or write elsewhere."
        )
    if earlier and not (overwrite or attaching):
        raise make_taken_error(destination, earlier)
    return {storage.basename(file.uri): file.etag for file in earlier} if overwrite else {}


def check_table_destination(
    uri: str, format: str, inputs: Sequence[str], data: object, model: Sequence[object]
) -> None:
    """As `check_destination`. What the table holds is checked against its record, later."""
    if not is_iceberg(uri):
        refuse_tables_around(uri, format)
        protect_inputs(uri, [], inputs, model, data)


def _drop_files(files: list[FileInfo], uris: Sequence[str]) -> list[FileInfo]:
    places = set(map(resolve_uri, uris)) if files else ()
    return [file for file in files if resolve_uri(file.uri) not in places]


def protect_inputs(
    destination: str,
    earlier: Sequence[FileInfo],
    inputs: Sequence[str],
    model: Sequence[object],
    data: object = (),
) -> None:
    """A new file may be put in a model's folder, but none that was packaged is replaced."""
    paths = [storage.as_uri(path) for path in model if isinstance(path, str | os.PathLike)]
    folders = tuple(f"{resolve_uri(path)}/" for path in paths if not is_folder(destination))
    packaged = [file.uri for file in earlier if resolve_uri(file.uri).startswith(folders)]
    data = () if is_iceberg(data) else data
    refuse_inputs(destination, [file.uri for file in earlier], [*inputs, *paths, *packaged], data)


def find_earlier(
    destination: str, output_format: str | None, own_names: Collection[str]
) -> tuple[list[FileInfo], list[FileInfo]]:
    """What writing there would replace; and in a folder, the other .out files."""
    if is_folder(destination):
        listed = storage.files.scan(destination, recursive=output_format is not None)
        return sort_answers(listed, destination, output_format, own_names)
    with suppress(storage.Denied):  # S3 hides that a key is absent from those who may not list
        return list(filter(None, [storage.stat(destination)])), []
    return [], []


def find_etag(uri: str) -> str | None:
    """That of a file which a job may be about to write."""
    return next((file.etag for file in find_earlier(uri, None, ())[0]), None)


def make_taken_error(destination: str, files: Sequence[FileInfo]) -> Exception:
    if not is_folder(destination):
        return taken_error(destination)
    return storage.AlreadyExists(
        f"{destination} already holds the output of a job, such as "
        f"{storage.basename(files[0].uri)}. Choose another folder, or replace all its answers "
        "with overwrite=True (--overwrite)."
    )


def fit_name(folder: str, name: str) -> str:
    """The name of an .out file, with a digest in place of what a disk has no room for."""
    raw = os.fsencode(name)
    if storage.is_remote(folder) or len(raw) <= LONGEST_NAME_BYTES:
        return name
    end = f"-{hashlib.sha256(raw).hexdigest()[:8]}.out"
    return raw[: LONGEST_NAME_BYTES - len(end)].decode(errors="ignore") + end


def sort_answers(
    files: Sequence[FileInfo], folder: str, output_format: str | None, own_names: Collection[str]
) -> tuple[list[FileInfo], list[FileInfo]]:
    """The answers, and the other .out files. `own_names` are those that the new job may write.

    The folder of a table may hold nothing else.
    """
    answers, others = [], []
    for file in files:
        name = file.uri.removeprefix(folder)
        is_out = "/" not in name and name.endswith(".out")
        if name in own_names or _is_named_by_job(name) or (is_out and _holds_replies(file)):
            answers.append(file)
        elif output_format is not None and not any(map(is_hidden, name.split("/"))):
            raise storage.AlreadyExists(
                f"{folder} holds {name}, which would be read as part of the table. Only a folder's "
                "own parts are ever replaced. Choose an empty folder, or move it away."
            )
        elif is_out and file.size:
            others.append(file)
    return answers, others


def _is_named_by_job(name: str) -> bool:
    """A finished part, or the .out file of a shard or of a file of records."""
    stem = name.removesuffix(".out")
    if "/" in name or stem == name:
        part = None if "/" in name else shards.parse_part(name)
        return part is not None and part.suffix in PART_SUFFIXES.values()
    format = format_by_suffix(stem)
    return bool(shards.parse_part(stem) or shards.spec_of(stem) or (format and format.framed))


def _holds_replies(file: FileInfo) -> bool:
    try:
        with storage.open_raw(file.uri) as stream:
            is_json = stream.read(1) == b"{"
            stream.seek(0)
            if not is_json:
                return next(read_records(stream), None) is not None
            lines = islice(iter(lambda: stream.readline(LONGEST_LINE_BYTES), b""), LINES_TO_CHECK)
            return all(
                keys & {LABEL, SCORE, ERROR} and keys <= {ID, LABEL, SCORE, ERROR, REASONS}
                for keys in (set(json.loads(line)) for line in lines)
            )
    except (DataError, ValueError, TypeError, storage.NotFound, storage.Denied):
        return False
