"""A request's body as a Batch."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.isolation import isolate
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.core.takes import Takes
from sparsewire.engine.batch import Batch, record_number
from sparsewire.engine.errors import Refusal
from sparsewire.errors import DataError
from sparsewire.formats.columns.matrix import table_as_rows
from sparsewire.formats.table import CONTENT_TYPES, Format, media_type, refuse_compressed


def request_format(content_type: str | None) -> Format:
    found = CONTENT_TYPES.get(media_type(content_type or ""))
    if found is None:
        fault = f"{content_type[:100]!r} is not supported" if content_type else "is missing"
        raise Refusal(415, f"Content-Type {fault}. Use one of: {', '.join(CONTENT_TYPES)}.")
    return found


def decode_table(
    body: bytes,
    content_type: str,
    format: Format,
    reading: Reading,
    takes: Takes,
    fitted_columns: tuple[str, ...] | None,
) -> Batch | None:
    """Text, objects or named columns. None for a body in one of a matrix's forms."""
    refuse_compressed(body)
    try:
        table = format.decode_table(body, content_type, reading, takes)
    except DataError as error:
        if fitted_columns in (None, takes.columns):
            raise
        try:  # rows without names may hold the columns that the model drops, too
            whole = replace(takes, columns=fitted_columns)
            table = format.decode_table(body, content_type, reading, whole)
        except DataError:
            raise error from None
    if table is None:
        return None
    batch = Batch.of(table)
    if takes.kind != "matrix":
        return batch
    return replace(batch, rows=table_as_rows(table.without_errors(), reading))


def decode(
    body: bytes,
    format: Format,
    reading: Reading,
    *,
    mark: bool,
    any_width: bool,
    labels: bool = False,
) -> Batch:
    """With `any_width`, the reading's width is only a default. `mark` sets bad records aside."""
    find_offset = partial(_record_start, body, format) if format.framed else None
    try:
        rows = _decode_rows(body, format, reading, labels)
    except DataError:
        if any_width and reading.n_features is not None:
            with suppress(DataError):
                rows = format.decode(body, replace(reading, n_features=None), labels=False)
                return Batch(rows, rows.ids, find_offset=find_offset)
        # Broken framing or a wrong checksum raises here: then the file is damaged, not a row.
        ends = format.record_ends(body) if mark else []
        if not ends:
            raise
        return replace(
            _decode_good_records(body, [0, *ends], format, reading, labels), find_offset=find_offset
        )
    return Batch(rows, rows.ids, find_offset=find_offset)


def _decode_rows(body: bytes, format: Format, reading: Reading, labels: bool) -> Rows:
    if labels:
        with suppress(DataError):  # they are only for metrics, so bad ones must cost no row
            return format.decode(body, reading)
    return format.decode(body, reading, labels=False)


def _record_start(body: bytes, format: Format, record: int) -> int:
    return format.record_ends(body)[record - 1] if record else 0


def _decode_good_records(
    body: bytes, bounds: list[int], format: Format, reading: Reading, labels: bool
) -> Batch:
    def count_rows(start: int, stop: int) -> int:
        return len(format.decode(body[bounds[start] : bounds[stop]], reading, labels=False))

    good: list[bytes] = []
    errors: dict[int, str] = {}
    bad_ids: dict[int, Any] = {}
    record = 0  # not `start`, as a blank line is no record
    for start, stop, found in isolate(count_rows, len(bounds) - 1):
        part = body[bounds[start] : bounds[stop]]
        if isinstance(found, DataError):
            errors[record], bad_ids[record] = found.cause, format.find_id(part, reading)
            record += 1
        else:
            good.append(part)
            record += found
    try:
        rows = _decode_rows(b"".join(good), format, reading, labels)
    except DataError as error:  # the records disagree, and none of them is more wrong than another
        place = None if error.record is None else record_number(error.record, errors)
        raise DataError(error.cause, record=place) from None
    return Batch(rows, _merge_ids(rows, bad_ids), errors)


def _merge_ids(rows: Rows, bad_ids: dict[int, Any]) -> NDArray[Any] | None:
    """An id for each record, from the good rows' and those that the bad records still gave."""
    known = [found for found in bad_ids.values() if found is not None]
    if rows.ids is None and (len(rows) or not known):
        return None
    kind = type(rows.ids[:1].tolist()[0] if rows.ids is not None and len(rows) else known[0])
    values = np.full(len(rows) + len(bad_ids), kind(), np.int64 if kind is int else object)
    failed, unknown = np.zeros((2, len(values)), bool)
    failed[list(bad_ids)] = True
    if len(rows):
        values[~failed] = rows.ids
    for record, found in bad_ids.items():
        if type(found) is kind:
            values[record] = found
        else:
            unknown[record] = True
    return np.ma.array(values, mask=unknown) if unknown.any() else values
