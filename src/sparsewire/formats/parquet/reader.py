"""Parquet files: any columns for a table; numbers or vectors for a matrix."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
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
from sparsewire.formats.columns.schema import check_types, infer_schema
from sparsewire.formats.columns.selection import chosen_columns, select_present
from sparsewire.formats.parquet.batches import iter_batches
from sparsewire.formats.parquet.footer import Footer, explaining_damage
from sparsewire.formats.read_plan import File, Head, ReadPlan


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str]:
    file = next(files)
    with explaining_damage():
        return list(Footer(file.stream, file.size).schema.names)


def count_rows(file: File) -> int:
    with explaining_damage():
        return int(Footer(file.stream, file.size).metadata.num_rows)


def read_head(file: File, plan: ReadPlan) -> Head:
    with explaining_damage():
        footer = Footer(file.stream, file.size)
        names = footer.schema.names if plan.is_table else []
        if chosen := select_present(chosen_columns(plan.reading) or (), names):
            names = [names[at] for at in find_columns(chosen, names)]
        return Head(file.uri, footer.schema_with_gaps(names), tuple(footer.index))


def infer_from_heads(heads: Sequence[Head], plan: ReadPlan) -> ReadPlan:
    reading, first = plan.reading, heads[0]
    if not plan.is_table:
        names = matrix.find_matrix(plan, first)
        if reading.features_column is None:
            plan = replace(plan, feature_names=tuple(reading.columns or names))
    return infer_schema(plan, heads)


def find_cuts(file: File, plan: ReadPlan, size: int) -> list[int]:
    with explaining_damage():
        starts = Footer(file.stream, file.size).group_starts()
    cuts = [0]
    for start in starts:
        if start - cuts[-1] >= size:
            cuts.append(start)
    return cuts[1:]


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    with explaining_damage():
        footer = Footer(file.stream, file.size)
        head = Head(file.uri, footer.schema, tuple(footer.index))
        names = footer.schema.names
        check_types(plan, footer.schema)
        numbers = [] if plan.is_table else matrix.find_matrix(plan, head)
        used = list(dict.fromkeys([*numbers, *(names[at] for at in find_used(plan, names))]))
        stored = footer.select_stored(used)
        groups = range(footer.metadata.num_row_groups)
        counts = [footer.metadata.row_group(group).num_rows for group in groups]
        firsts = list(accumulate(counts, initial=0))
        if file.span is not None:
            starts = [*footer.group_starts(), file.size]
            groups = range(*(bisect_left(starts, at, hi=len(groups)) for at in file.span))
            file.extent.start = file.span.start and starts[groups.start]
            file.extent.stop = starts[groups.stop]
        for group in groups:
            done = firsts[group]
            for batch in iter_batches(file.stream, footer, group, stored):
                batch = footer.with_ranges(batch, used, done)
                yield _ParquetChunk(batch, plan, file.uri, done, numbers, file.partition)
                done += len(batch)
            if done != firsts[group + 1]:
                raise DataError(f"row group {group:,} is damaged: rows are missing.", record=done)


@dataclass(frozen=True)
class _ParquetChunk:
    columns: Any
    plan: ReadPlan
    uri: str
    record: int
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
            raise self.place(error) from None

    def read_sides(self) -> Table:
        return build_table(self.plan, self.columns, self.partition)

    def place(self, error: DataError, rows_before: int | None = None) -> DataError:
        return error.within(self.uri, self.record)

    def count_records(self) -> int:
        return len(self.columns)

    def cut(self, start: int, stop: int) -> Chunk:
        columns = take_arrow(self.columns, slice(start, stop))
        return replace(self, columns=columns, record=self.record + start)

    def select(self, records: Sequence[int]) -> Chunk:
        columns = take_arrow(self.columns, np.array(records, np.int64))
        return replace(self, columns=columns, record=0)
