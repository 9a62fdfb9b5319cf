"""From a feed to a job's shards: the user's own files where they suit, else new ones."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from sparsewire import storage
from sparsewire.core.settings import DEFAULT_PAYLOAD_MB, MB
from sparsewire.errors import DataError
from sparsewire.jobs.feed import Feed, Piece, id_bytes
from sparsewire.jobs.manifest import File, Shard, absolute
from sparsewire.jobs.runners.protocol import Runner

# Several shards for each instance even out SageMaker's assignment, and show progress.
SHARDS_PER_INSTANCE = 4
# A shard is the work that a failure or a kill can lose.
SHARD_BYTES = 64 * MB
# How far above an instance's fair share one file may be, and still be used in place.
UNEVENNESS = 1.5
READERS = 4


class Tally:
    """What a run of records amounts to."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self.rows = self.size = self.largest = 0
        self._ids: hashlib._Hash | None = hashlib.sha256()
        for piece in pieces:
            self.add(piece)

    def add(self, piece: Piece) -> None:
        self.rows += len(piece.ends)
        self.size += len(piece.data)
        self.largest = max(self.largest, int(np.diff(piece.ends, prepend=0).max()))
        if piece.ids is None:
            self._ids = None
        elif self._ids is not None:
            self._ids.update(id_bytes(piece.ids))

    @property
    def ids_digest(self) -> str | None:
        return None if self._ids is None else self._ids.hexdigest()


@dataclass
class Staging:
    """How a feed becomes shards. `plan_staging` decides, and `write` makes any new ones."""

    feed: Feed
    folder: str
    run: str
    tallies: list[Tally] = field(default_factory=list)  # by source; none until it has been read
    shards: list[Shard] = field(default_factory=list)  # new ones are only named, until `write`
    in_place: bool = False
    compression: str = "None"

    @property
    def rows(self) -> int:
        return sum(tally.rows for tally in self.tallies)

    @property
    def sources(self) -> list[File]:
        return [
            File(absolute(file.uri), file.size, file.etag, tally.rows)
            for file, tally in zip(self.feed.files, self.tallies, strict=False)
        ]

    @property
    def payload_mb(self) -> int | None:
        """What the largest record needs, if that is more than usual. SageMaker's MB may be 10^6."""
        needed = math.ceil(max((tally.largest for tally in self.tallies), default=0) / 10**6)
        return needed if needed > DEFAULT_PAYLOAD_MB else None

    def counted(self) -> Iterator[Piece]:
        """The feed's pieces, tallied on their way."""
        self.tallies = [Tally() for _ in self.feed.files] or [Tally()]
        for piece in self.feed.pieces():
            self.tallies[piece.source].add(piece)
            yield piece
        self.refuse_empty()

    def refuse_empty(self) -> None:
        if not self.rows:
            source = self.feed.files[0].uri if self.feed.files else None
            raise DataError("there are no rows to score.", source)

    def named(self, number: int, last: bool) -> Shard:
        name = storage.shards.part_name(self.run, number, last, self.feed.format.suffixes[0])
        return Shard(storage.join(self.folder, f"input-{self.run}", name), output=f"{name}.out")

    def write(self, kms_key: str | None) -> None:
        """Write the new shards: those that were planned, or else as many as their size makes."""
        if self.in_place:
            return
        planned, rows = self.shards, self.rows
        size = sum(tally.size for tally in self.tallies) / len(planned) if planned else SHARD_BYTES
        self.shards = []
        for number, group in groupby(
            _cut(self.counted(), size, len(planned), rows), lambda p: p[0]
        ):
            shard, tally = self.named(number, number == len(planned) - 1), Tally()
            with storage.atomic_write(shard.uri, kms_key=kms_key) as stream:
                for _, piece in group:
                    stream.write(piece.data)
                    tally.add(piece)
            self.shards.append(_described(shard, storage.stat(shard.uri), tally))
        if not planned:  # a local job, which only now knows its last shard
            last = self.named(len(self.shards) - 1, True)
            os.rename(self.shards[-1].uri, last.uri)
            self.shards[-1] = replace(self.shards[-1], uri=last.uri, output=last.output)
        elif self.rows != rows:
            raise DataError("the input changed while it was being read. Submit the job again.")


