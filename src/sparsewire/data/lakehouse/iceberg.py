"""An Iceberg table's snapshot, from pyiceberg."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from sparsewire import storage
from sparsewire.data.lakehouse.snapshot import (
    Commit,
    Partition,
    Snapshot,
    TableFile,
    as_storage_uri,
    explaining_library,
    import_library,
    spell_value,
)
from sparsewire.errors import NotFound, UsageError
from sparsewire.formats.arrow import pa

SCHEME = "iceberg://"
_FIELD_ID = b"PARQUET:field_id"

# A job stores only the URI of its output, and the catalog of a caller's Table may be in no config.
_catalogs: dict[str, Any] = {}


def is_iceberg(given: Any) -> bool:
    """Whether it is a URI with our scheme, or pyiceberg's own Table."""
    if isinstance(given, str):
        return given.startswith(SCHEME)
    library = sys.modules.get("pyiceberg.table")
    return library is not None and isinstance(given, library.Table)


def name_table(table: Any) -> str:
    return f"{SCHEME}{table.catalog.name}/{'.'.join(table.name())}"


def split_uri(uri: str) -> tuple[str, str]:
    """The catalog's name, and the table's."""
    catalog, _, name = uri.removeprefix(SCHEME).rstrip("/").partition("/")
    if not catalog or "." not in name.strip(".") or "/" in name:
        raise UsageError(f"{uri} must be written as {SCHEME}CATALOG/database.table")
    return catalog, name


def load_catalog(uri: str) -> Any:
    name = split_uri(uri)[0]
    with explaining_library("open the catalog of", uri):
        try:
            return import_library("pyiceberg.catalog").load_catalog(name)
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(
                f"pyiceberg cannot open a catalog named {name!r}: {error}. Describe it in "
                f"~/.pyiceberg.yaml or, for AWS Glue, set PYICEBERG_CATALOG__{name.upper()}__TYPE"
                "=glue."
            ) from None


def name_output(given: Any) -> str:
    """The URI of an output that `is_iceberg`."""
    if isinstance(given, str):
        split_uri(given)
        _catalogs.pop(uri := given.rstrip("/"), None)
    else:
        _catalogs[uri := name_table(given)] = given.catalog
    return uri


def find_output_catalog(uri: str) -> Any:
    return _catalogs.get(uri) or load_catalog(uri)


def load_table(catalog: Any, uri: str) -> Any:
    """None if the catalog has no such table."""
    errors = import_library("pyiceberg.exceptions")
    with explaining_library("read", uri):
        try:
            return catalog.load_table(split_uri(uri)[1])
        except (errors.NoSuchTableError, errors.NoSuchNamespaceError):
            return None


def open_snapshot(given: Any) -> IcebergSnapshot:
    """The latest one of a URI. A Table is read as it stands, as by its own `scan`."""
    if not isinstance(given, str):
        return IcebergSnapshot(given)
    if (table := load_table(load_catalog(given), given)) is None:
        raise NotFound(f"{given} does not exist. Check the names of the database and the table.")
    return IcebergSnapshot(table)


