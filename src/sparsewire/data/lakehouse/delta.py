"""A Delta Lake table's snapshot, from deltalake."""

from __future__ import annotations

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from sparsewire import storage
from sparsewire.data.lakehouse.snapshot import (
    Commit,
    Snapshot,
    TableFile,
    as_storage_uri,
    explaining_library,
    import_library,
    spell_value,
)
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa, pq
from sparsewire.formats.parquet.footer import INT96_UNIT

BATCH_ROWS = 8192
_STORED_NAME = b"delta.columnMapping.physicalName"


def find_storage_options(root: str, kms_key: str | None = None) -> dict[str, str]:
    """deltalake does not use boto3, so it is told what boto3 has found."""
    if not root.startswith("s3://"):
        return {}
    from sparsewire.storage import s3

    options = {"aws_region": s3.find_region(root)}
    if credentials := storage.aws.session().get_credentials():
        names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
        keys = zip(names, credentials.get_frozen_credentials(), strict=False)
        options |= {name: key for name, key in keys if key}
    endpoint = storage.aws.client("s3").meta.endpoint_url
    if not re.match(r"https://s3\.(\w+(-\w+)+\.)?amazonaws\.com\Z", endpoint):
        options |= {"aws_endpoint_url": endpoint, "aws_allow_http": "true"}
    if kms_key:
        options |= {"aws_server_side_encryption": "aws:kms", "aws_sse_kms_key_id": kms_key}
    return options


def is_delta_table(given: Any) -> bool:
    library = sys.modules.get("deltalake")
    return library is not None and isinstance(given, library.DeltaTable)


def open_delta_table(table: Any) -> DeltaSnapshot:
    """At the version that it has loaded."""
    root = table.table_uri
    root = as_storage_uri(unquote(root) if root.startswith("file:") else root)
    return DeltaSnapshot(storage.join(root, ""), table=table)


class DeltaSnapshot(Snapshot):
    def __init__(self, root: str, kms_key: str | None = None, table: Any = None) -> None:
        self._library = import_library("deltalake")
        self.name = self.root = root
        self._options = find_storage_options(root, kms_key)
        with explaining_library("read", root):
            self.table = table or self._library.DeltaTable(root or ".", None, self._options)
            metadata = self.table.metadata()
            self._schema = pa.schema(self.table.schema().to_arrow())
            self.files = self._list_files(self.table)
        self.id, self.version = metadata.id, self.table.version()
        self.label = f"Delta version {self.version}"
        self.is_mapped = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        self.schema = pa.schema(field.remove_metadata() for field in self._schema)
        self.column_ids = {field.name: self._as_stored(field).name for field in self._schema}
        self.partition_types = {n: self.schema.field(n).type for n in metadata.partition_columns}

    def _list_files(self, table: Any) -> dict[str, TableFile]:
        actions = pa.table(table.get_add_actions())
        wanted = {"path", "size_bytes", "num_records", "partition", "deletion_vector"}
        files = {}
        for add in actions.select([n for n in actions.column_names if n in wanted]).to_pylist():
            path, vector = unquote(add["path"]), add.get("deletion_vector")
            uri = as_storage_uri(path) if re.match(r"/|[a-z0-9]+:/", path) else self.root + path
            files[uri] = TableFile(
                add["size_bytes"],
                add.get("num_records"),
                {name: spell_value(value) for name, value in (add.get("partition") or {}).items()},
                hashlib.sha256(repr([*vector.values()]).encode()).hexdigest()[:16]
                if vector
                else "",
                add,
            )
        return files

    def _as_stored(self, field: Any) -> Any:
        """The field under the names that data files have for it, and for the fields inside it."""
        kind = field.type
        if pa.types.is_struct(kind):
            kind = pa.struct(map(self._as_stored, kind))
        elif pa.types.is_map(kind):
            kind = pa.map_(self._as_stored(kind.key_field), self._as_stored(kind.item_field))
        elif pa.types.is_list(kind):
            kind = pa.list_(self._as_stored(kind.value_field))
        stored = self.is_mapped and (field.metadata or {}).get(_STORED_NAME)
        return pa.field(stored.decode() if stored else field.name, kind, field.nullable)

    def is_same_column(self, stored: Any) -> bool:
        return bool(self.column_ids[stored.name] == stored.name)

    @cached_property
    def _kept_rows(self) -> dict[str, Any]:
        """For each file with a deletion vector, a mask. Any rows beyond its end are kept."""
        vectors = pa.table(self.table.deletion_vectors().read_all())
        root = unquote(self.table.table_uri)
        uris = (unquote(path) for path in vectors["filepath"].to_pylist())
        return {
            self.root + uri.removeprefix(root) if uri.startswith(root) else as_storage_uri(uri): (
                mask.values
            )
            for uri, mask in zip(uris, vectors["selection_vector"], strict=True)
        }

    def read(self, uri: str, schema: Any) -> Iterator[Any]:
        # deltalake's own stream is of the whole table, in no fixed order. Answers are kept by file.
        file, start = self.files[uri], 0
        mask = self._kept_rows[uri] if file.deletes else pa.array([], pa.bool_())
        with storage.open_raw(uri) as stream:
            opened = pq.ParquetFile(
                stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit=INT96_UNIT
            )
            present = set(opened.schema_arrow.names)
            names = [name for field in schema if (name := self.column_ids[field.name]) in present]
            if self.is_mapped and present.isdisjoint(self.column_ids.values()):
                raise DataError("its columns are mapped by id alone. Rewrite the table.", uri)
            for batch in opened.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
                columns = [self._take_column(field, batch, file) for field in schema]
                kept, start = mask[start : start + len(batch)], start + len(batch)
                kept = pa.concat_arrays([kept, pa.repeat(True, len(batch) - len(kept))])
                yield pa.Table.from_arrays(columns, schema=schema).filter(kept)

    def _take_column(self, field: Any, batch: Any, file: TableFile) -> Any:
        if field.name in self.partition_types:
            return pa.repeat(pa.scalar(file.entry["partition"][field.name], field.type), len(batch))
        stored = self._as_stored(self._schema.field(field.name))
        if stored.name not in batch.schema.names:  # it was added after the file was written
            return pa.nulls(len(batch), field.type)
        return batch[stored.name].cast(stored.type).view(field.type)

    def list_commits(self, since: int) -> list[Commit]:
        with explaining_library("read the history of", self.name):
            later = list(takewhile(lambda each: each["version"] > since, self.table.history()))
        return [
            Commit(each["version"] - 1, each["version"], each.get("operation") == "OPTIMIZE")
            for each in reversed(later)
            if not _only_appends(each)
        ]

    def list_files(self, version: int) -> dict[str, TableFile] | None:
        with explaining_library("read the history of", self.name):
            try:
                table = self._library.DeltaTable(self.root, version, self._options)
            except self._library.exceptions.DeltaError:
                return None
            return self._list_files(table)


def _only_appends(commit: dict[str, Any]) -> bool:
    """As the writers report it. A removal that this misses is one without an explanation."""
    told = commit.get("operationParameters") or {}
    return "Append" in (told.get("mode"), told.get("outputMode"))
