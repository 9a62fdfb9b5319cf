"""Pieces done in order, onto the end of staged files or an LMDB, so that no row is written twice.

A piece's part is then a stretch of those, and its receipt says where the stretch ends.
"""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from sparsewire.core.agreement import Agreement
from sparsewire.core.heap import return_free_memory
from sparsewire.core.progress import Advance
from sparsewire.core.threads import map_ahead
from sparsewire.data import lmdb, write
from sparsewire.data.convert.encoding import Parsed, PieceTally, encode_chunk
from sparsewire.data.pieces import PieceList
from sparsewire.data.pieces.receipts import Receipt, dump_receipt, is_for, load_receipt
from sparsewire.data.pieces.work import describe_fault, make_receipt, read_piece
from sparsewire.data.write.destination import Destination
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.read_plan import Extent

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_SYNCS = 1.0
CHUNKS_BETWEEN_TRIMS = 32
# Large enough that syncing costs little, as LMDB does that at each commit.
TRANSACTION_BYTES = 8 * 2**20


def iter_in_order(
    pieces: PieceList,
    first: int,
    parse: Callable[[Chunk], Parsed],
    threads: int,
    advance: Advance,
) -> Generator[Any, None, None]:
    """Each piece's parsed chunks, and then its `Receipt`. One with a fault is the last item.

    The threads run on across the ends of pieces, which may be as small as one chunk. `advance`
    is told of pieces, or of rows if there is only one.
    """
    agreement, by_rows = Agreement(), len(pieces.pieces) == 1
    extents = {number: Extent() for number in range(first, len(pieces.pieces))}

    def chunks() -> Iterator[Chunk | None]:
        for number, extent in extents.items():
            yield from read_piece(pieces, number, extent)
            yield None

    with closing(
        map_ahead(lambda chunk: None if chunk is None else parse(chunk), chunks(), threads)
    ) as parsed:
        for number, extent in extents.items():
            tally, shown = PieceTally(pieces.origin_of(number), agreement), 0
            try:
                for count, body in enumerate(tally.count(iter(lambda: next(parsed), None))):
                    yield body
                    if by_rows:
                        advance(tally.rows - shown)
                        shown = tally.rows
                    if (number + count + 1) % CHUNKS_BETWEEN_TRIMS == 0:
                        return_free_memory()
            except DataError as error:
                yield make_receipt(pieces, number, extent, fault=describe_fault(error))
                return
            advance(0 if by_rows else 1)
            yield make_receipt(pieces, number, extent, **tally.outcome())


def _load_appended(pieces: PieceList, log: Path) -> dict[int, Receipt]:
    """The receipts of the first pieces, as far as those are still the same."""
    found = []
    with suppress(FileNotFoundError, DataError), log.open("rb") as lines:  # a kill cuts the last
        for line in lines:
            found.append(load_receipt(line))
    numbered = enumerate(found[: len(pieces.pieces)])
    return dict(takewhile(lambda entry: is_for(pieces, *entry), numbered))


def append_pieces(
    pieces: PieceList, target: Destination, threads: int, advance: Advance
) -> tuple[dict[int, Receipt], list[Path]]:
    """Cut the staged files back to the last receipt that holds, and do the other pieces."""
    log = Path(pieces.receipts)  # one file, with a line for each: it is synced far less often
    log.parent.mkdir(exist_ok=True)
    receipts = _load_appended(pieces, log)
    if rows := sum(receipt.rows_out for receipt in receipts.values()):
        logger.info("Carrying on after row %s.", f"{rows:,}")
        advance(len(receipts))
    unsaved: list[Receipt] = []
    layouts = [receipt.layout or {} for receipt in receipts.values()]
    kind: type[_Database | _Files] = _Database if target.format.is_database else _Files
    with log.open("ab") as lines:
        lines.truncate(sum(len(dump_receipt(receipt)) + 1 for receipt in receipts.values()))
        os.fsync(lines.fileno())  # before any rows are dropped
        encoded = iter_in_order(
            pieces, len(receipts), partial(encode_chunk, pieces), threads, advance
        )

        def save() -> None:
            out.sync()
            lines.writelines(dump_receipt(receipt) + b"\n" for receipt in unsaved)
            lines.flush()
            unsaved.clear()

        with (
            closing(kind(log.parent, target, *(layouts[-1]["end"] if layouts else ()))) as out,
            closing(encoded),
        ):
            saved = float("-inf")
            for item in encoded:
                if not isinstance(item, Receipt):
                    out.append(item)
                    continue
                receipts[item.number] = item
                if item.layout is not None:
                    item.layout["end"] = out.end
                    unsaved.append(item)
                    layouts.append(item.layout)
                if time.monotonic() - saved >= SECONDS_BETWEEN_SYNCS:
                    save()
                    saved = time.monotonic()
            save()
            out.finish(max((each["width"] for each in layouts), default=0), pieces)
    return receipts, out.paths


class _Files:
    """One file, or a folder's shards. Its end is a number of files, and the size of the last."""

    def __init__(self, folder: Path, target: Destination, count: int = 1, size: int = 0) -> None:
        self.paths = [folder / f"rows-{number}" for number in range(count)]
        self._limit, self._size = write.SHARD_BYTES if target.is_folder else math.inf, size
        self.paths[-1].touch()
        if not all(map(Path.exists, self.paths)) or self.paths[-1].stat().st_size < size:
            raise DataError("the staged files have lost rows. Remove this folder.", str(folder))
        self._file = self.paths[-1].open("ab")
        self._file.truncate(size)

    @property
    def end(self) -> list[int]:
        return [len(self.paths), self._size]

    def append(self, body: bytes) -> None:
        if self._size >= self._limit:
            self.sync()
            self._file.close()
            self.paths.append(self.paths[0].with_name(f"rows-{len(self.paths)}"))
            self._file, self._size = self.paths[-1].open("wb"), 0
        self._size += self._file.write(body)

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def finish(self, width: int, pieces: PieceList) -> None:
        """Records need no ending."""

    def close(self) -> None:
        with suppress(OSError):  # what it fails to flush lies past the last receipt
            self._file.close()


class _Database:
    """Its end is a number of runs. A commit waits for the disk, so it has a thread of its own."""

    def __init__(self, folder: Path, target: Destination, runs: int = 0) -> None:
        self.paths, self.end = [folder / "rows"], [runs]
        self._writer = lmdb.Writer(self.paths[0], target.uri, runs)
        self._waiting: list[Any] = []
        self._size = 0
        self._committer = ThreadPoolExecutor(1, "commit")
        self._commit: Future[None] = self._committer.submit(lambda: None)

    def append(self, runs: Sequence[Any]) -> None:
        self._waiting += runs
        self.end = [self.end[0] + len(runs)]
        self._size += sum(len(block) for _, blocks in runs for block in blocks)
        if self._size >= TRANSACTION_BYTES:
            self._start_commit()

    def _start_commit(self) -> None:
        self._commit.result()  # after a failure, this raises every time, so nothing follows it
        self._commit = self._committer.submit(self._writer.append, self._waiting)
        self._waiting, self._size = [], 0

    def sync(self) -> None:
        self._start_commit()
        self._commit.result()

    def finish(self, width: int, pieces: PieceList) -> None:
        self._writer.finish(width, pieces.source.feature_names)

    def close(self) -> None:
        self._committer.shutdown()
        self._writer.close()
