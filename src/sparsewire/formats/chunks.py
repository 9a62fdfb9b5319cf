"""The chunks that a reader cuts a file into, and how the bad rows in one are found."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Protocol, cast

import numpy as np

from sparsewire._native.records.frames import count_byte
from sparsewire.batch.batch import Batch, counting_bad_rows, insert_bad_rows
from sparsewire.batch.bisection import isolate
from sparsewire.batch.names import select_columns
from sparsewire.batch.reading import check_width
from sparsewire.batch.rows import Rows, concat_arrow, null_rows
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import ReadPlan

# Large enough that the cost of a batch in Python vanishes, small enough to keep several in flight.
CHUNK_BYTES = 4 << 20
# Ends the cause of a row that would have given its column another type, had it come first.
MOVE_REMEDY = "move this row to the top of the first file, or use Parquet."


class WrongGuess(DataError):
    """A row disproves a type that the first rows gave. `row` counts from its chunk's first."""

    row = 0


class Chunk(Protocol):
    """Consecutive records of one file, in memory. Any thread may parse them, in any order."""

    def __call__(self, rows_before: int | None = None) -> Any:
        """Parse to a Batch. A bad row is either marked in it or raised, as suits the format.

        So call `read_batch`, which marks them all, or `read_strictly`, which raises the first.
        In text, an error has a row's number only if `rows_before` is given.
        """

    def count_records(self) -> int:
        """Blank lines count. Raises if the chunk is too damaged to be cut into records."""

    def cut(self, start: int, stop: int) -> Chunk: ...

    def select(self, records: Sequence[int]) -> Chunk:
        """Some of the records, in order, as if they were a file of their own."""

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        """An error within this chunk, placed in the file."""

    def read_sides(self) -> Batch | None:
        """The rows' ids and kept columns, where they can be read without the features."""


def read_strictly(chunk: Chunk, rows_before: int | None = None) -> Any:
    """A chunk's rows as a Batch, or else the error of a bad one, placed in the file."""
    batch = chunk(rows_before)
    if batch.errors:
        row = min(batch.errors)
        raise place_row(chunk, row, batch.errors[row], rows_before)
    return batch


def read_batch(
    chunk: Chunk, blank: Batch, rows_before: int | None = None, *, most_errors: int | None = None
) -> Batch:
    """A chunk's rows, with the bad ones marked in place.

    Damage that could shift rows raises, as do good records that disagree with each other. So does
    a row that disproves a guessed type, since the other rows' values are then in doubt too.

    Parameters
    ----------
    blank : a batch without rows, which gives the columns if no record can be read.
    rows_before : the file's rows before the chunk, if known. It only numbers what is raised.
    most_errors : for a caller that gives up at so many. The batch may then end with the last one.
    """
    batch = _mark_bad_rows(chunk, blank, rows_before, most_errors)
    for row, cause in batch.errors.items():
        if cause.endswith(MOVE_REMEDY):
            error = WrongGuess(*place_row(chunk, row, cause, rows_before).args)
            error.row = row
            raise error
    return batch


def _mark_bad_rows(
    chunk: Chunk, blank: Batch, rows_before: int | None, most_errors: int | None
) -> Batch:
    try:
        return cast(Batch, chunk(rows_before))
    except DataError as error:
        failure = error
    good: list[int] = []
    bad: list[int] = []
    errors: dict[int, str] = {}
    good_rows = 0
    for row, records, found in _isolate_records(chunk, failure, rows_before):
        if isinstance(found, DataError):
            errors[row] = found.cause
            bad += records
            if len(bad) == most_errors:
                break
        elif len(found):
            good += records
            good_rows += len(found)
    if not bad:
        raise failure
    try:
        # Parse the good rows again together, so that the bad ones do not affect their types.
        with counting_bad_rows(errors):
            batch: Batch = chunk.select(good)(0) if good else blank
    except DataError as error:
        if error.record is None:
            raise
        raise place_row(chunk, error.record, error.cause, rows_before) from None
    if len(batch) != good_rows:  # the records are read differently together, so rows would shift
        raise failure
    return insert_bad_rows(batch, errors, *_read_sides(chunk.select(bad), len(bad), batch.kept))


