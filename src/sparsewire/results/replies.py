"""Predictions as the bodies of replies. docs/formats.md describes each type."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sparsewire.errors import UsageError
from sparsewire.results import npy, recordio, text
from sparsewire.results.predictions import Predictions

JSONLINES = "application/jsonlines"
CSV = "text/csv"
JSON = "application/json"
NPY = "application/x-npy"
RECORDIO = "application/x-recordio-protobuf"


class ReplyType(NamedTuple):
    write: Callable[[Predictions], bytes]
    # With a line or a record per row, replies concatenate and have a place for an error.
    split_type: str | None = None


REPLY_TYPES = {
    JSONLINES: ReplyType(text.json_lines, "Line"),
    CSV: ReplyType(text.csv_lines, "Line"),
    JSON: ReplyType(text.json_document),
    NPY: ReplyType(npy.encode),
    RECORDIO: ReplyType(recordio.write_records, "RecordIO"),
}
ROW_WISE_TYPES = tuple(name for name, kind in REPLY_TYPES.items() if kind.split_type)


def encode_reply(predictions: Predictions, accept: str) -> bytes:
    """The body of a reply. Raises UsageError if this type cannot hold these predictions."""
    if accept not in REPLY_TYPES:
        raise UsageError(f"cannot answer in {accept!r}. The types are: {', '.join(REPLY_TYPES)}.")
    if predictions.errors and accept not in ROW_WISE_TYPES:
        raise UsageError(
            f"{accept} has no place for a marked row. Use one of: {', '.join(ROW_WISE_TYPES)}."
        )
    return REPLY_TYPES[accept].write(predictions)
