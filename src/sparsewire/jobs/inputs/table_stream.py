"""A job's input as Tables, and their form as Parquet: a file for workers to read, or a request."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.batch.ids import id_bytes
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import ERRORS_KEY, KEPT_PREFIX, Table
from sparsewire.data.source.source import Source, open_source
from sparsewire.formats.arrow import pa, pq
from sparsewire.jobs.inputs.record_stream import InputStream, read_first_batch

# Apart from the user's names, since one column may have several roles.
ID_COLUMN, LABEL_COLUMN = "__id__", "__label__"
ROW_GROUP_BYTES = 2**19


@dataclass(frozen=True, kw_only=True)
class TableStream(InputStream):
    """Text, or columns that the model makes numbers of."""

    batches: Callable[[], Iterable[tuple[int, Table]]]  # each with the position of its file
    table: Table | None = None  # all the rows, if they are in memory

    def tables(self) -> Iterator[tuple[int, Table]]:
        row = 0
        for source, table in self.batches():
            if (ids := self.take_ids(row, len(table))) is not None:
                table = replace(table, ids=ids)
            row += len(table)
            yield source, table
        self.check_id_count(row)

    @cached_property
    def first(self) -> tuple[int, Table] | None:
        """The first batch, which is read once for all the checks."""
        return read_first_batch(self.tables(), self.source)

    def digest(self) -> hashlib._Hash:
        digest = super().digest()
        if self.table is not None:
            _write_parquet(_join_roles(self.table), _Digesting(digest))
        if self.ids is not None:
            digest.update(id_bytes(self.ids))
        return digest


class _Digesting(io.RawIOBase):
    def __init__(self, digest: hashlib._Hash) -> None:
        self._digest = digest

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._digest.update(data)
        return len(data)


def _join_roles(table: Table) -> Any:
    columns = table.features
    for name, values in ((ID_COLUMN, table.ids), (LABEL_COLUMN, table.labels)):
        if values is not None:
            absent = np.ma.getmaskarray(values)
            columns = columns.append_column(name, pa.array(np.asarray(values), mask=absent))
    for name in _kept_names(table):
        columns = columns.append_column(name, table.kept[name.removeprefix(KEPT_PREFIX)])
    return columns


def _kept_names(table: Table) -> list[str]:
    return [] if table.kept is None else [KEPT_PREFIX + name for name in table.kept.column_names]


def _write_parquet(columns: Any, out: Any) -> None:
    """In small row groups, since a file can be cut only between them."""
    rows = max(1, ROW_GROUP_BYTES * len(columns) // max(1, columns.nbytes))
    pq.write_table(columns, out, row_group_size=max(rows, 4 * columns.num_columns))


def store_table(table: Table, path: str, signature: Signature) -> Source:
    """Write a table, and open it so that a worker reads back the same one."""
    with storage.atomic_write(path) as out:
        _write_parquet(_join_roles(table), out)
    return open_source(
        path,
        "parquet",
        # The columns were chosen and typed when the table was made.
        signature=Signature("matrix" if signature.kind == "matrix" else "table"),
        columns=table.features.column_names,
        id_column=None if table.ids is None else ID_COLUMN,
        label_column=None if table.labels is None else LABEL_COLUMN,
        keep=_kept_names(table),
    )


def encode_request(table: Table) -> bytes:
    """A body with the features, ids and labels. It names the rows that the server must mark."""
    columns = _join_roles(replace(table, kept=None))
    if table.errors:
        notes = {**(columns.schema.metadata or {}), ERRORS_KEY: json.dumps(table.errors)}
        columns = columns.replace_schema_metadata(notes)
    pq.write_table(columns, out := io.BytesIO())
    return out.getvalue()
