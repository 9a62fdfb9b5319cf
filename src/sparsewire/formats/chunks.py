"""Source, which describes a whole input, and the pieces that its files are cut into."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from sparsewire._native.records.frames import count_byte
from sparsewire.core.names import select_columns
from sparsewire.core.reading import Reading, check_width
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.table import Format
from sparsewire.storage import FileInfo

# Large enough that the cost of a batch in Python vanishes, small enough to keep several in flight.
PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Source:
    """An input, with all that is decided once for the whole of it.

    Attributes
    ----------
    files : in row order.
    format : that of every file.
    reading : the caller's options, with the index base and the width of libsvm filled in.
    feature_names : the matrix's columns, if the input names them.
    whole_labels : whether the labels of text, which has no types, are taken for integers.
    """

    files: Sequence[FileInfo]
    format: Format
    reading: Reading
    feature_names: tuple[str, ...] | None = None
    whole_labels: bool = False


class Piece(Protocol):
    """Consecutive rows of one file. Any thread may parse them, in any order."""

    def __call__(self, rows_before: int | None = None) -> Rows:
        """Parse. Text cannot number its records unless told how many came before."""

    def halves(self) -> Sequence[Piece]:
        """Two pieces of the same rows, or none if this is a single row."""


def salvage(piece: Piece, rows_before: int) -> Iterator[Rows | DataError]:
    """A piece's rows, with an error in place of each one that cannot be read."""
    pending = [piece]
    while pending:
        part = pending.pop()
        try:
            rows = part(rows_before)
        except DataError as error:
            if halves := part.halves():
                pending += reversed(halves)
            else:
                rows_before += 1
                yield error
        else:
            if len(rows):
                rows_before += len(rows)
                yield rows


@dataclass(frozen=True)
class Loaded:
    """A piece that has been parsed already."""

    rows: Rows

    def __call__(self, rows_before: int | None = None) -> Rows:
        return self.rows

    def halves(self) -> Sequence[Piece]:
        return ()


def fitted(rows: Rows, source: Source) -> Rows:
    """One file's matrix, with the columns of the whole input."""
    if source.feature_names is not None:
        rows = select_columns(rows, source.feature_names)
    elif rows.feature_names is not None:
        raise DataError(
            f"its columns have names, but those of {source.files[0].uri} have none, so they "
            "cannot be matched. Were two data sets mixed?"
        )
    check_width(rows.X.shape[1], source.reading.n_features)
    return rows


def loaded_pieces(rows: Rows) -> Iterator[Loaded]:
    """Slices of a matrix in memory, of about PIECE_BYTES each."""
    if isinstance(rows.X, np.ndarray):
        step = max(1, PIECE_BYTES // max(1, rows.X[:1].nbytes))
        starts = list(range(0, len(rows), step))
    else:
        entries = PIECE_BYTES // (rows.X.data.itemsize + rows.X.indices.itemsize)
        cost = rows.X.indptr[:-1] + np.arange(len(rows))
        starts = np.flatnonzero(np.diff(cost // entries, prepend=-1)).tolist()
    starts = starts or [0]
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        yield Loaded(rows[start:stop])


@dataclass(frozen=True)
class Records:
    """A piece of whole records or lines, and where it lies in its file."""

    data: Any
    decode: Callable[[Any], Rows]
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
        """An error within this piece, placed in the file."""
        cause = error.cause
        if self.line is not None and error.offset is not None:
            line = self.line + count_lines(self.data[: error.offset])
            cause = f"line {line:,}{', ' if cause.startswith('column ') else ': '}{cause}"
        before = rows_before if self.record is None else self.record
        return DataError(
            cause, self.uri, _add(before, error.record), _add(self.offset, error.offset)
        )

    def halves(self) -> Sequence[Piece]:
        try:
            ends = self.find_ends(self.data)
        except DataError as error:
            raise self.place(error) from None
        if len(ends) < 2:
            return ()
        count = len(ends) // 2
        middle = int(ends[count - 1])
        first = replace(self, data=self.data[:middle])
        second = replace(
            self,
            data=self.data[middle:],
            offset=_add(self.offset, middle),
            record=_add(self.record, count),
            line=None if self.line is None else self.line + count_lines(first.data),
        )
        return first, second


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def count_lines(text: Any) -> int:
    """The line ends in UTF-8 text: LF, or CR where that is all there is."""
    return count_byte(text, ord("\n")) or count_byte(text, ord("\r"))
