"""Input that travels as records: the user's own files, or else new shards."""

from __future__ import annotations

import hashlib
import io
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import numpy as np

from sparsewire import storage
from sparsewire.core.settings import MB, Settings
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces.receipts import THREADS
from sparsewire.errors import DataError
from sparsewire.formats.records import framing
from sparsewire.jobs.delivery.inventory import Inventory
from sparsewire.jobs.inputs.record_stream import Block, FileRecords, RecordStream, id_bytes
from sparsewire.jobs.manifest import File, Shard, absolute
from sparsewire.jobs.outputs.destination import fit_name
from sparsewire.jobs.request import Request
from sparsewire.storage.compression import Compression, open_decompressed, sniff
from sparsewire.storage.paths import changed_error

logger = logging.getLogger(__name__)

# A shard is the work that a failure or a kill can lose.
SHARD_BYTES = 64 * MB
HEAD_BYTES = 2**15
# How far above an instance's fair share one file may be, and still be used in place.
UNEVENNESS = 1.5


@dataclass(frozen=True)
class FilesInPlace:
    """The user's own files are the shards, or copies that the store makes within itself."""

    inventory: Inventory

    @property
    def description(self) -> str:
        return "files of records, " + (
            "used in place" if self.inventory.reads_sources else "copied"
        )

    def write(self, kms_key: str | None) -> Inventory:
        def copy(pair: tuple[File, Shard]) -> Shard:
            source, shard = pair
            storage.copy(source.uri, shard.uri, overwrite=True, kms_key=kms_key)
            now, made = storage.stat(source.uri), storage.stat(shard.uri)
            if now is None or made is None or now.etag != source.etag:
                raise changed_error(source.uri)
            return replace(shard, etag=made.etag)

        if self.inventory.reads_sources:
            return self.inventory
        pairs = zip(self.inventory.sources, self.inventory.shards, strict=True)
        return replace(self.inventory, shards=list(map_ahead(copy, pairs, THREADS)))


@dataclass(frozen=True)
class StagedRecords:
    """The records are copied into new shards."""

    records: RecordStream
    folder: str
    run: str
    # With even shards, named but not written. If it has none, they are cut by size in one pass.
    inventory: Inventory
    description = "files of records, to be written"

    def name_shard(self, number: int, last: bool) -> Shard:
        name = storage.shards.part_name(self.run, number, last, self.records.format.suffixes[0])
        return Shard(self.folder + name, output=f"{name}.out")

    def write(self, kms_key: str | None) -> Inventory:
        count, rows = len(self.inventory.shards), self.inventory.rows or 0
        size = self.inventory.size / count if count else SHARD_BYTES
        tallies, shards = _new_tallies(self.records), []
        numbered = _cut_into_shards(self.records.blocks(), size, count, rows)
        for number, group in groupby(numbered, lambda pair: pair[0]):
            shard, tally = self.name_shard(number, number == count - 1), RecordTally()
            with storage.atomic_write(shard.uri, kms_key=kms_key) as stream:
                for _, block in group:
                    stream.write(block.data)
                    tally.add(block)
                    tallies[block.source].add(block._replace(ids=None))
            if (file := storage.stat(shard.uri)) is None:
                raise DataError("it was removed as soon as it was written.", shard.uri)
            shards.append(tally.describe(file, shard.output))
        written = _take_inventory(self.records, tallies)
        if shards and not count:  # only now is the last shard known
            last = self.name_shard(len(shards) - 1, True)
            os.rename(shards[-1].uri, last.uri)
            shards[-1] = replace(shards[-1], uri=last.uri, output=last.output)
        elif written.rows != rows:
            raise DataError("the input changed while it was being read. Submit the job again.")
        return replace(written, shards=shards)


def split_records(request: Request, records: RecordStream) -> FilesInPlace | StagedRecords:
    """Shards whose rows are counted, and whose ids are noted, before the job starts."""
    if isinstance(records, FileRecords):
        tallies = _survey_files(records)
        inventory = _take_inventory(records, tallies)
        in_place = _use_in_place(request, records, inventory, tallies)
        return in_place or stage_records(request, records, request.staging_folder, inventory)
    if request.preflight:
        return stage_records(request, records, request.staging_folder)
    return StagedRecords(records, request.staging_folder, request.run, _describe_wire(records))


def stage_records(
    request: Request, records: RecordStream, folder: str, inventory: Inventory | None = None
) -> StagedRecords:
    """Even shards, several for each instance."""
    if inventory is None:
        tallies = _new_tallies(records)
        for block in records.blocks():
            tallies[block.source].add(block)
        inventory = _take_inventory(records, tallies)
    runner, staged = request.runner, StagedRecords(records, folder, request.run, inventory)
    each = max(math.ceil(inventory.size / SHARD_BYTES / runner.instances), runner.shards_each)
    count = min(each * runner.instances, inventory.rows or 0)
    shards = [staged.name_shard(number, number == count - 1) for number in range(count)]
    return replace(staged, inventory=replace(inventory, shards=shards))


