"""The split stage: how the input travels. As the user's own files, or else as new shards."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby

import numpy as np

from sparsewire import storage
from sparsewire.core.settings import DEFAULT_PAYLOAD_MB, MB
from sparsewire.errors import DataError
from sparsewire.jobs.manifest import File, Shard, absolute
from sparsewire.jobs.records import Block, FileRecords, RecordStream, id_bytes
from sparsewire.jobs.request import Request
from sparsewire.jobs.runners.protocol import Runner

# A shard is the work that a failure or a kill can lose.
SHARD_BYTES = 64 * MB
READERS = 4


@dataclass(frozen=True)
class Inventory:
    """What reading the whole input found."""

    shards: list[Shard] = field(default_factory=list)
    sources: list[File] = field(default_factory=list)
    rows: int = 0
    size: int = 0  # in bytes, as records
    payload_mb: int | None = None  # what the largest record needs, if that is more than usual
    unreadable: dict[str, str] = field(default_factory=dict)  # row -> why the client marked it
    compression: str = "None"


@dataclass(frozen=True)
class InPlace:
    """The user's own files are the shards."""

    inventory: Inventory
    description = "used in place"

    def write(self, kms_key: str | None) -> Inventory:
        return self.inventory


@dataclass(frozen=True)
class Staged:
    """The records are copied into new shards."""

    records: RecordStream
    folder: str
    run: str
    # With even shards, named but not written. If it is empty, they are cut by size in one pass.
    inventory: Inventory = field(default_factory=Inventory)
    description = "to be written"

    def name_shard(self, number: int, last: bool) -> Shard:
        name = storage.shards.part_name(self.run, number, last, self.records.format.suffixes[0])
        return Shard(self.folder + name, output=f"{name}.out")

    def write(self, kms_key: str | None) -> Inventory:
        count, rows = len(self.inventory.shards), self.inventory.rows
        size = self.inventory.size / count if count else SHARD_BYTES
        tallies, shards = _new_tallies(self.records), []
        numbered = _cut_into_shards(self.records.blocks(), size, count, rows)
        for number, group in groupby(numbered, lambda pair: pair[0]):
            shard, tally = self.name_shard(number, number == count - 1), Tally()
            with storage.atomic_write(shard.uri, kms_key=kms_key) as stream:
                for _, block in group:
                    stream.write(block.data)
                    tally.add(block)
                    tallies[block.source].add(block._replace(ids=None))
            if (file := storage.stat(shard.uri)) is None:
                raise DataError("it was removed as soon as it was written.", shard.uri)
            shards.append(tally.describe(file, shard.output))
        written = _take_inventory(self.records, tallies)
        if not count:  # only now is the last shard known
            last = self.name_shard(len(shards) - 1, True)
            os.rename(shards[-1].uri, last.uri)
            shards[-1] = replace(shards[-1], uri=last.uri, output=last.output)
        elif written.rows != rows:
            raise DataError("the input changed while it was being read. Submit the job again.")
        return replace(written, shards=shards)


Delivery = InPlace | Staged


def split_input(request: Request, records: RecordStream) -> Delivery:
    """Choose how the input travels, reading it only as far as that needs."""
    runner = request.runner
    staged = Staged(records, staging_folder(request), request.run)
    if isinstance(records, FileRecords):
        tallies = _survey_files(records)
        inventory = _take_inventory(records, tallies)
        if in_place := _use_in_place(records, inventory, tallies, runner):
            return in_place
    elif request.preflight:
        tallies = _new_tallies(records)
        for block in records.blocks():
            tallies[block.source].add(block)
        inventory = _take_inventory(records, tallies)
    else:
        return staged
    each = max(math.ceil(inventory.size / SHARD_BYTES / runner.instances), runner.shards_each)
    count = min(each * runner.instances, inventory.rows)
    shards = [staged.name_shard(number, number == count - 1) for number in range(count)]
    return replace(staged, inventory=replace(inventory, shards=shards))


def staging_folder(request: Request) -> str:
    return storage.join(request.folder, f"input-{request.run}/")


