"""What a format's reader is handed, and the chunks that it cuts a file into.

A row's "sides" are what lies beside its features: its id, its label and its kept columns.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from sparsewire._native.records.frames import count_byte
from sparsewire.core.isolation import isolate
from sparsewire.core.names import select_columns
from sparsewire.core.reading import Reading, check_width
from sparsewire.core.rows import Rows
from sparsewire.core.table import Table
from sparsewire.core.takes import ColumnType, Takes
from sparsewire.errors import DataError

# Large enough that the cost of a batch in Python vanishes, small enough to keep several in flight.
CHUNK_BYTES = 4 << 20


class Span(NamedTuple):
    """Bytes [start, stop) of a file. It stands for the lines or row groups that start in them."""

    start: int
    stop: int


@dataclass
class Extent:
    """Where the reading of a span really began and ended. Those of a file's spans must tile it."""

    start: int = 0
    stop: int = 0


@dataclass(frozen=True)
class File:
    stream: IO[bytes]  # the content, from its start; seekable unless it is compressed
    uri: str  # for messages
    size: int  # as stored
    on_disk: Callable[[], AbstractContextManager[IO[bytes]]]  # the rest, where seeking is cheap
    partition: Mapping[str, str | None] = field(default_factory=dict)  # the values in its path
    span: Span | None = None  # the part to read, if not all
    extent: Extent = field(default_factory=Extent)  # for the reader of a span to fill in


class Head(NamedTuple):
    """What one file's footer or first rows show."""

    uri: str
    schema: Any  # Arrow's, with `with_gaps` on the fields that have nulls
    spare: tuple[str, ...] = ()  # columns that are no features unless named, such as an index


class TableSchema(NamedTuple):
    """An Arrow schema for each role that the input has. A matrix has none for its features."""

    features: Any = None
    id: Any = None
    label: Any = None
    kept: Any = None
    stored: Any = None  # of what to read, for files that do not list their columns


@dataclass(frozen=True)
class ReadPlan:
    """What holds for every file of an input. It is plain data, and all that a reader may rely on.

    Attributes
    ----------
    first_uri : the file that the others must agree with, for messages.
    reading : the caller's options, with the index base and the width of libsvm filled in.
    feature_names : the matrix's columns, if the input names them.
    whole_labels : whether the labels of text, which has no types, are taken for integers.
    n_labels : how many labels multi-label libsvm has, or 0 if that is not known.
    proven_base : whether libsvm's index base came from the files, so that none may state another.
    takes : what the model takes, if the rows are for one. Bad labels then cost no row.
    partitions : the columns whose values are in the files' paths.
    schema : the types of the columns, for formats that are read through Arrow.
    """

    first_uri: str
    reading: Reading
    feature_names: tuple[str, ...] | None = None
    whole_labels: bool = False
    takes: Takes | None = None
    partitions: dict[str, ColumnType] = field(default_factory=dict)
    schema: TableSchema = field(default_factory=TableSchema)
    n_labels: int | None = None
    proven_base: bool = False

    @property
    def is_table(self) -> bool:
        """Whether chunks parse to a Table, rather than to Rows."""
        return self.takes is not None and self.takes.kind != "matrix"


class BadRow(DataError):
    """A row of a matrix that cannot be read. `sides` is a Table of its id and kept columns."""

    sides: Table


class Chunk(Protocol):
    """Consecutive records of one file, in memory. Any thread may parse them, in any order."""

    def __call__(self, rows_before: int | None = None) -> Any:
        """Parse, to Rows or a Table. Text cannot number its records unless told of earlier ones."""

    def count_records(self) -> int:
        """Blank lines count. It raises if the damage is not that of single records."""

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
                done = _add(done, 1)
                yield _with_sides(part, chunk.cut(start, stop))
            elif len(part):
                done = _add(done, len(part))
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
    return chunk.cut(record, record + 1).place(error, _add(rows_before, row))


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
            cause, self.uri, _add(before, error.record), _add(self.offset, error.offset)
        )

    def read_sides(self) -> Table | None:
        return self.decode_sides(self.data) if self.decode_sides else None

    def count_records(self) -> int:
        return len(self._starts) - 1

    def cut(self, start: int, stop: int) -> Chunk:
        return replace(
            self,
            data=self.data[self._starts[start] : self._starts[stop]],
            offset=_add(self.offset, self._starts[start]),
            record=_add(self.record, start),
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


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def count_lines(text: Any) -> int:
    """The line ends in UTF-8 text: LF, or CR where that is all there is."""
    return count_byte(text, ord("\n")) or count_byte(text, ord("\r"))
