"""The choice of a reply's type, and its bytes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import IO, Any

import numpy as np
from werkzeug.datastructures import MIMEAccept
from werkzeug.http import parse_accept_header

from sparsewire.errors import UsageError
from sparsewire.formats.records import framing
from sparsewire.formats.registry import CONTENT_TYPES, media_type
from sparsewire.results.frames import RESULT_TYPE, ReplyEnd, encode_end, encode_table
from sparsewire.results.outputs import byte_count
from sparsewire.results.predictions import Predictions, concat_predictions
from sparsewire.results.replies import JSON, JSONLINES, REPLY_TYPES, ROW_WISE_TYPES, encode_reply
from sparsewire.results.table import to_arrow
from sparsewire.worker.errors import Refusal
from sparsewire.worker.exchange import Exchange, Reply
from sparsewire.worker.settings import MB, Settings

# A longer reply waits on disk. It cannot be sent as it is made: a later row may still fail.
SPOOL_BYTES = 32 * MB
# JSON and npy are one array, so all of a request's answers must be in memory together.
MAX_ARRAY_BYTES = 128 * MB


def reply_type(accept: str | None, settings: Settings, *, stock: bool = False) -> str:
    """The type to answer in. `stock` keeps the stock container's default in a batch job too."""
    if accept == RESULT_TYPE:  # only a job asks for this, so it is not offered
        return RESULT_TYPE
    marking = settings.on_error == "mark"
    default = JSONLINES if marking or (settings.batch and not stock) else JSON
    return _negotiate(accept or "", settings.default_accept or default, marking)


@lru_cache(maxsize=64)
def _negotiate(accept: str, default: str, marking: bool) -> str:
    offered = ROW_WISE_TYPES if marking else REPLY_TYPES
    if accept.strip() in ("", "*/*"):
        accept = default
    # Java's default header writes q=.2, which werkzeug would drop. A charset changes nothing.
    entries = parse_accept_header(accept.replace("q=.", "q=0."))
    wanted = MIMEAccept([(media_type(kind), weight) for kind, weight in entries])
    # Among equals, the client's first choice wins, and then the default.
    ranked = sorted(offered, key=lambda kind: (wanted.find(kind), kind != media_type(default)))
    if chosen := wanted.best_match(ranked):
        return chosen
    reason = " with SPARSEWIRE_ON_ERROR=mark, which needs a place for a row's error" * marking
    raise Refusal(
        406, f"Accept {accept[:100]!r} is not supported{reason}. Use one of: {', '.join(offered)}."
    )


def encode(predictions: Predictions, accept: str) -> bytes:
    if accept == RESULT_TYPE:
        return encode_table(to_arrow(predictions))
    try:
        return encode_reply(predictions, accept)
    except UsageError as error:  # this type cannot hold this output
        raise Refusal(406, str(error)) from None


def encode_slices(slices: Iterable[Predictions], accept: str) -> bytes | IO[bytes]:
    """One reply from a request's answers. A long one is a file, positioned at its end."""
    if accept not in (*ROW_WISE_TYPES, RESULT_TYPE):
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


def end_result(reply: Reply, request: Exchange) -> Reply:
    """Say in a job's reply what it answers, so that no client need read the input to count it."""
    format, body = CONTENT_TYPES.get(media_type(request.content_type or "")), request.body
    size = records = 0
    if format and format.framed:
        if not framing.is_framed(body, format.split_type):  # SageMaker has taken its frame off
            body = framing.frame([body], format.split_type)
        size, records = len(body), len(framing.record_ends(body, format.split_type))
    statistics = request.sum_statistics() if request.statistics.rows else None
    end = encode_end(ReplyEnd(size, records, statistics))
    if isinstance(reply.body, bytes):
        return replace(reply, body=reply.body + end)
    reply.body.write(end)
    return reply


def _limit_size(slices: Iterable[Predictions], accept: str) -> Iterator[Predictions]:
    size = 0
    for answers in slices:
        size += _dense_bytes(answers.labels) + _dense_bytes(answers.scores)
        size += sum(byte_count(column.values) for column in answers.further)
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
