"""Converting: a job with no model, in which each piece's rows are only written anew.

The destination decides how the pieces are put together:

- A local file or folder, or one LMDB, is staged, and they are appended in order (appending.py).
- With the network on either side of a folder, or for a set of LMDBs, they are done side by side,
  and their parts wait out of sight until the receipts add up (shards.py).
- Any other is streamed through `write`. Nothing is kept of that, so a rerun starts again.
"""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

import sparsewire.data.pieces
from sparsewire import __version__, storage
from sparsewire.core.agreement import widen_rows
from sparsewire.core.heap import share_one_heap
from sparsewire.core.rows import Rows
from sparsewire.core.threads import count_cores, map_ahead
from sparsewire.data import lmdb
from sparsewire.data.convert.appending import append_pieces, iter_in_order
from sparsewire.data.convert.encoding import Parsed, can_append, parse_chunk, show_progress
from sparsewire.data.convert.leftovers import (
    RECEIPTS,
    drop_other_work,
    hold_destination,
    remove_folder,
    say_where_kept,
)
from sparsewire.data.convert.shards import (
    do_pieces_here,
    finish_pieces,
    group_parts,
    publish_shards,
)
from sparsewire.data.pieces import PIECES_PER_WORKER, Encoding, Piece, PieceList, cut_pieces
from sparsewire.data.pieces.receipts import THREADS, Receipt, Receipts, check_receipts, mend_cuts
from sparsewire.data.read import empty_rows
from sparsewire.data.source import Source, open_source
from sparsewire.data.source.stored import dump_source
from sparsewire.data.write import write_batches
from sparsewire.data.write.destination import Destination, find_replaced, parse_destination
from sparsewire.errors import UsageError
from sparsewire.formats.chunks import Chunk
from sparsewire.storage.local import explain_errors
from sparsewire.storage.paths import changed_error
from sparsewire.storage.replacement import refuse_inputs
from sparsewire.storage.staging import publish

logger = logging.getLogger(__name__)

REMOTE_WORK = "_convert"  # in a remote folder, where its parts wait


class Converted(NamedTuple):
    rows: int
    width: int
    format: str
    files: list[str]


class _NoRows(Exception):
    """All the input has been read, and nothing has been put in place."""


class Workers(Protocol):
    """Other machines that do a folder's pieces."""

    count: int
    kms_key: str | None

    def check(self, source: Source, target: Destination) -> None:
        """Refuse what they cannot do, and wait for any that are still at work on it."""

    def reach(self, source: Source) -> Source:
        """The same input where they can read it."""

    def do_pieces(self, pieces: PieceList, pending: Sequence[int]) -> None:
        """Have them done, and wait. Their receipts tell which were."""


@dataclass(frozen=True)
class _Conversion:
    source: Source
    target: Destination
    shards: int | None
    dtype: str | None
    overwrite: bool
    threads: int
    folder: Path  # the staging folder, whose lock is held

    @property
    def needs_row_count(self) -> bool:
        """Whether the number of shards is given, so that the number of rows is needed first."""
        return bool(self.target.spec or (self.target.is_folder and self.shards))

    def list_pieces(self, cuts: Sequence[Piece], folder: str) -> PieceList:
        """Their files go in a subfolder for these options, so that no others can take them up."""
        target, files = self.target, len(self.source.files)
        encoding = Encoding(target.compression, self.dtype)
        settled = dump_source(self.source) | {"files": None, "partitions": None}
        options = json.dumps([__version__, settled, target.format.name, encoding])
        work = storage.join(folder, hashlib.sha256(options.encode()).hexdigest()[:16])
        cuts = cuts or [Piece(file) for file in range(files)]
        parts = [storage.join(work, f"part-{number:05d}") for number in range(len(cuts))]
        receipts = storage.join(work, RECEIPTS)
        return PieceList(self.source, cuts, parts, receipts, target.format.name, encoding=encoding)


