"""One sheet as columns of exact text, with the types that all their cells show."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from sparsewire.batch.names import folded, listed
from sparsewire.batch.rows import Array
from sparsewire.batch.table import with_gaps
from sparsewire.errors import DataError, UsageError, import_extra
from sparsewire.formats.arrow import as_numbers, pa, pc
from sparsewire.formats.csv.layout import Layout, Line, find_header, name_columns
from sparsewire.formats.csv.rows import TOTAL, TOTALS_CAUSE
from sparsewire.formats.csv.syntax import Syntax
from sparsewire.formats.csv.tables import with_nulls
from sparsewire.formats.csv.types import TEXT_GAPS
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.workbook.package import read_package

HEAD_ROWS = 50
# In a field's metadata. A code, such as 007 or 1.10, would be spelled otherwise as a number.
CODES, NUMBERS = b"sparsewire.codes", b"sparsewire.numbers"

# As fastexcel spells numbers and times.
_NUMBER = r"^-?(0|[1-9]\d*)(\.\d*[1-9])?$"
_TIME = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?$"
_EARLY = r"^(1899|19[0-4]\d)-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?$"  # and durations


class Sheet(NamedTuple):
    name: str
    texts: Any  # a `pyarrow.Table`, with null for an empty cell or an error such as #DIV/0!
    schema: Any
    spare: tuple[str, ...]  # the columns without a name
    rows: Array  # as the workbook numbers them


def read_sheet(file: File, plan: ReadPlan, *, typed: bool = True) -> Sheet:
    """Unless it is `typed`, which reads the sheet more than once, only its names are of use."""
    fastexcel = import_extra("fastexcel", "'sparsewire[xlsx]'", "Reading a workbook")
    if plan.reading.thousands or plan.reading.decimal == ",":
        raise UsageError(
            "thousands and decimal do not apply to a workbook. If its numbers are stored as text, "
            "convert them to numbers there, or save the sheet as CSV."
        )
    data = read_package(file.stream)
    with _explaining_damage(fastexcel):
        book = fastexcel.read_excel(data)
        name, (cells, errors) = _choose_sheet(book, plan.reading.sheet)

    @cache
    def load(kind: str) -> Any:
        with _explaining_damage(fastexcel):
            return _open_sheet(book, name, kind).to_arrow()

    failed = [error.position[0] for error in errors.errors] if errors else []
    rows, places, names, spare = _find_table(cells, failed, plan)
    if not typed:
        rows = rows[:0]
    texts, fields = [], []
    for at, label in zip(places, names, strict=True):
        column = cells.column(at).take(rows)
        early = pc.match_substring_regex(column, _EARLY).fill_null(False)
        if (latest := pc.max(column.filter(early))).is_valid:
            row = int(rows[pc.index(column, latest).as_py()])
            with _explaining_damage(fastexcel):  # only its guess tells a duration from a date
                alone = book.load_sheet(name, header_row=None, skip_rows=row, n_rows=1).to_arrow()
            if pa.types.is_duration(alone[at].type):
                spans = load("duration")[at].take(rows).cast(pa.int64()).to_pylist()
                spelled = pa.array(map(_spell_duration, spans), column.type)
                column = pc.coalesce(pc.if_else(early, spelled, None), column)
        text, field = _type_column(label, column, lambda kind, at=at: load(kind)[at].take(rows))
        texts.append(text)
        fields.append(field)
    return Sheet(name, pa.Table.from_arrays(texts, names), pa.schema(fields), spare, rows + 1)


@contextmanager
def _explaining_damage(fastexcel: Any) -> Iterator[None]:
    try:
        yield
    except fastexcel.FastExcelError as error:
        raise DataError(f"the workbook is damaged: {str(error).splitlines()[0]}") from None


def _open_sheet(book: Any, name: str, kind: str) -> Any:
    """With one type for every cell, since fastexcel's own guess would blank those that differ."""
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)


def _choose_sheet(book: Any, wanted: str | int | None) -> tuple[str, Any]:
    key = folded(wanted) if isinstance(wanted, str) else wanted
    names = [name for at, name in enumerate(book.sheet_names) if key in (None, at, folded(name))]
    if not names:
        raise DataError(f"there is no sheet {wanted!r}. The sheets are {listed(book.sheet_names)}.")
    filled, sheet = [], None
    for name in names:
        if (opened := _open_sheet(book, name, "string")).width:
            filled.append(name)
            sheet = opened
    if sheet is None:
        raise DataError(f"there is no data in {listed(names)}.")
    if filled[1:]:
        raise DataError(
            f"several sheets have data: {listed(filled)}. Say which with sheet= (--sheet)."
        )
    return filled[0], sheet.to_arrow_with_errors()


