"""SPARSEWIRE_ON_ERROR=mark: records that cannot be decoded keep their places among the answers."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.predictions import Predictions, with_failures
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.records import framing
from sparsewire.formats.table import FORMATS, Format
from sparsewire_serve.decoding import BINARY, decode


@dataclass
class Sifted:
    """A request's good rows, and why the others are not. `ids` covers both kinds."""

    rows: Rows
    ids: NDArray[Any] | None
    errors: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows) + len(self.errors)


def sift(body: bytes, format: Format, reading: Reading, fault: DataError) -> Sifted:
    """Set aside the records that fail on their own, in a body that raised `fault`.

    Broken framing raises, as does a wrong checksum: then the file is damaged, not a row.
    """
    records, payloads = _split(body, format, fault)
    good: list[bytes] = []
    errors: dict[int, str] = {}
    bad_ids: list[Any] = []
    start = row = 0
    size = 1
    # The window doubles after a success and shrinks to the fault after a failure, so the time
    # is linear in the body, however many records are bad.
    while start < len(records):
        window = records[start : start + size]
        try:
            row += len(decode(b"".join(window), format, reading))
        except DataError as error:
            if len(window) > 1:
                size = max(1, min(error.record or 0, len(window) // 2))
                continue
            errors[row] = error.cause
            bad_ids.append(_id_of(payloads[start], format, reading))
            row += 1
        else:
            good += window
            size *= 2
        start += len(window)
    try:
        rows = decode(b"".join(good), format, reading)
    except DataError as error:  # the records disagree, and none of them is more wrong than another
        raise among_all(error, errors) from None
    return Sifted(rows, _all_ids(rows, list(errors), bad_ids), errors)


def among_all(error: DataError, bad_rows: Iterable[int]) -> DataError:
    """An error about one of the good rows, numbered among all of them. `bad_rows` are in order."""
    record = error.record
    for bad in bad_rows:
        if record is not None and bad <= record:
            record += 1
    return DataError(error.cause, record=record)


def _split(body: bytes, format: Format, fault: DataError) -> tuple[list[bytes], list[bytes]]:
    """Each record as it was sent, and without its frame."""
    split = format.split_type
    if split == "Line":
        lines = io.BytesIO(body).readlines()
        return lines, lines
    if not framing.is_framed(body, split):
        # One bare message, unless it is frames with a damaged start, which parse as neither.
        message = _message(body, format)
        if message is None or not message.ListFields():
            raise fault
        return [body], [body]
    payloads = framing.payloads(body, split)
    ends = framing.record_ends(body, split).tolist()
    return [body[start:end] for start, end in zip([0, *ends], ends, strict=False)], payloads


def _message(payload: bytes, format: Format) -> Any:
    from sparsewire.formats.records.messages import PARSE_ERRORS, Example, Record

    with suppress(*PARSE_ERRORS):
        return (Record if format.name == "recordio" else Example).FromString(payload)
    return None


def _id_of(payload: bytes, format: Format, reading: Reading) -> Any:
    """A bad record's id, or None if it has none that can be read."""
    if format.name == "jsonlines":
        import sparsewire.formats.json

        with suppress(DataError):
            return sparsewire.formats.json.id_of(sparsewire.formats.json.parse(payload))
    message = _message(payload, format) if format.split_type in BINARY else None
    if message is None:
        return None
    if format.name == "recordio":
        return _record_id(message)
    feature = message.features.feature[reading.id_column or "id"]
    with suppress(UnicodeDecodeError):
        found = [*feature.int64_list.value, *(text.decode() for text in feature.bytes_list.value)]
        return found[0] if len(found) == 1 else None
    return None


def _record_id(record: Any) -> Any:
    """Only the codec knows what `metadata` says about the id, so ask it, with a harmless row."""
    if not record.HasField("uid"):
        return None
    record.ClearField("features")
    record.features["values"].float32_tensor.values.append(0)
    with suppress(DataError):
        ids = decode(record.SerializeToString(), FORMATS["recordio"], Reading()).ids
        return None if ids is None else ids.tolist()[0]
    return None


def _all_ids(rows: Rows, bad_rows: list[int], bad_ids: list[Any]) -> NDArray[Any] | None:
    known = [found for found in bad_ids if found is not None]
    if rows.ids is None and (len(rows) or not known):
        return None
    kind = type(rows.ids[:1].tolist()[0] if rows.ids is not None and len(rows) else known[0])
    values = np.full(len(rows) + len(bad_rows), kind(), np.int64 if kind is int else object)
    failed, unknown = np.zeros((2, len(values)), bool)
    failed[bad_rows] = True
    if len(rows):
        values[~failed] = rows.ids
    for row, found in zip(bad_rows, bad_ids, strict=True):
        if type(found) is kind:
            values[row] = found
        else:
            unknown[row] = True
    return np.ma.array(values, mask=unknown) if unknown.any() else values


def in_place(pieces: Iterable[Predictions], sifted: Sifted) -> Iterator[Predictions]:
    """The answers for the good rows, piece by piece, with the bad rows and the ids put back."""
    good = np.delete(np.arange(len(sifted)), list(sifted.errors))
    bad = np.fromiter(sifted.errors, np.int64)
    start = answered = 0
    for piece in pieces:
        first, answered = answered, answered + len(piece)
        stop = int(good[answered]) if answered < len(good) else len(sifted)
        errors = {
            row - start: sifted.errors[row]
            for row in bad[slice(*np.searchsorted(bad, [start, stop]))].tolist()
        }
        whole = with_failures(piece, errors, None if sifted.ids is None else sifted.ids[start:stop])
        rejected = {int(good[first + row]) - start: why for row, why in piece.errors.items()}
        whole.errors = dict(sorted({**errors, **rejected}.items()))
        yield whole
        start = stop
