"""The user's own files of records, each a task that the runner splits into requests."""

from __future__ import annotations

import io
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from sparsewire import storage
from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError
from sparsewire.formats.records import framing
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.delivery.staging import Tally, is_too_slow_to_split, stage_records
from sparsewire.jobs.inputs.record_stream import FileRecords
from sparsewire.jobs.manifest import absolute
from sparsewire.jobs.request import Request
from sparsewire.storage import FileInfo
from sparsewire.storage.compression import Compression, open_decompressed, sniff
from sparsewire.storage.files import REQUESTS_AT_ONCE
from sparsewire.storage.paths import changed_error, parent
from sparsewire.worker.cutting import is_cheap_to_read
from sparsewire.worker.receipts import count_threads
from sparsewire.worker.tasks import Range, Task

logger = logging.getLogger(__name__)

HEAD_BYTES = 2**15
# How far above an instance's fair share one file may be, and still be used in place.
UNEVENNESS = 1.5


def plan_record_files(
    request: Request, records: FileRecords, work: float | None
) -> Delivery | None:
    """None if the runner cannot split these files as needed, and they are too large to stage.

    Files that are cheap to read are counted first, and rewritten if they cannot be used in place.
    """
    machines, is_read = request.space.machines, is_cheap_to_read(records.files)

    def survey(position: int) -> tuple[Tally, Compression | None]:
        if not is_read:
            return _read_head(records, records.files[position])
        return Tally(records.file_blocks(position)), storage.compression_of(records.files[position])

    threads = max((count_threads(file.uri) for file in records.files), default=1)
    found = list(map_ahead(survey, range(len(records.files)), threads))
    tallies = {position: tally for position, (tally, _) in enumerate(found) if tally.size}
    files = {n: records.files[n]._replace(uri=absolute(records.files[n].uri)) for n in tallies}
    uris, kinds = [file.uri for file in files.values()], {found[n][1] for n in tallies}
    sizes = [(tallies[n] if is_read else files[n]).size for n in tallies]
    splits = not machines.remote or kinds <= {None} or kinds == {"gzip"}
    usable = splits and all(map(machines.reach, uris)) and not is_too_slow_to_split(sizes, work)
    flat = len(set(map(parent, uris))) <= 1  # otherwise two may share a name
    in_place = len(set(uris)) == len(uris) and (flat or not machines.remote)
    even = not sizes or _is_even(sizes, machines.instances)
    if is_read and not (usable and in_place and even):
        return stage_records(request, records, work, _sum_tallies(list(tallies.values())))
    if not usable:
        return None
    if not even:
        logger.warning(
            "An instance gets whole files of records, and these are too few or too uneven to keep "
            "%d busy. Make more with sw.convert (sparsewire convert).",
            machines.instances,
        )

    def make_task(number: int, position: int) -> Task:
        file, tally = files[position], tallies[position]
        name = ("" if flat and in_place else f"{number:05d}-") + storage.basename(file.uri)
        return Task(
            [Range(position)],
            file if in_place else file._replace(uri=request.space.requests + name),
            f"{name}.out",
            tally.rows if is_read else None,
            tally.ids_digest if is_read else None,
        )

    def copy(task: Task) -> Task:
        file, uri = files[task.ranges[0].file], task.request.uri
        storage.copy(file.uri, uri, overwrite=True, kms_key=machines.kms_key)
        now, made = storage.stat(file.uri), storage.stat(uri)
        if now is None or made is None or now.etag != file.etag:
            raise changed_error(file.uri)
        return msgspec.structs.replace(task, request=made)

    def write() -> Delivery:
        return replace(planned, tasks=list(map_ahead(copy, planned.tasks, REQUESTS_AT_ONCE)))

    largest = max((tally.largest for tally in tallies.values()), default=0)
    planned = Delivery(
        tasks=[make_task(number, position) for number, position in enumerate(tallies)],
        sizes=sizes,
        description="of records, " + ("used in place" if in_place else "copied"),
        largest_record=largest if is_read else 2 * largest,  # a head is only a sample
        content_type=records.format.content_types[0],
        split_type=records.format.split_type,
        compression="None" if kinds <= {None} else "Gzip",
    )
    return planned if in_place else replace(planned, write=write)


def _is_even(sizes: Sequence[int], instances: int) -> bool:
    return len(sizes) >= instances and max(sizes) <= UNEVENNESS * sum(sizes) / instances


def _sum_tallies(tallies: Sequence[Tally]) -> Tally:
    total = Tally()
    total.rows, total.size = sum(t.rows for t in tallies), sum(t.size for t in tallies)
    total.largest = max(tally.largest for tally in tallies)
    return total


def _read_head(records: FileRecords, file: FileInfo) -> tuple[Tally, Compression | None]:
    """A tally of the file's first bytes. Its size is 0 only if the file has no rows."""
    with storage.open_raw(file) as stream:
        head = stream.read(HEAD_BYTES)
    tally, kind, whole = Tally(), sniff(head), len(head) == file.size
    if kind is not None:
        with open_decompressed(io.BytesIO(head), kind, file.uri) as inflated:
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
    return tally, kind
