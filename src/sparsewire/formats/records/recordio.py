"""RecordIO-protobuf: one SageMaker `Record` per row."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from sparsewire._native.records.record_reader import read_records
from sparsewire._native.records.record_writer import write_records
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.column_names import Stamp
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.records.incoming import Outcome, decode_records
from sparsewire.formats.records.outgoing import Wire, encode_records
from sparsewire.formats.records.reader import Codec, parse_message
from sparsewire.formats.records.tags import parse_stamp

WIRE = Wire(
    integer_values=("int32", "float64"),
    integer_labels=("int32", "float64"),
    has_integer_ids=False,
    has_dense_rows=True,
)


def encode(rows: Rows) -> bytes:
    return encode_records(rows, WIRE, write_records)


def decode(
    body: Buffer, reading: Reading, *, labels: bool = True, stamp: Stamp | None = None
) -> Rows:
    values, label = reading.values_feature.encode(), (reading.label_column or "values").encode()

    def read(framed: bool) -> Outcome:
        return read_records(body, framed, values, label, reading.n_features, labels)

    return decode_records(body, "RecordIO", read, reading, labels, stamp)


def parse(record: bytes) -> Any:
    from sparsewire.formats.records.messages import Record

    return parse_message(record, "RecordIO", Record)


def find_id(record: bytes, reading: Reading) -> Any:
    """Only the codec knows what `metadata` says about the id, so ask it, with a harmless row."""
    message = parse(record)
    message.ClearField("features")
    message.features["values"].float32_tensor.values.append(0)
    if '"names":' in message.metadata:  # they are for a row of another width
        message.metadata = message.metadata.partition(',"names":')[0] + "}"
    with suppress(DataError):
        ids = decode(message.SerializeToString(), Reading(), labels=False).ids
        return None if ids is None else ids.tolist()[0]
    return None


def clear_values(message: Any) -> None:
    message.features["values"].float32_tensor.ClearField("values")


def describe(payload: bytes) -> tuple[str, dict[str, Any]]:
    from sparsewire.formats.records.messages import Record

    record = Record.FromString(payload)
    features: dict[str, Any] = {"uid": ("text", [record.uid])} if record.HasField("uid") else {}
    for prefix, entries in (("", record.features), ("label.", record.label)):
        for name, value in entries.items():
            kind = value.WhichOneof("value")
            values = value.bytes.value if kind in (None, "bytes") else getattr(value, kind).values
            features[f"{prefix}{name}"] = kind and kind.removesuffix("_tensor"), values
    return "Record", features


def _find_stamp(record: bytes) -> Stamp | None:
    metadata = parse(record).metadata  # proto2 gives bytes if it is not UTF-8
    return parse_stamp(metadata.encode()) if isinstance(metadata, str) else None


CODEC = Codec("RecordIO", decode, find_id, _find_stamp)