def _isolate_records(
    chunk: Chunk, failure: DataError, rows_before: int | None
) -> Iterator[tuple[int, range, Batch | DataError]]:
    """Runs of records that parse and single ones that do not, each after its first row's number."""

    def parse(start: int, stop: int) -> Any:
        return chunk.cut(start, stop)(_add_if_known(rows_before, row))

    row, count = 0, chunk.count_records()
    if not count:
        raise failure
    for start, stop, found in isolate(parse, count):
        yield row, range(start, stop), found
        row += 1 if isinstance(found, DataError) else len(found)


def _read_sides(bad: Chunk, count: int, like: Any) -> tuple[list[Any], Any]:
    """The ids and kept cells of `count` bad records. `like` has the kept columns, if any."""

    def read(start: int, stop: int) -> Batch | None:
        sides = bad.cut(start, stop).read_sides()
        if sides is not None and len(sides) != stop - start:
            raise DataError("a record is not one row.")
        return sides

    ids: list[Any] = []
    kept = []
    # Broken lines, once joined, may split differently. Their ids and cells are then unknown.
    parts = isolate(read, count) if bad.count_records() == count else [(0, count, None)]
    for start, stop, found in parts:
        sides, size = None if isinstance(found, DataError) else found, stop - start
        ids += [None] * size if sides is None or sides.ids is None else sides.ids.tolist()
        if like is not None:
            kept.append(
                null_rows(like, size) if sides is None or sides.kept is None else sides.kept
            )
    return ids, concat_arrow(kept or [None])


def place_row(chunk: Chunk, row: int, cause: str, rows_before: int | None) -> DataError:
    """An error about one of a chunk's rows, with its line, record and byte in the file."""
    parts: Iterable[tuple[int, range, Batch | DataError]]
    try:
        parts = [(0, range(chunk.count_records()), chunk(rows_before))]
    except DataError as error:
        parts = _isolate_records(chunk, error, rows_before)
    for first, records, found in parts:
        if isinstance(found, DataError):
            if first == row:
                return found
        elif row < first + len(found):
            record = _find_record(chunk, records, len(found), row - first)
            within = DataError(cause, None, 0, 0 if isinstance(chunk, Records) else None)
            return chunk.cut(record, record + 1).place(within, _add_if_known(rows_before, row))
    raise IndexError(f"the chunk has no row {row}")


def _find_record(chunk: Chunk, records: range, rows: int, row: int) -> int:
    """Which of these records a row of theirs came from. Blank lines are records but not rows."""
    if len(records) == rows:
        return records[row]
    return records[bisect(records, row, key=lambda at: len(chunk.cut(records.start, at + 1)()))]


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

    def select(self, records: Sequence[int]) -> Chunk:
        return Loaded(self.rows[np.array(records, np.int64)])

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
    decode: Callable[..., Batch]
    find_ends: Callable[[Any], Any]
    uri: str | None  # None for a request's body
    offset: int | None  # None in text that was transcoded
    record: int | None = None  # framed files know it
    line: int | None = None  # text knows this instead
    decode_sides: Callable[[Any], Batch] | None = None

    def __call__(self, rows_before: int | None = None) -> Batch:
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

    def read_sides(self) -> Batch | None:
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

    def select(self, records: Sequence[int]) -> Chunk:
        starts, view = self._starts, memoryview(self.data)
        data = b"".join(view[starts[at] : starts[at + 1]] for at in records)
        return replace(self, data=data, offset=None, record=None, line=None)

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


def read_ids(find_id: Callable[[bytes], Any], find_ends: Callable[[Any], Any], data: Any) -> Rows:
    """The `decode_sides` of a format whose records each hold an id, or None in its place."""
    ids = [find_id(bytes(data[start:stop])) for start, stop in pairwise([0, *find_ends(data)])]
    return Rows(np.empty((len(ids), 0)), np.array(ids, object))


def on_line(line: int, cause: str) -> str:
    return f"line {line:,}{', ' if cause.startswith('column ') else ': '}{cause}"


def _add_if_known(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def count_lines(text: Any) -> int:
    """The line ends in UTF-8 text: LF, or CR where that is all there is."""
    return count_byte(text, ord("\n")) or count_byte(text, ord("\r"))
