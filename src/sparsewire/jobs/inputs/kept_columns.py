"""Kept columns that no worker sees: the client stores them, and joins them to the answers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from sparsewire import storage
from sparsewire.formats.arrow import pa


def write_kept(tables: Iterable[Any], uri: str, kms_key: str | None) -> None:
    """Store the kept columns for the client itself, which joins them to the answers."""
    with storage.atomic_write(uri, kms_key=kms_key) as out:
        writer = None
        for table in tables:
            writer = writer or pa.ipc.new_stream(out, table.schema)
            writer.write_table(table, max_chunksize=2**16)
        if writer is not None:
            writer.close()


class KeptReader:
    """The stored kept columns, so many rows at a time."""

    def __init__(self, stream: Any) -> None:
        self._reader = pa.ipc.open_stream(stream)
        self._held = self._reader.schema.empty_table()

    def take(self, rows: int) -> Any:
        parts: Sequence[Any] = [self._held]
        while sum(map(len, parts)) < rows:
            parts = [*parts, pa.Table.from_batches([self._reader.read_next_batch()])]
        joined = pa.concat_tables(parts)
        self._held = joined.slice(rows)
        return joined.slice(0, rows)
