"""Arrow batches as one Parquet file, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa, pq, without_views
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.columns.regrouping import regroup

# The writer holds a note on each column of each row group, so a wide table gets larger groups.
COLUMN_BYTES, MOST_GROUP_BYTES = 256 << 10, 32 << 20
MOST_CATEGORIES = 1 << 15  # every row group repeats them, so beyond this it lists only its own


def write_parquet(batches: Iterable[Any], schema: Any, path: str) -> int:
    """Write record batches or tables to a local file, and return the number of rows.

    Row groups are small, and are cut by content: the same rows give the same bytes, however they
    were batched. After an error, the caller must remove the file.
    """
    schema = without_views(schema)
    _refuse_unstorable(schema)
    size, rows = min(max(CHUNK_BYTES, COLUMN_BYTES * len(schema)), MOST_GROUP_BYTES), 0
    with pq.ParquetWriter(path, schema) as writer:
        for group in regroup(batches, schema, size):
            columns = [_drop_unused_categories(each.combine_chunks()) for each in group.columns]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))
            rows += len(group)
    return rows


def _drop_unused_categories(column: Any) -> Any:
    if not pa.types.is_dictionary(column.type) or len(column.dictionary) <= MOST_CATEGORIES:
        return column
    if column.type.ordered:
        return column
    return column.dictionary_decode().dictionary_encode()


def _refuse_unstorable(schema: Any) -> None:
    for field in schema:
        try:
            pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
        except pa.ArrowException:
            raise DataError(
                f"column {field.name!r} holds {field.type}, which Parquet cannot. Leave it out of "
                "the stream, or cast it to a number or to text."
            ) from None
