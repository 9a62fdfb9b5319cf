"""Parquet files: any columns for a table; numbers or vectors for a matrix."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.columns.reader import ColumnChunk, find_needed, list_candidates
from sparsewire.formats.columns.schema import check_types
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
        names = list_candidates(plan, footer.schema.names)
        return Head(file.uri, footer.schema_with_gaps(names), tuple(footer.index))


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
        check_types(plan, footer.schema)
        numbers, used = find_needed(plan, Head(file.uri, footer.schema, tuple(footer.index)))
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
                yield ColumnChunk(batch, plan, file.uri, done, numbers, file.partition)
                done += len(batch)
            if done != firsts[group + 1]:
                raise DataError(f"row group {group:,} is damaged: rows are missing.", record=done)
