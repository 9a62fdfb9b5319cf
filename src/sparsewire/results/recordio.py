"""Predictions as RecordIO-protobuf: a Record per row, with the answers in its `label` map.

The first record of each reply has the layout in its `metadata`. It holds for the records that
follow, so replies can be concatenated and still give back the model's own types. Its `features` map
has the reply's kept columns, as an Arrow IPC stream.

Floats keep their tensor type, and float16 is widened. Bools and 32-bit integers are `int32_tensor`,
and integers up to 2^53 `float64_tensor`. Text (as UTF-8) and bytes are `bytes`. Larger integers and
mixed objects are JSON in `bytes`. Reasons are `reasons` and `reason_weights` in `label`. The layout
has the dtypes, shapes and classes, and is version 3. Versions 1 and 2 can still be read.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.replies import scan
from sparsewire._native.replies.cells import equal, unpack, write_varints
from sparsewire.errors import UsageError
from sparsewire.formats.arrow import pa
from sparsewire.formats.records.framing import RECORDIO_MAGIC, RecordRun, iter_runs
from sparsewire.results import cells, kept, layout
from sparsewire.results.cells import Cells, Fragment
from sparsewire.results.layout import Layout
from sparsewire.results.outputs import as_table, is_arrow
from sparsewire.results.predictions import (
    ERROR,
    ID,
    KEPT,
    LABEL,
    REASONS,
    SCORE,
    Column,
    Predictions,
    answer_columns,
)
from sparsewire.results.reasons import Reasons
from sparsewire.results.text import id_fields, number_items, with_marked_rows

# Field numbers in Record, in an entry of its map, and in a tensor.
FEATURES_MAP, LABEL_MAP, UID, METADATA = 1, 2, 3, 4
ENTRY_KEY, ENTRY_VALUE = 1, 2
VALUES, KEYS, SHAPE = 1, 2, 3
# How values are stored, and the field of Value that holds them. "json" is a JSON text per value.
STORED_IN = {"float32": 2, "float64": 3, "int32": 7, "bytes": 9, "text": 9, "json": 9}

REASON_WEIGHTS = "reason_weights"

CHUNK_BYTES = 2**20
HEADER_BYTES = 8
MAX_PAYLOAD_BYTES = 2**29 - 1


def write_records(predictions: Predictions) -> bytes:
    count = len(predictions)
    if not count:
        return b""
    about = {**layout.layout_of(predictions), "stored": {}}

    def answers(good: list[Column]) -> list[Fragment]:
        return [fragment for column in good for fragment in _answer_entries(column, about)]

    fragments = [] if predictions.ids is None else id_fields(predictions.ids, _uid)
    fragments += with_marked_rows(predictions, answers, _error_entry)
    if len(predictions.errors) == count:  # the layout must still say how answers are stored
        answers(answer_columns(predictions[:0]))
    metadata = json.dumps(about, separators=(",", ":")).encode()
    header = _field(METADATA, [metadata])
    if predictions.kept is not None:
        packed = kept.pack_table(predictions.kept)
        header += _entry(KEPT, "bytes", _field(VALUES, [packed]), FEATURES_MAP)
    first = cells.concat(header, 1).text
    return _frame_records([*fragments, cells.only_where(np.arange(count) == 0, first)], count)


def _answer_entries(column: Column, about: Layout) -> list[Fragment]:
    """The column's entries in each record. How it is stored is added to `about`."""
    name, output, classes = column
    if isinstance(output, Reasons):
        return _reason_entries(output)
    if is_arrow(output):
        output = kept.as_array(output)
    stored, tensor = (_sparse_tensor if sp.issparse(output) else _tensor)(output)
    if name in (LABEL, SCORE) and not is_arrow(column.values):
        about["stored"][name] = stored
    else:
        described = {**layout.describe_output(output), "stored": stored}
        if classes is not None:
            described["classes"] = layout.describe_classes(classes)
        about.setdefault(layout.FURTHER, {})[name] = described
    return _entry(name, stored, tensor)


def _reason_entries(reasons: Reasons) -> list[Fragment]:
    names = cells.from_strings(reasons.features.tolist())
    features = cells.concat(_field(VALUES, [names]), len(names)).runs(reasons.bounds)
    weights = _field(VALUES, [_pack_numbers(reasons.weights, "float64", reasons.bounds)])
    return _entry(REASONS, "text", [features]) + _entry(REASON_WEIGHTS, "float64", weights)


def _size(fragments: list[Fragment]) -> Any:
    return sum(len(each) if isinstance(each, bytes) else each.sizes for each in fragments)


def _varints(numbers: NDArray[Any]) -> Cells:
    return cells.ending_at(*write_varints(numbers))


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    return write_varints(np.array([number]))[0]


def _field(number: int, body: list[Fragment]) -> list[Fragment]:
    """A length-delimited field around the body."""
    tag, sizes = bytes([number << 3 | 2]), _size(body)
    if isinstance(sizes, int):
        return [tag, _varint(sizes), *body]
    # Most fields are as long in every row, and constant fragments merge into one.
    same = len(sizes) and sizes.min() == sizes.max()
    return [tag, _varint(int(sizes[0])) if same else _varints(sizes), *body]


