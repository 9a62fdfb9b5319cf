"""What a data set is and where it is damaged, as plain values that JSON can hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.columns import name_type
from sparsewire.core.names import listed
from sparsewire.core.reading import checked_reading
from sparsewire.core.rows import Rows, concat_rows, with_csr
from sparsewire.core.takes import Takes
from sparsewire.data.inspect.records import FIRST_ROWS, FIRST_VALUES, plain, survey_records
from sparsewire.data.inspect.tables import TableTally
from sparsewire.data.lmdb import is_lock
from sparsewire.data.lmdb.store import ForeignStore, audit
from sparsewire.data.read import iter_marked
from sparsewire.data.source import Source, iter_chunks, open_source
from sparsewire.data.source.detection import detect_format
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_number
from sparsewire.formats.chunks import place_row
from sparsewire.formats.columns import vectors
from sparsewire.formats.libsvm.lines import BASE_REMEDY
from sparsewire.formats.table import Format, format_named
from sparsewire.storage import FileInfo
from sparsewire.storage.listing import visible_files

MOST_PROBLEMS = 10

Report = dict[str, Any]


def inspect(uri: str, format: str | None = None, **reading: Any) -> Report:
    """Read all of it. Damage is reported under "problems", and does not raise."""
    report: Report = {"path": uri, "kind": "unknown", "format": None}
    problems: list[DataError] = []
    notes: list[str] = []
    try:
        files = _listed(uri, report)
        named = (
            detect_format(files[0], checked_reading(**reading))
            if format is None
            else format_named(format)
        )
        report["format"] = named.name
        if named.is_database:
            files = [file for file in files if not is_lock(file.uri)]
            _count_files(files, report)
            for file in files:
                audit(file.uri)
        source = _opened(uri, named, reading, notes)
        report |= (_survey_table if source.plan.is_table else _survey_rows)(source, problems)
        if "index_base" in named.options:
            report["index_base"] = source.reading.index_base
        if named.framed and not report.get("rows"):
            report |= _instead_of_rows(source, problems, notes)
    except ForeignStore as foreign:
        first = [{"key": plain(key), "value": plain(value)} for key, value in foreign.first]
        report |= {"kind": "entries", "entries": foreign.entries, "first_entries": first}
        notes.append(foreign.cause)
    except DataError as error:
        problems.append(error)
    if len(problems) >= MOST_PROBLEMS:
        notes.append(f"Reading stopped after {MOST_PROBLEMS} problems.")
    if problems and report.get("rows"):
        notes.append("The figures count only the rows that were read.")
    return report | {"notes": notes, "problems": [problem_report(error) for error in problems]}


def problem_report(error: Exception) -> Report:
    place = {name: getattr(error, name, None) for name in ("source", "record", "offset")}
    return {"message": str(error), **place}


def _listed(uri: str, report: Report) -> list[FileInfo]:
    try:
        files = storage.list_inputs(uri)
    except DataError:  # an empty file, or a set of shards that is not whole
        if files := visible_files(uri):
            _count_files(files, report)
        raise
    _count_files(files, report)
    kinds = {storage.compression_of(file.uri) for file in files}
    report["compression"] = kinds.pop() if len(kinds) == 1 else "mixed"
    return files


def _count_files(files: Sequence[FileInfo], report: Report) -> None:
    report |= {"files": len(files), "bytes": sum(file.size for file in files)}


def _opened(uri: str, format: Format, reading: dict[str, Any], notes: list[str]) -> Source:
    try:
        return open_source(uri, format.name, **reading)
    except DataError as error:
        if table := _as_table(uri, format, reading, notes):
            return table
        if "index_base" not in format.options or reading.get("index_base") is not None:
            raise
        if BASE_REMEDY in error.cause:
            notes.append(f"Shown as if counted from 0, but {error.cause}")
        from_zero: dict[str, Any] = {**reading, "index_base": 0}
        return open_source(uri, format.name, **from_zero)


def _as_table(uri: str, format: Format, reading: dict[str, Any], notes: list[str]) -> Source | None:
    """What is no matrix may be a sound table. One of numbers alone was meant as a matrix."""
    if not format.holds_tables or reading.get("features_column") or reading.get("n_features"):
        return None
    try:
        source = open_source(uri, format.name, takes=Takes("table"), **reading)
    except DataError:
        return None
    fields = source.plan.schema.features or ()
    if found := [field.name for field in fields if vectors.is_vector(field.type)]:
        notes.append(f"To read {listed(found)} as a matrix, give --features-column.")
    return None if all(is_number(field.type) for field in fields) else source


def _survey_table(source: Source, problems: list[DataError]) -> Report:
    tally = TableTally(source.plan.schema.features)
    for file in source.files:
        done = 0
        try:
            for chunk in iter_chunks(source, file):
                table = chunk(done)
                for row, cause in islice(table.errors.items(), MOST_PROBLEMS - len(problems)):
                    problems.append(place_row(chunk, row, cause, done))
                tally.add(table.without_errors())
                done += len(table)
                if len(problems) >= MOST_PROBLEMS:
                    break
        except DataError as error:
            problems.append(error.within(file.uri))
        if len(problems) >= MOST_PROBLEMS:
            break
    return tally.report()


def _survey_rows(source: Source, problems: list[DataError]) -> Report:
    tally, agreement = _Tally(), Agreement()
    for file in source.files:
        try:
            for part in iter_marked(source, file):
                if isinstance(part, DataError):
                    problems.append(part)
                else:
                    agreement.check(part, file.uri)
                    tally.add(part)
                if len(problems) >= MOST_PROBLEMS:
                    break
        except DataError as error:
            problems.append(error)
        if len(problems) >= MOST_PROBLEMS:
            break
    return tally.report() if tally.rows or not problems else {}


def _instead_of_rows(source: Source, problems: list[DataError], notes: list[str]) -> Report:
    """Records that are not rows of a matrix may be perfectly sound."""
    broken: list[DataError] = []
    report = survey_records(source.files, source.format, broken)
    if not report["records"]:
        return {}
    meant_as_rows = source.reading.columns or source.reading.values_feature in report["features"]
    if not meant_as_rows:
        problems[:] = broken[:MOST_PROBLEMS]
        if report["message"] == "tf.Example":
            notes.append("To read single numbers as a matrix, name them with --columns.")
    return report


class _Tally:
    def __init__(self) -> None:
        self.rows = self._entries = self._longest = 0
        self._shortest = 2**63
        self._bit_lengths: Counter[int] = Counter()
        self._samples: dict[object, Rows] = {}  # a row of each dtype and layout
        self._first: list[Report] = []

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
        self._first += [_shown(rows[number : number + 1]) for number in range(wanted)]

    def report(self) -> Report:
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


def _shown_label(labels: Any) -> Any:
    return labels.indices[:FIRST_VALUES].tolist() if sp.issparse(labels) else plain(labels[0])


def _shown(row: Rows) -> Report:
    X = with_csr(row).X
    return {
        "id": None if row.ids is None else plain(row.ids[0]),
        "label": None if row.labels is None else _shown_label(row.labels),
        "nonzeros": int(X.nnz),
        "indices": X.indices[:FIRST_VALUES].tolist(),
        "values": plain(X.data),
    }