def plan_staging(feed: Feed, runner: Runner, folder: str, run: str, *, count: bool) -> Staging:
    """Read the input as far as deciding needs. With `count`, new shards are planned, and even."""
    staging = Staging(feed, folder, run)
    if feed.batches is None:
        compressions = _survey_files(staging)
        staging.refuse_empty()
        if _use_in_place(staging, compressions, runner):
            return staging
    elif count:
        for _ in staging.counted():
            pass
    else:
        return staging
    size = sum(tally.size for tally in staging.tallies)
    each = math.ceil(size / SHARD_BYTES / runner.instances)
    if runner.name != "local":
        each = max(each, SHARDS_PER_INSTANCE)
    total = min(each * runner.instances, staging.rows)
    staging.shards = [staging.named(number, number == total - 1) for number in range(total)]
    return staging


def _survey_files(staging: Staging) -> list[str | None]:
    """Tally each file, and return how each is compressed."""
    feed = staging.feed

    def survey(source: int) -> tuple[Tally, str | None]:
        return Tally(feed.file_pieces(source)), storage.compression_of(feed.files[source].uri)

    # Several at once hide a store's latency. On a disk they would only take more memory.
    pool = ThreadPoolExecutor(READERS if storage.is_remote(feed.files[0].uri) else 1)
    try:
        work = [pool.submit(copy_context().run, survey, n) for n in range(len(feed.files))]
        found = [task.result() for task in work]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    staging.tallies = [tally for tally, _ in found]
    return [compression for _, compression in found]


def _use_in_place(staging: Staging, compressions: list[str | None], runner: Runner) -> bool:
    kept = [
        (file._replace(uri=absolute(file.uri)), tally, compression)
        for file, tally, compression in zip(
            staging.feed.files, staging.tallies, compressions, strict=True
        )
        if tally.rows
    ]
    uris = [file.uri for file, _, _ in kept]
    kinds = {compression for _, _, compression in kept}
    sizes = [tally.size for _, tally, _ in kept]
    flat = len({uri.rpartition("/")[0] for uri in uris}) == 1
    suits_sagemaker = (
        flat
        and all(map(runner.reaches, uris))
        and kinds in ({None}, {"gzip"})
        and len(uris) >= runner.instances
        and max(sizes) <= UNEVENNESS * sum(sizes) / runner.instances
    )
    if len(set(uris)) < len(uris) or not (runner.name == "local" or suits_sagemaker):
        return False
    for number, (file, tally, _) in enumerate(kept):
        # Files from several folders may share a name.
        name = ("" if flat else f"{number:05d}-") + storage.basename(file.uri)
        staging.shards.append(_described(Shard(file.uri, output=f"{name}.out"), file, tally))
    staging.in_place = True
    staging.compression = "None" if kinds == {None} else "Gzip"
    return True


def _described(shard: Shard, file: storage.FileInfo | None, tally: Tally) -> Shard:
    if file is None:
        raise DataError("it was removed as soon as it was written.", shard.uri)
    return replace(
        shard, size=file.size, etag=file.etag, rows=tally.rows, ids_digest=tally.ids_digest
    )


def _cut(
    pieces: Iterable[Piece], size: float, shards: int, rows: int
) -> Iterator[tuple[int, Piece]]:
    """Number the records into shards of about `size` bytes: exactly `shards`, unless that is 0."""
    number = bytes_done = rows_done = 0
    for piece in pieces:
        while len(piece.ends):
            room = int(np.searchsorted(piece.ends, (number + 1) * size - bytes_done)) + 1
            if shards:
                # Every later shard must get a row, and the last one gets the rest.
                later = shards - 1 - number
                room = min(room, rows - rows_done - later) if later else len(piece.ends) + 1
            taken = min(room, len(piece.ends))
            head, piece = piece.split(taken)
            yield number, head
            bytes_done, rows_done = bytes_done + len(head.data), rows_done + taken
            number += taken == room
