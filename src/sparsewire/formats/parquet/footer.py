"""A Parquet file's footer: its columns, and where its row groups lie."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any

import numpy as np

from sparsewire.core.table import with_gaps
from sparsewire.errors import DataError, SparsewireError
from sparsewire.formats.arrow import pa, pq
from sparsewire.formats.schema import read_pandas_metadata

TAIL_BYTES = 16 << 10  # holds most footers, so that one request fetches them
_PACKED = "Parquet compresses itself, and cannot be read in gzip. Unpack it."


@contextmanager
def explaining_damage() -> Iterator[None]:
    try:
        yield
    except SparsewireError:  # such as the store's own, which is an OSError too
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"this is not Parquet, or it is damaged: {error}") from None


class Footer:
    """Reading one takes nothing but the file's end.

    Attributes
    ----------
    schema : Arrow's. It has a field for each of `ranges`.
    index : the columns that are a DataFrame's index.
    ranges : name -> (start, step) of an index that pandas noted, and did not store.
    """

    def __init__(self, stream: IO[bytes], size: int) -> None:
        if not stream.seekable():
            raise DataError(_PACKED)
        tail = _read_tail(stream, size)
        # No list or text in the footer can be longer than the footer, whatever it claims.
        opened = pq.ParquetFile(
            pa.BufferReader(tail),
            thrift_string_size_limit=len(tail) + 1,
            thrift_container_size_limit=min(len(tail) + 1, 1_000_000),
        )
        self.metadata, self.schema = opened.metadata, opened.schema_arrow
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(opened.reader.column_paths):
            self._leaves.setdefault(path[0], []).append(leaf)
        index = read_pandas_metadata(self.schema)["index_columns"]
        self.ranges = dict(filter(None, map(self._as_range, index)))
        self.index = [*(name for name in index if isinstance(name, str)), *self.ranges]
        for name in self.ranges:
            self.schema = self.schema.append(pa.field(name, pa.int64()))

    def _as_range(self, noted: Any) -> tuple[str, tuple[int, int]] | None:
        match noted:
            case {"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}:
                small = step and max(map(abs, (start, stop, step))) < 2**62
                # Another tool may have dropped rows, and kept the note.
                whole = small and len(range(start, stop, step)) == self.metadata.num_rows
                if whole and name not in self._leaves:
                    return name, (start, step)
        return None

    def with_ranges(self, batch: Any, names: Sequence[str], first_row: int) -> Any:
        for name in self.ranges.keys() & names:
            start, step = self.ranges[name]
            rows = np.arange(first_row, first_row + len(batch))
            batch = batch.append_column(name, pa.array(start + step * rows))
        return batch

    def column_chunks(self, group: int, name: str) -> list[Any]:
        """A nested column has several."""
        row_group = self.metadata.row_group(group)
        return [row_group.column(leaf) for leaf in self._leaves.get(name, ())]

    def fixed_width(self, name: str) -> int:
        """The most bytes that one of the column's values takes, unless it is text."""
        return max([8, *(self.metadata.schema.column(at).length for at in self._leaves[name])])

    def is_repeated(self, name: str) -> bool:
        return any(
            self.metadata.schema.column(at).max_repetition_level for at in self._leaves[name]
        )

    def schema_with_gaps(self, names: Sequence[str]) -> Any:
        """The schema, in which those of these columns are noted whose nulls change their dtype."""

        def noted(field: Any) -> Any:
            exact = pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
            if not (exact and field.nullable and field.name in wanted):
                return field
            groups = range(self.metadata.num_row_groups)
            found = (c.statistics for at in groups for c in self.column_chunks(at, field.name))
            return with_gaps(field) if any(each and each.null_count for each in found) else field

        wanted = set(names)
        return pa.schema(map(noted, self.schema), self.schema.metadata)

    def group_starts(self, size: int) -> list[int]:
        """The byte that stands for each row group. They rise, however groups are stored."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        sizes = [
            sum(max(0, group.column(at).total_compressed_size) for at in range(group.num_columns))
            for group in groups
        ]
        return [min(start, size - 1) for start in accumulate(sizes, initial=0)][:-1]


def chunk_bytes(chunk: Any) -> tuple[int, int]:
    """Where a column chunk starts and stops."""
    start, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset or 0
    start = dictionary if 0 < dictionary < (start or dictionary + 1) else start
    return start, start + chunk.total_compressed_size


def _read_tail(stream: IO[bytes], size: int) -> bytes:
    stream.seek(start := max(0, size - TAIL_BYTES))
    tail = stream.read(size - start)
    more = int.from_bytes(tail[-8:-4], "little") + 8 - len(tail)
    if not tail.endswith(b"PAR1"):
        stream.seek(0)
        if stream.read(2) == b"\x1f\x8b":
            raise DataError(_PACKED)
    elif 0 < more <= start:
        stream.seek(start - more)
        return stream.read(more) + tail
    return tail
