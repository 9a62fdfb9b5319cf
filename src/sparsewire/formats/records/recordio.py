"""RecordIO-protobuf: one SageMaker `Record` per row."""

from __future__ import annotations

from sparsewire._native.records.record_reader import read_records
from sparsewire._native.records.record_writer import write_records
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.records.incoming import Outcome, decode_records
from sparsewire.formats.records.outgoing import Wire, prepare

WIRE = Wire(
    integer_values=("int32", "float64"),
    integer_labels=("int32", "float64"),
    has_integer_ids=False,
    has_dense_rows=True,
)


def encode(rows: Rows) -> bytes:
    return write_records(prepare(rows, WIRE))


def decode(body: Buffer, reading: Reading, *, labels: bool = True) -> Rows:
    values, label = reading.values_feature.encode(), (reading.label_column or "values").encode()

    def read(framed: bool) -> Outcome:
        return read_records(body, framed, values, label, reading.n_features, labels)

    return decode_records(body, "RecordIO", read, reading, labels)
