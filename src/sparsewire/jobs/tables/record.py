"""The record of which input files a table answers. It lies with the table.

Each commit has a record of its own, which is written before it and never changed. The commit names
it, and so the record and the table change together or not at all.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any

import msgspec

from sparsewire import storage
from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.errors import StorageError
from sparsewire.storage import local
from sparsewire.storage.table_logs import OWN_LOG

BACKFILL = (
    "To score all of the input again, in place of its answers, give overwrite=True (--overwrite)."
)

_OF_RUN = re.compile(r"(\d+)-[0-9a-f]+/")

Values = tuple[str | None, ...]  # of the columns that the output is partitioned by


class Group(msgspec.Struct, frozen=True, omit_defaults=True):
    """Input files, and the parts that hold their answers and no others.

    It starts with one file. Groups join when the input or the output is compacted.

    Attributes
    ----------
    files : each one's version, by its URI.
    parts : paths below the table's folder.
    gone : those of `files` that a run has seen leave the input.
    stale : the parts hold only some of the answers.
    first_rows : that of each file that was scored, as `describe_row` gives it.
    """

    files: dict[str, str]
    parts: list[str]
    rows: int
    partition: Values = ()
    gone: list[str] = []
    stale: bool = False
    first_rows: dict[str, str] = {}


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The input: its folder, and for a Delta or Iceberg table the fields of its Snapshot."""

    root: str = ""
    id: str | None = None
    version: int | None = None
    column_ids: dict[str, str] = {}


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """
    Attributes
    ----------
    runs : the token of each run that has committed, in order.
    model : its digest.
    schema : that of a folder's Parquet parts, as Arrow's in Base64. Other tables keep their own.
    replaced : the files of a folder that are to be removed once this is committed.
    """

    runs: list[str] = []
    model: str = ""
    settings: dict[str, Any] = {}
    origin: Origin = Origin()
    groups: list[Group] = []
    schema: str | None = None
    replaced: list[str] = []

    @property
    def name(self) -> str | None:
        return name_record(len(self.runs), self.runs[-1]) if self.runs else None


def normalize_uri(uri: str) -> str:
    """One spelling, whatever the working folder. Links stay, as a mount may be one."""
    return uri if storage.is_remote(uri) else os.path.abspath(uri)


def name_record(number: int, run: str) -> str:
    return f"{number:06d}-{run}"


def find_run_folder(root: str, name: str | None) -> str:
    return f"{root}{OWN_LOG}{name}/"


def load_record(root: str, name: str | None) -> Record:
    if name is None:
        return Record()
    uri = f"{find_run_folder(root, name)}record"
    return read_stored(storage.read_bytes(uri), {1: Record}, f"the record {uri}", BACKFILL)


def save_record(root: str, record: Record, kms_key: str | None) -> None:
    uri = f"{find_run_folder(root, record.name)}record"
    storage.write_bytes(uri, dump_stored(record, 1), overwrite=True, kms_key=kms_key)


def remove_dead_runs(root: str, latest: Record) -> None:
    """Remove the folders of the runs before the latest, and of those that it has beaten."""
    inside = root + OWN_LOG

    def is_dead(path: str) -> bool:
        run = _OF_RUN.match(path)
        return bool(run and int(run[1]) <= len(latest.runs) and run[0] != f"{latest.name}/")

    with suppress(StorageError, FileNotFoundError):  # the next run tries again
        listed = storage.list_files(inside)
        storage.remove_many(file.uri for file in listed if is_dead(file.uri.removeprefix(inside)))
        for name in () if storage.is_remote(root) else os.listdir(inside):
            if is_dead(f"{name}/"):
                local.remove_abandoned_drafts(inside + name, None)
                remove_empty_folders(inside + name, inside)


def remove_empty_folders(folder: str, top: str) -> None:
    """A local folder and those above it, as far as they are empty and below `top`."""
    with suppress(OSError):
        while not storage.is_remote(top) and (folder := folder.rstrip("/")).startswith(top):
            os.rmdir(folder)
            folder = os.path.dirname(folder)