def convert(
    sources: Any,
    uri: storage.Uri,
    *,
    format: str | None = None,
    input_format: str | None = None,
    compression: str | None = None,
    shards: int | None = None,
    dtype: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    elsewhere: Workers | None = None,
    lmdb_shards: bool = True,
    **reading: Any,
) -> Converted:
    """Do the work of `sparsewire.convert`, carrying on from an interrupted run if there is one."""
    target = parse_destination(uri, format, compression, shards, lmdb_shards=lmdb_shards)
    for option in ("text_column", "keep"):
        if reading.get(option) is not None:
            raise UsageError(f"{option} is for `transform`. A conversion carries only numbers.")
    sources = list(sources) if isinstance(sources, Iterator) else sources
    source = open_source(sources, input_format, **reading)
    refuse_inputs(target.uri, find_replaced(target), [file.uri for file in source.files], sources)
    if elsewhere:
        if shards or not (target.is_folder and can_append(target)):
            raise UsageError(
                "other machines each write shards of their own, so the destination must be a "
                "folder (ending in /) of recordio, tfrecord, libsvm or lmdb, without shards= "
                "(--shards) or zlib."
            )
        elsewhere.check(source, target)
    share_one_heap()
    with hold_destination(target, overwrite) as (folder, overwrite):
        job = _Conversion(
            source, target, shards, dtype, overwrite, workers or count_cores(), folder
        )
        try:
            return _convert_rows(job, elsewhere)
        except _NoRows:
            return _write_empty(job, elsewhere.kms_key if elsewhere else None)


def _convert_rows(job: _Conversion, elsewhere: Workers | None) -> Converted:
    source, target = job.source, job.target
    if not any(file.size for file in source.files):
        raise _NoRows
    if elsewhere:
        return _convert_to_shards(job, cut_pieces(source, elsewhere.count), elsewhere)
    remote_file = storage.is_remote(target.uri) and not target.is_folder
    if (
        job.needs_row_count
        or not can_append(target)
        or (remote_file and not target.format.is_database)
    ):
        return _convert_in_one_go(job)
    # Threads share a piece's chunks, so pieces can be as large as shards should be.
    largest = sparsewire.data.pieces.MAX_PIECE_BYTES
    cuts = cut_pieces(source, 1, largest)
    remote = any(map(storage.is_remote, [target.uri, *(file.uri for file in source.files)]))
    if not (target.is_folder and (remote or target.format.is_database)):
        return _convert_by_appending(job, cuts)
    # One large file that cannot be cut must still become many shards.
    uncut = max((source.files[cut.file].size for cut in cuts if cut.span is None), default=0)
    share = sum(file.size for file in source.files) / PIECES_PER_WORKER
    if uncut > max(largest, share) and not target.format.is_database:
        return _convert_in_one_go(job)
    return _convert_to_shards(job, cuts, None)


def _verify_receipts(pieces: PieceList, receipts: Receipts) -> Converted:
    check_receipts(pieces, receipts)
    files = pieces.source.files
    threads = THREADS if storage.is_remote(files[0].uri) else 1
    for file, now in zip(
        files, map_ahead(storage.stat, (f.uri for f in files), threads), strict=True
    ):
        if now and now.etag != file.etag:  # one that is only removed was read whole
            raise changed_error(file.uri)
    if not (rows := sum(receipt.rows_out for receipt in receipts.values())):
        raise _NoRows
    width = max(receipt.layout["width"] for receipt in receipts.values() if receipt.layout)
    return Converted(rows, width, pieces.part_type, [])


def _write_empty(job: _Conversion, kms_key: str | None) -> Converted:
    target, rows = job.target, empty_rows(job.source)
    if target.format.split_type == "None" and not target.format.is_database:
        rows = replace(rows, X=rows.X.toarray(), layout="dense")  # npy holds no other
    if target.is_folder and not (target.compression or target.format.is_database):
        target = target._replace(compression="gzip")  # a shard without bytes counts as lost
    files = write_batches(
        [rows], target, 1, overwrite=job.overwrite, dtype=job.dtype, kms_key=kms_key, total=0
    )
    if target.is_folder and storage.is_remote(target.uri):
        remove_folder(storage.join(target.uri, REMOTE_WORK))
    logger.warning("The input holds no rows, so the output is empty.")
    return Converted(0, rows.X.shape[1], target.format.name, files)


