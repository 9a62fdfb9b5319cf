"""Where records end, by SageMaker's split types: "RecordIO", "TFRecord" and "Line".

Nothing here looks inside a record, so one splitter serves the reader, the sharder and the job.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.records.frames import close_frames, find_ends, open_frames
from sparsewire.batch.limits import MAX_RECORD_BYTES
from sparsewire.formats.records.faults import data_error

Buffer: TypeAlias = bytes | bytearray | memoryview

RECORDIO_MAGIC = b"\x0a\x23\xd7\xce"
TFRECORD_HEADER_BYTES = 12


class RecordRun(NamedTuple):
    """Whole records. `ends` are within `data`; the other two place it in its stream."""

    data: memoryview
    ends: NDArray[np.int64]
    first_record: int
    offset: int


def is_framed(head: Buffer, split_type: str) -> bool:
    """Whether these first bytes (12 are enough) start a frame, rather than a bare message."""
    if split_type == "RecordIO":
        return head[:4] == RECORDIO_MAGIC
    _, fault = find_ends(head[:TFRECORD_HEADER_BYTES], split_type)
    return fault is not None and fault[0] not in ("cut_header", "length_checksum")


def record_ends(buffer: Buffer, split_type: str) -> NDArray[np.int64]:
    """Where each whole record ends. A cut record at the end is left out; broken framing raises."""
    ends, fault = find_ends(buffer, split_type)
    if fault and not fault[0].startswith("cut"):
        raise data_error(fault)
    return ends


def stated_size(head: bytes, split_type: str) -> int:
    """The least size of the record that starts with these bytes, and goes on beyond them."""
    if split_type == "Line":
        return len(head)
    length = head[4:8] if split_type == "RecordIO" else head[:8]
    return int.from_bytes(length, "little") % 2**29


def payloads(buffer: Buffer, split_type: str) -> list[bytes]:
    """What is inside each record, with checksums verified."""
    found, fault = open_frames(buffer, split_type)
    if fault:
        raise data_error(fault)
    return found


def frame(payloads: Iterable[bytes], split_type: str) -> bytes:
    """RecordIO or TFRecord frames around the payloads."""
    payloads = list(payloads)
    for record, payload in enumerate(payloads):
        if len(payload) > MAX_RECORD_BYTES:
            raise data_error(("too_large", len(payload), MAX_RECORD_BYTES, record, 0))
    return close_frames(payloads, {"RecordIO": False, "TFRecord": True}[split_type])


def iter_runs(stream: Any, split_type: str, max_bytes: int) -> Iterator[RecordRun]:
    """Cut a binary stream into runs of at most max_bytes. A larger record is a run alone.

    The records before a fault are yielded before it is raised. Buffers are never reused.
    """
    data = memoryview(b"")
    records = offset = 0
    wanted, at_end = max_bytes, False
    while True:
        if len(data) < wanted and not at_end:
            data = _refill(stream, data, wanted)
            at_end = len(data) < wanted
        if not data:
            return
        ends, fault = find_ends(data[:wanted], split_type)
        if fault and fault[0] == "cut_line" and at_end and len(data) <= wanted:
            ends = np.append(ends, len(data))
        if len(ends):
            ends = ends[: max(1, int(np.searchsorted(ends, max_bytes, side="right")))]
            size = int(ends[-1])
            yield RecordRun(data[:size], ends, records, offset)
            data, records, offset, wanted = (
                data[size:],
                records + len(ends),
                offset + size,
                max_bytes,
            )
        elif fault and (not fault[0].startswith("cut") or (at_end and len(data) <= wanted)):
            raise data_error(fault).within(records=records, offset=offset)
        else:
            # Doubling, not the length that the record claims: memory follows the bytes that exist.
            wanted *= 2


def iter_payloads(stream: Any, split_type: str, max_bytes: int) -> Iterator[bytes]:
    """What is inside each record of a stream, up to the first fault, which is then raised."""
    for run in iter_runs(stream, split_type, max_bytes):
        found, fault = open_frames(run.data, split_type)
        yield from found
        if fault:
            raise data_error(fault).within(None, run.first_record, run.offset)


def _refill(stream: Any, start: memoryview, size: int) -> memoryview:
    """A new buffer that begins with `start`, and is shorter than `size` only at the end."""
    buffer = np.empty(size, np.uint8).data
    used = len(start)
    buffer[:used] = start
    while used < size and (count := stream.readinto(buffer[used:])):
        used += count
    return buffer[:used]
