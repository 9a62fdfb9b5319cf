"""Snapshot: one version of a Delta or Iceberg table, in the same terms for both."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from sparsewire import storage
from sparsewire.errors import DataError, SparsewireError, UsageError

Partition = dict[str, str | None]

_PACKAGES = {"deltalake": "deltalake", "pyiceberg": "'pyiceberg[glue,pyarrow,pyiceberg-core]'"}


class TableFile(NamedTuple):
    """A data file. It never changes, but the table may mark more of its rows as deleted."""

    size: int
    rows: int | None  # as stored, with the deleted ones
    partition: Partition
    deletes: str = ""  # identifies its deleted rows, if it has any
    entry: Any = None  # the library's own description


class Commit(NamedTuple):
    """One that may have removed files. A compaction puts the same rows in other files."""

    before: int
    after: int
    is_compaction: bool


class Snapshot(Protocol):
    """
    Attributes
    ----------
    name : the table as the user knows it.
    label : the version in the format's own words.
    root : the table's folder, with its slash.
    id : tells it from an earlier table of the same name.
    schema : Arrow's.
    column_ids : by name. A column that is dropped and added again gets another.
    partition_types : the Arrow type of each partition column.
    files : by URI.
    """

    name: str
    label: str
    root: str
    id: str
    version: int | None
    schema: Any
    column_ids: Mapping[str, str]
    partition_types: Mapping[str, Any]
    files: Mapping[str, TableFile]

    def is_same_column(self, stored: Any) -> bool:
        """Whether this field of a data file is the table's column of that name."""

    def read(self, uri: str, schema: Any) -> Iterator[Any]:
        """The rows of one file that count, as batches with these of the table's columns."""

    def list_commits(self, since: int) -> list[Commit]:
        """Those after a version, oldest first, as far as the table remembers. No plain appends."""

    def list_files(self, version: int) -> Mapping[str, TableFile] | None:
        """Those of an earlier version, or None if it has expired."""


def import_library(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        raise UsageError(
            f"this table needs {library} ({error}). Run: pip install {_PACKAGES[library]}"
        ) from None


@contextmanager
def explaining_library(action: str, name: str) -> Iterator[None]:
    """The libraries and their catalogs raise errors of every class."""
    try:
        yield
    except SparsewireError:
        raise
    except Exception as error:
        cause = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip() or type(error).__name__
        raise DataError(f"cannot {action} this table: {cause}", name) from error


def as_storage_uri(location: str) -> str:
    """A location in a table's metadata, which may be spelled as Hadoop does."""
    return storage.as_uri(re.sub(r"^file:/+", "/", re.sub(r"^s3[an]://", "s3://", location)))


def spell_value(value: Any) -> str | None:
    """A partition's value as Hive's folders and Delta's log have it."""
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)
