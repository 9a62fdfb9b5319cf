"""TFRecord: one tf.Example per row, as `tf.io.SparseFeature("indices", "values", ...)` parses."""

from __future__ import annotations

from sparsewire._native.records.example_reader import read_examples
from sparsewire._native.records.example_writer import write_examples
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.records.incoming import Outcome, decode_records
from sparsewire.formats.records.outgoing import Wire, prepare

# `values` is always a float list, and dense rows have indices too, so one parser reads them all.
WIRE = Wire(
    integer_values=("float32", "float64"),
    integer_labels=("int64", "float64"),
    has_integer_ids=True,
    has_dense_rows=False,
)


def encode(rows: Rows) -> bytes:
    return write_examples(prepare(rows, WIRE))


def decode(body: Buffer, reading: Reading, *, labels: bool = True) -> Rows:
    label = reading.label_column or "label"
    names = {
        "values": reading.values_feature,
        "values_float64": f"{reading.values_feature}_float64",
        "indices": reading.indices_feature,
        "shape": reading.shape_feature,
        "id": reading.id_column or "id",
        "sparsewire": "sparsewire",
    }
    if labels:
        names |= {"label": label, "label_float64": f"{label}_float64"}

    def read(framed: bool) -> Outcome:
        return read_examples(body, framed, names, reading.n_features, labels)

    return decode_records(body, "TFRecord", read, reading, labels)