class Tally:
    """What a run of records amounts to."""

    def __init__(self, blocks: Iterable[Block] = (), compression: str | None = None) -> None:
        self.compression = compression  # that of the file that they are in
        self.rows = self.size = self.largest = 0
        self.unreadable: dict[int, str] = {}
        self._ids: hashlib._Hash | None = hashlib.sha256()
        for block in blocks:
            self.add(block)

    def add(self, block: Block) -> None:
        if block.unreadable is not None:
            self.unreadable[self.rows] = block.unreadable
        self.rows += len(block.ends)
        self.size += len(block.data)
        self.largest = max(self.largest, int(np.diff(block.ends, prepend=0).max()))
        if block.ids is None:
            self._ids = None
        elif self._ids is not None:
            self._ids.update(id_bytes(block.ids))

    def describe(self, file: storage.FileInfo, output: str) -> Shard:
        """The shard that a file of just these records is."""
        digest = None if self._ids is None else self._ids.hexdigest()
        return Shard(absolute(file.uri), file.size, file.etag, self.rows, output, digest)


def _new_tallies(records: RecordStream) -> list[Tally]:
    """One for each source. Data in memory is a single source."""
    return [Tally() for _ in range(len(records.files) or 1)]


def _take_inventory(records: RecordStream, tallies: list[Tally]) -> Inventory:
    """From the tally of each source, all but the shards."""
    *starts, rows = accumulate((tally.rows for tally in tallies), initial=0)
    if not rows:
        uri = records.files[0].uri if records.files else None
        raise DataError("there are no rows to score.", uri)
    # SageMaker's MB may be 10^6 bytes.
    payload_mb = math.ceil(max(tally.largest for tally in tallies) / 10**6)
    return Inventory(
        sources=[
            File(absolute(file.uri), file.size, file.etag, tally.rows)
            for file, tally in zip(records.files, tallies, strict=False)
        ],
        rows=rows,
        size=sum(tally.size for tally in tallies),
        payload_mb=payload_mb if payload_mb > DEFAULT_PAYLOAD_MB else None,
        unreadable={
            str(start + row): cause
            for start, tally in zip(starts, tallies, strict=True)
            for row, cause in tally.unreadable.items()
        },
    )


def _survey_files(records: FileRecords) -> list[Tally]:
    def survey(source: int) -> Tally:
        return Tally(records.file_blocks(source), storage.compression_of(records.files[source].uri))

    # Several at once hide a store's latency. On a disk they would only take more memory.
    pool = ThreadPoolExecutor(READERS if storage.is_remote(records.files[0].uri) else 1)
    try:
        work = [pool.submit(copy_context().run, survey, n) for n in range(len(records.files))]
        return [task.result() for task in work]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _use_in_place(
    records: FileRecords, inventory: Inventory, tallies: list[Tally], runner: Runner
) -> InPlace | None:
    kept = [source for source, tally in enumerate(tallies) if tally.rows]
    sizes = {inventory.sources[source].uri: tallies[source].size for source in kept}
    kinds = {tallies[source].compression for source in kept}
    if len(sizes) < len(kept) or not runner.takes_files(sizes, kinds):
        return None
    # Files from several folders may share a name.
    flat = len({uri.rpartition("/")[0] for uri in sizes}) == 1
    shards = []
    for number, source in enumerate(kept):
        file, prefix = records.files[source], "" if flat else f"{number:05d}-"
        shards.append(tallies[source].describe(file, f"{prefix}{storage.basename(file.uri)}.out"))
    compression = "None" if kinds == {None} else "Gzip"
    return InPlace(replace(inventory, shards=shards, compression=compression))


def _cut_into_shards(
    blocks: Iterable[Block], size: float, shards: int, rows: int
) -> Iterator[tuple[int, Block]]:
    """Number the records into shards of about `size` bytes: exactly `shards`, unless that is 0."""
    number = bytes_done = rows_done = 0
    for block in blocks:
        while len(block.ends):
            room = int(np.searchsorted(block.ends, (number + 1) * size - bytes_done)) + 1
            if shards:
                # Every later shard must get a row, and the last one gets the rest.
                later = shards - 1 - number
                room = min(room, rows - rows_done - later) if later else len(block.ends) + 1
            taken = min(room, len(block.ends))
            head, block = block.split(taken)
            yield number, head
            bytes_done, rows_done = bytes_done + len(head.data), rows_done + taken
            number += taken == room
