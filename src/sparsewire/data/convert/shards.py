"""Pieces done side by side, here or on other machines, each into a part that becomes a shard."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from sparsewire import storage
from sparsewire.core.threads import map_ahead
from sparsewire.data import lmdb, write
from sparsewire.data.convert.encoding import Parsed, PieceTally, encode_chunk, show_progress
from sparsewire.data.pieces import PieceList
from sparsewire.data.pieces.receipts import (
    THREADS,
    Receipt,
    Receipts,
    load_receipts,
    mend_cuts,
    pending_pieces,
    raise_fault,
)
from sparsewire.data.pieces.work import do_piece
from sparsewire.data.write.destination import Destination
from sparsewire.errors import DataError, JobError
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.table import format_named
from sparsewire.storage import sets
from sparsewire.storage.shards import part_name
from sparsewire.storage.staging import publish

logger = logging.getLogger(__name__)

SMALL_PART_BYTES = 2**20


def convert_piece(
    pieces: PieceList, number: int, threads: int = 1, stop: threading.Event | None = None
) -> Receipt:
    """Make a piece's part, which is a whole shard."""

    def encode(chunk: Chunk) -> Parsed:
        if stop and stop.is_set():
            raise CancelledError
        return encode_chunk(pieces, chunk)

    def write_part(chunks: Iterator[Chunk], out: BinaryIO) -> dict[str, Any]:
        tally = PieceTally(pieces.origin_of(number))
        with closing(map_ahead(encode, chunks, threads)) as encoded:
            if format_named(pieces.part_type).is_database:
                with lmdb.writing_to(out, pieces.parts[number]) as writer:
                    for runs in tally.count(encoded):
                        writer.append(runs)
                    writer.finish(tally.width, pieces.source.feature_names)
            else:
                out.writelines(tally.count(encoded))
        return tally.outcome()

    return do_piece(pieces, number, write_part)


def finish_pieces(
    pieces: PieceList, do_pieces: Callable[[PieceList, Sequence[int]], None]
) -> tuple[PieceList, Receipts]:
    receipts = load_receipts(pieces)
    if rows := sum(receipt.rows_out for receipt in receipts.values()):
        logger.info("Carrying on after %s rows.", f"{rows:,}")
    while True:
        failure = None
        if pending := pending_pieces(pieces, receipts):
            try:
                do_pieces(pieces, pending)
            except (DataError, JobError) as error:  # it may only be that a cut was wrong
                failure = error
            receipts = load_receipts(pieces)
        if not (mended := mend_cuts(pieces, receipts)):
            break
        pieces, receipts = mended, load_receipts(mended)
    raise_fault(pieces, receipts)
    if failure:
        raise failure
    return pieces, receipts


def do_pieces_here(threads: int, pieces: PieceList, pending: Sequence[int]) -> None:
    stop, at_once = threading.Event(), min(threads, len(pending))
    convert = partial(convert_piece, pieces, threads=threads // at_once, stop=stop)
    with (
        show_progress(pieces) as advance,
        closing(map_ahead(convert, pending, at_once, stop)) as done,
    ):
        advance(len(pieces.pieces) - len(pending))
        for receipt in done:
            advance(1 if len(pieces.pieces) > 1 else receipt.rows_out)


def group_parts(pieces: PieceList, receipts: Receipts, *, join: bool) -> list[list[str]]:
    """The parts of each shard. With `join`, small neighbours share one."""
    groups: list[list[str]] = []
    room = 0
    for number, uri in enumerate(pieces.parts):
        if (part := receipts[number].part) and receipts[number].rows_out:
            small = join and part.size < SMALL_PART_BYTES
            if not small or room <= 0:
                groups.append([])
                room = write.SHARD_BYTES if small else 0
            groups[-1].append(uri)
            room -= part.size
    return groups


def publish_shards(
    groups: Sequence[Sequence[str]], target: Destination, overwrite: bool, kms_key: str | None
) -> list[str]:
    """Link or copy the parts into the folder. Only the last of them makes the set whole."""

    def place(number: int) -> str:
        name = part_name(run, number, number == len(groups) - 1, target.suffix)
        uri, parts = storage.join(target.uri, name), groups[number]
        if len(parts) > 1:
            with storage.atomic_write(uri, overwrite=True, kms_key=kms_key) as out:
                for body in map_ahead(storage.read_bytes, parts, 4):
                    out.write(body)
        elif storage.is_remote(uri):
            storage.copy(parts[0], uri, overwrite=True, kms_key=kms_key)  # the name is new
        else:
            publish(Path(parts[0]), uri, overwrite=False)
        return uri

    with sets.writing_run(target.uri, target.suffix, overwrite=overwrite) as run:
        threads = THREADS if storage.is_remote(target.uri) else 1
        return [*map_ahead(place, range(len(groups) - 1), threads), place(len(groups) - 1)]
