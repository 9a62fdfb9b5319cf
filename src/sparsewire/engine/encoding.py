"""The choice of a reply's type, and its bytes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import IO, Any

import numpy as np

from sparsewire.core.predictions import Predictions, concat_predictions
from sparsewire.core.settings import MB, Settings
from sparsewire.engine.errors import Refusal
from sparsewire.engine.exchange import Exchange, Reply
from sparsewire.errors import UsageError
from sparsewire.formats.records import framing
from sparsewire.formats.table import CONTENT_TYPES, media_type
from sparsewire.replies import (
    JSON,
    JSONLINES,
    RECORDIO,
    REPLY_TYPES,
    ROW_WISE_TYPES,
    encode_reply,
    recordio,
)

# A longer reply waits on disk. It cannot be sent as it is made: a later row may still fail.
SPOOL_BYTES = 32 * MB
# JSON and npy are one array, so all of a request's answers must be in memory together.
MAX_ARRAY_BYTES = 128 * MB


def reply_type(accept: str | None, settings: Settings, *, stock: bool = False) -> str:
    """The type to answer in. `stock` keeps the stock container's default in a batch job too."""
    marking = settings.on_error == "mark"
    default = JSONLINES if marking or (settings.batch and not stock) else JSON
    return _negotiate(accept or "", settings.default_accept or default, marking)


@lru_cache(maxsize=64)
def _negotiate(accept: str, default: str, marking: bool) -> str:
    offered = ROW_WISE_TYPES if marking else REPLY_TYPES
    if accept.strip() in ("", "*/*"):
        accept = default
    entries = sorted(map(_parse_weight, accept.split(",")), key=lambda e: (-e[1], "*" in e[0]))
    refused = {kind for kind, weight in entries if not weight > 0}
    for wanted, weight in entries:
        for kind in (media_type(default), *offered):
            matches = wanted in (kind, "*/*", f"{kind.partition('/')[0]}/*")
            if matches and weight > 0 and kind in offered and kind not in refused:
                return kind
    reason = " with SPARSEWIRE_ON_ERROR=mark, which needs a place for a row's error" * marking
    raise Refusal(
        406, f"Accept {accept[:100]!r} is not supported{reason}. Use one of: {', '.join(offered)}."
    )


def _parse_weight(entry: str) -> tuple[str, float]:
    for parameter in entry.lower().replace(" ", "").split(";")[1:]:
        if parameter.startswith("q=") and parameter[2:].replace(".", "", 1).isdecimal():
            return media_type(entry), float(parameter[2:])
    return media_type(entry), 1.0


def encode(predictions: Predictions, accept: str) -> bytes:
    try:
        return encode_reply(predictions, accept)
    except UsageError as error:  # this type cannot hold this output
        raise Refusal(406, str(error)) from None


def encode_slices(slices: Iterable[Predictions], accept: str) -> bytes | IO[bytes]:
    """One reply from a request's answers. A long one is a file, positioned at its end."""
    if accept not in ROW_WISE_TYPES:
        return encode(concat_predictions(_limit_size(slices, accept)), accept)
    with ExitStack() as unless_sent:
        spool = unless_sent.enter_context(tempfile.SpooledTemporaryFile(SPOOL_BYTES))
        for answers in slices:
            spool.write(encode(answers, accept))
        if spool.tell() > SPOOL_BYTES:
            unless_sent.pop_all()
            return spool
        spool.seek(0)
        return spool.read()


def note_request(reply: Reply, request: Exchange) -> Reply:
    """Say in a reply how many bytes and records it answers, so that no client need count them."""
    format = CONTENT_TYPES.get(media_type(request.content_type or ""))
    if not (format and format.framed and framing.is_framed(request.body, format.split_type)):
        return reply
    if not (reply.content_type == RECORDIO and reply.body and isinstance(reply.body, bytes)):
        return reply
    records = len(framing.record_ends(request.body, format.split_type))
    return replace(reply, body=recordio.note_request(reply.body, len(request.body), records))


def _limit_size(slices: Iterable[Predictions], accept: str) -> Iterator[Predictions]:
    size = 0
    for answers in slices:
        size += _dense_bytes(answers.labels) + _dense_bytes(answers.scores)
        if size > MAX_ARRAY_BYTES:
            raise Refusal(
                413,
                f"the answers come to more than {MAX_ARRAY_BYTES // MB} MB, too much for one "
                f"{accept} array. Send fewer rows, set SPARSEWIRE_TOP_K, or accept one of: "
                f"{', '.join(ROW_WISE_TYPES)}.",
            )
        yield answers


def _dense_bytes(output: Any) -> int:
    if isinstance(output, list):
        return sum(map(_dense_bytes, output))
    return 0 if output is None else int(np.prod(output.shape, dtype=float) * output.dtype.itemsize)
