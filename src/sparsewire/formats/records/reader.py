"""What RecordIO and TFRecord share: cutting files and requests into records."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, Records, read_ids
from sparsewire.formats.column_names import Stamp, complete_stamp, fit_stamped, stamp_for_file
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.records import framing
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.some_labels import decode_for_scoring


class Codec(NamedTuple):
    """What differs between the two."""

    split_type: str
    decode: Callable[..., Rows]
    find_id: Callable[[bytes, Reading], Any]
    find_stamp: Callable[[bytes], Stamp | None]

    def read_stamp(self, records: Buffer) -> Stamp | None:
        """That of the first record. Most have none, which is seen without protobuf."""
        with suppress(DataError):  # a bad record is for the decoder to report
            if framing.is_framed(records, self.split_type):
                head = framing.iter_payloads(io.BytesIO(records), self.split_type, 1 << 14)
                records = next(head, b"")
            return self.find_stamp(bytes(records)) if b'"columns":' in bytes(records) else None
        return None

    def read_names(self, files: Iterator[File], plan: ReadPlan) -> Sequence[str] | None:
        with suppress(DataError):
            for file in files:
                for first in framing.iter_payloads(file.stream, self.split_type, 1 << 14):
                    return (stamp := self.read_stamp(first)) and stamp.names
        return None

    def match_columns(self, body: bytes, reading: Reading, columns: Sequence[str]) -> Reading:
        stamp = complete_stamp(self.read_stamp(body), columns)
        return replace(reading, n_features=len(stamp.names)) if stamp and stamp.names else reading

    def read_chunks(self, file: File, plan: ReadPlan) -> Iterator[Chunk]:
        find_ends = partial(_find_verified_ends, split_type=self.split_type)
        sides = partial(read_ids, lambda record: self.find_id(record, plan.reading), find_ends)
        parse = None
        for run in framing.iter_runs(file.stream, self.split_type, CHUNK_BYTES):
            parse = parse or self._make_parser(run.data[: run.ends[0]], plan)
            yield Records(
                run.data,
                parse,
                find_ends,
                file.uri,
                run.offset,
                run.first_record,
                decode_sides=sides,
            )

    def _make_parser(self, first: Buffer, plan: ReadPlan) -> Callable[[Buffer], Rows]:
        stamp, reading = self.read_stamp(first), plan.reading
        if stamp or self.split_type == "RecordIO" or not reading.columns:  # else a feature for each
            stamp = stamp_for_file(stamp, plan)
        if stamp and stamp.names:
            reading = replace(reading, columns=None, n_features=None)
        decode = partial(self.decode, reading=reading, **({"stamp": stamp} if stamp else {}))
        if plan.signature:
            find_ends = partial(_find_verified_ends, split_type=self.split_type)
            decode = partial(decode_for_scoring, decode, find_ends)
        return lambda data: fit_stamped(decode(data), stamp, plan)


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