def _convert_by_appending(job: _Conversion, cuts: Sequence[Piece]) -> Converted:
    target, pieces = job.target, job.list_pieces(cuts, str(job.folder))
    drop_other_work(pieces, str(job.folder))
    while True:
        with explain_errors("write", target.uri), show_progress(pieces) as advance:
            receipts, staged = append_pieces(pieces, target, job.threads, advance)
        if not (mended := mend_cuts(pieces, receipts)):
            break
        pieces = mended
    done = _verify_receipts(pieces, receipts)
    if target.is_folder:
        groups = [[str(path)] for path in staged]
        return done._replace(files=publish_shards(groups, target, job.overwrite, None))
    uri = lmdb.data_file(target.uri) if target.format.is_database else target.uri
    publish(staged[0], uri, overwrite=job.overwrite)
    return done._replace(files=[target.uri])


def _convert_in_one_go(job: _Conversion) -> Converted:
    target, pieces = job.target, job.list_pieces([], str(job.folder))
    drop_other_work(pieces, str(job.folder))
    summed: list[Converted] = []
    samples: dict[Any, Rows] = {}  # a row of each type

    def parse(chunk: Chunk) -> Parsed:
        parsed = parse_chunk(chunk, job.dtype)
        if parsed.rows and not target.format.is_database:
            target.format.encode(parsed.sample)  # refuse unfit rows now, not at the end
        return parsed

    def read_rows() -> Generator[Rows, None, None]:
        receipts: dict[int, Receipt] = {}
        held: list[Rows] = []  # the last rows finish the output, so they wait for the proof
        with (
            show_progress(pieces) as advance,
            closing(iter_in_order(pieces, 0, parse, job.threads, advance)) as items,
        ):
            for item in items:
                if isinstance(item, Receipt):
                    receipts[item.number] = item
                else:
                    yield from held
                    held = [item]
        summed.append(_verify_receipts(pieces, receipts))
        yield from held

    # Even shards need the count first. Reading twice is the price of keeping nothing on disk.
    for rows in read_rows() if job.needs_row_count else ():
        kind = rows.X.dtype, rows.layout, getattr(rows.labels, "dtype", None)
        samples.setdefault(kind, rows[np.arange(1)])
    total, kinds = summed[0].rows if summed else None, list(samples.values())
    with closing(read_rows()) as batches:
        alike = (widen_rows(rows, kinds) if len(kinds) > 1 else rows for rows in batches)
        files = write_batches(alike, target, job.shards, overwrite=job.overwrite, total=total)
    return summed[-1]._replace(files=files)


def _convert_to_shards(
    job: _Conversion, cuts: Sequence[Piece], elsewhere: Workers | None
) -> Converted:
    target, remote = job.target, storage.is_remote(job.target.uri)
    work = storage.join(target.uri, REMOTE_WORK) if remote else str(job.folder)
    pieces = job.list_pieces(cuts, work)
    if elsewhere:
        source, origins = elsewhere.reach(job.source), [file.uri for file in job.source.files]
        pieces = replace(pieces, source=source, origins=origins, kms_key=elsewhere.kms_key)
    drop_other_work(pieces, work)
    try:
        do_pieces = elsewhere.do_pieces if elsewhere else partial(do_pieces_here, job.threads)
        pieces, receipts = finish_pieces(pieces, do_pieces)
        if elsewhere or not logger.hasHandlers():  # else they were shown as they arose
            for warning in dict.fromkeys(w for each in receipts.values() for w in each.warnings):
                logger.warning("%s", warning)
        done = _verify_receipts(pieces, receipts)
        groups = group_parts(pieces, receipts, join=not (elsewhere or target.format.is_database))
        files = publish_shards(groups, target, job.overwrite, pieces.kms_key)
    except BaseException as error:
        if remote and not isinstance(error, _NoRows):
            say_where_kept(work)
        raise
    if remote:
        remove_folder(work)
    return done._replace(files=files)