def _entry(
    name: str, stored: str, tensor: list[Fragment], within: int = LABEL_MAP
) -> list[Fragment]:
    value = _field(ENTRY_VALUE, _field(STORED_IN[stored], tensor))
    return _field(within, [*_field(ENTRY_KEY, [name.encode()]), *value])


def _uid(ids: NDArray[Any]) -> list[Fragment]:
    text = number_items(ids) if ids.dtype.kind in "iu" else cells.from_strings(ids.tolist())
    return _field(UID, [text])


def _error_entry(errors: NDArray[Any]) -> list[Fragment]:
    return _entry(ERROR, "text", _field(VALUES, [cells.from_strings(errors.tolist())]))


def _choose_number_type(values: NDArray[Any]) -> str | None:
    """The tensor type that holds these values exactly, if there is one."""
    if not layout.is_numeric(values):
        return None
    if values.dtype.kind == "f":
        return "float64" if values.dtype.itemsize == 8 else "float32"
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    if low >= -(2**31) and high < 2**31:
        return "int32"
    return "float64" if max(-low, high) <= 2**53 else None


def _pack_numbers(values: NDArray[Any], stored: str, bounds: NDArray[Any]) -> Cells:
    """The flat values as packed protobuf, a cell for each run between the bounds."""
    if stored == "int32":
        return _varints(values).runs(bounds)
    floats = np.ascontiguousarray(values, stored)
    offsets = bounds.astype(np.int64) * floats.itemsize
    return Cells(floats.view(np.uint8), offsets[:-1], offsets[1:])


def _tensor(output: Any) -> tuple[str, list[Fragment]]:
    table = as_table(output)
    bounds = np.arange(len(table) + 1) * table.shape[1]
    if stored := _choose_number_type(table):
        return stored, _field(VALUES, [_pack_numbers(table.ravel(), stored, bounds)])
    if table.dtype.kind == "S":
        stored, items = "bytes", cells.from_bytes(table.ravel().tolist())
    else:
        values = layout.as_objects(table)
        stored = "text" if layout.all_text(values) else "json"
        items = cells.from_strings(values if stored == "text" else list(map(json.dumps, values)))
    return stored, [cells.concat(_field(VALUES, [items]), len(items)).runs(bounds)]


def _sparse_tensor(output: Any) -> tuple[str, list[Fragment]]:
    X = output.tocsr()
    stored = _choose_number_type(X.data)
    if stored is None:
        raise UsageError("a sparse tensor cannot hold integers above 2**53. Use JSON Lines.")
    return stored, [
        *_field(VALUES, [_pack_numbers(X.data, stored, X.indptr)]),
        *_field(KEYS, [_varints(X.indices).runs(X.indptr)]),
        *_field(SHAPE, [_varint(X.shape[1])]),
    ]


def _frame_records(fragments: list[Fragment], count: int) -> bytes:
    sizes = _size(fragments)
    if sizes.max() > MAX_PAYLOAD_BYTES:
        raise UsageError("one row's answer is too large for a RecordIO record. Use JSON Lines.")
    lengths = cells.ending_at(sizes.astype("<u4").view(np.uint8), np.arange(1, count + 1) * 4)
    padding = Cells(bytes(3), np.zeros_like(sizes), -sizes % 4)
    return bytes(cells.concat([RECORDIO_MAGIC, lengths, *fragments, padding], count).text)


