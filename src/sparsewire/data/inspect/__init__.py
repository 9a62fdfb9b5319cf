"""What a data set is and where it is damaged, as plain values that JSON can hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.names import listed
from sparsewire.core.reading import checked_reading
from sparsewire.core.takes import Takes
from sparsewire.data.inspect.matrices import MatrixTally
from sparsewire.data.inspect.records import survey_records
from sparsewire.data.inspect.tables import TableTally
from sparsewire.data.inspect.values import show_value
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
        files = _list_files(uri, report)
        named = (
            detect_format(files, checked_reading(**reading))
            if format is None
            else format_named(format)
        )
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
            {"key": show_value(key), "value": show_value(value)} for key, value in foreign.first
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


def _list_files(uri: str, report: Report) -> list[FileInfo]:
    try:
        files = storage.list_inputs(uri)
    except DataError:  # a set of shards that is not whole
        if files := visible_files(uri):
            _count_files(files, report)
        raise
    _count_files(files, report)
    if not files[0].size:  # readers take it for no rows, but it may as well be a failed copy
        raise DataError("there is no data here: it is empty.", uri)
    kinds = {storage.compression_of(file.uri) for file in files}
    report["compression"] = kinds.pop() if len(kinds) == 1 else "mixed"
    return files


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

    def read_file(file: FileInfo) -> Iterator[DataError]:
        done = 0
        for chunk in iter_chunks(source, file):
            table = chunk(done)
            tally.add(table.without_errors())
            yield from (place_row(chunk, row, cause, done) for row, cause in table.errors.items())
            done += len(table)

    problems += islice(_find_problems(source, read_file), MOST_PROBLEMS)
    return tally.report()


def _survey_rows(source: Source, problems: list[DataError]) -> Report:
    tally, agreement = MatrixTally(), Agreement()

    def read_file(file: FileInfo) -> Iterator[DataError]:
        for part in iter_marked(source, file):
            if isinstance(part, DataError):
                yield part
            else:
                agreement.check(part, file.uri)
                tally.add(part)

    problems += islice(_find_problems(source, read_file), MOST_PROBLEMS)
    return tally.report() if tally.rows or not problems else {}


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
