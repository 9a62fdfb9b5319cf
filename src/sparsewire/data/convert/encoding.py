"""What a piece becomes when there is no model: the same rows, in a format that we write.

Parsing and encoding are native code that releases the GIL, so threads do them, a chunk each.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparsewire.core.agreement import Agreement
from sparsewire.core.progress import progress
from sparsewire.core.rows import Rows, with_dtype
from sparsewire.data.pieces import PieceList
from sparsewire.data.pieces.work import RowError
from sparsewire.data.write.destination import Destination
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Chunk, salvage
from sparsewire.formats.lmdb import layout
from sparsewire.formats.table import format_named
from sparsewire.storage.compression import compression_named, compressor


def can_append(target: Destination) -> bool:
    """Whether chunks can be encoded apart and joined. Few readers take several zlib streams."""
    joins = target.format.split_type != "None" and target.compression != "zlib"
    return joins or target.format.is_database


class Parsed(NamedTuple):
    """A chunk's rows. The first of them stays, to be compared with others."""

    rows: int
    sample: Rows
    body: Any  # the rows, or what they were encoded to


def parse_chunk(chunk: Chunk, dtype: str | None) -> Parsed:
    """A `RowError` counts from the chunk's first row."""
    try:
        rows = chunk()
    except DataError:
        before = 0
        for found in salvage([chunk], None):
            if isinstance(found, DataError):
                raise RowError(found, before) from None
            before += len(found)
        raise
    if dtype is not None:
        rows = _call_with_row_errors(partial(with_dtype, rows, dtype))
    return Parsed(len(rows), rows[np.arange(min(1, len(rows)))], rows)


def encode_chunk(pieces: PieceList, chunk: Chunk) -> Parsed:
    """As bytes, or for an LMDB as runs. Compressed streams join end to end, as records do."""
    assert pieces.encoding
    parsed, format = parse_chunk(chunk, pieces.encoding.dtype), format_named(pieces.part_type)
    if not parsed.rows:
        return parsed
    if format.is_database:
        return parsed._replace(
            body=_call_with_row_errors(lambda: list(layout.encode_runs(parsed.body)))
        )
    body = _call_with_row_errors(partial(format.encode, parsed.body))
    if kind := compression_named(pieces.encoding.compression):
        stream = compressor(kind)
        body = stream.compress(body) + stream.flush()
    return parsed._replace(body=body)


def _call_with_row_errors(call: Any) -> Any:
    try:
        return call()
    except DataError as error:
        if error.record is None:
            raise
        raise RowError(DataError(error.cause), error.record) from None


@dataclass
class PieceTally:
    """The rows of one piece, as they pass in order."""

    uri: str
    agreement: Agreement = field(default_factory=Agreement)
    rows: int = 0
    width: int = 0

    def count(self, chunks: Iterable[Parsed]) -> Iterator[Any]:
        """The bodies of the chunks that have rows."""
        try:
            for chunk in chunks:
                if chunk.rows:
                    self.agreement.check(chunk.sample, self.uri)
                    self.rows, self.width = self.rows + chunk.rows, int(chunk.sample.X.shape[1])
                    yield chunk.body
        except RowError as error:
            raise RowError(error, self.rows + error.row) from None

    def outcome(self, **layout: int) -> dict[str, Any]:
        """The fields of the piece's receipt."""
        return {
            "rows_in": self.rows,
            "rows_out": self.rows,
            "kind": self.agreement.kind if self.rows else None,
            "layout": {"width": self.width, **layout},
        }


def show_progress(pieces: PieceList) -> Any:
    """The number of rows is not known ahead, so several pieces make the better measure."""
    if (count := len(pieces.pieces)) == 1:
        return progress("Converting", None)
    return progress("Converting", count, "files" if count == len(pieces.source.files) else "pieces")
