"""A request's body as a Batch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import scipy.sparse as sp

from sparsewire.batch.batch import Batch
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows
from sparsewire.batch.signature import Signature
from sparsewire.errors import DataError
from sparsewire.formats.chunks import Records, read_batch, read_ids
from sparsewire.formats.columns.matrix import table_as_rows
from sparsewire.formats.registry import CONTENT_TYPES, Format, media_type, refuse_compressed
from sparsewire.formats.some_labels import decode_for_scoring
from sparsewire.worker.errors import Refusal


def find_format(content_type: str | None, body: bytes) -> Format | None:
    found = CONTENT_TYPES.get(media_type(content_type or ""))
    # An SDK serializer has one content type for all data. No record starts as Parquet does.
    is_parquet = found and found.framed and body.startswith(b"PAR1")
    return CONTENT_TYPES["application/x-parquet"] if is_parquet else found


def request_format(content_type: str | None, body: bytes) -> Format:
    found = find_format(content_type, body)
    if found is None:
        fault = f"{content_type[:100]!r} is not supported" if content_type else "is missing"
        raise Refusal(415, f"Content-Type {fault}. Use one of: {', '.join(CONTENT_TYPES)}.")
    return found


def decode_table(
    body: bytes,
    content_type: str,
    format: Format,
    reading: Reading,
    signature: Signature,
    fitted_columns: tuple[str, ...] | None,
) -> Batch | None:
    """Text, objects or named columns. None for a body in one of a matrix's forms."""
    refuse_compressed(body)
    try:
        table = format.decode_table(body, content_type, reading, signature)
    except DataError as error:
        if fitted_columns in (None, signature.columns):
            raise
        try:  # rows without names may hold the columns that the model drops, too
            whole = replace(signature, columns=fitted_columns)
            table = format.decode_table(body, content_type, reading, whole)
        except DataError:
            raise error from None
    if table is not None and signature.kind == "matrix":
        return table_as_rows(table, reading)
    return table


def decode(
    body: bytes,
    format: Format,
    reading: Reading,
    *,
    mark: bool,
    any_width: bool,
    labels: bool = False,
) -> Batch:
    """With `any_width`, the reading's width is only a default. `mark` marks bad records."""
    parse = partial(_decode_rows, format=format, reading=reading, labels=labels)
    try:
        return parse(body)
    except DataError:
        if any_width and reading.n_features is not None:
            with suppress(DataError):
                return format.decode(body, replace(reading, n_features=None), labels=False)
        # Broken framing or a wrong checksum raises here: then the file is damaged, not a row.
        if not (mark and format.record_ends(body)):
            raise
    ids = partial(read_ids, lambda record: format.find_id(record, reading), format.record_ends)
    chunk = Records(body, parse, format.record_ends, None, 0, decode_sides=ids)
    return read_batch(chunk, Rows(sp.csr_array((0, reading.n_features or 0))), 0)


def _decode_rows(body: bytes, format: Format, reading: Reading, labels: bool) -> Rows:
    if labels:
        return decode_for_scoring(partial(format.decode, reading=reading), format.record_ends, body)
    return format.decode(body, reading, labels=False)


@contextmanager
def adding_offsets(body: bytes, content_type: str | None) -> Iterator[None]:
    """Give an error about one of a body's framed records the byte at which that record starts."""
    try:
        yield
    except DataError as error:
        format = find_format(content_type, body)
        if error.record is None or error.offset is not None or not (format and format.framed):
            raise
        starts = [0, *format.record_ends(body)]
        offset = starts[error.record] if error.record < len(starts) else None
        raise DataError(error.cause, error.source, error.record, offset) from None
