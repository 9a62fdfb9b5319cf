"""A Parquet file's footer: its columns, and where its row groups lie."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import IO, Any

import numpy as np

from sparsewire.batch.table import with_gaps
from sparsewire.errors import DataError, SparsewireError
from sparsewire.formats.arrow import has_no_nan, pa, pq
from sparsewire.formats.columns.schema import INT96, read_pandas_metadata
from sparsewire.formats.parquet.thrift import find_null_leaves

TAIL_BYTES = 16 << 10  # holds most footers, so that one request fetches them
# In nanoseconds, Arrow's default, dates after 2262 wrap around. 9999-12-31 is a common one.
INT96_UNIT = "us"


@contextmanager
def explaining_damage() -> Iterator[None]:
    try:
        yield
    except SparsewireError:  # such as the store's own, which is an OSError too
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"this is not Parquet, or it is damaged: {error}") from None


class Footer:
    """The footer of one file. Only the file's end is read.

    Attributes
    ----------
    schema : Arrow's. It has a field for each of `ranges`.
    index : the columns that are a DataFrame's index.
    ranges : name -> (start, step) of an index that pandas noted, and did not store.
    """

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._size = size
        self._tail = tail = _read_tail(stream, size)
        # No list or text in the footer can be longer than the footer, whatever it claims.
        opened = pq.ParquetFile(
            pa.BufferReader(tail),
            coerce_int96_timestamp_unit=INT96_UNIT,
            thrift_string_size_limit=len(tail) + 1,
            thrift_container_size_limit=min(len(tail) + 1, 1_000_000),
        )
        self.metadata, self.schema = opened.metadata, opened.schema_arrow
        self._columns = self.metadata.schema
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(opened.reader.column_paths):
            self._leaves.setdefault(path[0], []).append(leaf)
        for at, field in enumerate(self.schema):
            if field.type == pa.timestamp(INT96_UNIT) and self._is_int96(field.name):
                self.schema = self.schema.set(at, field.with_metadata({INT96: b"1"}))
        index = read_pandas_metadata(self.schema)["index_columns"]
        self.ranges = dict(filter(None, map(self._as_range, index)))
        self.index = [*(name for name in index if isinstance(name, str)), *self.ranges]
        for name in self.ranges:
            self.schema = self.schema.append(pa.field(name, pa.int64()))

    def _is_int96(self, name: str) -> bool:
        return any(self._columns.column(at).physical_type == "INT96" for at in self._leaves[name])

    def _as_range(self, noted: Any) -> tuple[str, tuple[int, int]] | None:
        match noted:
            case {"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}:
                small = step and max(map(abs, (start, stop, step))) < 2**62
                # Another tool may have dropped rows, and kept the note.
                whole = small and len(range(start, stop, step)) == self.metadata.num_rows
                if whole and name not in self._leaves:
                    return name, (start, step)
        return None

    def select_stored(self, names: Sequence[str]) -> list[str]:
        """Those that have bytes in the file, as a range or a partition has not."""
        return [name for name in names if name in self._leaves]

    def with_ranges(self, batch: Any, names: Sequence[str], first_row: int) -> Any:
        for name in self.ranges.keys() & names:
            start, step = self.ranges[name]
            rows = np.arange(first_row, first_row + len(batch))
            batch = batch.append_column(name, pa.array(start + step * rows))
        return batch

    def column_chunks(self, group: int, names: Sequence[str]) -> dict[str, list[Any]]:
        """Those of each column. A nested column has several."""
        # Asked for a damaged one directly, pyarrow aborts the process. A reader raises instead,
        # and looks at them all before its first read.
        with suppress(_Stop):
            trial = pq.ParquetFile(
                _UnreadableFile(self._size), metadata=self.metadata, buffer_size=1, pre_buffer=False
            )
            next(trial.iter_batches(1, [group], names, use_threads=False), None)
        row_group = self.metadata.row_group(group)
        found = {name: list(map(row_group.column, self._leaves[name])) for name in names}
        for name, chunks in found.items():
            kinds = [self._columns.column(leaf).physical_type for leaf in self._leaves[name]]
            if [chunk.physical_type for chunk in chunks] != kinds:
                raise DataError(f"column {name!r} is damaged: it has two types.")
        return found

    def leaf_paths(self, name: str) -> list[str]:
        return [self._columns.column(leaf).path for leaf in self._leaves[name]]

    def fixed_width(self, name: str) -> int:
        """The most bytes that one of the column's values takes, unless it is text."""
        return max([8, *(self._columns.column(at).length for at in self._leaves[name])])

    def is_repeated(self, name: str) -> bool:
        return any(self._columns.column(at).max_repetition_level for at in self._leaves[name])

    def schema_with_gaps(self, names: Sequence[str]) -> Any:
        """The schema, in which those of these columns are noted whose nulls change their dtype."""
        wanted = set(names) - self.ranges.keys()
        doubtful = {
            self._leaves[field.name][0]: field.name
            for field in self.schema
            if field.nullable and field.name in wanted and has_no_nan(field.type)
        }
        footer = self._tail[-8 - int.from_bytes(self._tail[-8:-4], "little") :]
        gaps = {doubtful[at] for at in find_null_leaves(footer, [*doubtful])} if doubtful else ()
        fields = (with_gaps(field) if field.name in gaps else field for field in self.schema)
        return pa.schema(fields, self.schema.metadata)

    def group_starts(self) -> list[int]:
        """The byte that stands for each row group, if each takes its share of the file in turn."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        *starts, total = accumulate((max(1, group.total_byte_size) for group in groups), initial=0)
        return [self._size * start // total for start in starts]


class _Stop(Exception):
    pass


class _UnreadableFile(io.RawIOBase):
    """A file that has a size, and stops whoever reads it."""

    def __init__(self, size: int) -> None:
        self._size = size

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._size

    def read(self, size: int = -1) -> bytes:
        raise _Stop


def chunk_bytes(chunk: Any) -> tuple[int, int]:
    """Where a column chunk starts and stops."""
    start, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset or 0
    start = dictionary if 0 < dictionary < (start or dictionary + 1) else start
    return start, start + chunk.total_compressed_size


def _read_tail(stream: IO[bytes], size: int) -> bytes:
    stream.seek(start := max(0, size - TAIL_BYTES))
    tail = stream.read(size - start)
    more = int.from_bytes(tail[-8:-4], "little") + 8 - len(tail)
    if tail.endswith(b"PAR1") and 0 < more <= start:
        stream.seek(start - more)
        return stream.read(more) + tail
    return tail
