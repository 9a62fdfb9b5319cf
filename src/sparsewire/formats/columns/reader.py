"""What the formats share whose files a library turns into Arrow columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsewire.batch.names import find_columns
from sparsewire.batch.rows import Rows, take_arrow
from sparsewire.batch.table import Table
from sparsewire.errors import DataError
from sparsewire.formats.arrow import as_objects
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.columns import matrix
from sparsewire.formats.columns.roles import Partition, build_table, find_used
from sparsewire.formats.columns.schema import infer_schema
from sparsewire.formats.columns.selection import chosen_columns, select_present
from sparsewire.formats.read_plan import Head, ReadPlan


def list_candidates(plan: ReadPlan, names: Sequence[str]) -> list[str]:
    """The columns that may become a table's features. Their nulls decide their dtypes."""
    if not plan.is_table:
        return []
    chosen = select_present(chosen_columns(plan.reading) or (), names)
    return [names[at] for at in find_columns(chosen, names)] or list(names)


def infer_from_heads(heads: Sequence[Head], plan: ReadPlan, *, typed: bool = True) -> ReadPlan:
    reading, first = plan.reading, heads[0]
    if not plan.is_table:
        names = matrix.find_matrix(plan, first)
        if reading.features_column is None:
            plan = replace(plan, feature_names=tuple(reading.columns or names))
    return infer_schema(plan, heads, typed=typed)


def find_needed(plan: ReadPlan, head: Head) -> tuple[list[str], list[str]]:
    """A file's names for the columns that make the matrix, and for all that are to be read."""
    names = head.schema.names
    numbers = [] if plan.is_table else matrix.find_matrix(plan, head)
    return numbers, list(dict.fromkeys([*numbers, *(names[at] for at in find_used(plan, names))]))


@dataclass(frozen=True)
class ColumnChunk:
    """Rows of a `pyarrow.Table`, under the file's own names."""

    columns: Any
    plan: ReadPlan
    uri: str
    record: int | None  # of its first row, if the file tells
    numbers: list[str]  # the columns that make the matrix
    partition: Partition

    def __call__(self, rows_before: int | None = None) -> Rows | Table:
        plan, names = self.plan, self.plan.feature_names
        try:
            table = self.read_sides()
            if plan.is_table:
                return table
            rows = matrix.build_rows(
                self.columns, self.numbers, table, plan.reading, self.partition
            )
            return replace(rows, feature_names=None if names is None else as_objects(names))
        except DataError as error:
            raise self.place(error, rows_before) from None

    def read_sides(self) -> Table:
        return build_table(self.plan, self.columns, self.partition)

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        if (first := rows_before if self.record is None else self.record) is None:
            return DataError(error.cause, self.uri)
        return error.within(self.uri, first)

    def count_records(self) -> int:
        return len(self.columns)

    def cut(self, start: int, stop: int) -> Chunk:
        columns = take_arrow(self.columns, slice(start, stop))
        record = None if self.record is None else self.record + start
        return replace(self, columns=columns, record=record)

    def select(self, records: Sequence[int]) -> Chunk:
        columns = take_arrow(self.columns, np.array(records, np.int64))
        return replace(self, columns=columns, record=0)
