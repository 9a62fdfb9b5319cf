"""TFRecord: one tf.Example per row, as `tf.io.SparseFeature("indices", "values", ...)` parses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from sparsewire._native.records.example_reader import read_examples
from sparsewire._native.records.example_writer import write_examples
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.column_names import Stamp
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.records import named_features
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.records.incoming import Outcome, decode_records
from sparsewire.formats.records.outgoing import Wire, encode_records
from sparsewire.formats.records.reader import Codec, parse_message
from sparsewire.formats.records.tags import parse_stamp

# `values` is always a float list, and dense rows have indices too, so one parser reads them all.
WIRE = Wire(
    integer_values=("float32", "float64"),
    integer_labels=("int64", "float64"),
    has_integer_ids=True,
    has_dense_rows=False,
)


def encode(rows: Rows) -> bytes:
    return encode_records(rows, WIRE, write_examples)


def decode(
    body: Buffer, reading: Reading, *, labels: bool = True, stamp: Stamp | None = None
) -> Rows:
    if reading.columns is not None:
        return named_features.decode(
            body, reading if labels else replace(reading, label_column=None)
        )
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

    return decode_records(body, "TFRecord", read, reading, labels, stamp)


def parse(record: bytes) -> Any:
    from sparsewire.formats.records.messages import Example

    return parse_message(record, "TFRecord", Example)


def find_id(record: bytes, reading: Reading) -> Any:
    feature = parse(record).features.feature[reading.id_column or "id"]
    with suppress(UnicodeDecodeError):
        found = [*feature.int64_list.value, *(text.decode() for text in feature.bytes_list.value)]
        return found[0] if len(found) == 1 else None
    return None


def clear_values(message: Any) -> None:
    message.features.feature["values"].float_list.ClearField("value")


def describe(payload: bytes) -> tuple[str, dict[str, Any]]:
    from sparsewire.formats.records.messages import SequenceExample

    # On the wire, a tf.Example is a SequenceExample that has only a context.
    example = SequenceExample.FromString(payload)
    features = {
        name: _describe_feature(feature) for name, feature in example.context.feature.items()
    }
    for name, steps in example.feature_lists.feature_list.items():
        lists = [_describe_feature(step) for step in steps.feature]
        kind = next((f"lists of {kind}" for kind, _ in lists if kind), None)
        features[name] = kind, [values for _, values in lists]
    return "tf.SequenceExample" if example.HasField("feature_lists") else "tf.Example", features


def _describe_feature(feature: Any) -> tuple[str | None, Sequence[Any]]:
    kind = feature.WhichOneof("kind")
    if kind is None:
        return None, ()
    return kind.removesuffix("_list").replace("float", "float32"), getattr(feature, kind).value


def _find_stamp(record: bytes) -> Stamp | None:
    return parse_stamp(b"".join(parse(record).features.feature["sparsewire"].bytes_list.value))


CODEC = Codec("TFRecord", decode, find_id, _find_stamp)


def read_names(files: Iterator[File], plan: ReadPlan) -> Sequence[str] | None:
    """The names in the first record's tag; or its features, unless they are a sparse row's."""
    first, reading = next(named_features.iter_records(files), b""), plan.reading
    if stamp := CODEC.read_stamp(first):
        return stamp.names
    names = named_features.list_features(first)
    sparse = {reading.indices_feature, reading.values_feature, reading.shape_feature}
    return names if names and sparse.isdisjoint(names) else None


def infer(files: Iterator[File], plan: ReadPlan) -> ReadPlan:
    records, columns = named_features.iter_records(files), plan.reading.columns
    try:
        first = list(islice(records, 1))
    except DataError:
        if columns:
            raise
        return plan  # damage is reported when the rows are read
    if first and (stamp := CODEC.read_stamp(first[0])):
        return replace(plan, feature_names=tuple(columns) if columns else stamp.names)
    return named_features.infer(chain(first, records), plan)


def match_columns(body: bytes, reading: Reading, columns: Sequence[str]) -> Reading:
    match = CODEC.match_columns if CODEC.read_stamp(body) else named_features.match_columns
    return match(body, reading, columns)
