"""Reading a finished job's answers in row order, checked against the rows that were sent."""

from __future__ import annotations

import hashlib
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, islice
from typing import BinaryIO

import numpy as np

from sparsewire import storage
from sparsewire.core.predictions import Predictions
from sparsewire.core.statistics import Statistics, statistics_of
from sparsewire.data.pieces import PieceList
from sparsewire.data.pieces.receipts import Receipt, check_receipts, load_receipts, pending_pieces
from sparsewire.errors import DataError, JobError, UsageError
from sparsewire.jobs.inputs.kept_columns import KeptReader
from sparsewire.jobs.inputs.record_stream import id_bytes
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.jobs.manifest.piece_list import load_pieces
from sparsewire.jobs.outputs.row_counts import count_shard
from sparsewire.jobs.row_origins import RowOrigins
from sparsewire.jobs.summary_file import record_outcome
from sparsewire.replies import CHUNK_BYTES, iter_replies
from sparsewire.replies.files.csv import warn_of_apostrophes
from sparsewire.replies.parts import read_part

logger = logging.getLogger(__name__)

MARKED_ROWS_SHOWN = 5


class BadOutput(JobError):
    """A shard's .out file is not one answer for each of its rows."""

    def __init__(self, manifest: Manifest, shard: Shard, fault: str) -> None:
        super().__init__(manifest, shard, fault)

    def __str__(self) -> str:
        manifest, shard, fault = self.args
        which = (
            f"piece {manifest.shards.index(shard):,}" if manifest.pieces else f"shard {shard.uri}"
        )
        return (
            f"the output of {which}, {manifest.output_of(shard)}, {fault}. "
            f"To score that {manifest.unit[:-1]} again, resume the job: "
            f"sparsewire job resume {manifest.name}"
        )


def require_outputs(manifest: Manifest) -> None:
    present = manifest.list_outputs()
    for shard in manifest.shards:
        if shard.output not in present:
            raise BadOutput(manifest, shard, "is missing")


def is_whole(manifest: Manifest, shard: Shard) -> bool:
    try:
        deque(_verify_shard(manifest, shard), maxlen=0)
    except BadOutput:
        return False
    return True


def read_predictions(manifest: Manifest, *, summary: bool = True) -> Iterator[Predictions]:
    if manifest.raw:
        raise UsageError(
            f"the replies of job {manifest.name} are in a format of your own choosing, so only the "
            f"raw .out files are offered. They are in {manifest.output}"
        )
    return verify_outputs(manifest, summary=summary)


def verify_outputs(manifest: Manifest, *, summary: bool = True) -> Iterator[Predictions]:
    """The answers in row order, checked against each shard, with marked rows placed in the input.

    Raw replies are checked as far as they can be, and yield nothing.
    """
    origins, statistics = RowOrigins(manifest), Statistics()
    start = marked = 0
    shown: list[tuple[int, str]] = []
    for batch in (
        _read_parts(manifest) if manifest.pieces else _read_and_count(manifest, statistics)
    ):
        causes = batch.errors
        shown += islice(
            ((start + row, why) for row, why in causes.items()), MARKED_ROWS_SHOWN - len(shown)
        )
        errors = {row: origins.describe(start + row, why) for row, why in causes.items()}
        start, marked = start + len(batch), marked + len(errors)
        yield replace(batch, errors=errors, statistics=None)
    if summary:
        _give_notices(manifest, marked, shown)
        if not (manifest.pieces or manifest.raw):  # so that the summary needs no second pass
            record_outcome(manifest, statistics)


def count_replies(manifest: Manifest) -> Statistics:
    deque(_read_and_count(manifest, statistics := Statistics()), maxlen=0)
    return statistics


def _read_and_count(manifest: Manifest, statistics: Statistics) -> Iterator[Predictions]:
    """The replies, counted on their way. Only the client knows why it could not read a row."""
    unreadable = manifest.collecting.unreadable
    for batch in _read_replies(manifest):
        start = statistics.rows
        batch.errors = {n: unreadable.get(str(start + n), why) for n, why in batch.errors.items()}
        statistics.count_rows(batch)
        statistics.add_answers(statistics_of(batch))
        yield batch


def _give_notices(manifest: Manifest, marked: int, first: Sequence[tuple[int, str]]) -> None:
    if not manifest.rows:
        logger.warning("The input holds no rows, so the output is empty.")
    if marked:
        origins = RowOrigins(manifest)
        shown = [
            origins.describe(row, why) if manifest.sources else f"row {row:,}: {why}"
            for row, why in first[:MARKED_ROWS_SHOWN]
        ]
        more = [f"and {marked - len(shown):,} more"] if marked > len(shown) else []
        listed = "\n  ".join(shown + more)
        logger.warning(
            f"{marked:,} of {manifest.rows:,} rows are marked, and have no answer:\n  %s", listed
        )


