"""Batch: rows to score, and the records among them that could not be decoded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.predictions import Predictions, with_failures
from sparsewire.core.rows import Rows, take_arrow
from sparsewire.core.table import Table
from sparsewire.errors import DataError, ModelError


@dataclass(frozen=True)
class Batch:
    """Consecutive records, each of which gets an answer or an error in its own place.

    Attributes
    ----------
    rows : the records that could be decoded.
    ids : one for each record, decoded or not; masked where it could not be read.
    errors : record number -> why it is not among the rows. In order.
    find_offset : the byte at which a record starts, where that can be told.
    kept : the columns that go to the output, with a row for each record; or None.
    """

    rows: Rows | Table
    ids: NDArray[Any] | None = None
    errors: dict[int, str] = field(default_factory=dict)
    find_offset: Callable[[int], int] | None = None
    kept: Any = None

    @classmethod
    def of(cls, rows: Rows | Table) -> Batch:
        """Rows or a Table as they were read. A Table's bad rows are set aside."""
        if isinstance(rows, Table):
            return cls(rows.without_errors(), rows.ids, rows.errors, kept=rows.kept)
        return cls(rows, rows.ids, kept=rows.kept)

    def __len__(self) -> int:
        return len(self.rows) + len(self.errors)

    def align(self, slices: Iterable[Predictions]) -> Iterator[Predictions]:
        """The answers for the rows, slice by slice, with the bad records and the ids put back."""
        bad = np.fromiter(self.errors, np.int64)
        good = np.delete(np.arange(len(self)), bad)
        start = answered = 0
        for answers in slices:
            first, answered = answered, answered + len(answers)
            stop = int(good[answered]) if answered < len(good) else len(self)
            undecoded = bad[slice(*np.searchsorted(bad, [start, stop]))].tolist()
            errors = {record - start: self.errors[record] for record in undecoded}
            rejected = {int(good[first + row]) - start: why for row, why in answers.errors.items()}
            ids = None if self.ids is None else self.ids[start:stop]
            whole = with_failures(answers, errors, ids)
            kept = take_arrow(self.kept, slice(start, stop))
            whole = replace(whole, errors=dict(sorted((errors | rejected).items())))
            yield whole if kept is None else replace(whole, kept=kept)
            start = stop

    def locate(self, error: DataError) -> DataError:
        """An error about one of the rows, with its place among the records."""
        if error.record is None:
            return error
        record = record_number(error.record, self.errors)
        offset = self.find_offset(record) if self.find_offset else None
        return DataError(error.cause, None, record, offset)

    def check_count(self, answers: int) -> None:
        if answers != len(self):
            raise ModelError(
                f"there are {answers:,} answers for {len(self):,} rows. The model, and any "
                "input_fn and predict_fn, must give exactly one for each row, in order."
            )


def record_number(row: int, bad_records: Iterable[int]) -> int:
    """Which record a decoded row was. `bad_records` are in order."""
    for bad in bad_records:
        row += bad <= row
    return row
