"""What RecordIO and TFRecord share: cutting files and requests into records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, Records
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.records import framing
from sparsewire.formats.records.framing import Buffer


def cut_file(
    file: File, plan: ReadPlan, split_type: str, decode: Callable[[Buffer, Reading], Rows]
) -> Iterator[Chunk]:
    def parse(data: Buffer) -> Rows:
        return decode(data, plan.reading)

    find_ends = partial(_find_verified_ends, split_type=split_type)
    for run in framing.iter_runs(file.stream, split_type, CHUNK_BYTES):
        yield Records(run.data, parse, find_ends, file.uri, run.offset, run.first_record)


def cut_request(body: bytes, split_type: str, parse: Callable[[bytes], Any]) -> list[int]:
    if framing.is_framed(body, split_type):
        return _find_verified_ends(body, split_type)
    # One bare message, unless it is frames with a damaged start, which parse as neither.
    return [len(body)] if parse(body).ListFields() else []


def _find_verified_ends(data: Buffer, split_type: str) -> list[int]:
    framing.payloads(data, split_type)  # a wrong checksum is not one bad row: it fails the file
    ends: list[int] = framing.record_ends(data, split_type).tolist()
    return ends


def parse_message(record: bytes, split_type: str, message: Any) -> Any:
    """One record, framed or bare, as protobuf reads it; an empty message if it cannot."""
    from sparsewire.formats.records.messages import PARSE_ERRORS

    if framing.is_framed(record, split_type):
        [record] = framing.payloads(record, split_type)
    with suppress(*PARSE_ERRORS):
        return message.FromString(record)
    return message()
