"""Whole CSV records to a matrix: natively if the numbers are plain, and else by pyarrow."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.text import plain_csv
from sparsewire.batch.batch import insert_bad_rows
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.arrow import as_matrix, as_numbers, as_objects, is_text, pa, pc
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.columns.roles import attach_sides
from sparsewire.formats.columns.selection import NUMBERS_REMEDY, Places
from sparsewire.formats.csv.layout import HEADER_REMEDY, is_word
from sparsewire.formats.csv.parser import list_cells, parse_columns
from sparsewire.formats.csv.rows import TOTAL, RowRule, Tidy
from sparsewire.formats.csv.syntax import (
    BOOLEANS,
    CODE,
    MINUS,
    MISSING,
    decode_cells,
    is_utf8,
    parse_number,
    strip_cell,
    ungroup,
)
from sparsewire.formats.csv.tables import TableParser
from sparsewire.formats.text.lines import ENCODING_REMEDY

WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
EXACT = 2**53  # float64 holds every integer below this
_LONG_INTEGER = r"^[^eE]*(\d\D?){16}[^eE]*$"
_ROUNDED = (
    "an integer beyond 2^53 would be rounded to float64. If that does no harm, write it with .0 at "
    "its end. If the column holds ids, name it in id_column= (--id-column)."
)

# A float64 matrix, and the cells of each text column by its position.
Cells = tuple[NDArray[Any], dict[int, list[str]]]


@dataclass
class MatrixParser:
    """Places past the file's own columns are those of `partition`, the values in its path.

    `sides` reads what needs Arrow's types: kept columns, and labels that may be missing.
    """

    rule: RowRule
    places: Places
    decimal: str
    partition: Mapping[str, str]
    sides: TableParser | None = None

    def __call__(self, data: bytes) -> Rows:
        places, errors = self.places, dict[int, str]()
        # Only rows pass for plain numbers, unless the header has numbers and comes again.
        if self._names_are_words and (cells := self._parse_plain(data)):
            tidy = Tidy(data, len(cells[0]), {}, [])
        else:
            tidy = self.rule.tidy(data)
            untried = tidy.data is not data or not self._names_are_words
            cells = self._parse_plain(tidy.data) if untried else None
        X, texts = cells or self._parse_with_arrow(tidy, errors)
        if self.rule.plan.signature is None:  # a model would round them itself
            self._mark_rounded(X, tidy, errors)
        in_path = dict(enumerate(self.partition.values(), len(self.rule.layout.names)))
        texts |= {at: [cell] * len(X) for at, cell in in_path.items()}
        for column, at in enumerate(places.matrix if in_path else ()):
            if at in in_path:
                values = self._convert(self._parse_number, texts[at], at, errors)
                X = np.insert(X, column, values, axis=1)
        for at in self._unnamed:
            for row in (row for row, cell in enumerate(texts[at]) if cell and strip_cell(cell)):
                errors[row] = f"column {at + 1:,}: it has a value but no name. {NUMBERS_REMEDY}"
        ids = None if places.id is None else self._read_ids(texts[places.id], places.id, errors)
        labels = None if places.label is None else self._read_labels(texts, places.label, errors)
        X[list(errors)] = 0
        rows = Rows(X, ids, labels, self._feature_names, errors=dict(sorted(errors.items())))
        if self.sides is not None:
            sided = attach_sides(rows, self.sides.build_from_cells(texts, len(rows)))
            rows = replace(sided, ids=ids, labels=sided.labels if labels is None else labels)
            return self.sides.insert_ragged_rows(rows, tidy)
        known = self._read_ids(tidy.first_cells, 0, {}).tolist() if places.id == 0 else None
        return insert_bad_rows(rows, tidy.errors, known)

    def _mark_rounded(self, X: NDArray[Any], rows: Tidy, errors: dict[int, str]) -> None:
        """Mark integers that float64 does not hold, since codes or hashes could fall together."""
        if not X.size or -EXACT < np.fmin.reduce(X, None) <= np.fmax.reduce(X, None) < EXACT:
            return
        large = np.flatnonzero((np.abs(X) >= EXACT).any(axis=0))
        places = [self._columns[0][column] for column in large]
        thousands = self.rule.plan.reading.thousands
        columns = parse_columns(rows, self.rule.layout, dict.fromkeys(places, "string"), ".", ())
        for at, column in columns.items():
            long = np.flatnonzero(as_numbers(pc.match_substring_regex(column, _LONG_INTEGER)))
            for row, cell in zip(long.tolist(), list_cells(column.take(long)), strict=True):
                digits = ungroup(strip_cell(cell), thousands).lstrip("+-" + MINUS)
                if digits.isdecimal() and f"{float(digits):.0f}" != digits.lstrip("0"):
                    errors.setdefault(row, f"column {self._names[at]!r}: {_ROUNDED}")

    @property
    def numbers(self) -> list[int]:
        """The file's columns that are read as numbers."""
        label, layout = self.places.label, self.rule.layout
        is_number = label is not None and not self.rule.plan.reading.text_labels
        found = [*self.places.matrix, *[label or 0] * is_number]
        return [at for at in found if at < len(layout.names)]

    @cached_property
    def _names_are_words(self) -> bool:
        layout = self.rule.layout
        return not layout.header or all(map(is_word, filter(None, layout.names)))

    @cached_property
    def _feature_names(self) -> NDArray[Any] | None:
        names = self.rule.plan.feature_names
        return None if names is None else as_objects(names)

    @cached_property
    def _unnamed(self) -> list[int]:
        """Columns without a name, as a delimiter at the end of every line makes. They are empty."""
        unnamed = self.rule.layout.find_unnamed(self.rule.plan.reading)
        return sorted({*unnamed} - {*self.places.used(), *(self.sides.types if self.sides else ())})

    @cached_property
    def _columns(self) -> tuple[list[int], list[int]]:
        """The file's columns to read as numbers, and those to read as text. One may be both."""
        places, width = self.places, len(self.rule.layout.names)
        texts = {places.id, places.label, *self._unnamed, *(self.sides.types if self.sides else ())}
        return (
            [at for at in places.matrix if at < width],
            sorted(at for at in texts if at is not None and at < width),
        )

    def _parse_plain(self, data: bytes) -> Cells | None:
        """None unless every number is plain, and no other cell is quoted."""
        (numbers, texts), syntax = self._columns, self.rule.layout.syntax
        width = len(self.rule.layout.names)
        if self.decimal != "." or syntax.delimiter not in ",;\t| \x01" or {*texts} & {*numbers}:
            return None
        if not numbers or (len(numbers) < width and not syntax.is_plain(data)):
            return None
        most_rows = count_lines(data) + 1
        parsed = plain_csv.parse(data, ord(syntax.delimiter), width, numbers, texts, most_rows)
        if parsed is None:
            return None
        cells = decode_cells(parsed[1]).split("\n")[:-1]
        return parsed[0], {at: cells[n :: len(texts)] for n, at in enumerate(texts)}

    def _parse_with_arrow(self, rows: Tidy, errors: dict[int, str]) -> Cells:
        (numbers, texts), sample = self._columns, self.rule.layout.sample
        first, missing = sample[0].cells if sample else [], self.rule.plan.reading.missing
        booleans = {at for at, cell in enumerate(first) if cell.lower() in BOOLEANS}
        types = {at: "bool" if at in booleans else "float64" for at in numbers}
        types |= dict.fromkeys(texts, "string")
        gaps = () if missing is None else MISSING
        columns = parse_columns(rows, self.rule.layout, types, self.decimal, gaps)
        arrays = [self._as_numbers(columns[at].combine_chunks(), at, errors) for at in numbers]
        X = as_matrix(arrays, missing).astype(np.float64, copy=False)
        return X.reshape(rows.n_rows, len(numbers)), {at: list_cells(columns[at]) for at in texts}

    def _as_numbers(self, column: Any, at: int, errors: dict[int, str]) -> Any:
        """A column that pyarrow left as text. Only its unusual cells are parsed in Python."""
        if not is_text(column.type):
            return column
        pattern = rf"^-?\d{{1,99}}([{self.decimal}]\d+)?([eE][-+]?\d\d?)?$"
        usual = pc.match_substring_regex(column, pattern)
        spelled = pc.replace_substring(pc.if_else(usual, column, "0"), ",", ".")
        values = np.array(spelled.cast(pa.float64()))
        others, faults = np.flatnonzero(~as_numbers(usual)), dict[int, str]()
        cells = list_cells(column.take(others))
        values[others] = self._convert(self._parse_number, cells, at, faults)
        for n, cause in faults.items():
            errors.setdefault(int(others[n]), cause)
        return pa.array(values)

    def _convert(
        self, convert: Callable[[str], Any], cells: Sequence[str], at: int, errors: dict[int, str]
    ) -> list[Any]:
        """Convert each distinct cell once. One that is refused is 0, and its row gets an error."""
        values, causes = dict.fromkeys(cells, 0), {}
        for cell in values:
            try:
                values[cell] = convert(cell)
            except DataError as error:
                causes[cell] = f"column {self._names[at]!r}: {error.cause}"
        for row, cell in enumerate(cells if causes else ()):
            if cell in causes:
                errors.setdefault(row, causes[cell])
        return list(map(values.__getitem__, cells))

    @cached_property
    def _names(self) -> list[str]:
        return [*self.rule.layout.names, *self.partition]

    def _read_ids(self, cells: list[str], at: int, errors: dict[int, str]) -> NDArray[Any]:
        ids = as_objects(list(map(strip_cell, cells)) if self.rule.layout.padded else cells)
        if is_utf8("".join(cells)):
            return ids
        self._convert(_check_text, cells, at, errors)
        return np.ma.array(ids, mask=[not is_utf8(cell) for cell in cells])

    def _read_labels(self, texts: Mapping[int, list[str]], at: int, errors: dict[int, str]) -> Any:
        values, plan = self._convert(self._parse_label, texts[at], at, errors), self.rule.plan
        for row in errors:  # a bad row's label must not change the type of the others
            values[row] = "" if plan.reading.text_labels else 0
        whole = plan.whole_labels and float not in map(type, values)
        kind = object if plan.reading.text_labels else np.int64 if whole else np.float64
        labels = np.array(values, kind)
        if not errors:
            return labels
        return np.ma.array(labels, mask=np.isin(np.arange(len(labels)), list(errors)))

    def _parse_number(self, cell: str) -> float:
        cell = ungroup(strip_cell(cell), self.rule.plan.reading.thousands)
        if (value := parse_number(cell, self.decimal, self.rule.plan.reading.missing)) is not None:
            return value
        if cell in MISSING:
            raise DataError(
                f"{f'{cell!r} is not a number' if cell else 'the cell is empty'}. "
                "Say what that stands for with missing= (--missing), such as nan or 0."
            )
        if parse_number(cell, "." if self.decimal == "," else ",") is not None:
            remedy = (
                f"The decimal mark was taken to be {self.decimal!r}. Set it with decimal= "
                "(--decimal), or give thousands= (--thousands)."
            )
        elif re.search(r"\d", cell):
            remedy = (
                "Write it like -1234.5, without units. If a mark groups its digits, give "
                "thousands= (--thousands). Or leave the column out with columns= (--columns)."
            )
        elif TOTAL.fullmatch(cell):
            remedy = (
                "If the file ends with a spreadsheet's totals, say how many lines to leave out "
                "with footer= (--footer)."
            )
        else:
            remedy = f"Correct it, or leave the column out with columns=. {HEADER_REMEDY}"
        # A job's causes reach logs and reports, so there they quote no cell.
        shown = repr(_check_text(cell)[:40])
        raise DataError(f"{'it' if self.rule.plan.signature else shown} is not a number. {remedy}")

    def _parse_label(self, cell: str) -> Any:
        stripped, reading = strip_cell(cell), self.rule.plan.reading
        if reading.text_labels:
            if not stripped:
                raise DataError("the label is empty. Fill it in, or leave out label_column=.")
            return _check_text(stripped if self.rule.layout.padded else cell)
        if WHOLE.fullmatch(stripped := ungroup(stripped, reading.thousands)):
            return int(stripped)
        if stripped in MISSING:
            if reading.missing is None:
                raise DataError(
                    "the label is empty, or a sign for none. Fill it in, or give missing= "
                    "(--missing), which makes such a label NaN."
                )
            return np.nan  # as any other number, it would pass for a class
        if not is_numeric_label(stripped, self.decimal):
            raise DataError(
                f"the label {stripped[:40]!r} is not a plain number, as the first labels are. "
                "To keep them all as text, give text_labels=True (--text-labels)."
            )
        return self._parse_number(stripped)


def _check_text(cell: str) -> str:
    if not is_utf8(cell):
        raise DataError(f"the text is not UTF-8. {ENCODING_REMEDY}")
    return cell


def is_numeric_label(cell: str, decimal: str) -> bool:
    return not (
        CODE.fullmatch(cell) or cell.lower() in BOOLEANS or parse_number(cell, decimal) is None
    )
