"""Doing one piece, whatever is made of its rows: read it, write its part, leave a receipt."""

from __future__ import annotations

import io
import logging
import os
import socket
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO, cast

from sparsewire import storage
from sparsewire.core.threads import read_ahead
from sparsewire.data.pieces import PieceList
from sparsewire.data.pieces.receipts import (
    Fault,
    Receipt,
    StoredPart,
    add_to_crc,
    dump_receipt,
    receipt_uri,
)
from sparsewire.data.source import iter_chunks
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.read_plan import Extent
from sparsewire.storage.files import Draft
from sparsewire.storage.paths import changed_error, split_bucket

MOST_WARNINGS = 10

# Writes a piece's chunks to a stream, and returns the receipt's fields that it knows.
WritePart = Callable[[Iterator[Chunk], BinaryIO], dict[str, Any]]


class RowError(DataError):
    """An error about one row, with that row's place among the piece's."""

    def __init__(self, error: DataError, row: int) -> None:
        super().__init__(error.cause, error.source, error.record, error.offset)
        self.row = row


def do_piece(pieces: PieceList, number: int, write: WritePart) -> Receipt:
    """Bad data is raised, and leaves a receipt with the fault."""
    extent = Extent()
    warnings: list[str] = []

    def leave_receipt(**outcome: Any) -> Receipt:
        receipt = make_receipt(pieces, number, extent, warnings=warnings, **outcome)
        uri = receipt_uri(pieces, number)
        storage.write_bytes(uri, dump_receipt(receipt), overwrite=True, kms_key=pieces.kms_key)
        return receipt

    try:
        with (
            _noting_warnings(warnings),
            closing(read_piece(pieces, number, extent)) as chunks,
            Draft(pieces.parts[number], overwrite=True, kms_key=pieces.kms_key) as draft,
        ):
            out = _ChecksumWriter(draft)
            outcome = write(chunks, cast(BinaryIO, out))
            stored = draft.commit()
    except DataError as error:
        leave_receipt(fault=describe_fault(error))
        raise error.within(pieces.origin_of(number)) from None
    return leave_receipt(part=StoredPart(stored.size, stored.etag, out.crc), **outcome)


def make_receipt(pieces: PieceList, number: int, extent: Extent, **outcome: Any) -> Receipt:
    file = pieces.file_of(number)
    return Receipt(
        number=number,
        piece=pieces.pieces[number],
        file_uri=file.uri,
        file_etag=file.etag,
        start=extent.start,
        stop=extent.stop,
        worker=f"{socket.gethostname()}/{os.getpid()}",
        **outcome,
    )


def describe_fault(error: DataError) -> Fault:
    row = error.row if isinstance(error, RowError) else None
    return Fault(error.cause, row, error.record, error.offset)


def read_piece(pieces: PieceList, number: int, extent: Extent) -> Generator[Chunk, None, None]:
    piece, file = pieces.pieces[number], pieces.file_of(number)
    if piece.is_void:
        return
    chunks = iter_chunks(pieces.source, file, piece.span, extent)
    if storage.is_remote(file.uri):
        yield from read_ahead(chunks)
        return
    yield from chunks  # the system reads ahead by itself
    if storage.stat(file.uri) != file:  # reads check this too, but not those of a mapped file
        raise changed_error(file.uri)


class _ChecksumWriter(io.BufferedIOBase):
    """Passes bytes on to a draft, and keeps their CRC."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self.crc = draft, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._draft.tell()

    def write(self, data: Any) -> int:
        self.crc = add_to_crc(data, self.crc)
        return self._draft.write(data)


_warnings: ContextVar[list[str] | None] = ContextVar("a piece's warnings", default=None)


@contextmanager
def _noting_warnings(warnings: list[str]) -> Iterator[None]:
    """Readers log what they pass over, and the user may never see a worker's log."""

    class Noter(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            ours = _warnings.get() is warnings  # other threads may do other pieces
            if ours and len(warnings) < MOST_WARNINGS and record.getMessage() not in warnings:
                warnings.append(record.getMessage())

    logger, noter = logging.getLogger("sparsewire"), Noter(logging.WARNING)
    token = _warnings.set(warnings)
    logger.addHandler(noter)
    try:
        yield
    finally:
        logger.removeHandler(noter)
        _warnings.reset(token)


def check_access(pieces: PieceList) -> None:
    """Try each kind of access that the pieces need. It leaves nothing behind."""
    files = {split_bucket(file.uri)[0]: file for file in pieces.source.files}
    for file in {pieces.source.files[0], *files.values()}:
        with naming_action("s3:GetObject", "kms:Decrypt", file.uri), storage.open_raw(file) as data:
            data.read(1)
    for uri in (pieces.parts[0], receipt_uri(pieces, 0)):
        with (
            naming_action("s3:PutObject", "kms:GenerateDataKey and kms:Decrypt", uri),
            Draft(uri, overwrite=True, kms_key=pieces.kms_key) as draft,
        ):
            draft.write(b"?")
            draft.seal()  # sent as the first part of an upload, which is then aborted


@contextmanager
def naming_action(action: str, key_actions: str, uri: str) -> Iterator[None]:
    """Turn S3's refusal into one that says what the role lacks."""
    try:
        yield
    except storage.Denied as error:
        if not uri.startswith("s3://") or uri not in str(error):
            raise
        raise storage.Denied(
            f"the job's role needs {action} on {uri}, and {key_actions} if that has a KMS key. "
            f"Add it to the role's policy, or the bucket's. ({error})"
        ) from error
