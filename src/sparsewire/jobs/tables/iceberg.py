"""An Iceberg table as a Target.

The latest record is named by a property of the table, which outlasts its snapshots.
"""

from __future__ import annotations

from typing import Any

from sparsewire import storage
from sparsewire.common.threads import map_ahead
from sparsewire.data.lakehouse.iceberg import (
    IcebergSnapshot,
    find_output_catalog,
    load_table,
    split_uri,
)
from sparsewire.data.lakehouse.snapshot import as_storage_uri, explaining_library, import_library
from sparsewire.errors import UsageError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.lakehouse import lakehouse_type
from sparsewire.jobs.tables.target import Change, Part, Raced, Target
from sparsewire.worker.receipts import count_threads

RECORD_PROPERTY, PROVENANCE_PROPERTY = "sparsewire.record", "sparsewire"


class IcebergTarget(Target):
    data_folder = "data/"

    def __init__(self, uri: str) -> None:
        self._uri, self._catalog = uri, find_output_catalog(uri)
        self.latest, self.parts, self._files = None, {}, {}
        self._table = table = load_table(self._catalog, uri)
        if table is None:  # this only asks where it would lie
            self._location = self._begin(pa.schema([("id", pa.int64())])).table_metadata.location
        else:
            self._location, self.latest = table.location(), table.properties.get(RECORD_PROPERTY)
        self.root = storage.join(as_storage_uri(self._location), "")
        if table is not None:
            snapshot = IcebergSnapshot(table)
            self.schema, self.partition_by = snapshot.schema, list(snapshot.partition_types)
            self._files = {u.removeprefix(self.root): file for u, file in snapshot.files.items()}
            self.parts = {path: Part(f.rows, f.partition) for path, f in self._files.items()}

    def _begin(self, schema: Any) -> Any:
        """A transaction that commits only on top of the table as it was opened."""
        with explaining_library("write", self._uri):
            if self._table is not None:
                # pyiceberg would try again on top of a rival's commit, and so add rows twice.
                known = self._table.metadata
                once = known.properties | {"commit.retry.num-retries": "0"}
                self._table.metadata = known.model_copy(update={"properties": once})
                return self._table.transaction()
            name = split_uri(self._uri)[1]
            if not self._catalog.namespace_exists(database := name.rpartition(".")[0]):
                raise UsageError(
                    f"the catalog of {self._uri} has no database {database!r}. Create it first."
                )
            return self._catalog.create_table_transaction(name, schema)

    def commit(self, change: Change) -> None:
        errors = import_library("pyiceberg.exceptions")
        transaction = self._begin(change.schema)
        with explaining_library("write", self._uri):
            self._reshape(transaction, change)
            files = self._describe_parts(transaction.table_metadata, change)
            update = transaction.update_snapshot({PROVENANCE_PROPERTY: change.provenance})
            with update.overwrite() if change.removed else update.fast_append() as snapshot:
                for path in change.removed:
                    snapshot.delete_data_file(self._files[path].entry.file)
                for file in files:
                    snapshot.append_data_file(file)
            transaction.set_properties({RECORD_PROPERTY: change.record.name})
            try:
                transaction.commit_transaction()
                return
            except (errors.CommitFailedException, errors.TableAlreadyExistsError):
                pass
        raise Raced

    def _reshape(self, transaction: Any, change: Change) -> None:
        if self._table is not None and change.schema != self.schema:
            staying = [(f.name, lakehouse_type(f.type, exact=True)) for f in change.schema]
            with transaction.update_schema() as update:
                for field in self.schema:
                    if (field.name, lakehouse_type(field.type, exact=True)) not in staying:
                        update.delete_column((field.name,))
            with transaction.update_schema() as update:
                update.union_by_name(change.schema)
        if change.partition_by and not self.partition_by:
            with transaction.update_spec() as spec:
                for name in change.partition_by:
                    spec.add_identity(name)
        # The parts have no field ids, so readers find their columns by name.
        if transaction.table_metadata.name_mapping() is None:
            mapping = transaction.table_metadata.schema().name_mapping.model_dump_json()
            transaction.set_properties({"schema.name-mapping.default": mapping})

    def _describe_parts(self, metadata: Any, change: Change) -> list[Any]:
        arrow = import_library("pyiceberg.io.pyarrow")
        io = import_library("pyiceberg.io").load_file_io(self._catalog.properties, self._location)

        def describe(path: str) -> Any:
            uri = f"{self._location.rstrip('/')}/{path}"
            file = arrow.parquet_file_to_data_file(
                self._table.io if self._table else io, metadata, uri
            )
            expected = (change.added[path].partition or {}).values()
            # pyiceberg takes the partition from the file's statistics, which a table can turn off.
            if any((file.partition[at] is None) != (v is None) for at, v in enumerate(expected)):
                raise UsageError(
                    f"{self._uri} keeps no statistics of its partition columns. Turn them on, "
                    "with its property write.metadata.metrics.default."
                )
            return file

        return list(map_ahead(describe, change.added, count_threads(self.root)))
