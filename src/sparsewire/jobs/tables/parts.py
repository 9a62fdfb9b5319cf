"""A job's answers as parts of a table: each answers one input file, and has the table's columns."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from sparsewire import storage
from sparsewire.common.threads import count_cores, map_ahead
from sparsewire.formats.arrow import pq
from sparsewire.jobs.verify import Finished
from sparsewire.results.csv import Apostrophes
from sparsewire.results.writers import check_apostrophes, write_part
from sparsewire.worker.receipts import count_threads

T = TypeVar("T")


class Piece(NamedTuple):
    """The answers of one task to the rows of one file."""

    task: int
    file: int
    rows: int


class PartWriter:
    def __init__(self, finished: Finished, exact_text: bool | None) -> None:
        self._finished, self._tasks = finished, finished.manifest.tasks
        self._exact_text = exact_text
        self._write_part = partial(
            write_part,
            part_type=self._tasks.part_type or "",
            marking=finished.manifest.plan.marking,
            exact_text=bool(exact_text),
            in_path=self._tasks.in_path,
            provenance=self._tasks.provenance,
        )

    @cached_property
    def pieces(self) -> list[Piece]:
        found = []
        for number, task in enumerate(self._tasks):
            reads = zip(task.ranges, self._finished.receipts[number].reads, strict=True)
            for file, together in groupby(reads, lambda pair: pair[0].file):
                if rows := sum(read.rows for _, read in together):
                    found.append(Piece(number, file, rows))
        return found

    @cached_property
    def sample(self) -> Any:
        """A table that has all the columns, or None if no row has an answer."""
        return self._finished.find_answered()

    def find_schema(self) -> Any:
        """That of its Parquet parts as the workers write them, or None if there are no tasks."""
        if not len(self._tasks):
            return None
        table = next(self._finished.read_result(0), None) if self.sample is None else self.sample
        if table is None:
            return None
        self._write_part(out := io.BytesIO(), [table[:1]])
        return pq.read_schema(out).remove_metadata()

    def read_pieces(self, pieces: Iterable[Piece]) -> Iterator[tuple[Piece, Any]]:
        """Their answers, as tables that have rows."""
        for number, own in groupby(pieces, lambda piece: piece.task):
            wanted, tables = set(own), self._finished.read_result(number)
            yield from (
                each for each in _deal_rows(tables, self._by_task[number]) if each[0] in wanted
            )

    def map_first_tables(self, describe: Callable[[Any], T]) -> dict[Piece, T]:
        """For the first piece of each file. A task is read no further than that needs."""

        def read(pieces: list[Piece]) -> dict[Piece, T]:
            found: dict[Piece, T] = {}
            for piece, table in self.read_pieces(pieces):
                if piece not in found:
                    found[piece] = describe(table)
                if piece == pieces[-1]:
                    break
            return found

        firsts = (next(own) for _, own in groupby(self.pieces, lambda piece: piece.file))
        by_task = (list(own) for _, own in groupby(firsts, lambda piece: piece.task))
        found = map_ahead(read, by_task, count_threads(self._tasks.folder))
        return {piece: each for some in found for piece, each in some.items()}

    @cached_property
    def _by_task(self) -> dict[int, list[Piece]]:
        return {number: list(own) for number, own in groupby(self.pieces, lambda piece: piece.task)}

    def write(self, places: dict[Piece, str], schema: Any) -> dict[Piece, int]:
        """Returns their sizes. `schema` is given only if the workers' parts would not have it."""
        tasks = self._tasks
        same_text = tasks.part_type != "csv" or bool(self._exact_text) == tasks.exact_text
        sizes: dict[Piece, int] = {}

        def write_task(pieces: list[Piece]) -> list[Apostrophes]:
            number = pieces[0].task
            receipt = self._finished.receipts[number]
            is_ready = len(pieces) == 1 and self._finished.count_answers(number)
            if receipt.part and is_ready and same_text and schema is None:
                source, link = (
                    tasks.folder + receipt.part.name,
                    self._finished.manifest.plan.temporary,
                )
                storage.copy(
                    source, places[pieces[0]], overwrite=True, kms_key=tasks.kms_key, link=link
                )
                sizes[pieces[0]] = receipt.part.size
                return [Apostrophes(receipt.apostrophes, receipt.apostrophes_in_keys)]
            return [
                write_piece(piece, (table for _, table in own))
                for piece, own in groupby(self.read_pieces(pieces), lambda pair: pair[0])
            ]

        def write_piece(piece: Piece, tables: Iterable[Any]) -> Apostrophes:
            with storage.atomic_write(places[piece], overwrite=True, kms_key=tasks.kms_key) as out:
                count = self._write_part(out, tables, like=self.sample, schema=schema)
                sizes[piece] = out.tell()
            return count

        by_task = self._by_task.values()
        threads = max([count_cores(), *map(count_threads, places.values())])
        counts = [count for each in map_ahead(write_task, by_task, threads) for count in each]
        check_apostrophes(counts, self._exact_text)
        return sizes


def _deal_rows(tables: Iterable[Any], pieces: list[Piece]) -> Iterator[tuple[Piece, Any]]:
    remaining = iter(pieces)
    piece, room = pieces[0], 0
    for table in tables:
        while len(table):
            if not room:
                piece = next(remaining, piece)  # too many rows are reported once they are all read
                room = piece.rows
            head, table = table[:room], table[room:]
            room -= len(head)
            yield piece, head
