"""Receipts: what finished pieces leave behind, and the proof from them that no row was lost.

A piece's part is stored first, and then its receipt. A piece that is done twice writes the same
part again, so either receipt is true of it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.stored import read_stored
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces import Piece, PieceList
from sparsewire.errors import DataError, JobError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.read_plan import Span
from sparsewire.storage.files import scan
from sparsewire.storage.paths import parent

THREADS = 16


class StoredPart(msgspec.Struct, frozen=True):
    size: int
    etag: str
    crc: int  # of its bytes, as writing the same ones again may give another ETag


class Fault(msgspec.Struct, frozen=True):
    """The bad data that ended a piece."""

    cause: str
    row: int | None = None  # among the piece's
    record: int | None = None  # among the file's, where a worker can tell
    offset: int | None = None


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """One piece's outcome: a part, or else a fault. This is also the reader of version 1."""

    number: int
    piece: Piece
    file_uri: str  # a local ETag is only a size and a time, which two files may share
    file_etag: str
    # The bytes of the file that the piece's rows really took.
    start: int = 0
    stop: int = 0
    rows_in: int = 0
    rows_out: int = 0
    marked: int = 0
    first_marked: list[tuple[int, str]] = []  # a row among the piece's, and the cause
    kind: str | None = None  # of its rows, as `Agreement` has it
    part: StoredPart | None = None
    layout: dict[str, Any] | None = None  # what reading the part needs
    statistics: dict[str, Any] | None = None
    seconds: dict[str, float] = {}  # by stage
    worker: str = ""
    warnings: list[str] = []
    fault: Fault | None = None


Receipts = Mapping[int, Receipt]


def add_to_crc(data: Any, crc: int) -> int:
    from isal import isal_zlib  # many times as fast as zlib's

    return isal_zlib.crc32(data, crc)


def receipt_uri(pieces: PieceList, number: int) -> str:
    return storage.join(pieces.receipts, f"_{number:05d}.json")


def dump_receipt(receipt: Receipt) -> bytes:
    return json.dumps({"version": 1, **msgspec.to_builtins(receipt)}).encode()


def load_receipt(stored: bytes) -> Receipt:
    return read_stored(stored, {1: Receipt}, "a piece's receipt", "Run the piece again.")


def count_receipts(pieces: PieceList) -> int:
    """How many pieces have ended, by one listing. It proves nothing."""
    return len(storage.list_files(pieces.receipts))


def load_receipts(pieces: PieceList) -> dict[int, Receipt]:
    """The receipts that hold, by number: those of these very pieces, whose parts are intact."""
    stored = {file.uri: file for file in storage.list_files(pieces.receipts)}
    folders = {parent(uri) for uri in pieces.parts} if stored else ()
    parts = {file.uri: file for folder in folders for file in scan(folder, recursive=False)}

    def load(number: int) -> Receipt | None:
        # What is damaged, or is being written again, counts as not done.
        with suppress(DataError, storage.Changed, storage.NotFound):
            if file := stored.get(receipt_uri(pieces, number)):
                receipt = load_receipt(storage.read_bytes(file))
                whole = receipt.fault or _is_intact(parts.get(pieces.parts[number]), receipt.part)
                return receipt if whole and is_for(pieces, number, receipt) else None
        return None

    threads = THREADS if storage.is_remote(pieces.receipts) else 1
    return {r.number: r for r in map_ahead(load, range(len(pieces.pieces)), threads) if r}


def is_for(pieces: PieceList, number: int, receipt: Receipt) -> bool:
    """Whether it speaks of this piece, and of its file as that was listed."""
    file = pieces.file_of(number)
    wanted = (number, pieces.pieces[number], file.uri, file.etag)
    return (receipt.number, receipt.piece, receipt.file_uri, receipt.file_etag) == wanted


def _is_intact(file: storage.FileInfo | None, part: StoredPart | None) -> bool:
    if file is None or part is None or file.size != part.size:
        return False
    if file.etag == part.etag:
        return True
    crc = 0
    with storage.open_raw(file) as stream:
        while block := stream.read(CHUNK_BYTES):
            crc = add_to_crc(block, crc)
    return crc == part.crc


