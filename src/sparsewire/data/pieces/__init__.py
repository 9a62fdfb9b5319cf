"""Pieces: the addresses into which a job's input is cut, and the stored list of them.

A request holds only a piece's number. All that a worker may read or write is in the list.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec

from sparsewire import storage
from sparsewire.core.stored import read_stored
from sparsewire.data.source import Source, find_spans
from sparsewire.data.source.stored import dump_source, load_source
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import Span

# SageMaker deals objects by key and not evenly, so each worker must have many to even out.
PIECES_PER_WORKER = 8
# A smaller piece is mostly its requests. A larger one could take a slow model more than minutes.
MIN_PIECE_BYTES = 2**20
MAX_PIECE_BYTES = 64 * 2**20


class Piece(NamedTuple):
    file: int  # its position among the source's files, which have their ETags
    span: Span | None = None  # None for all of it

    @property
    def is_void(self) -> bool:
        """Whether it only keeps its number, since a neighbour took over its bytes."""
        return self.span is not None and self.span.start == self.span.stop


class Encoding(NamedTuple):
    """How a conversion writes its rows, besides their format."""

    compression: str | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class PieceList:
    """All that the workers of one job are told, but for how to score.

    Attributes
    ----------
    pieces : in row order. A piece's number is its position here.
    parts : for each piece, the file that its rows go to.
    receipts : the folder for the receipts, which holds nothing else.
    part_type : what a part is: a reply's media type, or a format's name.
    exact_text : whether text in a CSV part stays as it is, even where it looks like a formula.
    origins : for each file, the user's name for it, if the workers read copies.
    settle_again : the client could not load the model, so the workers settle the columns for it.
    encoding : if there is one, the rows are converted and not scored.
    root : for that, the folder that the user named.
    """

    source: Source
    pieces: Sequence[Piece]
    parts: Sequence[str]
    receipts: str
    part_type: str
    kms_key: str | None = None
    exact_text: bool = False
    origins: Sequence[str] = ()
    settle_again: bool = False
    encoding: Encoding | None = None
    root: str = ""

    def file_of(self, number: int) -> storage.FileInfo:
        return self.source.files[self.pieces[number].file]

    def origin_of(self, number: int) -> str:
        """A piece's file, as the user knows it."""
        return self.origins[self.pieces[number].file] if self.origins else self.file_of(number).uri


def cut_pieces(source: Source, workers: int, least_bytes: int | None = None) -> list[Piece]:
    """Pieces for so many workers in all, from no more than the listing, heads and footers."""
    share = sum(file.size for file in source.files) // (PIECES_PER_WORKER * workers)
    size = min(max(share, least_bytes or MIN_PIECE_BYTES), MAX_PIECE_BYTES)
    spans = find_spans(source, size)
    return [Piece(file, span) for file, of_file in enumerate(spans) for span in of_file]


def piece_request(number: int) -> bytes:
    return b"%d\n" % number


def requested_piece(body: bytes, pieces: PieceList) -> int:
    digits = body.strip()
    if not (digits.isdigit() and len(digits) < 19 and int(digits) < len(pieces.pieces)):
        raise DataError(f"the body must be a piece's number, from 0 to {len(pieces.pieces) - 1}.")
    return int(digits)


_Count = Annotated[int, msgspec.Meta(ge=0)]


class _ListV1(msgspec.Struct, frozen=True):
    source: dict[str, Any]
    pieces: Annotated[list[tuple[_Count, tuple[_Count, _Count] | None]], msgspec.Meta(min_length=1)]
    parts: list[str]
    receipts: str
    part_type: str
    kms_key: str | None
    exact_text: bool
    origins: list[str]
    settle_again: bool
    encoding: Encoding | None
    root: str = ""


def dump_list(pieces: PieceList) -> bytes:
    return json.dumps({"version": 1, **vars(pieces), "source": dump_source(pieces.source)}).encode()


def load_list(stored: bytes) -> PieceList:
    what, remedy = "the list of the job's pieces", "Submit the job again."
    fields = msgspec.structs.asdict(read_stored(stored, {1: _ListV1}, what, remedy))
    fields["source"] = load_source(fields["source"])
    fields["pieces"] = [Piece(file, span and Span(*span)) for file, span in fields["pieces"]]
    loaded = PieceList(**fields)
    if not _is_sound(loaded):
        raise DataError(f"{what} is damaged: its files, pieces and parts do not match. {remedy}")
    return loaded


def _is_sound(pieces: PieceList) -> bool:
    """Whether the pieces cover each file once, in order, and each has a part of its own."""
    files, file, at = pieces.source.files, 0, 0
    for piece in pieces.pieces:
        if piece.is_void and piece.file < len(files):
            continue
        if piece.file != file or file == len(files):
            return False
        start, stop = piece.span or (0, files[file].size)
        if not at == start <= stop <= files[file].size:
            return False
        file, at = (file + 1, 0) if stop == files[file].size else (file, stop)
    own_parts = len(set(pieces.parts)) == len(pieces.parts) == len(pieces.pieces)
    return file == len(files) and own_parts and len(pieces.origins) in (0, len(files))
