"""An opened input, and its numeric kinds: streams of whole records, as stored or newly encoded."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sparsewire import storage
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Array, Rows
from sparsewire.data.source import Source
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, BadRow
from sparsewire.formats.records import framing
from sparsewire.formats.table import Format
from sparsewire.jobs.manifest import absolute
from sparsewire.storage.remote import OverAllowance, allowing

# Remote input up to this size may be read whole, three times over, before a launch.
AFFORDABLE_BYTES = 8 * 2**20
# What the first batch of a larger one may cost.
SAMPLE_BYTES = 18 * 2**20

T = TypeVar("T")

# The position of a file among the input's, and its next rows or the error that stands for one.
Batches = Iterable[tuple[int, Rows | DataError]]


class Block(NamedTuple):
    """Consecutive records from one source."""

    source: int
    data: memoryview
    ends: Array
    ids: Array | None  # None if there are none, or if they are not all known
    unreadable: str | None = None  # why its one record only holds the place of a row

    def split(self, count: int) -> tuple[Block, Block]:
        """The first `count` records, at least one, and the rest."""
        end = int(self.ends[count - 1])
        first, rest = (None, None) if self.ids is None else (self.ids[:count], self.ids[count:])
        return (
            Block(self.source, self.data[:end], self.ends[:count], first, self.unreadable),
            Block(self.source, self.data[end:], self.ends[count:] - end, rest),
        )


@dataclass(frozen=True)
class InputStream:
    """The rows that a job scores. They are read only on demand, and can be read again."""

    format: Format  # that of the records, if records are sent
    files: Sequence[storage.FileInfo] = ()  # the user's; none for data in memory
    reading: Reading = field(default_factory=Reading)  # how the server must read the records
    source_split_type: str | None = None  # how to find a record in `files`, if they have records
    columns: Sequence[str] | None = None  # their names, if it is left to the server to order them
    source: Source | None = None  # how a worker would read `files`
    kept: Callable[[], Iterable[Any]] | None = None  # the kept columns, as Arrow tables
    ids: Array | None = None  # the caller's, in place of any that `files` hold

    def take_ids(self, start: int, count: int) -> Array | None:
        if self.ids is not None and len(self.ids) < start + count:
            raise DataError(f"there are more rows than the {len(self.ids):,} ids.")
        return None if self.ids is None else self.ids[start : start + count]

    def check_id_count(self, rows: int) -> None:
        if self.ids is not None and len(self.ids) != rows:
            raise DataError(f"there are {rows:,} rows but {len(self.ids):,} ids. Give one per row.")

    def digest(self) -> hashlib._Hash:
        """The same for the same input: files count by their ETags, data in memory by content."""
        listing = [(absolute(file.uri), file.etag) for file in self.files]
        return hashlib.sha256(repr(listing).encode())


@dataclass(frozen=True)
class FileRecords(InputStream):
    """The files' own records or lines, sent as they are."""

    check_first: bool = False  # refuse a file that starts with a row of another width

    def blocks(self) -> Iterator[Block]:
        return (block for source in range(len(self.files)) for block in self.file_blocks(source))

    def file_blocks(self, source: int) -> Iterator[Block]:
        uri = self.files[source].uri
        has_ids = None
        with storage.open_read(self.files[source]) as stream:
            try:
                for chunk in framing.iter_runs(stream, self.format.split_type, CHUNK_BYTES):
                    data, ends = chunk.data, chunk.ends
                    if has_ids is None:
                        if self.check_first:
                            self.format.decode(data[: ends[0]], self.reading, labels=False)
                        has_ids = self._find_ids(data[: ends[0]]) is not None
                    if not self.format.framed and data[-1] != ord("\n"):
                        # Another file's first line may come to follow it.
                        data, ends = memoryview(bytes(data) + b"\n"), ends + (ends == len(data))
                    yield Block(source, data, ends, self._find_ids(data) if has_ids else None)
            except DataError as error:
                raise error.within(uri) from None

    def _find_ids(self, records: memoryview) -> Array | None:
        if self.format.framed:
            # Rows that state no width get the model's from the server. Here any width will do.
            for reading in (self.reading, replace(self.reading, n_features=MAX_WIDTH)):
                with suppress(DataError):  # a bad row is for the server to report, or to mark
                    return self.format.decode(records, reading, labels=False).ids
        return None


@dataclass(frozen=True, kw_only=True)
class EncodedRecords(InputStream):
    """Rows that the client reads and encodes."""

    batches: Callable[[], Batches]
    labelled: bool = True  # whether labels travel, for the metrics

    def blocks(self) -> Iterator[Block]:
        row = current = file_start = 0
        for source, batch in self.batches():
            if source != current:
                current, file_start = source, row
            count = 1 if isinstance(batch, DataError) else len(batch)
            ids = self.take_ids(row, count)
            if isinstance(batch, DataError):
                if (
                    ids is None
                    and isinstance(batch, BadRow)
                    and not np.ma.is_masked(batch.sides.ids)
                ):
                    ids = batch.sides.ids
                data, unreadable = self.format.placeholder(ids), batch.cause
            else:
                ids, unreadable = batch.ids if ids is None else ids, None
                try:
                    data = self.format.encode(
                        replace(batch, ids=ids, labels=batch.labels if self.labelled else None)
                    )
                except DataError as error:
                    uri = self.files[source].uri if self.files else None
                    raise error.within(uri, row - file_start) from None
            row += count
            if count:
                ends = framing.record_ends(data, self.format.split_type)
                yield Block(source, memoryview(data), ends, ids, unreadable)
        self.check_id_count(row)

    def digest(self) -> hashlib._Hash:
        digest = super().digest()
        if not self.files:
            for block in replace(self, labelled=False).blocks():
                digest.update(block.data)
        if self.ids is not None:
            digest.update(id_bytes(self.ids))
        if self.columns is not None:
            digest.update(ascii(self.columns).encode())
        return digest


RecordStream = FileRecords | EncodedRecords


def is_cheap_to_read(files: Sequence[storage.FileInfo]) -> bool:
    """Whether the client may read all of these files before a launch."""
    return sum(file.size for file in files if storage.is_remote(file.uri)) <= AFFORDABLE_BYTES


def read_first_batch(batches: Iterable[T], source: Source | None) -> T | None:
    """The first batch, unless there is none, or fetching it would take much of the input."""
    is_whole = source and (source.format.loaded_whole or source.format.is_database)
    if source and is_whole and not is_cheap_to_read(source.files[:1]):
        return None
    with suppress(OverAllowance), allowing(SAMPLE_BYTES):
        return next(iter(batches), None)
    return None


def id_bytes(ids: Array) -> bytes:
    """Bytes to take a digest of, which do not depend on how the ids were cut into batches."""
    if ids.dtype.kind in "iu":
        return np.asarray(ids, "<i8").tobytes()
    return "\0".join([*ids.tolist(), ""]).encode(errors="surrogatepass")
