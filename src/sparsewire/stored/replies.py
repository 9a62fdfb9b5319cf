"""The answers of jobs that earlier releases stored as replies, CSV, JSON Lines or Parquet."""

from __future__ import annotations

import base64
import datetime
import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire._native.replies.cells import equal, unpack
from sparsewire.errors import UsageError
from sparsewire.formats.arrow import pa, pc, pcsv, pq
from sparsewire.formats.records.framing import iter_runs
from sparsewire.results import kept, layout, recordio
from sparsewire.results.csv import needs_apostrophe
from sparsewire.results.layout import Layout
from sparsewire.results.predictions import (
    ERROR,
    ID,
    KEPT,
    LABEL,
    REASONS,
    SCORE,
    Predictions,
    kept_names,
)
from sparsewire.results.reasons import Reasons
from sparsewire.results.replies import JSONLINES, RECORDIO
from sparsewire.results.statistics import Statistics

_CONFIGURATION = 5  # a field of SageMaker's Record
LINES_BYTES = 2**20
CSV_BLOCK_BYTES = 16 * 2**20  # which a row must fit in


def read_answers(stream: Any, part_type: str, described: Layout | None) -> Iterator[Predictions]:
    """The answers in a part or a `.out` file, in at least one batch.

    `part_type` is "parquet", "csv", "jsonl" or a reply's media type. A Parquet stream must be
    seekable. Without a layout, JSON Lines give int64, float64, bool or `str` objects.
    """
    if part_type not in _READERS:
        raise UsageError(f"answers that were stored as {part_type} cannot be read back.")
    described = layout.read_layout(described or {})
    with layout.reporting_damage(f"these are not a job's {part_type} answers, or they are damaged"):
        batches = filter(len, _READERS[part_type](stream, described))
        yield next(batches, None) or _from_rows([], described)
        yield from batches


def read_notes(stream: Any) -> tuple[list[Statistics], int, int]:
    """The statistics in a job's RecordIO replies, and the bytes and records that they answer."""
    statistics, size, count = list[Statistics](), 0, 0
    every, one = recordio._find_fields, recordio._find_field
    with layout.reporting_damage("the notes in these replies are damaged"):
        for run in iter_runs(stream, "RecordIO", LINES_BYTES):
            records = recordio._open_frames(run)
            for note in unpack(every(records, _CONFIGURATION)[1]):
                size, count = np.add((size, count), list(map(int, note.split()))).tolist()
            entries = every(records, recordio.FEATURES_MAP)[1]
            entries = entries[equal(one(entries, recordio.ENTRY_KEY), b"statistics")]
            values = one(one(entries, recordio.ENTRY_VALUE), recordio.STORED_IN["bytes"])
            texts = unpack(one(values, recordio.VALUES))
            statistics += [Statistics.from_json(json.loads(text)) for text in texts]
    return statistics, size, count


def _read_lines(stream: Any, described: Layout) -> Iterator[Predictions]:
    for run in iter_runs(stream, "Line", LINES_BYTES):
        lines = bytes(run.data).split(b"\n")
        if rows := [json.loads(line) for line in lines if line.strip()]:
            yield _from_rows(rows, described)


def _from_rows(rows: list[dict[str, Any]], described: Layout) -> Predictions:
    """Where the layout lacks an output, the first answer adds it."""
    carried = kept.blank_table(described[KEPT]) if KEPT in described else None
    if carried is not None and rows:
        names = kept_names(_from_rows([], described))
        values = ([row.pop(name) for row in rows] for name in names)
        carried = pa.table(list(map(_from_json, values, carried.columns)), carried.column_names)
    errors = {number: str(row[ERROR]) for number, row in enumerate(rows) if ERROR in row}
    good = [row for row in rows if ERROR not in row]
    found: dict[str, Any] = {}
    for name in (LABEL, SCORE):
        if name not in described and good and name in good[0]:
            described[name] = _infer_layout(good[0][name])
        if name in described:
            found[name] = _json_output([row[name] for row in good], described[name])
    if REASONS in described or (good and REASONS in good[0]):
        found[REASONS] = Reasons.of_lists([row[REASONS] for row in good])
    ids = _json_ids(rows, described.get(ID))
    return replace(layout.assemble(found, described, len(rows), errors, ids), kept=carried)