def pending_pieces(pieces: PieceList, receipts: Receipts) -> list[int]:
    return [n for n in range(len(pieces.pieces)) if n not in receipts or receipts[n].fault]


def _group_by_file(pieces: PieceList) -> Iterator[list[int]]:
    """For each file, the numbers of the pieces that have bytes of it."""
    numbers: dict[int, list[int]] = {}
    for number, piece in enumerate(pieces.pieces):
        if not piece.is_void:
            numbers.setdefault(piece.file, []).append(number)
    return iter(numbers.values())


def _disagree_on_cut(before: Receipt | None, after: Receipt | None) -> bool:
    """Whether two neighbours are known to disagree on where the row between them starts."""
    if before is None or after is None or before.fault:
        return False
    never_began = after.fault and not after.start
    return not never_began and before.stop != after.start


def mend_cuts(pieces: PieceList, receipts: Receipts) -> PieceList | None:
    """The list without the cuts that fell inside a quoted cell, or None if there were none.

    The piece before such a cut takes over the one behind it, so that numbers and parts stay.
    """
    mended = list(pieces.pieces)
    for numbers in _group_by_file(pieces):
        for before, after in reversed(list(pairwise(numbers))):
            first, second = mended[before].span, mended[after].span
            if first and second and _disagree_on_cut(receipts.get(before), receipts.get(after)):
                mended[before] = mended[before]._replace(span=Span(first.start, second.stop))
                mended[after] = mended[after]._replace(span=Span(second.stop, second.stop))
    return None if mended == list(pieces.pieces) else replace(pieces, pieces=mended)


def find_row(pieces: PieceList, receipts: Receipts, number: int, row: int) -> tuple[str, int]:
    """The user's file and the row in it, for a piece's row. The pieces before must be done."""
    file, before = pieces.pieces[number].file, number - 1
    while before >= 0 and pieces.pieces[before].file == file:
        row += 0 if pieces.pieces[before].is_void else receipts[before].rows_in
        before -= 1
    return pieces.origin_of(number), row


def raise_fault(pieces: PieceList, receipts: Receipts) -> None:
    """Raise the first bad data that can be believed: the pieces before it tile its file so far."""
    for numbers in _group_by_file(pieces):
        before = None
        for number in numbers:
            if (receipt := receipts.get(number)) is None or _disagree_on_cut(before, receipt):
                break
            if fault := receipt.fault:
                uri, record = find_row(pieces, receipts, number, fault.row or 0)
                place = fault.record if fault.row is None else record
                raise DataError(fault.cause, uri, place, fault.offset)
            before = receipt


def check_receipts(pieces: PieceList, receipts: Receipts) -> None:
    """Raise unless the receipts tile every file at its ETag, and each row in came out."""
    raise_fault(pieces, receipts)

    def refuse(number: int, fault: str) -> JobError:
        return JobError(
            f"{pieces.origin_of(number)} is not all done: piece {number:,} {fault}. "
            "Run the job again."
        )

    agreement = Agreement()
    for number in range(len(pieces.pieces)):
        receipt = receipts.get(number)
        if receipt is None or not is_for(pieces, number, receipt) or receipt.fault:
            raise refuse(number, "has no receipt, or its part is missing or has changed")
        expected = 0 if receipt.piece.is_void else receipt.rows_in
        if receipt.rows_out != expected:
            raise refuse(number, f"gave {receipt.rows_out:,} rows for {expected:,}")
        if receipt.kind is not None:
            agreement.check_kind(receipt.kind, pieces.origin_of(number))
    for numbers in _group_by_file(pieces):
        at = 0
        for number in numbers:
            if not at == receipts[number].start <= receipts[number].stop:
                raise refuse(number, f"began at byte {receipts[number].start:,}, not {at:,}")
            at = receipts[number].stop
        if at != (size := pieces.file_of(numbers[-1]).size):
            raise refuse(numbers[-1], f"ended at byte {at:,} of {size:,}")