def _open_frames(run: RecordRun) -> Cells:
    frames = cells.ending_at(run.data, run.ends)
    sizes = np.frombuffer(run.data, "<u4")[frames.starts // 4 + 1].astype(np.int64)
    if (sizes > MAX_PAYLOAD_BYTES).any():
        raise ValueError("a record is in several parts")
    starts = frames.starts + HEADER_BYTES
    return Cells(run.data, starts, starts + sizes)


def read_records(stream: Any) -> Iterator[Predictions]:
    """The predictions in one reply, or in several that were concatenated, in bounded batches."""
    read = _RecordReader()
    for run in iter_runs(stream, "RecordIO", CHUNK_BYTES):
        fault = (
            f"the replies in the {len(run.data):,} bytes from here are damaged, or are not "
            "sparsewire's RecordIO replies"
        )
        with layout.reporting_damage(fault, run.offset):
            batches = list(read(run))
        yield from batches


class _RecordReader:
    """Reads consecutive runs of replies, carrying the layout from one to the next."""

    def __init__(self) -> None:
        self.metadata: bytes | None = None
        self.kept: list[Any] = []  # of records that are still to come

    def __call__(self, run: RecordRun) -> Iterator[Predictions]:
        records = _open_frames(run)
        owners, found = _find_fields(records, METADATA)
        start = 0
        for index, owner in enumerate(owners.tolist()):
            if found.at(index) != self.metadata:
                if owner > start:
                    yield self._read(records[start:owner])
                start, self.metadata = owner, found.at(index)
        yield self._read(records[start:])

    def _read(self, records: Cells) -> Predictions:
        if self.metadata is None:
            raise ValueError("the first record has no layout in its metadata")
        about = layout.read_layout(self.metadata)
        owners, entries = _find_fields(records, LABEL_MAP)
        keys, values = _find_field(entries, ENTRY_KEY), _find_field(entries, ENTRY_VALUE)
        is_error = equal(keys, ERROR.encode())
        causes = unpack(_find_field(_find_field(values[is_error], STORED_IN["text"]), VALUES))
        errors = dict(zip(owners[is_error].tolist(), causes, strict=True))
        good = np.delete(np.arange(len(records)), list(errors))

        def tensors(name: str, stored: str) -> Cells:
            chosen = equal(keys, name.encode())
            if not np.array_equal(owners[chosen], good):
                raise ValueError(f"a record has no {name}")
            return _find_field(values[chosen], STORED_IN[stored])

        described = {n: {**about[n], "stored": kind} for n, kind in about["stored"].items()}
        found = {
            name: _read_output(tensors(name, each["stored"]), each)
            for name, each in (described | about.get(layout.FURTHER, {})).items()
        }
        if REASONS in about:
            found[REASONS] = _read_reasons(
                tensors(REASONS, "text"), tensors(REASON_WEIGHTS, "float64")
            )
        ids = _read_ids(records, good, about.get(ID))
        batch = layout.assemble(found, about, len(records), errors, ids)
        return self._add_kept(batch, records) if KEPT in about else batch

    def _add_kept(self, batch: Predictions, records: Cells) -> Predictions:
        entries = _find_fields(records, FEATURES_MAP)[1]
        entries = entries[equal(_find_field(entries, ENTRY_KEY), KEPT.encode())]
        values = _find_field(_find_field(entries, ENTRY_VALUE), STORED_IN["bytes"])
        streams = _find_field(values, VALUES)
        tables = (kept.unpack_table(streams.at(place)) for place in range(len(streams)))
        table = pa.concat_tables([*self.kept, *tables])
        if len(table) < len(batch):
            raise ValueError("a record has no kept columns")
        self.kept = [table.slice(len(batch))]
        return replace(batch, kept=table.slice(0, len(batch)))


def _read_reasons(names: Cells, numbers: Cells) -> Reasons:
    owners, features = _find_fields(names, VALUES)
    weights, ends = _unpack_numbers(_find_field(numbers, VALUES), "float64")
    lengths = np.bincount(owners, minlength=len(names))
    if not np.array_equal(lengths.cumsum(), ends):
        raise ValueError("reasons and their weights differ in number")
    return Reasons.of_lengths(unpack(features), weights, lengths)


def _find_fields(messages: Cells, number: int) -> tuple[NDArray[np.int64], Cells]:
    """Every field with this number, and the message that each is in."""
    owners, starts, stops = scan.find_fields(messages, number).T
    return owners, Cells(messages.text, starts, stops)


def _find_field(messages: Cells, number: int) -> Cells:
    """The field with this number, which each message must have once."""
    owners, found = _find_fields(messages, number)
    if not np.array_equal(owners, np.arange(len(messages))):
        raise ValueError("a field is missing or repeated")
    return found


def _read_ids(records: Cells, good: NDArray[Any], kind: str | None) -> NDArray[Any] | None:
    owners, uids = _find_fields(records, UID)
    counts = np.bincount(owners, minlength=len(records))
    if counts.max() > (kind is not None) or (kind and not counts[good].all()):
        raise ValueError("an id is missing or repeated")
    if kind == "integer":
        numbers = orjson.loads(b"[%b]" % cells.concat([uids, b","], len(uids)).text[:-1])
        return layout.spread_ids(np.array(numbers, np.int64).reshape(len(uids)), counts > 0)
    return layout.spread_ids(np.array(unpack(uids), object), counts > 0)


def _unpack_numbers(packed: Cells, stored: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values of all the cells, and how many there are up to the end of each."""
    if stored == "int32":
        return scan.read_varints(packed)
    joined = cells.concat([packed], len(packed))
    ends, extra = np.divmod(joined.stops, np.dtype(stored).itemsize)
    if extra.any():
        raise ValueError("a number is cut")
    return np.frombuffer(joined.text, stored).copy(), ends


def _read_output(tensors: Cells, described: Layout) -> Any:
    rows, stored = len(tensors), described["stored"]
    if stored in ("bytes", "text", "json"):
        owners, items = _find_fields(tensors, VALUES)
        if stored == "bytes":
            values = np.array(list(map(items.at, range(len(items)))), bytes)
        else:
            texts = unpack(items)
            values = np.array(
                json.loads(f"[{','.join(texts)}]") if stored == "json" else texts, object
            )
        ends = np.bincount(owners, minlength=rows).cumsum()
    else:
        values, ends = _unpack_numbers(_find_field(tensors, VALUES), stored)
    if "sparse" in described:
        keys = scan.read_varints(_find_field(tensors, KEYS))
        return layout.sparse_output(values, ends, *keys, described)
    if (np.diff(ends, prepend=0) != layout.width_of(described)).any():
        raise ValueError("the rows differ in length")
    return layout.dense_output(values, rows, described)
