"""What the native readers gathered, into Rows of the types that the writer had.

Any valid protobuf encoding is read. Shapes are flattened, and mixed types are read as float64.
`values_float64` must still round to `values`. Multi-part RecordIO is tried both with the magic
number at each cut (ml-io) and without (dmlc), and a record that is valid both ways is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sparsewire._native.records.column import as_integers, as_texts
from sparsewire.batch.casting import cast_exactly
from sparsewire.batch.csr import canonical, csr_from_arrays
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Array, Rows
from sparsewire.errors import DataError
from sparsewire.formats.column_names import MIXED, Stamp, with_names
from sparsewire.formats.label_lists import parse_lists
from sparsewire.formats.records.faults import Fault, data_error
from sparsewire.formats.records.framing import Buffer, is_framed, record_ends
from sparsewire.formats.records.tags import read_tag, stamp_in

# The fields of Decoded and None, or None and a fault.
Outcome: TypeAlias = tuple[dict[str, Any], None] | tuple[None, Fault]
Column: TypeAlias = Array | tuple[Array, Array]


class Decoded(NamedTuple):
    rows: int
    width: int | None
    values: Array
    indices: Array | None  # None if every record was dense
    indptr: Array
    canonical: bool
    ids: Column | None
    labels: Column | None
    labels_per_row: int
    tags: list[bytes]  # the distinct ones


def decode_records(
    body: Buffer,
    split_type: str,
    read: Callable[[bool], Outcome],
    reading: Reading,
    labels: bool,
    stamp: Stamp | None,
) -> Rows:
    """Decode a framed or a bare body. `read` runs the native reader, told which it is.

    `stamp` is that of the first record of the file, if the body is part of one.
    """
    framed = is_framed(body[:12], split_type)
    fields, fault = read(framed)
    if fault and not framed and _has_damaged_frame(body, fault, split_type):
        fields, fault = read(True)
    if fields is None:
        assert fault
        raise data_error(fault, reading)
    try:
        rows = _build_rows(Decoded(**fields), stamp)
    except DataError as error:
        record = error.record or 0
        offset = int(record_ends(body, split_type)[record - 1]) if record else 0
        raise DataError(error.cause, record=record, offset=offset) from None
    for option, name, column in (
        ("id_column", reading.id_column, rows.ids),
        ("label_column", labels and reading.label_column, rows.labels),
    ):
        if name and column is None and len(rows):
            raise DataError(f"the record has no {name!r} feature. Check {option}.", None, 0, 0)
    return rows


def _has_damaged_frame(body: Buffer, fault: Fault, split_type: str) -> bool:
    """Whether a body that failed as a bare message looks more like a frame with a bad header."""
    if fault[0] not in ("malformed", "no_values"):
        return False
    if split_type == "RecordIO":
        return fault[0] == "malformed" and (len(body) < 4 or body[0] != 0x0A)
    return len(body) < 12 or bytes(body[4:8]).count(0) >= 3  # the high half of a length


def _build_rows(decoded: Decoded, stamp: Stamp | None) -> Rows:
    tags = [read_tag(tag) for tag in decoded.tags]
    if decoded.width is None and decoded.rows:
        raise data_error(("no_width", 0, 0, 0, 0))
    shape = (decoded.rows, decoded.width or 0)
    values = _cast_as_tagged(decoded.values, tags, "dtype")
    if decoded.indices is None or (
        decoded.canonical
        and 0 < len(values) == shape[0] * shape[1]
        and all("layout" in tag for tag in tags)
    ):
        X = values.reshape(shape)
    else:
        if values.dtype == np.float16:
            values = values.astype(np.float32)
        X = csr_from_arrays(values, decoded.indices, decoded.indptr, shape[1])
        X.has_canonical_format = decoded.canonical
        X = canonical(X)
    rows = Rows(X, _build_ids(decoded, tags), _build_labels(decoded, tags))
    stamps = [*filter(None, [stamp]), *map(stamp_in, tags)]
    if len({each and each.digest for each in stamps}) > 1:
        raise DataError(MIXED)
    return with_names(rows, next((each for each in stamps if each and each.names), None))


def _cast_as_tagged(array: Array, tags: list[dict[str, Any]], name: str) -> Array:
    if not any(name in tag for tag in tags):
        return array
    dtype = np.result_type(*(tag.get(name, array.dtype) for tag in tags))
    cast = cast_exactly(array, dtype)
    if cast is None:
        raise DataError(
            f"the records' metadata says {dtype}, but some of their numbers are not of that type. "
            "If another tool changed them, remove the metadata."
        )
    return cast


def _build_ids(decoded: Decoded, tags: list[dict[str, Any]]) -> Array | None:
    if not isinstance(decoded.ids, tuple):
        return decoded.ids
    are_integers = {"id" in tag for tag in tags}
    if len(are_integers) > 1:
        raise DataError("some ids are integers and others text. Were two data sets mixed?")
    if True in are_integers:
        return _check_converted(
            as_integers(*decoded.ids), decoded.rows, 1, "the id is not an int64"
        )
    return _check_converted(as_texts(*decoded.ids), decoded.rows, 1, "the id is not UTF-8 text")


def _build_labels(decoded: Decoded, tags: list[dict[str, Any]]) -> Array | None:
    labels, per_row = decoded.labels, decoded.labels_per_row
    if labels is None:
        return None
    if isinstance(labels, tuple):
        labels = _check_converted(
            as_texts(*labels), decoded.rows, per_row, "the label is not UTF-8 text"
        )
        if widths := {tag.get("label_width") for tag in tags} - {None}:
            if len(widths) > 1 or per_row > 1 or not all("label_width" in tag for tag in tags):
                raise DataError("the labels change in type or shape. Were two data sets mixed?")
            dtype = np.result_type(*(tag.get("label", "int64") for tag in tags))
            return parse_lists(labels.tolist(), widths.pop(), dtype)  # type: ignore[no-any-return]
    else:
        labels = labels.astype(np.int64) if labels.dtype == np.int32 else labels
        labels = _cast_as_tagged(labels, tags, "label")
    as_columns = per_row > 1 or all("label_shape" in tag for tag in tags)
    return labels.reshape(-1, per_row) if as_columns else labels


def _check_converted(converted: Array, rows: int, per_row: int, problem: str) -> Array:
    if len(converted) < rows * per_row:
        raise DataError(f"{problem}. Write the data again.", record=len(converted) // per_row)
    return converted
