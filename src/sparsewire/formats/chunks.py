"""What a format's reader is handed, and the chunks that it cuts a file into."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from sparsewire._native.records.frames import count_byte
from sparsewire.core.isolation import isolate
from sparsewire.core.names import select_columns
from sparsewire.core.reading import Reading, check_width
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError

# Large enough that the cost of a batch in Python vanishes, small enough to keep several in flight.
CHUNK_BYTES = 4 << 20


class File(NamedTuple):
    stream: IO[bytes]  # the content, from its start; seekable unless it is compressed
    uri: str  # for messages
    size: int  # as stored
    on_disk: Callable[[], AbstractContextManager[IO[bytes]]]  # the rest, where seeking is cheap


@dataclass(frozen=True)
class Schema:
    """What holds for every file of an input. It is plain data, and all that a reader may rely on.

    Attributes
    ----------
    first_uri : the file that the others must agree with, for messages.
    reading : the caller's options, with the index base and the width of libsvm filled in.
    feature_names : the matrix's columns, if the input names them.
    whole_labels : whether the labels of text, which has no types, are taken for integers.
    """

    first_uri: str
    reading: Reading
    feature_names: tuple[str, ...] | None = None
    whole_labels: bool = False


class Chunk(Protocol):
    """Consecutive records of one file, in memory. Any thread may parse them, in any order."""

    def __call__(self, rows_before: int | None = None) -> Rows:
        """Parse. Text cannot number its records unless told how many came before."""

    def count_records(self) -> int:
        """Blank lines count. It raises if the damage is not that of single records."""

    def cut(self, start: int, stop: int) -> Chunk: ...


def salvage(chunks: Iterable[Chunk]) -> Iterator[Rows | DataError]:
    """A file's rows, with an error in place of each one that cannot be read."""
    done = 0

    def parse(start: int, stop: int) -> Rows:
        return chunk.cut(start, stop)(done)

    for chunk in chunks:
        parts: Iterable[Rows | DataError]
        try:
            parts = [chunk(done)]
        except DataError as error:
            count = chunk.count_records()
            parts = (part for *_, part in isolate(parse, count)) if count > 1 else [error]
        for part in parts:
            if rows := 1 if isinstance(part, DataError) else len(part):
                done += rows
                yield part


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


def load_chunks(rows: Rows, schema: Schema) -> Iterator[Chunk]:
    return map(Loaded, slice_rows(fit_columns(rows, schema)))


def fit_columns(rows: Rows, schema: Schema) -> Rows:
    """One file's matrix, with the columns of the whole input."""
    if schema.feature_names is not None:
        rows = select_columns(rows, schema.feature_names)
    elif rows.feature_names is not None:
        raise DataError(
            f"its columns have names, but those of {schema.first_uri} have none, so they "
            "cannot be matched. Were two data sets mixed?"
        )
    check_width(rows.X.shape[1], schema.reading.n_features)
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
    decode: Callable[..., Rows]
    find_ends: Callable[[Any], Any]
    uri: str
    offset: int | None  # None in text that was transcoded
    record: int | None = None  # framed files know it
    line: int | None = None  # text knows this instead

    def __call__(self, rows_before: int | None = None) -> Rows:
        try:
            return self.decode(self.data)
        except DataError as error:
            raise self.place(error, rows_before) from None

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        """An error within this chunk, placed in the file."""
        cause = error.cause
        if self.line is not None and error.offset is not None:
            line = self.line + count_lines(self.data[: error.offset])
            cause = f"line {line:,}{', ' if cause.startswith('column ') else ': '}{cause}"
        before = rows_before if self.record is None else self.record
        return DataError(
            cause, self.uri, _add(before, error.record), _add(self.offset, error.offset)
        )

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


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def count_lines(text: Any) -> int:
    """The line ends in UTF-8 text: LF, or CR where that is all there is."""
    return count_byte(text, ord("\n")) or count_byte(text, ord("\r"))
