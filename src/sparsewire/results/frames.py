"""A result as bytes: Arrow tables of answers, each in a TFRecord frame for its checksum.

Frames can be joined end to end, as SageMaker joins replies. A reply to posted rows ends with a
further frame, its `ReplyEnd`, from which the client makes the task's receipt.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.records import framing

RESULT_TYPE = "application/x-sparsewire-result"
_FRAME, _RUN_BYTES = "TFRecord", 2**20


class ReplyEnd(msgspec.Struct, frozen=True):
    """What one request held, and what came of it."""

    size: int = 0  # of its records, with their frames. 0 if the rows are not records
    records: int = 0
    statistics: dict[str, Any] | None = None  # None if a script made the answers


def encode_table(table: Any, compression: str | None = None) -> bytes:
    """Each table has its own schema, since a batch of marked rows may have fewer columns."""
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return framing.frame([sink.getvalue().to_pybytes()], _FRAME)


def encode_end(end: ReplyEnd) -> bytes:
    return framing.frame([dump_stored(end, 1)], _FRAME)


def read_frames(stream: Any) -> Iterator[Any]:
    """The Arrow tables and the ends of replies, in order."""
    for run in framing.iter_runs(stream, _FRAME, _RUN_BYTES):
        try:
            payloads = framing.payloads(run.data, _FRAME)
            found = list(map(_decode, payloads))
        except DataError as error:
            raise error.within(records=run.first_record, offset=run.offset) from None
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"these are not sparsewire's answers ({error}).") from None
        yield from found


def _decode(payload: bytes) -> Any:
    if payload.startswith(b"{"):
        return read_stored(payload, {1: ReplyEnd}, "the end of a reply", "Run this input again.")
    return pa.ipc.open_stream(payload).read_all()
