"""Predictions to and from the bodies of replies. docs/formats.md describes each type."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sparsewire.core.predictions import Predictions, concat_predictions
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.records.framing import RecordRun, iter_runs
from sparsewire.replies import jsonlines, npy, recordio, text
from sparsewire.replies.layout import Layout

JSONLINES = "application/jsonlines"
CSV = "text/csv"
JSON = "application/json"
NPY = "application/x-npy"
RECORDIO = "application/x-recordio-protobuf"


class ReplyType(NamedTuple):
    write: Callable[[Predictions], bytes]
    # With a line or a record per row, replies concatenate and have a place for an error.
    split_type: str | None = None
    reader: Callable[[Layout | None], Callable[[RecordRun], Iterator[Predictions]]] | None = None


REPLY_TYPES = {
    JSONLINES: ReplyType(text.json_lines, "Line", jsonlines.LineReader),
    CSV: ReplyType(text.csv_lines, "Line"),
    JSON: ReplyType(text.json_document),
    NPY: ReplyType(npy.encode),
    RECORDIO: ReplyType(recordio.write_records, "RecordIO", lambda _: recordio.RecordReader()),
}
ROW_WISE_TYPES = tuple(name for name, kind in REPLY_TYPES.items() if kind.split_type)

CHUNK_BYTES = 2**20

# Damage can be in the layout too, and then shows in whatever uses it: NumPy's dtype parser, say.
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


def encode_reply(predictions: Predictions, accept: str) -> bytes:
    """The body of a reply. Raises UsageError if this type cannot hold these predictions."""
    if accept not in REPLY_TYPES:
        raise UsageError(f"cannot answer in {accept!r}. The types are: {', '.join(REPLY_TYPES)}.")
    if predictions.errors and accept not in ROW_WISE_TYPES:
        raise UsageError(
            f"{accept} has no place for a marked row. Use one of: {', '.join(ROW_WISE_TYPES)}."
        )
    return REPLY_TYPES[accept].write(predictions)


def decode_reply(body: bytes, accept: str, layout: Layout | None = None) -> Predictions:
    """The predictions in one reply, or in several that were concatenated."""
    return concat_predictions(iter_replies(io.BytesIO(body), accept, layout))


def iter_replies(stream: Any, accept: str, layout: Layout | None = None) -> Iterator[Predictions]:
    """Read a `.out` file in batches of bounded size.

    RecordIO replies carry their own layout. JSON Lines replies need `layout` to give back the
    model's dtypes and classes; without it, values are int64, float64, bool or `str` objects.
    """
    kind = REPLY_TYPES.get(accept)
    if not (kind and kind.reader and kind.split_type):
        raise UsageError(f"only {JSONLINES} and {RECORDIO} replies can be read, not {accept}.")
    read = kind.reader(layout)
    for run in iter_runs(stream, kind.split_type, CHUNK_BYTES):
        fault = (
            f"the replies in the {len(run.data):,} bytes from here are damaged, or are not "
            f"sparsewire's {accept} replies"
        )
        with reporting_damage(fault, run.offset):
            batches = list(read(run))
        yield from batches


@contextmanager
def reporting_damage(fault: str, offset: int | None = None) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise DataError(f"{fault}: {error}. Run this input again.", offset=offset) from error
