"""Target: a table of answers as it was when it was opened, and the one way to change it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from sparsewire.jobs.tables.record import Record
from sparsewire.storage.paths import FileInfo, basename, parent, strip_partitions

_UNSAFE = re.compile(r"[^A-Za-z0-9._-]|-(?=of-)")  # -00001-of-00008 would promise seven more files
_PART = re.compile(r"part-[\w.-]*\.[a-f][0-9a-f]{7}-\d{5,}\.(?:parquet|csv|jsonl)")
_INNER_LOG = re.compile(r"(.+/)(?:_delta_log|_sparsewire)/", re.S)


class Part(NamedTuple):
    """A file of the table. A folder does not tell the facts that are None."""

    rows: int | None = None
    partition: Mapping[str, str | None] | None = None
    size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Change:
    """One commit. Its record is saved, and its new parts are in their `find_place`."""

    record: Record
    added: Mapping[str, Part]
    removed: Sequence[str]
    schema: Any  # of the rows, with the columns that they are partitioned by
    partition_by: Sequence[str]
    provenance: str  # JSON


class Raced(Exception):
    """The table has changed since it was opened, so nothing was committed."""


class Target(Protocol):
    """
    Attributes
    ----------
    root : its folder, with the slash.
    latest : the name of the record of its latest commit, if a run has made one.
    parts : by their paths below `root`.
    schema : Arrow's, if it exists and has one of its own.
    partition_by : its partition columns, if it exists and states them.
    data_folder : where below `root` new parts go.
    """

    root: str
    latest: str | None
    parts: Mapping[str, Part]
    schema: Any = None
    partition_by: Sequence[str] | None = None
    data_folder: str = ""

    def select_current(self, record: Record) -> Mapping[str, Part]:
        """The parts that it holds as of its latest commit."""
        return self.parts

    def find_place(self, path: str, record: Record) -> str:
        """Where a new part waits for its commit, unseen by readers."""
        return self.root + path

    def commit(self, change: Change) -> None:
        """All of the change, or else raise `Raced`."""

    def settle(self) -> None:
        """Do whatever the latest commit has left undone. It may be repeated."""
        return None


def name_part(source: str, run: str, number: int, suffix: str) -> str:
    """After the path of its input file, so that the parts sort as those files do."""
    stem = re.sub(r"\.[^./]*\Z", "", source).replace("/", ".")
    return f"part-{_UNSAFE.sub('_', stem)[-180:]}.{run}-{number:05d}{suffix}"


def is_part(path: str) -> bool:
    return bool(_PART.fullmatch(basename(path)))


def select_parts(listed: Sequence[FileInfo], root: str) -> set[str]:
    """The paths of the parts that may be this table's: not those of a copy, or another table."""
    paths = [file.uri.removeprefix(root) for file in listed]
    inner = tuple({found[1] for path in paths if (found := _INNER_LOG.match(path))})
    own = (path for path in paths if is_part(path) and not path.startswith(inner))
    return {path for path in own if not strip_partitions(parent(path))}