def _json_ids(rows: list[dict[str, Any]], kind: str | None) -> Any:
    if not rows:
        return kind and np.empty(0, np.int64 if kind == "integer" else object)
    ids = [row[ID] for row in rows if ID in row]
    if ids and not all(ID in row or ERROR in row for row in rows):
        raise ValueError("some lines have an id and others do not")
    values = np.array(ids, object) if layout.all_text(ids) else _exactly(ids, "i8")
    return layout.spread_ids(values.reshape(len(ids)), np.array([ID in row for row in rows]))


def _infer_layout(value: Any) -> Layout:
    if isinstance(value, dict):
        # A row of zeros shows no type, and float64 holds nearly all of them.
        return {"dtype": "f8", "shape": value["shape"], "sparse": "matrix"}
    if isinstance(value, list) and value and all(isinstance(part, list) for part in value):
        return {"parts": [_infer_layout(part) for part in value]}
    row = np.array(value)
    return {"dtype": row.dtype.str if row.dtype.kind in "biuf" else "O", "shape": list(row.shape)}


def _json_output(rows: list[Any], described: Layout) -> Any:
    if "parts" in described:
        parts = enumerate(described["parts"])
        return [_json_output([row[place] for row in rows], part) for place, part in parts]
    if "sparse" not in described:
        return layout.dense_output(_exactly(rows, described["dtype"]), len(rows), described)

    def flatten(key: str, dtype: str) -> tuple[Any, Any]:
        ends = np.cumsum([len(row[key]) for row in rows], dtype=np.int64)
        return _exactly([item for row in rows for item in row[key]], dtype), ends

    values, keys = flatten("values", described["dtype"]), flatten("keys", "i8")
    return layout.sparse_output(*values, *keys, described)


def _exactly(values: list[Any], dtype: str) -> Any:
    """Numbers in this dtype, which must hold them. Other values stay objects."""
    objects = np.array(values, object)
    if {list, dict} & set(map(type, objects.flat)):
        raise ValueError("the rows differ in length")
    if np.dtype(dtype).kind not in "biuf":
        return objects
    numbers = objects.astype(dtype)
    if ((numbers != objects) & (objects == objects)).any():  # NaN differs from itself
        raise ValueError(f"a value does not fit {numbers.dtype}")
    return numbers


def _read_parquet(stream: Any, described: Layout) -> Iterator[Predictions]:
    file = pq.ParquetFile(stream)
    for group in range(file.num_row_groups):
        yield _from_table(file.read_row_group(group), described, _restore_type)


