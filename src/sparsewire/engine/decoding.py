"""A request's body as Rows."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import scipy.sparse as sp

from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows, as_given
from sparsewire.errors import DataError
from sparsewire.formats.codec import decode_body
from sparsewire.formats.csv.requests import refuse_header
from sparsewire.formats.records import framing
from sparsewire.formats.table import CONTENT_TYPES, Format, media_type
from sparsewire_serve.failures import Refusal

BINARY = ("RecordIO", "TFRecord")
GZIP_START = b"\x1f\x8b\x08"


def request_format(content_type: str | None) -> Format:
    found = CONTENT_TYPES.get(media_type(content_type or ""))
    if found is None:
        fault = f"{content_type[:100]!r} is not supported" if content_type else "is missing"
        raise Refusal(415, f"Content-Type {fault}. Use one of: {', '.join(CONTENT_TYPES)}.")
    return found


def check_request(body: bytes, format: Format, reading: Reading) -> None:
    """Refuse what is wrong with the request as a whole, rather than with some of its rows."""
    if body.startswith(GZIP_START) and not framing.is_framed(body, "TFRecord"):
        raise DataError(
            "the body is compressed. Set the job's CompressionType to Gzip, "
            "or send the header Content-Encoding: gzip."
        )
    if format.name == "csv":
        refuse_header(body, reading)
    if format.name == "libsvm" and reading.index_base is None:
        raise DataError(
            "libsvm does not say what its indices count from, and a wrong guess would change "
            "the answers. Set SPARSEWIRE_INDEX_BASE to 0 (XGBoost, scikit-learn) or 1 (Spark)."
        )
    if format.name == "libsvm" and reading.n_features is None:
        raise DataError(
            "libsvm does not state its width, and the model does not either. "
            "Set SPARSEWIRE_N_FEATURES."
        )


def decode(body: bytes, format: Format, reading: Reading) -> Rows:
    if reading.columns is None:
        return decode_body(body, format, reading, labels=False)
    from sparsewire.formats.records import named_features

    bare = body and not framing.is_framed(body, "TFRecord")
    return named_features.decode(framing.frame([body], "TFRecord") if bare else body, reading)


def decode_any_width(body: bytes, format: Format, reading: Reading) -> Rows:
    """For a script that may reshape the rows: the model's width is only a default."""
    check_request(body, format, reading)
    try:
        return decode(body, format, reading)
    except DataError:
        if reading.n_features is not None and format.name != "libsvm":
            with suppress(DataError):
                return decode(body, format, replace(reading, n_features=None))
        raise


def script_matrix(rows: Rows) -> Any:
    """The rows as scripts expect them: an array if they are dense, else a csr_matrix."""
    X = as_given(rows)
    return sp.csr_matrix(X) if sp.issparse(X) else X


def with_named_features(body: bytes, reading: Reading, names: Any) -> Reading:
    """Read a model's columns by name, if these tf.Examples hold them and not sparse rows."""
    from sparsewire.formats.records.messages import PARSE_ERRORS, Example

    records = [body]
    if framing.is_framed(body, "TFRecord"):
        ends = framing.record_ends(body, "TFRecord")[:10]  # the very first may be a bad one
        records = framing.payloads(body[: ends[-1]], "TFRecord") if len(ends) else []
    for record in records:
        with suppress(*PARSE_ERRORS):
            present = Example.FromString(record).features.feature
            if reading.indices_feature in present and reading.indices_feature not in names:
                break
            if any(name in present for name in names):
                return replace(reading, columns=list(names))
    return reading


def placed(error: DataError, body: bytes, format: Format) -> DataError:
    """An error about a row, with the byte at which its record starts, where that is plain."""
    split = format.split_type
    if error.record is None or error.offset is not None or split not in BINARY:
        return error
    later = error.record > 0
    offset = int(framing.record_ends(body, split)[error.record - 1]) if later else 0
    return DataError(error.cause, None, error.record, offset)
