"""One request from body to reply, where no hook of a script takes part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import IO, Any

import numpy as np

from sparsewire.core.predictions import Predictions
from sparsewire.core.reading import Reading
from sparsewire.core.settings import Settings
from sparsewire.errors import DataError
from sparsewire.formats.table import Format
from sparsewire.model.scoring import Scorer
from sparsewire_serve import decoding, marking, replying
from sparsewire_serve.marking import Sifted


@dataclass
class Exchange:
    """A request, and what the log says about it."""

    headers: Any
    content_type: str | None
    accept: str | None
    body: bytes = b""
    rows: int | None = None
    marked: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    _last: float = field(default_factory=perf_counter)

    def lap(self, stage: str) -> None:
        """Count the time since the last call towards this stage."""
        before, self._last = self._last, perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0) + self._last - before


@dataclass
class Reply:
    body: bytes | IO[bytes]
    content_type: str
    status: int = 200
    headers: list[tuple[str, str]] = field(default_factory=list)


class Service:
    """Answers requests. Only one of its calls runs at a time."""

    def __init__(self, settings: Settings, scorer: Scorer | None) -> None:
        self.settings = settings
        self.scorer = scorer
        self.reading = settings.reading(None if scorer is None else scorer.input_width)

    def warm_up(self) -> None:
        """Runs in each worker before its first request."""

    def execution_parameters(self) -> Reply | None:
        """A script's own answer to /execution-parameters, if it has one."""
        return None

    def answer(self, exchange: Exchange, *, stock: bool = False) -> Reply:
        """With `stock`, values are float32 and the default reply is JSON."""
        format = decoding.request_format(exchange.content_type)
        accept = replying.reply_type(exchange.accept, self.settings, stock=stock)
        sifted = self._decode(exchange.body, format)
        if stock:
            sifted.rows = replace(sifted.rows, X=sifted.rows.X.astype(np.float32))
        exchange.rows = len(sifted)
        exchange.lap("decode")
        try:
            body = replying.encode_pieces(self._score(sifted, exchange), accept)
        except DataError as error:
            renumbered = marking.among_all(error, sifted.errors)
            raise decoding.placed(renumbered, exchange.body, format) from None
        return Reply(body, accept)

    def reading_for(self, body: bytes, format: Format) -> Reading:
        names = None if self.scorer is None else self.scorer.feature_names
        if format.name == "tfrecord" and names is not None:
            return decoding.with_named_features(body, self.reading, names)
        return self.reading

    def _decode(self, body: bytes, format: Format) -> Sifted:
        reading = self.reading_for(body, format)
        decoding.check_request(body, format, reading)
        try:
            rows = decoding.decode(body, format, reading)
        except DataError as fault:
            if self.settings.on_error != "mark" or format.split_type == "None":
                raise
            return marking.sift(body, format, reading, fault)
        return Sifted(rows, rows.ids)

    def _score(self, sifted: Sifted, exchange: Exchange) -> Iterator[Predictions]:
        assert self.scorer is not None
        rows = sifted.rows
        pieces = self.scorer.iter_scores(rows)
        pieces = marking.in_place(pieces, sifted) if sifted.errors else _with_ids(pieces, rows.ids)
        answered = 0
        for piece in pieces:
            answered += len(piece)
            exchange.marked += len(piece.errors)
            exchange.lap("predict")
            yield piece
            exchange.lap("encode")
        replying.check_count(answered, len(sifted))


def _with_ids(pieces: Iterable[Predictions], ids: Any) -> Iterator[Predictions]:
    start = 0
    for piece in pieces:
        stop = start + len(piece)
        yield piece if ids is None else replace(piece, ids=ids[start:stop])
        start = stop
