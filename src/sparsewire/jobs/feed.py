"""A job's input as a stream of whole records, whatever form the user had it in."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sparsewire import storage
from sparsewire.core.csr import csr_from_dense
from sparsewire.core.limits import MAX_WIDTH
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Array, Rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, slice_rows
from sparsewire.formats.codec import RECORD_FORMATS, decode_body, encode_rows
from sparsewire.formats.records import framing
from sparsewire.formats.table import Format
from sparsewire.jobs.manifest import absolute

# The position of a file among the input's, and its next rows or the error that stands for one.
Batches = Iterable[tuple[int, Rows | DataError]]


class Piece(NamedTuple):
    """Consecutive records from one source."""

    source: int
    data: memoryview
    ends: Array
    ids: Array | None  # None if there are none, or if they are not all known

    def split(self, count: int) -> tuple[Piece, Piece]:
        """The first `count` records, at least one, and the rest."""
        end = int(self.ends[count - 1])
        first, rest = (None, None) if self.ids is None else (self.ids[:count], self.ids[count:])
        return (
            Piece(self.source, self.data[:end], self.ends[:count], first),
            Piece(self.source, self.data[end:], self.ends[count:] - end, rest),
        )


@dataclass
class Feed:
    """The records that a job scores. They can be gone through more than once.

    Attributes
    ----------
    format : that of the records.
    files : the user's files; none for data in memory.
    reading : how the server must read the records.
    batches : gives the rows to encode. Without it, the files' own records are sent as they are.
    ids : the caller's ids for the rows of `batches`.
    texts : the raw text in memory that `batches` vectorises.
    columns : the names of the columns, if it is left to the server to put them in order.
    source_split_type : how to find a record in `files`, if they are made of records.
    unreadable : row -> why `batches` could not read it. Filled in on the way through.
    first_records : that of each file that is sent as it is. Filled in likewise.
    """

    format: Format
    files: Sequence[storage.FileInfo] = ()
    reading: Reading = field(default_factory=Reading)
    batches: Callable[[], Batches] | None = None
    ids: Array | None = None
    texts: Array | None = None
    columns: Sequence[str] | None = None
    source_split_type: str | None = None
    unreadable: dict[int, str] = field(default_factory=dict)
    first_records: dict[int, bytes] = field(default_factory=dict)

    def pieces(self) -> Iterator[Piece]:
        if self.batches is not None:
            return self._encoded(self.batches())
        return (piece for source in range(len(self.files)) for piece in self.file_pieces(source))

    def file_pieces(self, source: int) -> Iterator[Piece]:
        """The records of one file, as they are."""
        uri = self.files[source].uri
        has_ids = None
        with storage.open_read(uri) as stream:
            try:
                for chunk in framing.iter_chunks(stream, self.format.split_type, CHUNK_BYTES):
                    data, ends = chunk.data, chunk.ends
                    if has_ids is None:
                        self.first_records[source] = bytes(data[: ends[0]])
                        has_ids = self._ids_in(data[: ends[0]]) is not None
                    if self.format.split_type == "Line" and data[-1] != ord("\n"):
                        # Another file's first line may come to follow it.
                        data, ends = memoryview(bytes(data) + b"\n"), ends + (ends == len(data))
                    yield Piece(source, data, ends, self._ids_in(data) if has_ids else None)
            except DataError as error:
                raise error.within(uri) from None

    def check_first_records(self) -> None:
        """Refuse files that will be sent as they are if any starts with a row of another width."""
        if self.batches is None and self.format.name in RECORD_FORMATS and self.reading.n_features:
            for source, record in self.first_records.items():
                try:
                    decode_body(record, self.format, self.reading, labels=False)
                except DataError as error:
                    raise error.within(self.files[source].uri) from None

    def _ids_in(self, records: memoryview) -> Array | None:
        if self.format.name in RECORD_FORMATS:
            # Rows that state no width get the model's from the server. Here any width will do.
            for reading in (self.reading, replace(self.reading, n_features=MAX_WIDTH)):
                try:
                    return decode_body(records, self.format, reading, labels=False).ids
                except DataError:
                    continue  # a bad row is for the server to report, or to mark
        return None

    def _encoded(self, batches: Batches) -> Iterator[Piece]:
        row = current = file_start = 0
        for source, batch in batches:
            if source != current:
                current, file_start = source, row
            count = 1 if isinstance(batch, DataError) else len(batch)
            ids = None if self.ids is None else self.ids[row : row + count]
            if ids is not None and len(ids) < count:
                raise DataError(f"there are more rows than the {row + len(ids):,} ids.")
            if isinstance(batch, DataError):
                self.unreadable[row] = batch.cause
                data = _placeholder(ids, self.format)
            else:
                ids = batch.ids if ids is None else ids
                try:
                    data = encode_rows(replace(batch, ids=ids, labels=None), self.format)
                except DataError as error:
                    uri = self.files[source].uri if self.files else None
                    raise error.within(uri, row - file_start) from None
            row += count
            if count:
                ends = framing.record_ends(data, self.format.split_type)
                yield Piece(source, memoryview(data), ends, ids)
        if self.ids is not None and len(self.ids) != row:
            raise DataError(f"there are {row:,} rows but {len(self.ids):,} ids. Give one per row.")

    def fingerprint(self) -> str:
        """The same for the same input: files count by their ETags, data in memory by content."""
        listing = [(absolute(file.uri), file.etag) for file in self.files]
        digest = hashlib.sha256(repr(listing).encode())
        if self.texts is not None:
            for text in self.texts:
                digest.update(ascii(text).encode())
        elif not self.files:
            for piece in self.pieces():
                digest.update(piece.data)
        if self.ids is not None:
            digest.update(id_bytes(self.ids))
        if self.columns is not None:
            digest.update(ascii(self.columns).encode())
        return digest.hexdigest()


def _placeholder(ids: Array | None, format: Format) -> bytes:
    """A record with a key but no value. It keeps a bad row's place, and the server marks it."""
    from sparsewire.formats.records.messages import Example, Record

    sound = encode_rows(Rows(csr_from_dense(np.ones((1, 1), np.float32)), ids), format)
    [payload] = framing.payloads(sound, format.split_type)
    if format.name == "recordio":
        message = Record.FromString(payload)
        message.features["values"].float32_tensor.ClearField("values")
    else:
        message = Example.FromString(payload)
        message.features.feature["values"].float_list.ClearField("value")
    return framing.frame([message.SerializeToString()], format.split_type)


def matrix_batches(rows: Rows) -> Batches:
    return ((0, part) for part in slice_rows(rows))


def id_bytes(ids: Array) -> bytes:
    """Bytes to take a digest of, which do not depend on how the ids were cut into batches."""
    if ids.dtype.kind in "iu":
        return np.asarray(ids, "<i8").tobytes()
    return "\0".join([*ids.tolist(), ""]).encode(errors="surrogatepass")
