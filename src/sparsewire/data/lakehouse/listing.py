"""Listing: an input's files, which for a Delta or Iceberg table are those of one snapshot.

A table's file is read in place if it holds just what the table says. Any other is first copied,
here and with the library's help: it has deleted rows, or its columns have changed since.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sparsewire import storage
from sparsewire.batch.names import has_column
from sparsewire.common.threads import map_ahead
from sparsewire.data.lakehouse.delta import DeltaSnapshot, is_delta_table, open_delta_table
from sparsewire.data.lakehouse.iceberg import is_iceberg, open_snapshot
from sparsewire.data.lakehouse.snapshot import Partition, Snapshot, TableFile, explaining_library
from sparsewire.errors import DataError, NotFound
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.lakehouse import lakehouse_type
from sparsewire.formats.parquet.footer import Footer, explaining_damage
from sparsewire.formats.parquet.writer import write_parquet
from sparsewire.formats.registry import FORMATS, Format
from sparsewire.storage import FileInfo
from sparsewire.storage.files import REQUESTS_AT_ONCE
from sparsewire.storage.paths import natural_key
from sparsewire.storage.scratch import Scratch, explain_temporary_errors

# Stands for the files of a table that has none, so that its columns are still known.
NO_ROWS = "no-rows.parquet"


@dataclass(frozen=True)
class Listing:
    """
    Attributes
    ----------
    files : in row order. Until `fetch_files`, the ETag of a table's file is its `name_version`.
    origins : after `fetch_files`, the user's own file for each of `files`.
    scratch : holds the copies.
    emptied : the error, if no file was found where that may be no mistake.
    """

    files: Sequence[FileInfo]
    snapshots: Sequence[Snapshot] = ()
    origins: Sequence[FileInfo] = ()
    scratch: Scratch | None = None
    emptied: NotFound | None = None

    @property
    def format(self) -> Format | None:
        """That of a table's files. Those of other input tell it themselves."""
        return FORMATS["parquet"] if self.snapshots else None

    def find_snapshot(self, uri: str) -> Snapshot | None:
        return next((s for s in self.snapshots if uri in s.files or uri == s.root + NO_ROWS), None)

    def find_partition(self, uri: str) -> Partition:
        snapshot = self.find_snapshot(uri)
        if snapshot is None or uri not in snapshot.files:
            return dict.fromkeys(snapshot.partition_types if snapshot else ())
        return snapshot.files[uri].partition

    def find_partitions(self, named: Sequence[str]) -> tuple[dict[str, str], dict[str, Partition]]:
        """As `infer_partitions`, for fetched files. One that is no column counts if it is named."""
        columns = [name for snapshot in self.snapshots for name in snapshot.schema.names]
        types = self.name_partition_types()
        types = {n: kind for n, kind in types.items() if n in columns or has_column(n, named)}
        values = (self.find_partition(origin.uri) for origin in self.origins)
        return types, {
            file.uri: {name: each.get(name) for name in types}
            for file, each in zip(self.files, values, strict=True)
        }

    def name_partition_types(self) -> dict[str, str]:
        """As Arrow's aliases. A column of a type that has none is in the files, or their copies."""
        kinds = {n: kind for each in self.snapshots for n, kind in each.partition_types.items()}
        return {name: _find_alias(kind) or "string" for name, kind in kinds.items()}


def name_version(file: TableFile) -> str:
    return f"{file.size:x}-{file.deletes}"


def is_lakehouse_table(given: Any) -> bool:
    """Whether it names a table other than by a path."""
    return is_iceberg(given) or is_delta_table(given)


def list_data(given: Any, *, archived: bool = False) -> Listing:
    """The files that paths name, or those of a table. `archived` is as for `list_inputs`."""
    snapshots: dict[str, Snapshot] = {}

    def read_log(root: str) -> list[FileInfo]:
        if root not in snapshots:
            snapshots[root] = DeltaSnapshot(root)
        return _list_snapshot(snapshots[root])

    if is_lakehouse_table(given):
        snapshot: Snapshot = open_snapshot(given) if is_iceberg(given) else open_delta_table(given)
        return Listing(
            sorted(_list_snapshot(snapshot), key=lambda f: natural_key(f.uri)), [snapshot]
        )
    return Listing(
        storage.list_inputs(given, read_log, archived=archived), list(snapshots.values())
    )