def _find_table(
    cells: Any, failed: list[int], plan: ReadPlan
) -> tuple[Array, list[int], list[str], tuple[str, ...]]:
    """The places of the rows and of the columns, the columns' names, and those that had none."""
    filled = [as_numbers(pc.match_substring_regex(each, r"\S").fill_null(False)) for each in cells]
    counts = reduce(np.add, filled, np.zeros(len(cells), int))
    counts[failed] += 1  # a row of errors is still a row
    rows = np.flatnonzero(counts)
    rows = rows[rows <= rows.max(initial=0) - (plan.reading.footer or 0)]

    def read_line(row: int) -> Line:
        return Line(row + 1, 0, [(each[row].as_py() or "").strip() for each in cells])

    lines = list(map(read_line, rows[: HEAD_ROWS + (plan.reading.header or 0)].tolist()))
    try:
        at = find_header(lines, plan) if lines else None
    except DataError as error:
        raise DataError(error.cause.replace("line", "row")) from None
    header = [] if at is None else lines[at].cells
    above, rows = (-1, rows) if at is None else (rows[at], rows[at + 1 :])
    places = [n for n, each in enumerate(filled) if each[rows].any() or (header and header[n])]
    if len(places) == 1 and len(rows):  # there an empty row is an empty cell, as in CSV
        rows = np.arange(rows[0] if at is None else above + 1, rows[-1] + 1)
    elif plan.reading.footer != 0:
        for row in rows[::-1][:HEAD_ROWS].tolist():  # notes may stand below the totals
            if TOTAL.fullmatch(next(filter(None, read_line(row).cells), "")):
                raise DataError(TOTALS_CAUSE.format(np.flatnonzero(counts)[-1] + 1 - row))
            if counts[row] > 1:
                break
    if not header:
        layout = Layout(Syntax(","), list(map(str, range(len(places)))), [])
        return rows, places, name_columns(layout, plan), ()
    names = [header[n] or f"Unnamed: {n}" for n in places]  # as pandas calls them
    return rows, places, names, tuple(f"Unnamed: {n}" for n in places if not header[n])


def _spell_duration(milliseconds: int | None) -> str | None:
    """As the sheet shows it, such as 25:00:00."""
    if milliseconds is None:
        return None
    seconds, rest = divmod(abs(milliseconds), 1000)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (milliseconds < 0) + clock + (f".{rest:03}" if rest else "")


def _type_column(name: str, texts: Any, load: Any) -> tuple[Any, Any]:
    """The cells as text that loses nothing, and a field with the one type that holds them all."""
    values = with_nulls(pc.utf8_trim_whitespace(texts), TEXT_GAPS)
    count, notes = len(values) - values.null_count, {}

    def match(pattern: str) -> Any:
        return pc.match_substring_regex(values, pattern)

    kind = pa.string()
    if pc.any(plain := match(_NUMBER)).as_py():
        # fastexcel spells a number with only nine decimals.
        exact, spelled = load("float"), pc.if_else(plain, values, None).cast(pa.float64())
        rounded = pc.not_equal(exact, spelled).fill_null(False)
        texts, values = (pc.if_else(rounded, exact.cast(kind), each) for each in (texts, values))
        notes[NUMBERS] = b"1"
    if not count:
        kind = pa.null()
    elif pc.all(match("(?i)^(true|false)$")).as_py():
        kind = pa.bool_()
    elif pc.all(match(_TIME)).as_py() and len(values) - load("datetime").null_count == count:
        if pc.all(match("^1899-12-3[01] ")).as_py():  # times of day
            texts = pc.replace_substring_regex(texts, "^1899-12-3[01] ", "")
        else:
            kind = pa.timestamp("us")
    elif pc.all(match(r"(?i)^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$")).as_py():
        is_whole = pc.all(match(r"^[-+]?\d{1,18}$")).as_py()
        kind = pa.int64() if is_whole else pa.float64()
        if not pc.all(plain).as_py() or (not is_whole and pc.any(match(r"^-?\d{16,}$")).as_py()):
            notes[CODES] = b"1"
    field = pa.field(name, kind, metadata=notes)
    return texts, with_gaps(field) if values.null_count else field
