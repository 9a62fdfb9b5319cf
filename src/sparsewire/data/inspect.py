"""What a data set is and where it is damaged, as plain values that JSON can hold."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire import storage
from sparsewire.batch.batch import without_errors
from sparsewire.batch.consistency import Consistency
from sparsewire.batch.ids import name_type
from sparsewire.batch.names import listed
from sparsewire.batch.reading import checked_reading
from sparsewire.batch.rows import Rows, concat_rows, with_csr
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table
from sparsewire.data.lakehouse.listing import Listing, list_data
from sparsewire.data.lmdb.database import is_lock
from sparsewire.data.lmdb.store import ForeignStore, audit
from sparsewire.data.read import empty_batch
from sparsewire.data.source.detection import detect_format
from sparsewire.data.source.source import Source, iter_chunks, open_source
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_number, is_text, pa
from sparsewire.formats.chunks import CHUNK_BYTES, place_row, read_batch
from sparsewire.formats.columns import vectors
from sparsewire.formats.libsvm.lines import BASE_REMEDY
from sparsewire.formats.records import framing
from sparsewire.formats.records.messages import PARSE_ERRORS
from sparsewire.formats.registry import Format, format_named
from sparsewire.storage import FileInfo
from sparsewire.storage.listing import visible_files

MOST_PROBLEMS = 10

Report = dict[str, Any]
FIRST_ROWS = 5
FIRST_VALUES = 8
FIRST_BYTES = 60


def inspect(uri: str, format: str | None = None, **reading: Any) -> Report:
    """Read all of it. Damage is reported under "problems", and does not raise."""
    report: Report = {"path": uri, "kind": "unknown", "format": None}
    problems: list[DataError] = []
    notes: list[str] = []
    try:
        files = (listing := _list_files(uri, report)).files
        named = format_named(format) if format else listing.format
        named = named or detect_format(files, checked_reading(**reading))
        report["format"] = named.name
        if named.is_database:
            files = [file for file in files if not is_lock(file.uri)]
            _count_files(files, report)
            for file in files:
                audit(file.uri)
        source = _open_leniently(uri, named, reading, notes)
        report |= (_survey_table if source.plan.is_table else _survey_rows)(source, problems)
        if "index_base" in named.options:
            report["index_base"] = source.reading.index_base
        if named.framed and not report.get("rows"):
            report |= _survey_other_records(source, problems, notes)
    except ForeignStore as foreign:
        first = [
            {"key": _show_value(key), "value": _show_value(value)} for key, value in foreign.first
        ]
        report |= {"kind": "entries", "entries": foreign.entries, "first_entries": first}
        notes.append(foreign.cause)
    except DataError as error:
        problems.append(error)
    if len(problems) >= MOST_PROBLEMS:
        notes.append(f"Reading stopped after {MOST_PROBLEMS} problems.")
    if problems and report.get("rows"):
        notes.append("The figures count only the rows that were read.")
    return report | {"notes": notes, "problems": [describe_problem(error) for error in problems]}


def describe_problem(error: Exception) -> Report:
    place = {name: getattr(error, name, None) for name in ("source", "record", "offset")}
    return {"message": str(error), **place}


def _list_files(uri: str, report: Report) -> Listing:
    try:
        files = (listing := list_data(uri)).files
    except DataError:  # a set of shards that is not whole
        if files := visible_files(uri):
            _count_files(files, report)
        raise
    _count_files(files, report)
    if not files[0].size:  # readers take it for no rows, but it may as well be a failed copy
        raise DataError("there is no data here: it is empty.", uri)
    kinds = {None if listing.snapshots else storage.compression_of(file.uri) for file in files}
    report["compression"] = kinds.pop() if len(kinds) == 1 else "mixed"
    return listing


def _count_files(files: Sequence[FileInfo], report: Report) -> None:
    report |= {"files": len(files), "bytes": sum(file.size for file in files)}


def _open_leniently(uri: str, format: Format, reading: dict[str, Any], notes: list[str]) -> Source:
    try:
        return open_source(uri, format.name, **reading)
    except DataError as error:
        if table := _open_as_table(uri, format, reading, notes):
            return table
        if "index_base" not in format.options or reading.get("index_base") is not None:
            raise
        if BASE_REMEDY in error.cause:
            notes.append(f"Shown as if counted from 0, but {error.cause}")
        from_zero: dict[str, Any] = {**reading, "index_base": 0}
        return open_source(uri, format.name, **from_zero)


def _open_as_table(
    uri: str, format: Format, reading: dict[str, Any], notes: list[str]
) -> Source | None:
    """A file that fails as a matrix may be a valid table, unless all its columns are numbers."""
    if not format.holds_tables or reading.get("features_column") or reading.get("n_features"):
        return None
    try:
        source = open_source(
            uri, format.name, signature=Signature("table", any_cell=True), **reading
        )
    except DataError:
        return None
    fields = source.plan.schema.features or ()
    if found := [field.name for field in fields if vectors.is_vector(field.type)]:
        notes.append(f"To read {listed(found)} as a matrix, give --features-column.")
    return None if all(is_number(field.type) for field in fields) else source


def _survey_table(source: Source, problems: list[DataError]) -> Report:
    tally = _TableTally(source.plan.schema.features)
    read_file = partial(_survey_file, source, lambda table, _: tally.add(table))
    problems += islice(_find_problems(source, read_file), MOST_PROBLEMS)
    return tally.report()


def _survey_rows(source: Source, problems: list[DataError]) -> Report:
    tally, consistency = _MatrixTally(), Consistency()

    def add(rows: Any, uri: str) -> None:
        consistency.check(rows, uri)
        tally.add(rows)

    problems += islice(_find_problems(source, partial(_survey_file, source, add)), MOST_PROBLEMS)
    return tally.report() if tally.rows or not problems else {}


def _survey_file(
    source: Source, add: Callable[[Any, str], None], file: FileInfo
) -> Iterator[DataError]:
    """Pass the good rows to `add`, and yield an error for each bad one."""
    done, blank = 0, empty_batch(source)
    for chunk in iter_chunks(source, file):
        batch = read_batch(chunk, blank, done, most_errors=MOST_PROBLEMS)
        if len(batch) > len(batch.errors):
            add(without_errors(batch), file.uri)
        yield from (place_row(chunk, row, cause, done) for row, cause in batch.errors.items())
        done += len(batch)


def _find_problems(
    source: Source, read_file: Callable[[FileInfo], Iterator[DataError]]
) -> Iterator[DataError]:
    """The bad rows of each file, and any damage that ends it."""
    for file in source.files:
        try:
            yield from read_file(file)
        except DataError as error:
            yield error.within(file.uri)


def _survey_other_records(source: Source, problems: list[DataError], notes: list[str]) -> Report:
    """Records that are not rows of a matrix may still be valid."""
    broken: list[DataError] = []
    report = _survey_records(source.files, source.format, broken)
    if not report["records"]:
        return {}
    meant_as_rows = source.reading.columns or source.reading.values_feature in report["features"]
    if not meant_as_rows:
        problems[:] = broken[:MOST_PROBLEMS]
        if report["message"] == "tf.Example":
            notes.append("To read single numbers as a matrix, name them with --columns.")
    return report


class _MatrixTally:
    def __init__(self) -> None:
        self.rows = self._entries = self._longest = 0
        self._shortest = 2**63
        self._bit_lengths: Counter[int] = Counter()
        self._samples: dict[object, Rows] = {}  # a row of each dtype and layout
        self._first: list[dict[str, Any]] = []

    def add(self, rows: Rows) -> None:
        X = rows.X
        lengths = np.count_nonzero(X, axis=1) if isinstance(X, np.ndarray) else np.diff(X.indptr)
        self.rows += len(rows)
        self._entries += int(lengths.sum())
        self._shortest = min(self._shortest, int(lengths.min()))
        self._longest = max(self._longest, int(lengths.max()))
        self._bit_lengths.update(dict(enumerate(np.bincount(np.frexp(lengths)[1]).tolist())))
        kind = (X.dtype, rows.layout, getattr(rows.labels, "dtype", None))
        self._samples[kind] = rows[np.arange(1)]
        wanted = min(len(rows), FIRST_ROWS - len(self._first))
        self._first += [_show_row(rows[number : number + 1]) for number in range(wanted)]

    def report(self) -> dict[str, Any]:
        if not self.rows:
            return {"kind": "rows", "rows": 0}
        joined = concat_rows(list(self._samples.values()))
        names = joined.feature_names
        histogram = [
            {"from": 2**bits // 2, "to": 2**bits - 1, "rows": self._bit_lengths[bits]}
            for bits in range(self._shortest.bit_length(), self._longest.bit_length() + 1)
        ]
        return {
            "kind": "rows",
            "rows": self.rows,
            "width": int(joined.X.shape[1]),
            "nonzeros": self._entries,
            "dtype": joined.X.dtype.name,
            "layout": joined.layout,
            "ids": name_type(joined.ids),
            "labels": name_type(joined.labels),
            "feature_names": None if names is None else names.tolist(),
            "row_lengths": {"min": self._shortest, "max": self._longest, "histogram": histogram},
            "first_rows": self._first,
        }


def _show_label(labels: Any) -> Any:
    return labels.indices[:FIRST_VALUES].tolist() if sp.issparse(labels) else _show_value(labels[0])


def _show_row(row: Rows) -> dict[str, Any]:
    X = with_csr(row).X
    return {
        "id": None if row.ids is None else _show_value(row.ids[0]),
        "label": None if row.labels is None else _show_label(row.labels),
        "nonzeros": int(X.nnz),
        "indices": X.indices[:FIRST_VALUES].tolist(),
        "values": _show_value(X.data),
    }


class _TableTally:
    def __init__(self, schema: Any) -> None:
        self.rows = 0
        self._schema = schema
        self._nulls: Counter[str] = Counter()
        self._id_and_label_types: dict[str, str | None] = {"ids": None, "labels": None}
        self._first: list[dict[str, Any]] = []

    def add(self, table: Table) -> None:
        features = table.features
        self.rows += len(table)
        self._nulls.update({name: features[name].null_count for name in features.column_names})
        self._id_and_label_types = {"ids": name_type(table.ids), "labels": name_type(table.labels)}
        first = features.slice(0, FIRST_ROWS - len(self._first))
        cells = {name: _show_cells(first[name]) for name in first.column_names}
        self._first += [{name: cells[name][row] for name in cells} for row in range(len(first))]

    def report(self) -> dict[str, Any]:
        columns = {
            field.name: {"type": _name_arrow_type(field.type), "nulls": self._nulls[field.name]}
            for field in self._schema
        }
        return {
            "kind": "table",
            "rows": self.rows,
            **self._id_and_label_types,
            "columns": columns,
            "first_cells": self._first,
        }


def _name_arrow_type(kind: Any) -> str:
    if pa.types.is_dictionary(kind):
        return "category"
    return "text" if is_text(kind) else str(kind).replace("double", "float64")


def _show_cells(column: Any) -> list[Any]:
    try:
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.string())
        return list(map(_show_cell, column.to_pylist()))
    except (ValueError, OverflowError, pa.ArrowException):  # a year 20,000 within a list, say
        return ["?"] * len(column)


def _show_cell(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _show_cell(item) for key, item in list(value.items())[:FIRST_VALUES]}
    if isinstance(value, list | tuple):
        return list(map(_show_cell, value[:FIRST_VALUES]))
    if value is None or isinstance(value, bytes | int | float):
        return None if value is None else _show_value(value)
    text = str(value)
    return text if len(text) <= FIRST_BYTES else f"{text[:FIRST_BYTES]}..."


def _survey_records(
    files: Sequence[FileInfo], format: Format, problems: list[DataError]
) -> dict[str, Any]:
    """Count the records and check their framing, and tally their features if they have any."""
    assert format.describe, "only framed formats have messages"
    count, messages = 0, set()
    tally: dict[str, dict[str, Any]] = {}
    first: list[Any] = []
    for payload in _iter_payloads(files, format.split_type, problems):
        try:
            message, features = format.describe(payload)
        except PARSE_ERRORS:
            message, features = "unknown", {}
        if not features and payload:
            message = "unknown"
        messages.add(message)
        for name, (kind, values) in features.items():
            _tally_feature(tally, name, kind, len(values))
        if count < FIRST_ROWS:
            shown = {name: _show_feature(*features[name]) for name in sorted(features)}
            first.append(shown or _show_value(payload))
        count += 1
    return {
        "kind": "records",
        "records": count,
        "message": " and ".join(sorted(messages)),
        "feature_names": sorted(tally),
        "features": dict(sorted(tally.items())),
        "first_records": first,
    }


def _show_feature(kind: str | None, values: Sequence[Any]) -> Any:
    return _show_value(np.array(values[:FIRST_VALUES], np.float32) if kind == "float32" else values)


def _tally_feature(
    tally: dict[str, dict[str, Any]], name: str, kind: str | None, length: int
) -> None:
    entry = tally.setdefault(name, {"types": [], "records": 0, "min": length, "max": length})
    entry["records"] += 1
    entry["min"], entry["max"] = min(entry["min"], length), max(entry["max"], length)
    if kind is not None and kind not in entry["types"]:
        entry["types"].append(kind)


def _iter_payloads(
    files: Sequence[FileInfo], split_type: str, problems: list[DataError]
) -> Iterator[bytes]:
    for file in files:
        try:
            with storage.open_read(file.uri) as stream:
                yield from framing.iter_payloads(stream, split_type, CHUNK_BYTES)
        except DataError as error:
            problems.append(error.within(file.uri))


def _show_value(value: Any) -> Any:
    """The start of a value, as strict JSON can hold it."""
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # 0.1, not 0.10000000149
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        more = "..." if len(value) > FIRST_BYTES else ""
        return value[:FIRST_BYTES].decode("utf-8", "backslashreplace") + more
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float):
        return value
    return [_show_value(item) for item in value[:FIRST_VALUES]]
