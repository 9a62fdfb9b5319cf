"""The words for each fault that the native codecs report by name."""

from __future__ import annotations

from typing import TypeAlias

from sparsewire.batch.reading import Reading
from sparsewire.errors import DataError

# The fault's name, its two numbers, the record's number, and the offset at which it starts.
Fault: TypeAlias = tuple[str, int, int, int, int]

_CUT = "Was the file copied or written only in part?"
_DAMAGED = "The data is damaged: write or copy it again."
_VECTORIZER = "Was the data made with the vectorizer that the model was trained with?"
_MIXED = "Were two data sets mixed?"

MESSAGES = {
    "cut_header": "the data ends with {0} trailing bytes, where a record's header takes {1}: "
    f"the record is cut short, or the bytes do not belong. {_CUT}",
    "cut_payload": f"the record is cut short: only {{0:,}} of its {{1:,}} bytes are there. {_CUT}",
    "cut_padding": f"the record is cut short: {{0}} of its {{1}} padding bytes are there. {_CUT}",
    "cut_checksum": f"the record is cut short: {{0}} of its {{1}} checksum bytes are there. {_CUT}",
    "cut_parts": f"the record is cut short: its last part is missing. {_CUT}",
    "cut_line": f"the line is cut short: it has no line end. {_CUT}",
    "no_magic": "RecordIO's magic number is not here, so these are trailing bytes or a damaged "
    "record. Is this RecordIO, and was anything appended to it?",
    "part_order": f"a part with flag {{0}} is out of place in a multi-part record. {_DAMAGED}",
    "ambiguous_parts": "this multi-part record is valid both with and without the magic number "
    "between its parts. Write it as a single part.",
    "length_checksum": "the checksum of the record's length is wrong, so these are trailing bytes "
    "or a damaged record. Is this TFRecord, and was anything appended to it?",
    "payload_checksum": f"the checksum of the record's contents is wrong. {_DAMAGED}",
    "too_large": "the record takes {0:,} bytes, and the limit is {1:,}. "
    "Is it damaged, or in another format?",
    "malformed": "the record is not a well-formed protobuf message. "
    "Is it damaged, or in another format?",
    "no_values": "the record has no {values!r} feature. If its row is under another name, give "
    "values_feature; for one named feature per column, give columns.",
    "not_numbers": "the {values!r} feature does not hold numbers.",
    "not_integers": "the {indices!r} and {shape!r} features must be lists of int64.",
    "lengths_differ": "the keys and values differ in length: {0:,} keys (indices) and {1:,} "
    "values. Each value needs one key.",
    "no_width": "the record does not say how many columns its sparse row has. Give n_features.",
    "too_wide": "the record's shape is negative, or more than the limit of {0:,} columns.",
    "wrong_width": f"the row has {{0:,}} columns, but {{1:,}} features are expected. {_VECTORIZER}",
    "width_changes": f"the row has {{0:,}} columns, but the rows before it have {{1:,}}. {_MIXED}",
    "outside_width": f"column {{0:,}} is outside the width of {{1:,}} features. {_VECTORIZER}",
    "stale_float64": "a feature no longer agrees with its _float64 twin. If another tool changed "
    "the record, remove the twin.",
    "mixed_types": "the values, ids or labels change to a type that cannot be joined exactly "
    f"with that of the rows before. {_MIXED}",
    "bad_id": "the id must be one text or one integer.",
    "ids_change": f"only some of the records have an id. {_MIXED}",
    "labels_change": f"the record has {{0:,}} labels, but those before it have {{1:,}}. {_MIXED}",
    "sparse_label": "the label is a sparse tensor, and only dense labels can be read.",
    "too_many_tags": f"the records' metadata names more than {{0}} sets of types. {_MIXED}",
}


def data_error(fault: Fault, reading: Reading | None = None) -> DataError:
    name, first, second, record, offset = fault
    if name == "no_memory":
        raise MemoryError("out of memory while decoding records")
    reading = reading or Reading()
    cause = MESSAGES[name].format(
        first - 2**64 if name == "outside_width" and first >= 2**63 else first,
        second,
        indices=reading.indices_feature,
        values=reading.values_feature,
        shape=reading.shape_feature,
    )
    return DataError(cause, record=record, offset=offset)