def _list_snapshot(snapshot: Snapshot) -> list[FileInfo]:
    files = [FileInfo(uri, file.size, name_version(file)) for uri, file in snapshot.files.items()]
    return files or [FileInfo(snapshot.root + NO_ROWS, 1, "")]


def fetch_files(listing: Listing, columns: Sequence[str] | None = None) -> Listing:
    """Files that any reader of Parquet reads rightly, if it takes only these columns."""
    if not listing.snapshots:
        return listing

    def inspect(file: FileInfo) -> tuple[FileInfo, Snapshot | None]:
        snapshot = listing.find_snapshot(file.uri)
        if snapshot is None or file.uri not in snapshot.files:
            return file, snapshot
        if (found := storage.stat(file.uri)) is None:
            raise NotFound(
                f"{file.uri} is missing, but {snapshot.label} of {snapshot.name} names it. If the "
                "table was vacuumed just now, try again."
            )
        return found, None if _is_plain(snapshot, found, columns) else snapshot

    threads = REQUESTS_AT_ONCE if storage.is_remote(listing.files[0].uri) else 1
    inspected = list(map_ahead(inspect, listing.files, threads))
    scratch = Scratch() if any(snapshot for _, snapshot in inspected) else None
    files = [
        _copy_rows(snapshot, file, columns, f"{scratch.path}/{number}-{storage.basename(file.uri)}")
        if snapshot and scratch
        else file
        for number, (file, snapshot) in enumerate(inspected)
    ]
    return replace(listing, files=files, origins=[file for file, _ in inspected], scratch=scratch)


def _is_plain(snapshot: Snapshot, file: FileInfo, columns: Sequence[str] | None) -> bool:
    entry, stored = snapshot.files[file.uri], None
    if not entry.deletes:
        with suppress(DataError), explaining_damage(), storage.open_raw(file) as stream:
            stored = Footer(stream, file.size).schema
    if stored is None:  # the library reads other formats too, and reports damage
        return False
    wanted = _select_fields(snapshot.schema, columns)
    fields = [f for f in stored if columns is None or has_column(f.name, columns)]
    in_path = {f.name for f in wanted if f.name in entry.partition and _find_alias(f.type)}
    in_file = [f for f in wanted if f.name in stored.names or f.name not in in_path]
    if columns is not None:  # they are taken by name
        fields, in_file = (sorted(each, key=lambda f: f.name) for each in (fields, in_file))
    same = [(f.name, lakehouse_type(f.type, exact=True)) for f in fields] == [
        (f.name, lakehouse_type(f.type, exact=True)) for f in in_file
    ]
    return same and all(map(snapshot.is_same_column, fields))


def _select_fields(schema: Any, columns: Sequence[str] | None) -> list[Any]:
    """All, if none is among the columns, so that the error that follows can list them."""
    return [f for f in schema if columns is not None and has_column(f.name, columns)] or [*schema]


def _copy_rows(
    snapshot: Snapshot, file: FileInfo, columns: Sequence[str] | None, path: str
) -> FileInfo:
    schema = pa.schema(_select_fields(snapshot.schema, columns))

    def read() -> Any:
        with explaining_library("read a file of", file.uri):
            yield from snapshot.read(file.uri, schema) if file.uri in snapshot.files else ()

    with explain_temporary_errors():
        write_parquet(read(), schema, path)
    copy = storage.stat(path)
    assert copy
    return copy


def _find_alias(kind: Any) -> str | None:
    with suppress(ValueError):
        pa.type_for_alias(str(kind))
        return None if "binary" in str(kind) else str(kind)
    return None