def _read_csv(stream: Any, described: Layout) -> Iterator[Predictions]:
    # No fewer than the columns. The four are for an id, reasons, an error and an empty score.
    width = 4 + sum(layout.width_of(described[n]) for n in (LABEL, SCORE) if n in described)
    width += kept.blank_table(described[KEPT]).num_columns if KEPT in described else 0
    reader = pcsv.open_csv(
        stream,
        pcsv.ReadOptions(autogenerate_column_names=True, block_size=CSV_BLOCK_BYTES),
        pcsv.ParseOptions(newlines_in_values=True),
        pcsv.ConvertOptions(
            column_types={f"f{place}": pa.string() for place in range(width)},
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    names = None
    for batch in reader:
        if names is None:
            names, batch = [column[0].as_py() for column in batch.columns], batch[1:]
        columns = batch.columns
        if described.get("apostrophes"):
            columns = [pa.array(map(_unguard, each.to_pylist()), pa.string()) for each in columns]
        yield _from_table(pa.table(columns, names=names), described, _from_text)


def _unguard(cell: str | None) -> str | None:
    return cell[1:] if cell and cell[0] == "'" and needs_apostrophe(cell[1:]) else cell


_READERS: dict[str, Callable[[Any, Layout], Iterator[Predictions]]] = {
    "parquet": _read_parquet,
    "csv": _read_csv,
    "jsonl": _read_lines,
    JSONLINES: _read_lines,
    RECORDIO: lambda stream, _: recordio.read_records(stream),
}


def _from_table(table: Any, described: Layout, restore: Callable[[Any, Any], Any]) -> Predictions:
    """The columns go by position."""
    failed, errors = np.zeros(len(table), bool), {}
    if table.column_names[-1] == ERROR:
        failed = table[ERROR].is_valid().to_numpy()
        causes = table[ERROR].drop_null().to_pylist()
        errors = dict(zip(np.flatnonzero(failed).tolist(), causes, strict=True))
    columns = iter(table.columns)
    ids = _table_ids(next(columns), described[ID]) if ID in described else None
    carried = None
    if KEPT in described:
        like = kept.blank_table(described[KEPT])
        restored = [restore(next(columns), column) for column in like.columns]
        carried = pa.table(restored, names=like.column_names)
    answered = (column.filter(~failed) if errors else column for column in columns)
    found = {n: _table_output(answered, described[n]) for n in (LABEL, SCORE) if n in described}
    if REASONS in described:
        found[REASONS] = _table_reasons(next(answered))
    return replace(layout.assemble(found, described, len(table), errors, ids), kept=carried)


def _table_ids(column: Any, kind: str) -> Any:
    values = column.drop_null().cast(pa.int64() if kind == "integer" else pa.string())
    return layout.spread_ids(values.to_numpy().copy(), column.is_valid().to_numpy())


def _table_output(columns: Iterator[Any], described: Layout) -> Any:
    if "parts" in described:
        return [_table_output(columns, part) for part in described["parts"]]
    first = next(columns)
    if pa.types.is_struct(first.type):
        keys, _, values = first.combine_chunks().flatten()
        ends = pc.list_value_length(keys).to_numpy().cumsum()
        flat = (lists.flatten().to_numpy(zero_copy_only=False).copy() for lists in (values, keys))
        return layout.sparse_output(next(flat), ends, next(flat), ends, described)
    dtype = np.dtype(described["dtype"])
    chosen = [first, *islice(columns, layout.width_of(described) - 1)]
    if dtype.kind in "biuf":
        kind = pa.float64() if dtype.kind == "f" else pa.from_numpy_dtype(dtype.newbyteorder("="))
        chosen = [column.cast(kind) for column in chosen]
    values = np.stack([column.to_numpy() for column in chosen], axis=1)
    output = layout.dense_output(values, len(first), described)
    if "sparse" not in described:
        return output
    return (sp.csr_array if described["sparse"] == "array" else sp.csr_matrix)(output)


def _table_reasons(column: Any) -> Reasons:
    if not pa.types.is_nested(column.type):
        return Reasons.of_lists(list(map(json.loads, column.to_pylist())))
    features, weights = (part.to_numpy() for part in pc.list_flatten(column).flatten())
    return Reasons.of_lengths(features, weights, pc.list_value_length(column).to_numpy())


def _from_json(values: list[Any], like: Any) -> Any:
    """A kept column of the type of `like`, from parsed JSON."""
    kind = kept.value_type(like)
    if kept.casts_to_text(kind):
        return _restore_type(pa.array(values, pa.large_string()), like)
    if not (kept.is_number(kind) or pa.types.is_duration(kind)):
        values = [_parse(value, kind) for value in values]
    return _restore_type(pa.array(values, pa.float64() if kind == pa.float16() else kind), like)


def _from_text(texts: Any, like: Any) -> Any:
    """A kept column of the type of `like`, from the cells of a CSV file."""
    kind = kept.value_type(like)
    if kept.is_number(kind) or kept.casts_to_text(kind):
        return _restore_type(texts, like)
    values = texts.to_pylist()
    if kept.is_nested(like) or pa.types.is_duration(kind):
        values = [value and json.loads(value) for value in values]
    return _from_json(values, like)


def _parse(value: Any, kind: Any) -> Any:
    if value is None or kept.is_number(kind):
        return value
    if str(kind) == "extension<arrow.uuid>":
        return uuid.UUID(value).bytes
    if pa.types.is_dictionary(kind):
        return _parse(value, kind.value_type)
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_map(kind):
        return [(_parse(key, kind.key_type), _parse(item, kind.item_type)) for key, item in value]
    if pa.types.is_struct(kind):
        return {field.name: _parse(value[field.name], field.type) for field in kind}
    if pa.types.is_nested(kind):
        return [_parse(item, kind.value_type) for item in value]
    if pa.types.is_time(kind):
        return datetime.time.fromisoformat(value)
    if pa.types.is_duration(kind):
        return datetime.timedelta(microseconds=value)
    return pa.scalar(value).cast(kind) if kept.casts_to_text(kind) else base64.b64decode(value)


def _restore_type(column: Any, like: Any) -> Any:
    """The column in the type of `like`, and with its categories if they cover the values."""
    if pa.types.is_null(like.type):
        return pa.nulls(len(column))
    if pa.types.is_time(like.type) and column.type == pa.string():
        return _from_json(column.to_pylist(), like)
    values = column.cast(kept.value_type(like))
    if not pa.types.is_dictionary(like.type):
        return values
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    listed = [chunk.dictionary for chunk in like.chunks]
    categories = pa.concat_arrays([*listed, values.drop_null()]).unique()
    codes = pc.index_in(values, categories).cast(like.type.index_type)
    return pa.DictionaryArray.from_arrays(codes, categories, ordered=like.type.ordered)