def use_files_uncounted(
    request: Request, records: FileRecords, counts_itself: bool
) -> FilesInPlace | None:
    """Files that are too large to read first, each a shard, if the runner can split them.

    The job `counts_itself` if its replies have room to say what they answer.
    """
    runner = request.runner
    heads = map_ahead(lambda file: _read_head(records, file), records.files, THREADS)
    found = [(file, head) for file, head in zip(records.files, heads, strict=True) if head.size]
    sources = [File(absolute(file.uri), file.size, file.etag, None) for file, _ in found]
    kinds = {head.compression for _, head in found}
    if not (runner.splits(kinds) and all(runner.reaches(file.uri) for file in sources)):
        return None
    uris = [file.uri for file in sources]
    in_place = len(set(uris)) == len(uris) and runner.takes_files(uris)
    if not in_place:
        names = [storage.basename(uri) for uri in uris]
        uris = [f"{request.staging_folder}{n:05d}-{name}" for n, name in enumerate(names)]
    if not _is_even([file.size for file in sources], runner.instances):
        logger.warning(
            "An instance gets whole files of records, and these are too few or too uneven to keep "
            "%d busy. Make more with sw.convert (sparsewire convert).",
            runner.instances,
        )
    shards = [
        Shard(uri, file.size, file.etag, None, output)
        for uri, file, output in zip(uris, sources, _name_outputs(request, uris), strict=True)
    ]
    inventory = replace(
        _describe_wire(records),
        compression="None" if kinds <= {None} else "Gzip",
        shards=shards,
        sources=sources,
        size=sum(file.size for file in sources),
        environment=Settings(count_requests=True).to_environ() if counts_itself else {},
        # Only a sample was seen.
        largest_record=2 * max((head.largest for _, head in found), default=0),
        reads_sources=in_place,
    )
    return FilesInPlace(inventory)


def _read_head(records: FileRecords, file: storage.FileInfo) -> RecordTally:
    """What one request shows of a file. Only a file without rows gives a size of 0."""
    with storage.open_raw(file) as stream:
        head = stream.read(HEAD_BYTES)
    tally, whole = RecordTally(compression=sniff(head)), len(head) == file.size
    if tally.compression is not None:
        with open_decompressed(io.BytesIO(head), tally.compression, file.uri) as inflated:
            head = b"?"  # unless it is known to be empty
            with suppress(DataError, EOFError):  # it is cut where the head ends
                head = inflated.read(HEAD_BYTES) or (b"" if whole else head)
    try:
        ends = framing.record_ends(head, records.format.split_type)
        if len(ends) and records.check_first:
            records.format.decode(head[: ends[0]], records.reading, labels=False)
    except DataError as error:
        raise error.within(file.uri) from None
    tally.size = len(head)
    tally.largest = int(np.diff(ends, prepend=0).max()) if len(ends) else 0
    if not len(ends) and len(head) >= framing.TFRECORD_HEADER_BYTES:
        tally.largest = framing.stated_size(head, records.format.split_type)
    return tally


class RecordTally:
    """What a run of records amounts to."""

    def __init__(
        self, blocks: Iterable[Block] = (), compression: Compression | None = None
    ) -> None:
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


def _new_tallies(records: RecordStream) -> list[RecordTally]:
    """One for each source. Data in memory is a single source."""
    return [RecordTally() for _ in range(len(records.files) or 1)]


def _describe_wire(records: RecordStream) -> Inventory:
    return Inventory(records.format.content_types[0], records.format.split_type)


def _take_inventory(records: RecordStream, tallies: list[RecordTally]) -> Inventory:
    """From the tally of each source, all but the shards."""
    *starts, rows = accumulate((tally.rows for tally in tallies), initial=0)
    return replace(
        _describe_wire(records),
        sources=[
            File(absolute(file.uri), file.size, file.etag, tally.rows)
            for file, tally in zip(records.files, tallies, strict=False)
        ],
        rows=rows,
        size=sum(tally.size for tally in tallies),
        largest_record=max(tally.largest for tally in tallies),
        unreadable={
            str(start + row): cause
            for start, tally in zip(starts, tallies, strict=True)
            for row, cause in tally.unreadable.items()
        },
    )


def _survey_files(records: FileRecords) -> list[RecordTally]:
    def survey(source: int) -> RecordTally:
        return RecordTally(
            records.file_blocks(source), storage.compression_of(records.files[source])
        )

    # Several at once hide a store's latency. On a disk they would only take more memory.
    threads = 4 if storage.is_remote(records.files[0].uri) else 1
    return list(map_ahead(survey, range(len(records.files)), threads))


def _use_in_place(
    request: Request, records: FileRecords, inventory: Inventory, tallies: list[RecordTally]
) -> FilesInPlace | None:
    runner = request.runner
    kept = [source for source, tally in enumerate(tallies) if tally.rows]
    uris = [inventory.sources[source].uri for source in kept]
    kinds = {tallies[source].compression for source in kept}
    if kept and not (
        len(set(uris)) == len(uris)
        and runner.takes_files(uris)
        and runner.splits(kinds)
        and _is_even([tallies[source].size for source in kept], runner.instances)
    ):
        return None
    shards = [
        tallies[source].describe(records.files[source], output)
        for source, output in zip(kept, _name_outputs(request, uris), strict=True)
    ]
    compression = "None" if kinds <= {None} else "Gzip"
    return FilesInPlace(
        replace(inventory, shards=shards, compression=compression, reads_sources=True)
    )


def _is_even(sizes: Sequence[int], instances: int) -> bool:
    return len(sizes) >= instances and max(sizes) <= UNEVENNESS * sum(sizes) / instances


def _name_outputs(request: Request, uris: Sequence[str]) -> list[str]:
    # Files from several folders may share a name.
    flat = len({uri.rpartition("/")[0] for uri in uris}) == 1
    return [
        fit_name(request.output_folder, f"{'' if flat else f'{n:05d}-'}{storage.basename(uri)}.out")
        for n, uri in enumerate(uris)
    ]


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
