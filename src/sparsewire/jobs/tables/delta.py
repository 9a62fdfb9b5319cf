"""A Delta Lake table as a Target.

The latest record is named by a transaction identifier, which Delta keeps when its logs expire.
"""

from __future__ import annotations

import json
import time
from typing import Any

from sparsewire import storage
from sparsewire.data.lakehouse.delta import DeltaSnapshot, find_storage_options
from sparsewire.data.lakehouse.snapshot import explaining_library, import_library
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.arrow import pa
from sparsewire.jobs.tables.record import BACKFILL, name_record
from sparsewire.jobs.tables.target import Change, Part, Raced, Target, select_parts
from sparsewire.storage.table_logs import DELTA, OWN_LOG, find_log

APP_ID = "sparsewire"
_RUN_BITS = 32
# What a writer must apply to each row, which finished parts cannot do.
_RULES = ("delta.constraints.", "delta.generationExpression", "delta.invariants", "delta.identity.")


class DeltaTarget(Target):
    def __init__(self, root: str, kms_key: str | None) -> None:
        self._library = import_library("deltalake.transaction")
        self.root, self._kms_key = root, kms_key
        self.latest, self.parts, self._snapshot = None, {}, None
        if find_log(root) != DELTA:
            # VACUUM would delete the user's files. A first run that was killed leaves only parts.
            listed = storage.list_files(root)
            paths = {file.uri.removeprefix(root) for file in listed} - select_parts(listed, root)
            if others := [path for path in paths if not path.startswith((OWN_LOG, "_delta_log/"))]:
                raise storage.AlreadyExists(
                    f"{root} holds {min(others)}, and is no Delta table. Choose an empty folder."
                )
            return
        self._snapshot = snapshot = DeltaSnapshot(root, kms_key)
        self.schema, self.partition_by = snapshot.schema, list(snapshot.partition_types)
        self.parts = {
            uri.removeprefix(root): Part(file.rows, file.partition, file.size)
            for uri, file in snapshot.files.items()
        }
        with explaining_library("read", root):
            version = snapshot.table.transaction_version(APP_ID)
            described = (
                f"{snapshot.table.metadata().configuration}{snapshot.table.schema().to_json()}"
            )
        if version is not None:
            number, run = divmod(version, 1 << _RUN_BITS)
            self.latest = name_record(number, f"{run:08x}")
        if snapshot.is_mapped or any(rule in described for rule in _RULES):
            raise UsageError(
                f"{root} has column mapping, constraints or generated columns, which sparsewire "
                "cannot honour. Write to a table without them."
            )

    def commit(self, change: Change) -> None:
        library, runs, now = self._library, change.record.runs, int(time.time() * 1000)
        properties = library.CommitProperties(
            {APP_ID: change.provenance},
            max_commit_retries=0,
            app_transactions=[
                library.Transaction(APP_ID, len(runs) << _RUN_BITS | int(runs[-1], 16))
            ],
        )
        added = [
            library.AddAction(
                path, part.size, part.partition, now, True, json.dumps({"numRecords": part.rows})
            )
            for path, part in change.added.items()
        ]
        try:
            with explaining_library("write", self.root):
                self._write(change, added, properties, now)
        except DataError as error:
            if DeltaTarget(self.root, self._kms_key)._version != self._version:
                raise Raced from error
            raise

    @property
    def _version(self) -> int | None:
        return self._snapshot.version if self._snapshot else None

    def _write(self, change: Change, added: list[Any], properties: Any, now: int) -> None:
        library, partition_by = self._library, list(change.partition_by)
        if self._snapshot is None:
            library.create_table_with_add_actions(
                self.root,
                library.Schema.from_arrow(change.schema),
                added,
                partition_by=partition_by,
                storage_options=find_storage_options(self.root, self._kms_key),
                commit_properties=properties,
            )
            return
        table, schema = self._snapshot.table, self._snapshot.table.schema()
        if change.schema != self.schema:
            schema = library.Schema.from_arrow(change.schema)
            self._refuse_new_features(schema)
        if len(change.removed) == len(self.parts) and (self.parts or change.schema != self.schema):
            actions, mode = added, "overwrite"
        else:
            actions, mode = (
                [*added, *(self._remove(path, now) for path in change.removed)],
                "append",
            )
        table.create_write_transaction(
            actions, mode, schema, partition_by, commit_properties=properties
        )

    def _refuse_new_features(self, schema: Any) -> None:
        assert self._snapshot
        features = self._snapshot.table.protocol().reader_features or ()
        if '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in features:
            names = [f.name for f in pa.schema(schema.to_arrow()) if "timestamp" in str(f.type)]
            raise UsageError(
                f"{self.root} was made without times that have no zone, as in {names[0]!r}. Write "
                "to a new table, or add the table feature timestampNtz to this one."
            )

    def _remove(self, path: str, now: int) -> Any:
        assert self._snapshot
        part = self.parts[path]
        if self._snapshot.files[self.root + path].deletes:  # the library would not match it
            raise UsageError(
                f"rows have been deleted from {self.root}{path}, which is now to be replaced. "
                + BACKFILL
            )
        return self._library.RemoveAction(path, True, now, part.size, dict(part.partition or {}))
