"""The chunks that a reader cuts a file into, and how the bad rows in one are found.

A row's "sides" are what lies beside its features: its id, its label and its kept columns.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from sparsewire._native.records.frames import count_byte
from sparsewire.core.isolation import isolate
from sparsewire.core.names import select_columns
from sparsewire.core.reading import check_width
from sparsewire.core.rows import Rows
from sparsewire.core.table import Table
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import ReadPlan

# Large enough that the cost of a batch in Python vanishes, small enough to keep several in flight.
CHUNK_BYTES = 4 << 20


class BadRow(DataError):
    """A row of a matrix that cannot be read. `sides` is a Table of its id and kept columns."""

    sides: Table


class Chunk(Protocol):
    """Consecutive records of one file, in memory. Any thread may parse them, in any order."""

    def __call__(self, rows_before: int | None = None) -> Any:
        """Parse, to Rows or a Table. In text, an error has a row's number only by `rows_before`."""

    def count_records(self) -> int:
        """Blank lines count. Raises if the chunk is too damaged to be cut into records."""

    def cut(self, start: int, stop: int) -> Chunk: ...

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        """An error within this chunk, placed in the file."""

    def read_sides(self) -> Table | None:
        """The ids and kept columns of a matrix, where they can be read without its numbers."""


def salvage(chunks: Iterable[Chunk], done: int | None = 0) -> Iterator[Any]:
    """A file's rows. A Table holds its errors; in a matrix, one stands in each bad row's place.

    `done` is the number of rows before the first chunk, if that is known.
    """

    def parse(start: int, stop: int) -> Any:
        return chunk.cut(start, stop)(done)

    for chunk in chunks:
        parts: Iterable[tuple[int, int, Any]]
        try:
            parts = [(0, 0, chunk(done))]
        except DataError as error:
            count = chunk.count_records()
            parts = isolate(parse, count) if count > 1 else [(0, count, error)]
        for start, stop, part in parts:
            if isinstance(part, DataError):
                done = _add_if_known(done, 1)
                yield _with_sides(part, chunk.cut(start, stop))
            elif len(part):
                done = _add_if_known(done, len(part))
                yield part


def _with_sides(error: DataError, record: Chunk) -> DataError:
    with suppress(DataError):
        if (sides := record.read_sides()) is not None and len(sides) == 1:
            bad = BadRow(error.cause, error.source, error.record, error.offset)
            bad.sides = replace(sides, errors={0: error.cause})
            return bad
    return error


def place_row(chunk: Chunk, row: int, cause: str, rows_before: int | None) -> DataError:
    """An error about one of the rows that a chunk parsed to, placed in the file."""
    record = row
    if (count := chunk.count_records()) != count_rows([chunk]):  # blank lines are no rows
        record = bisect(range(count), row, key=lambda at: count_rows([chunk.cut(0, at + 1)]))
    error = DataError(cause, None, 0, 0 if isinstance(chunk, Records) else None)
    return chunk.cut(record, record + 1).place(error, _add_if_known(rows_before, row))


def count_rows(chunks: Iterable[Chunk]) -> int:
    return sum(1 if isinstance(part, DataError) else len(part) for part in salvage(chunks))


@dataclass(frozen=True)
class Loaded:
    """A chunk that has been parsed already."""

    rows: Rows

    def __call__(self, rows_before: int | None = None) -> Rows:
        return self.rows

    def count_records(self) -> int:
        return len(self.rows)

    def cut(self, start: int, stop: int) -> Chunk:
        return Loaded(self.rows[start:stop])

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        return error.within(records=rows_before or 0)

    def read_sides(self) -> None:
        return None


def load_chunks(rows: Rows, plan: ReadPlan) -> Iterator[Chunk]:
    return map(Loaded, slice_rows(fit_columns(rows, plan)))


def fit_columns(rows: Rows, plan: ReadPlan) -> Rows:
    """One file's matrix, with the columns of the whole input."""
    if plan.feature_names is not None:
        rows = select_columns(rows, plan.feature_names)
    elif rows.feature_names is not None:
        raise DataError(
            f"its columns have names, but those of {plan.first_uri} have none, so they "
            "cannot be matched. Were two data sets mixed?"
        )
    check_width(rows.X.shape[1], plan.reading.n_features)
    return rows


def slice_rows(rows: Rows) -> Iterator[Rows]:
    """Slices of a matrix in memory, of about CHUNK_BYTES each."""
    if isinstance(rows.X, np.ndarray):
        step = max(1, CHUNK_BYTES // max(1, rows.X[:1].nbytes))
        starts = list(range(0, len(rows), step))
    else:
        entries = CHUNK_BYTES // (rows.X.data.itemsize + rows.X.indices.itemsize)
        cost = rows.X.indptr[:-1] + np.arange(len(rows))
        starts = np.flatnonzero(np.diff(cost // entries, prepend=-1)).tolist()
    return (rows[start:stop] for start, stop in pairwise([*(starts or [0]), len(rows)]))


@dataclass(frozen=True)
class Records:
    """A chunk of whole records or lines, and where it lies in its file."""

    data: Any
    decode: Callable[..., Rows | Table]
    find_ends: Callable[[Any], Any]
    uri: str
    offset: int | None  # None in text that was transcoded
    record: int | None = None  # framed files know it
    line: int | None = None  # text knows this instead
    decode_sides: Callable[[Any], Table] | None = None

    def __call__(self, rows_before: int | None = None) -> Rows | Table:
        try:
            return self.decode(self.data)
        except DataError as error:
            raise self.place(error, rows_before) from None

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        cause = error.cause
        if self.line is not None and error.offset is not None:
            cause = on_line(self.line + count_lines(self.data[: error.offset]), cause)
        before = rows_before if self.record is None else self.record
        return DataError(
            cause,
            self.uri,
            _add_if_known(before, error.record),
            _add_if_known(self.offset, error.offset),
        )

    def read_sides(self) -> Table | None:
        return self.decode_sides(self.data) if self.decode_sides else None

    def count_records(self) -> int:
        return len(self._starts) - 1

    def cut(self, start: int, stop: int) -> Chunk:
        return replace(
            self,
            data=self.data[self._starts[start] : self._starts[stop]],
            offset=_add_if_known(self.offset, self._starts[start]),
            record=_add_if_known(self.record, start),
            line=None if self.line is None else self._lines[start],
        )

    @cached_property
    def _starts(self) -> list[int]:
        try:
            return [0, *map(int, self.find_ends(self.data))]
        except DataError as error:
            raise self.place(error) from None

    @cached_property
    def _lines(self) -> list[int]:
        counts = (count_lines(self.data[start:stop]) for start, stop in pairwise(self._starts))
        return list(accumulate(counts, initial=self.line))


def on_line(line: int, cause: str) -> str:
    return f"line {line:,}{', ' if cause.startswith('column ') else ': '}{cause}"


def _add_if_known(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def count_lines(text: Any) -> int:
    """The line ends in UTF-8 text: LF, or CR where that is all there is."""
    return count_byte(text, ord("\n")) or count_byte(text, ord("\r"))
