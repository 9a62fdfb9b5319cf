"""Files that can only be read from their start, as runs of rows of any kind."""

from __future__ import annotations

import itertools
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, Protocol, Self, TypeVar

from sparsewire.batch.rows import Array
from sparsewire.errors import DataError
from sparsewire.storage import FileInfo


class Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, which: slice | Array, /) -> Self: ...


Part = TypeVar("Part", bound=Sliceable)


class Stream(ABC, Generic[Part]):
    """A subclass says what a part is: consecutive rows of a matrix, say, or unparsed records.

    Attributes
    ----------
    first_rows : once counted, the number of each file's first row, and last the total.
    """

    def __init__(self, files: Sequence[FileInfo]) -> None:
        self.files = files
        self.first_rows: list[int] | None = None
        self._chunk_starts: list[list[int]] = []  # for each file; the last is its end

    @abstractmethod
    def iter_chunks(self, file: FileInfo) -> Iterator[Callable[[int], Part]]:
        """The same cuts every time. Each is called with the number of rows before it."""

    @abstractmethod
    def join(self, parts: Sequence[Part]) -> Part: ...

    @abstractmethod
    def bytes_per_row(self, part: Part) -> int: ...

    def states_counts(self) -> bool:
        """Whether `count` needs no pass over the rows."""
        return False

    def find_chunk_starts(self, file: FileInfo) -> list[int]:
        """The first row of each chunk, or of only the first chunk; and last the file's end."""
        starts = [0]
        for chunk in self.iter_chunks(file):
            starts.append(starts[-1] + len(chunk(starts[-1])))
        return starts

    def count(self) -> int:
        """The rows in all. The files are read for this only once."""
        if self.first_rows is None:
            self._chunk_starts = [self.find_chunk_starts(file) for file in self.files]
            self.first_rows = [0, *itertools.accumulate(each[-1] for each in self._chunk_starts)]
        return self.first_rows[-1]

    def read(self, number: int, wanted: range | None = None) -> Iterator[tuple[int, Part]]:
        """One file in parts, none empty, each after the number of its first row.

        Rows are numbered within the whole source once it is counted, and until then within the
        file. `wanted` picks some of a counted file's.
        """
        file = self.files[number]
        if self.first_rows is None:
            yield from self._read_chunks(file, 0, 0)
            return
        first, end = self.first_rows[number : number + 2]
        start, stop = (first, end) if wanted is None else (wanted.start, wanted.stop)
        starts = self._chunk_starts[number]
        skipped = max(0, bisect_right(starts[:-1], start - first) - 1)
        reached = first
        for done, part in self._read_chunks(file, skipped, starts[skipped]):
            at, reached = first + done, first + done + len(part)
            if reached > end:
                break
            if reached > start:
                yield max(at, start), part[max(0, start - at) : stop - at]
            if stop <= reached and stop < end:
                return
        if reached != end:
            raise DataError("it has changed since its rows were counted. Start again.", file.uri)

    def read_all(self) -> Iterator[Part]:
        return (part for number in range(len(self.files)) for _, part in self.read(number))

    def _read_chunks(self, file: FileInfo, chunks: int, rows: int) -> Iterator[tuple[int, Part]]:
        """From after so many chunks and rows.

        The child of a fork opens the file again, as it would share its parent's position in it.
        """
        while True:
            owner = os.getpid()
            for chunk in itertools.islice(self.iter_chunks(file), chunks, None):
                part = chunk(rows)
                if len(part):
                    yield rows, part
                chunks, rows = chunks + 1, rows + len(part)
                if os.getpid() != owner:
                    break
            else:
                return

    def cut(self, parts: Iterable[Part], sizes: Iterable[int], keep_rest: bool) -> Iterator[Part]:
        """The rows again, in batches of these sizes. What is left over may make one more."""
        sizes = iter(sizes)
        waiting: list[Part] = []
        needed = next(sizes, None)
        for part in parts:
            start, length = 0, len(part)
            while needed is not None and length - start >= needed:
                last = part[start : start + needed]
                yield self.join([*waiting, last]) if waiting else last
                waiting, start, needed = [], start + needed, next(sizes, None)
            if needed is not None and start < length:
                waiting.append(part[start:])
                needed -= length - start
        if waiting and keep_rest:
            yield self.join(waiting)
