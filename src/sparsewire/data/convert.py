"""Converting: a job with no model, in which each piece's rows are only written anew.

The destination decides how the pieces are put together:

- A folder takes their parts as its shards. These wait out of sight until the receipts add up.
- One local file or LMDB is staged, and the pieces are appended to it in order.
- Any other is streamed through `write`. Nothing is kept of that, so a rerun starts again.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from sparsewire import __version__, storage
from sparsewire.core.heap import share_one_heap
from sparsewire.core.progress import progress
from sparsewire.core.reading import checked_reading
from sparsewire.core.rows import Rows
from sparsewire.core.threads import map_ahead
from sparsewire.data import lmdb
from sparsewire.data import pieces as cutting
from sparsewire.data.appending import append_pieces, iter_in_order
from sparsewire.data.conversion import Parsed, can_append, convert_piece, parse_chunk
from sparsewire.data.destination import Destination, check_free, destination, find_replaced
from sparsewire.data.pieces import Encoding, Piece, PieceList, cut_pieces
from sparsewire.data.read import empty_rows
from sparsewire.data.receipts import (
    THREADS,
    Receipt,
    Receipts,
    check_receipts,
    load_receipts,
    mend_cuts,
    pending_pieces,
    raise_fault,
)
from sparsewire.data.source import Source, open_source
from sparsewire.data.source_json import dump_source
from sparsewire.data.staging import clear, publish, staging
from sparsewire.data.write import write_batches
from sparsewire.errors import DataError, JobError, UsageError
from sparsewire.formats.chunks import Chunk, ReadPlan
from sparsewire.formats.table import FORMATS
from sparsewire.storage import sets
from sparsewire.storage.listing import NoBytes
from sparsewire.storage.local import explained, remove_abandoned_drafts
from sparsewire.storage.paths import parent
from sparsewire.storage.replacement import refuse_inputs
from sparsewire.storage.shards import check_parts, part_name

logger = logging.getLogger(__name__)

REMOTE_WORK = "_convert"  # in a remote folder, where its parts wait
BEGUN_FILE, RECEIPTS = "begun", "receipts"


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

    def check(self, target: Destination) -> None:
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
    target = destination(uri, format, compression, shards, lmdb_shards=lmdb_shards)
    for option in ("text_column", "keep"):
        if reading.get(option) is not None:
            raise UsageError(f"{option} is for `transform`. A conversion carries only numbers.")
    sources = list(sources) if isinstance(sources, Iterator) else sources
    try:
        source = open_source(sources, input_format, **reading)
    except NoBytes:  # they tell no format, and any reader finds no rows in them
        files = storage.list_inputs(sources, keep_empty=True)
        source = Source(
            files, FORMATS["recordio"], ReadPlan(files[0].uri, checked_reading(**reading))
        )
    refuse_inputs(target.uri, find_replaced(target), [file.uri for file in source.files], sources)
    if elsewhere:
        if shards or not (target.is_folder and can_append(target)):
            raise UsageError(
                "other machines each write shards of their own, so the destination must be a "
                "folder (ending in /) of recordio, tfrecord, libsvm or lmdb, without shards= "
                "(--shards) or zlib."
            )
        elsewhere.check(target)
    share_one_heap()
    with _staging(target, overwrite) as (folder, overwrite):
        job = _Conversion(source, target, shards, dtype, overwrite, workers or _cores(), folder)
        try:
            return _choose_way(job, elsewhere)()
        except _NoRows:
            return _write_empty(job, elsewhere.kms_key if elsewhere else None)


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _choose_way(job: _Conversion, elsewhere: Workers | None) -> Callable[[], Converted]:
    source, target = job.source, job.target
    if not any(file.size for file in source.files):
        raise _NoRows
    if elsewhere:
        return partial(_make_shards, job, cut_pieces(source, elsewhere.count), elsewhere)
    remote_file = storage.is_remote(target.uri) and not target.is_folder
    counted = target.spec or (target.is_folder and job.shards)
    if counted or not can_append(target) or (remote_file and not target.format.is_database):
        return partial(_stream, job)
    # Threads share a piece's chunks, so pieces can be as large as shards should be.
    cuts = cut_pieces(source, 1, cutting.MAX_PIECE_BYTES)
    if not target.is_folder:
        return partial(_append, job, cuts)
    # One large file that cannot be cut must still become many shards.
    uncut = max((source.files[cut.file].size for cut in cuts if cut.span is None), default=0)
    share = sum(file.size for file in source.files) / cutting.PIECES_PER_WORKER
    if uncut > max(cutting.MAX_PIECE_BYTES, share) and not target.format.is_database:
        return partial(_stream, job)
    return partial(_make_shards, job, cuts, None)


@contextmanager
def _staging(target: Destination, overwrite: bool) -> Iterator[tuple[Path, bool]]:
    """Hold the destination. Yields its staging folder, and whether what is there may go."""
    with staging(target.uri) as folder:
        # A run that died while it put a set in place has left part of one. That is not in the way.
        unfinished = any(folder.iterdir())
        broken = unfinished and _is_broken_set(target)
        if unfinished and not storage.is_remote(target.uri):
            _sweep_beside(target)
        # A staged file that has its final name too is finished, and must never be written again.
        published = any(path.is_file() and path.stat().st_nlink > 1 for path in folder.rglob("*"))
        if (folder / "state.json").exists():
            logger.warning("An older sparsewire left this conversion unfinished. It starts again.")
            clear(folder)
        elif not _has_receipts(folder) or (published and not broken):
            clear(folder)
        check_free(target, overwrite=overwrite or broken)
        with explained("write", target.uri):
            (folder / BEGUN_FILE).touch()
        try:
            yield folder, overwrite or broken
        except BaseException:
            if _has_receipts(folder):
                _say_where_kept(str(folder))
            elif not broken:
                clear(folder)
            raise
        for log in folder.glob(f"*/{RECEIPTS}"):  # first, as they speak of the other files
            log.rename(log.with_name("done"))
        clear(folder)


def _sweep_beside(target: Destination) -> None:
    """Remove the drafts of a run that was killed, even if this one comes to write nothing."""
    folder = Path(target.uri if target.is_folder else parent(target.uri) or ".")
    remove_abandoned_drafts(str(folder))
    for waiting in filter(Path.is_dir, folder.glob("_sparsewire-*")):  # those of a `Replacement`
        remove_abandoned_drafts(str(waiting))
        with suppress(OSError):  # it is not empty
            waiting.rmdir()


def _is_broken_set(target: Destination) -> bool:
    if target.spec:  # shards of another count are not the dead run's, and may well be whole
        present = sets.spec_files(target.spec, any_count=True)
        return present == sets.spec_files(target.spec) and 0 < len(present) < target.spec.shards
    parts = sets.part_files(target.uri) if target.is_folder else []
    try:
        check_parts(parts, parts)
    except DataError:
        return True
    return False


def _has_receipts(folder: Path) -> bool:
    """Whether any piece was done. One with a fault leaves no part, and no line in a log."""
    logs = (log for log in folder.glob(f"*/{RECEIPTS}") if log.is_file())
    parts = (part for log in folder.glob(f"*/{RECEIPTS}") for part in log.parent.glob("part-*"))
    return any(log.stat().st_size for log in logs) or any(parts)


def _say_where_kept(folder: str) -> None:
    logger.warning(
        "The work so far is kept in %s. Run the same command to carry on, "
        "or remove that folder to give up.",
        folder,
    )


def _drop_other_work(pieces: PieceList, folder: str) -> None:
    own = pieces.receipts.removesuffix(RECEIPTS)
    others = [file.uri for file in storage.list_files(folder) if not file.uri.startswith(own)]
    if others := [uri for uri in others if storage.basename(uri) != BEGUN_FILE]:
        logger.warning(
            "An earlier conversion to this destination had other input or options, "
            "so this one starts from the beginning."
        )
        _remove_files(others)


def _remove_files(uris: Sequence[str]) -> None:
    list(map_ahead(storage.remove, uris, THREADS))


def _progress(pieces: PieceList) -> Any:
    """The number of rows is not known ahead, so several pieces make the better measure."""
    if (count := len(pieces.pieces)) == 1:
        return progress("Converting", None)
    return progress("Converting", count, "files" if count == len(pieces.source.files) else "pieces")


def _sum_up(pieces: PieceList, receipts: Receipts) -> Converted:
    check_receipts(pieces, receipts)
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
        _remove_files([f.uri for f in storage.list_files(storage.join(target.uri, REMOTE_WORK))])
    logger.warning("The input holds no rows, so the output is empty.")
    return Converted(0, rows.X.shape[1], target.format.name, files)


def _append(job: _Conversion, cuts: Sequence[Piece]) -> Converted:
    target, pieces = job.target, job.list_pieces(cuts, str(job.folder))
    _drop_other_work(pieces, str(job.folder))
    staged = Path(pieces.receipts).with_name("rows")
    while True:
        with explained("write", target.uri), _progress(pieces) as advance:
            receipts = append_pieces(pieces, staged, target.uri, job.threads, advance)
        if not (mended := mend_cuts(pieces, receipts)):
            break
        pieces = mended
    done = _sum_up(pieces, receipts)
    uri = lmdb.data_file(target.uri) if target.format.is_database else target.uri
    publish(staged, uri, overwrite=job.overwrite)
    return done._replace(files=[target.uri])


def _stream(job: _Conversion) -> Converted:
    target, pieces = job.target, job.list_pieces([], str(job.folder))
    _drop_other_work(pieces, str(job.folder))
    receipts: dict[int, Receipt] = {}

    def parse(chunk: Chunk) -> Parsed:
        parsed = parse_chunk(chunk, job.dtype)
        if parsed.rows and not target.format.is_database:
            target.format.encode(parsed.sample)  # refuse unfit rows now, not at the end
        return parsed

    def read_rows() -> Generator[Rows, None, None]:
        with (
            _progress(pieces) as advance,
            closing(iter_in_order(pieces, 0, parse, job.threads, advance)) as items,
        ):
            for item in items:
                if isinstance(item, Receipt):
                    receipts[item.number] = item
                else:
                    yield item
        _sum_up(pieces, receipts)

    # Even shards need the count first. Reading twice is the price of keeping nothing on disk.
    counted = target.spec or (target.is_folder and job.shards)
    total = sum(map(len, read_rows())) if counted else None
    with closing(read_rows()) as rows:
        files = write_batches(rows, target, job.shards, overwrite=job.overwrite, total=total)
    return _sum_up(pieces, receipts)._replace(files=files)


def _make_shards(job: _Conversion, cuts: Sequence[Piece], elsewhere: Workers | None) -> Converted:
    target, remote = job.target, storage.is_remote(job.target.uri)
    work = storage.join(target.uri, REMOTE_WORK) if remote else str(job.folder)
    pieces = job.list_pieces(cuts, work)
    if elsewhere:
        source, origins = elsewhere.reach(job.source), [file.uri for file in job.source.files]
        pieces = replace(pieces, source=source, origins=origins, kms_key=elsewhere.kms_key)
    _drop_other_work(pieces, work)
    try:
        do_pieces = elsewhere.do_pieces if elsewhere else partial(_do_here, job.threads)
        pieces, receipts = _finish_pieces(pieces, do_pieces)
        if elsewhere or not logger.hasHandlers():  # else they were shown as they arose
            for warning in dict.fromkeys(w for each in receipts.values() for w in each.warnings):
                logger.warning("%s", warning)
        done = _sum_up(pieces, receipts)
        parts = [uri for number, uri in enumerate(pieces.parts) if receipts[number].rows_out]
        files = _publish_shards(parts, target, job.overwrite, pieces.kms_key)
    except BaseException as error:
        if remote and not isinstance(error, _NoRows):
            _say_where_kept(work)
        raise
    if remote:
        _remove_files([file.uri for file in storage.list_files(work)])
    return done._replace(files=files)


def _finish_pieces(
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


def _do_here(threads: int, pieces: PieceList, pending: Sequence[int]) -> None:
    stop, at_once = threading.Event(), min(threads, len(pending))
    do_piece = partial(convert_piece, pieces, threads=threads // at_once, stop=stop)
    with _progress(pieces) as advance, closing(map_ahead(do_piece, pending, at_once, stop)) as done:
        advance(len(pieces.pieces) - len(pending))
        for receipt in done:
            advance(1 if len(pieces.pieces) > 1 else receipt.rows_out)


def _publish_shards(
    parts: Sequence[str], target: Destination, overwrite: bool, kms_key: str | None
) -> list[str]:
    """Link or copy the parts into the folder. Only the last of them makes the set whole."""

    def place(number: int) -> str:
        name = part_name(run, number, number == len(parts) - 1, target.suffix)
        uri = storage.join(target.uri, name)
        if storage.is_remote(uri):
            storage.copy(parts[number], uri, overwrite=True, kms_key=kms_key)  # the name is new
        else:
            publish(Path(parts[number]), uri, overwrite=False)
        return uri

    with sets.writing_run(target.uri, target.suffix, overwrite=overwrite) as run:
        threads = THREADS if storage.is_remote(target.uri) else 1
        return [*map_ahead(place, range(len(parts) - 1), threads), place(len(parts) - 1)]
