"""A job's opened input, and numeric input as a stream of records, as stored or newly encoded."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sparsewire import storage
from sparsewire.batch.batch import counting_bad_rows, good_positions, without_errors
from sparsewire.batch.ids import id_bytes
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Array, Rows, take_arrow, take_errors
from sparsewire.data.source.source import Source
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.formats.registry import Format
from sparsewire.jobs.manifest import absolute
from sparsewire.storage.remote import OverAllowance, allowing
from sparsewire.worker.cutting import is_cheap_to_read

# What the first batch of a large remote input may cost.
SAMPLE_BYTES = 18 * 2**20

T = TypeVar("T")

# The position of a file among the input's, and its next rows.
Batches = Iterable[tuple[int, Rows]]


class Block(NamedTuple):
    """Consecutive records from one source."""

    source: int
    data: memoryview
    ends: Array
    ids: Array | None  # None if there are none, or if they are not all known
    errors: dict[int, str]  # record -> why it is only a placeholder for a bad row
    kept: Any = None  # an Arrow table with a row for each record

    def split(self, count: int) -> tuple[Block, Block]:
        """The first `count` records, at least one, and the rest."""
        end = int(self.ends[count - 1])
        return (
            self._take(slice(count), self.data[:end], 0),
            self._take(slice(count, None), self.data[end:], end),
        )

    def _take(self, rows: slice, data: memoryview, start: int) -> Block:
        return Block(
            self.source,
            data,
            self.ends[rows] - start,
            None if self.ids is None else self.ids[rows],
            take_errors(self.errors, len(self.ends), rows),
            take_arrow(self.kept, rows),
        )


@dataclass(frozen=True)
class InputStream:
    """The rows that a job scores. They are read only on demand, and can be read again."""

    format: Format  # that of the records, if records are sent
    files: Sequence[storage.FileInfo] = ()  # the user's; none for data in memory or a stream
    reading: Reading = field(default_factory=Reading)  # how the server must read the records
    source_split_type: str | None = None  # how to find a record in `files`, if they have records
    columns: Sequence[str] | None = None  # their names, if it is left to the server to order them
    source: Source | None = None  # how a worker would read `files`
    ids: Array | None = None  # the caller's, in place of any that `files` hold

    @property
    def stored_files(self) -> Sequence[storage.FileInfo]:
        """The user's files, or the copies that are read in their place."""
        return self.source.files if self.source else self.files

    def take_ids(self, start: int, count: int) -> Array | None:
        if self.ids is not None and len(self.ids) < start + count:
            raise DataError(f"there are more rows than the {len(self.ids):,} ids.")
        return None if self.ids is None else self.ids[start : start + count]

    def check_id_count(self, rows: int) -> None:
        if self.ids is not None and len(self.ids) != rows:
            raise DataError(f"there are {rows:,} rows but {len(self.ids):,} ids. Give one per row.")

    def digest(self) -> hashlib._Hash:
        """The same for the same input: files count by their ETags, other data by content."""
        if self.stored_files and not self.files:
            with open(self.stored_files[0].uri, "rb") as spool:
                return hashlib.file_digest(spool, "sha256")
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
                    yield Block(source, data, ends, self._find_ids(data) if has_ids else None, {})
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
            if (ids := self.take_ids(row, len(batch))) is None:
                ids = batch.ids
            # The columns are in order already, and stored jobs hold a digest of unnamed records.
            labels = batch.labels if self.labelled else None
            batch = replace(batch, ids=ids, labels=labels, feature_names=None)
            try:
                data = _encode_in_place(batch, self.format)
            except DataError as error:
                uri = self.files[source].uri if self.files else None
                raise error.within(uri, row - file_start) from None
            row += len(batch)
            if len(batch):
                ends = framing.record_ends(data, self.format.split_type)
                known = None if ids is None or np.ma.is_masked(ids) else np.asarray(ids)
                yield Block(source, memoryview(data), ends, known, batch.errors, batch.kept)
        self.check_id_count(row)

    def digest(self) -> hashlib._Hash:
        digest = super().digest()
        if not self.stored_files:
            for block in replace(self, labelled=False).blocks():
                digest.update(block.data)
        if self.ids is not None:
            digest.update(id_bytes(self.ids))
        if self.columns is not None:
            digest.update(ascii(self.columns).encode())
        return digest


RecordStream = FileRecords | EncodedRecords


def _encode_in_place(rows: Rows, format: Format) -> bytes:
    """A record for each row: for a bad one, a placeholder that the server will mark."""
    if not rows.errors:
        return format.encode(rows)
    good = good_positions(rows).tolist()
    with counting_bad_rows(rows.errors):
        data = format.encode(without_errors(rows)) if good else b""
    bounds = pairwise([0, *framing.record_ends(data, format.split_type).tolist()])
    records = {row: data[start:stop] for row, (start, stop) in zip(good, bounds, strict=True)}
    ids = None if rows.ids is None else rows.ids[list(rows.errors)]
    records.update(zip(rows.errors, format.placeholders(len(rows.errors), ids), strict=True))
    return b"".join(records[row] for row in range(len(rows)))


def read_first_batch(batches: Iterable[T], source: Source | None) -> T | None:
    """The first batch, unless there is none, or fetching it would take much of the input."""
    is_whole = source and (source.format.loaded_whole or source.format.is_database)
    if source and is_whole and not is_cheap_to_read(source.files[:1]):
        return None
    with suppress(OverAllowance), allowing(SAMPLE_BYTES):
        return next(iter(batches), None)
    return None
