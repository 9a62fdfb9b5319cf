"""A job's pieces as requests: number > read > Engine > part > receipt."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any, BinaryIO

import numpy as np

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.predictions import Predictions
from sparsewire.core.rows import Array, Rows, concat_arrow, concat_column, concat_rows
from sparsewire.core.table import Table, concat_tables
from sparsewire.data.convert.shards import convert_piece
from sparsewire.data.pieces import PieceList, load_list, requested_piece
from sparsewire.data.pieces.work import RowError, check_access, do_piece, naming_action
from sparsewire.data.read import empty_batch
from sparsewire.data.source import settle_for_model
from sparsewire.engine.batch import Batch
from sparsewire.engine.engine import Engine
from sparsewire.engine.errors import Refusal
from sparsewire.engine.exchange import Done, Exchange, Reply
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.chunks import BadRow, Chunk, place_row, salvage
from sparsewire.replies import JSON
from sparsewire.replies.parts import write_part

FIRST_MARKED = 10  # so many of a piece's marked rows are in its receipt


def open_pieces(uri: str) -> PieceList:
    """A job's list, once this machine has proved that it can reach all that the list names."""
    with naming_action("s3:GetObject", "kms:Decrypt", uri):
        pieces = load_list(storage.read_bytes(uri))
    check_access(pieces)
    return pieces


class PieceStages:
    """The stages of a request that holds a piece's number. The reply only says that it is done."""

    def __init__(self, pieces: PieceList, engine: Engine) -> None:
        if pieces.settle_again:
            source = settle_for_model(
                pieces.source, engine.takes, pieces.root, engine.model_columns
            )
            pieces = replace(pieces, source=source)
        self.pieces, self.engine = pieces, engine

    def reply_type(self, accept: str | None) -> str:
        return JSON

    def decode(self, body: bytes, content_type: str | None) -> int:
        return requested_piece(body, self.pieces)

    def score(self, number: int) -> Iterator[Done]:
        pieces = self.pieces
        try:
            with naming_action("s3:GetObject", "kms:Decrypt", pieces.file_of(number).uri):
                if pieces.encoding:
                    receipt = convert_piece(pieces, number)
                else:
                    receipt = do_piece(pieces, number, _Scoring(self.engine, pieces, number).write)
        except storage.Changed as error:  # trying again would not help
            raise Refusal(409, str(error)) from None
        yield Done(number, receipt.rows_out, receipt.marked)

    def encode(self, answers: Iterable[Done], reply_type: str) -> Reply:
        [done] = answers
        return Reply(json.dumps(done._asdict()).encode() + b"\n", reply_type)


class _Scoring:
    """One piece's rows on their way through the model, a chunk at a time."""

    def __init__(self, engine: Engine, pieces: PieceList, number: int) -> None:
        self._engine, self._pieces = engine, pieces
        self._uri = pieces.origin_of(number)
        self._marking = engine.settings.on_error == "mark"
        self._sample = empty_batch(pieces.source)  # shows what a row that cannot be read lacks
        self._agreement = Agreement()
        self._clock = Exchange(None, None)
        self._rows_in = 0
        self._first_marked: list[tuple[int, str]] = []

    def write(self, chunks: Iterator[Chunk], out: BinaryIO) -> dict[str, Any]:
        pieces, answers = self._pieces, self._clock.tally(self._answer(chunks))
        part = write_part(
            out, answers, pieces.part_type, marking=self._marking, exact_text=pieces.exact_text
        )
        self._clock.lap("encode")
        return {
            "rows_in": self._rows_in,
            "rows_out": part.rows,
            "marked": part.marked,
            "first_marked": self._first_marked,
            "kind": self._agreement.kind,
            "layout": part.layout,
            "statistics": part.statistics,
            "seconds": self._clock.seconds,
        }

    def _answer(self, chunks: Iterator[Chunk]) -> Iterator[Predictions]:
        for chunk in chunks:
            if (batch := self._read(chunk)) is not None:
                self._clock.lap("read")
                yield from self._score(batch, chunk)
                self._rows_in += len(batch)
        if not self._rows_in:  # its part must still have the columns of the others
            yield from self._engine.score(Batch.of(self._sample))

    def _read(self, chunk: Chunk) -> Batch | None:
        records: list[Any] = []
        for found in salvage([chunk], None):
            if isinstance(found, DataError) and not self._marking:
                raise RowError(found, self._rows_in + sum(map(len, records)))
            if isinstance(found, Rows):
                self._agreement.check(replace(found, labels=None), self._uri)
            if not isinstance(found, DataError):
                self._sample = found[:0]
            records.append(found)
        return _join_records(records, self._sample) if records else None

    def _score(self, batch: Batch, chunk: Chunk) -> Iterator[Predictions]:
        row = self._rows_in
        try:
            for answers in self._engine.score(batch):
                marked = islice(answers.errors.items(), FIRST_MARKED - len(self._first_marked))
                self._first_marked += [(row + at, cause) for at, cause in marked]
                row += len(answers)
                yield answers
        except DataError as error:
            if error.record is None:
                raise
            placed = place_row(chunk, error.record, error.cause, None)
            raise RowError(placed, self._rows_in + error.record) from None


def _join_records(records: list[Any], sample: Rows | Table) -> Batch:
    """One chunk's rows, with an error among them for each record that could not be read."""
    if len(records) == 1 and not isinstance(records[0], DataError):
        return Batch.of(records[0])
    filled: list[Any] = [
        _stand_in(each, sample) if isinstance(each, DataError) else each for each in records
    ]
    if isinstance(sample, Table):
        return Batch.of(concat_tables(filled))
    starts = accumulate(map(len, filled), initial=0)
    placed = zip(starts, records, strict=False)
    return Batch(
        concat_rows([sample, *(each for each in records if isinstance(each, Rows))]),
        concat_column([each.ids for each in filled], "ids"),
        {start: each.cause for start, each in placed if isinstance(each, DataError)},
        kept=concat_arrow([each.kept for each in filled]),
    )


def _stand_in(error: DataError, sample: Rows | Table) -> Rows | Table:
    """A row of nulls, but for the id and the kept columns where they could be read."""
    ids, kept = _masked_row(sample.ids), _null_row(sample.kept)
    if isinstance(error, BadRow):
        ids, kept = error.sides.ids, error.sides.kept
    if isinstance(sample, Rows):
        return Rows(np.empty((1, 0)), ids, kept=kept)
    return Table(
        _null_row(sample.features), ids, _masked_row(sample.labels), kept, {0: error.cause}
    )


def _masked_row(column: Array | None) -> Array | None:
    if column is None:
        return None
    return np.ma.array(["" if column.dtype == object else 0], column.dtype, mask=True)


def _null_row(table: Any) -> Any:
    return None if table is None else pa.Table.from_pylist([{}], table.schema)