class IcebergSnapshot(Snapshot):
    def __init__(self, table: Any) -> None:
        self.table, self._metadata = table, table.metadata
        self._arrow = import_library("pyiceberg.io.pyarrow")
        self.name, self.id = name_table(table), str(self._metadata.table_uuid)
        self.root = storage.join(as_storage_uri(table.location()), "")
        self.version = self._metadata.current_snapshot_id
        self.label = f"Iceberg snapshot {self.version}"
        self._schema = schema = table.schema()
        self.column_ids = {field.name: str(field.field_id) for field in schema.fields}
        with explaining_library("read", self.name):
            self.schema = self._arrow.schema_to_pyarrow(schema, include_field_ids=False)
            # By id, since a field may have been renamed since a file was written.
            self._partitions = dict(map(self._describe_partition, table.spec().fields))
            self.partition_types = dict(self._partitions.values())
            self.files = self._list_files(self.version)

    def _describe_partition(self, field: Any) -> tuple[int, tuple[str, Any]]:
        """A plain one is named after its column. One such as day(ts) has a name of its own."""
        column = self._schema.find_column_name(field.source_id)
        if str(field.transform) == "identity" and column in self.schema.names:
            return field.field_id, (column, self.schema.field(column).type)
        kind = pa.date32() if str(field.transform) == "day" else pa.string()
        return field.field_id, (field.name, kind)

    def _list_files(self, version: int | None) -> dict[str, TableFile]:
        files, specs = {}, self._metadata.specs()
        for task in () if version is None else self.table.scan(snapshot_id=version).plan_files():
            deletes = repr(sorted(each.file_path for each in task.delete_files)).encode()
            files[as_storage_uri(task.file.file_path)] = TableFile(
                task.file.file_size_in_bytes,
                task.file.record_count,
                self.spell_partition(specs[task.file.spec_id], task.file.partition),
                hashlib.sha256(deletes).hexdigest()[:16] if task.delete_files else "",
                task,
            )
        return files

    def spell_partition(self, spec: Any, values: Any) -> Partition:
        partition: Partition = {}
        for at, field in enumerate(spec.fields):
            if field.field_id not in self._partitions:
                continue
            (name, kind), value = self._partitions[field.field_id], values[at]
            if value is not None and name in self.column_ids:
                value = pa.scalar(value, getattr(kind, "storage_type", kind)).as_py()
            elif value is not None:
                source = self._schema.find_type(field.source_id)
                value = field.transform.to_human_string(source, value)
            partition[name] = spell_value(value)
        return partition

    def is_same_column(self, stored: Any) -> bool:
        if len(self._metadata.schemas) == 1:
            return True
        # Names may have moved. They are not followed inside a column, nor in a file without ids.
        found = (stored.metadata or {}).get(_FIELD_ID, b"").decode()
        return found == self.column_ids[stored.name] and not pa.types.is_nested(stored.type)

    def read(self, uri: str, schema: Any) -> Iterator[Any]:
        everything = import_library("pyiceberg.expressions").AlwaysTrue()
        columns = self._schema.select(*schema.names)
        scan = self._arrow.ArrowScan(self._metadata, self.table.io, columns, everything)
        for batch in scan.to_record_batches([self.files[uri].entry]):
            yield pa.table(batch).cast(schema)

    def list_commits(self, since: int) -> list[Commit]:
        ancestors = import_library("pyiceberg.table.snapshots").ancestors_of
        line = [*ancestors(self.table.current_snapshot(), self._metadata)][::-1]
        ids = [each.snapshot_id for each in line]
        line = line[ids.index(since) if since in ids else 0 :]
        # pyiceberg overwrites with two snapshots in one transaction, which is one commit here.
        ends = [0, *(at for at in range(1, len(line)) if self._ends_transaction(line[at : at + 2]))]
        commits = []
        for start, stop in pairwise(ends):
            done = {
                each.summary and each.summary.operation.value for each in line[start + 1 : stop + 1]
            }
            if done != {"append"}:
                first, last = line[start].snapshot_id, line[stop].snapshot_id
                commits.append(Commit(first, last, done == {"replace"}))
        return commits

    def _ends_transaction(self, pair: list[Any]) -> bool:
        """Whether the table was stored after the first snapshot and before the next, if any."""
        stored = [entry.timestamp_ms for entry in self._metadata.metadata_log]
        times = [each.timestamp_ms for each in pair]
        if len(pair) == 1:
            return True
        if stored and min(stored) <= times[0]:
            return any(times[0] <= time < times[1] for time in stored)
        # The log no longer tells. Engines that state their name make one snapshot at a time.
        summary = pair[0].summary
        return bool(summary and (summary["engine-name"] or summary.operation.value == "append"))

    def list_files(self, version: int) -> dict[str, TableFile]:
        with explaining_library("read the history of", self.name):
            return self._list_files(version)