def require_receipts(manifest: Manifest, pieces: PieceList) -> list[Receipt]:
    """Each piece's receipt, which vouches for its part as that is now."""
    receipts = load_receipts(pieces)
    for number in pending_pieces(pieces, receipts):
        raise BadOutput(manifest, manifest.shards[number], "is not the file that this job wrote")
    check_receipts(pieces, receipts)
    return [receipts[number] for number in range(len(pieces.pieces))]


def _read_parts(manifest: Manifest) -> Iterator[Predictions]:
    pieces = load_pieces(manifest)
    for shard, receipt in zip(manifest.shards, require_receipts(manifest, pieces), strict=True):
        with _open_output(manifest, shard) as stream:
            batches = read_part(stream, pieces.part_type, receipt.layout or {})
            yield from _check_batches(manifest, shard, batches)


def _read_replies(manifest: Manifest) -> Iterator[Predictions]:
    batches = (batch for shard in manifest.shards for batch in _verify_shard(manifest, shard))
    if not (manifest.shards and manifest.collecting.kept):
        yield from batches
        return
    with storage.open_raw(manifest.collecting.kept) as stream:
        kept = KeptReader(stream)
        yield from (replace(batch, kept=kept.take(len(batch))) for batch in batches)


def check_outputs(manifest: Manifest) -> None:
    """Verify the answers and give the notices. Of pieces, only the receipts are read."""
    if manifest.pieces is None:
        deque(verify_outputs(manifest), maxlen=0)
        return
    receipts = require_receipts(manifest, load_pieces(manifest))
    starts = accumulate((receipt.rows_out for receipt in receipts), initial=0)
    first = [
        (start + row, why)
        for start, receipt in zip(starts, receipts, strict=False)
        for row, why in receipt.first_marked
    ]
    _give_notices(manifest, sum(receipt.marked for receipt in receipts), first)
    warn_of_apostrophes(sum((each.layout or {}).get("apostrophes", 0) for each in receipts))


@contextmanager
def _open_output(manifest: Manifest, shard: Shard) -> Iterator[BinaryIO]:
    try:
        with storage.open_read(manifest.output_of(shard)) as stream:
            yield stream
    except storage.NotFound:
        raise BadOutput(manifest, shard, "is missing") from None
    except DataError as error:
        raise BadOutput(manifest, shard, f"is damaged: {str(error).rstrip('.')}") from error


def _verify_shard(manifest: Manifest, shard: Shard) -> Iterator[Predictions]:
    if not manifest.raw:
        with _open_output(manifest, shard) as stream:
            batches = iter_replies(stream, manifest.transport.accept, manifest.collecting.layout)
            yield from _check_batches(manifest, shard, batches)
    elif manifest.collecting.csv_rows:
        with _open_output(manifest, shard) as stream:
            _check_count(manifest, shard, _count_csv_rows(stream))
    # Another job may have been given the user's folder since.
    if manifest.writes_to_destination:
        found = storage.stat(manifest.output_of(shard))
        if found is None or found.etag != manifest.collecting.written.get(shard.output):
            raise BadOutput(manifest, shard, "is not the file that this job wrote")


def _check_batches(
    manifest: Manifest, shard: Shard, batches: Iterator[Predictions]
) -> Iterator[Predictions]:
    rows, ids = 0, hashlib.sha256()
    unknown_ids = False
    for batch in batches:
        rows += len(batch)
        if batch.ids is not None and not np.ma.is_masked(batch.ids):
            ids.update(id_bytes(batch.ids))
        elif batch.errors:
            unknown_ids = True  # the server could not decode a row
        yield batch
    _check_count(manifest, shard, rows)
    if not unknown_ids and shard.ids_digest not in (None, ids.hexdigest()):
        raise BadOutput(manifest, shard, "does not have the ids of that shard's rows, in order")


def _check_count(manifest: Manifest, shard: Shard, rows: int) -> None:
    if rows != (expected := count_shard(manifest, shard)):
        raise BadOutput(manifest, shard, f"has {rows:,} answers for {expected:,} rows")


def _count_csv_rows(stream: BinaryIO) -> int:
    """How many lines end outside quotes."""
    rows = quotes = 0
    while block := stream.read(CHUNK_BYTES):
        parts = block.split(b'"')
        rows += b"".join(parts[quotes % 2 :: 2]).count(b"\n")
        quotes += len(parts) - 1
    return rows
