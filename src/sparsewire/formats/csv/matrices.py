"""Whole CSV records to a matrix: in bulk if they are tidy, and else cell by cell."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.arrow import as_matrix, as_objects
from sparsewire.formats.columns.roles import attach_sides
from sparsewire.formats.columns.selection import NUMBERS_REMEDY, Places
from sparsewire.formats.csv.bulk import Cells, parse_plain, parse_with_arrow
from sparsewire.formats.csv.layout import HEADER_REMEDY
from sparsewire.formats.csv.rows import RowRule
from sparsewire.formats.csv.syntax import BOOLEANS, CODE, MISSING, is_utf8, parse_number, strip_cell
from sparsewire.formats.csv.tables import TableParser
from sparsewire.formats.read_plan import ReadPlan
from sparsewire.formats.text.lines import ENCODING_REMEDY

WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")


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
        rows = self._parse_in_bulk(data)
        return self._parse_by_cell(data) if rows is None else rows

    @property
    def plan(self) -> ReadPlan:
        return self.rule.plan

    @cached_property
    def _width(self) -> int:
        return len(self.rule.layout.names)

    @cached_property
    def _unnamed(self) -> list[int]:
        """Columns without a name, as a delimiter at the end of every line makes. They are empty."""
        used = {*self.places.used(), *self._side_places}
        return [at for at in self.rule.layout.find_unnamed(self.plan.reading) if at not in used]

    @cached_property
    def _side_places(self) -> list[int]:
        return [] if self.sides is None else list(self.sides.types)

    @cached_property
    def _number_places(self) -> list[int]:
        return [at for at in self.places.matrix if at < self._width]

    @cached_property
    def _text_places(self) -> list[int]:
        texts = {self.places.id, self.places.label, *self._unnamed, *self._side_places}
        return sorted(at for at in texts if at is not None and at < self._width)

    def _split_in_bulk(self, data: bytes) -> Cells | None:
        """By the native parser, or else by pyarrow's."""
        layout, numbers, texts = self.rule.layout, self._number_places, self._text_places
        if not numbers or set(texts).intersection(numbers) or not self.rule.suits_bulk(data):
            return None
        syntax, missing = layout.syntax, self.plan.reading.missing
        plain = self.decimal == "." and (len(numbers) == self._width or syntax.is_plain(data))
        if plain and (cells := parse_plain(data, syntax.delimiter, self._width, numbers, texts)):
            return cells
        first = layout.sample[0].cells if layout.sample else []
        booleans = {at for at, cell in enumerate(first) if cell.lower() in BOOLEANS}
        types = {at: "bool" if at in booleans else "float64" for at in numbers}
        types |= dict.fromkeys(texts, "string")
        gaps = () if missing is None else MISSING
        if (table := parse_with_arrow(data, layout, types, self.decimal, gaps)) is None:
            return None
        X = as_matrix([table.column(str(at)).combine_chunks() for at in numbers], missing)
        words = {at: table.column(str(at)).to_pylist() for at in texts}
        return X.astype(np.float64, copy=False), words

    def _parse_in_bulk(self, data: bytes) -> Rows | None:
        parsed, places = self._split_in_bulk(data), self.places
        if not parsed or any(any(parsed[1][at]) for at in self._unnamed):
            return None
        X, texts = parsed
        in_path = dict(enumerate(self.partition.values(), self._width))
        texts |= {at: [cell] * len(X) for at, cell in in_path.items()}
        labels = None
        try:
            for column, at in enumerate(places.matrix if in_path else ()):
                if at in in_path:
                    X = np.insert(X, column, self._parse_number(in_path[at]), axis=1)
            if places.label is not None:
                cells = texts[places.label]
                meanings = {cell: self._parse_label(cell) for cell in set(cells)}
                labels = self._join_labels(list(map(meanings.__getitem__, cells)))
            return self._build_rows(
                X, None if places.id is None else texts[places.id], labels, texts
            )
        except DataError:
            return None

    def _build_rows(
        self,
        X: NDArray[Any],
        ids: list[str] | None,
        labels: NDArray[Any] | None,
        texts: dict[int, list[str]],
    ) -> Rows:
        names = self.plan.feature_names
        if ids is not None and self.rule.layout.padded:
            ids = list(map(strip_cell, ids))
        rows = Rows(
            X,
            None if ids is None else as_objects(ids),
            labels,
            None if names is None else as_objects(names),
        )
        if self.sides is None:
            return rows
        sided = attach_sides(rows, self.sides.build(texts, len(rows)))
        return replace(sided, ids=rows.ids, labels=sided.labels if labels is None else labels)

    def _parse_by_cell(self, data: bytes) -> Rows:
        places = self.places
        matrix: list[list[Any]] = []
        ids, labels, starts = [], [], []
        texts: dict[int, list[str]] = {at: [] for at in self._side_places}
        try:
            for start, found in self.rule.iter_rows(data):
                starts.append(start)
                cells = self._fill_cells(found)
                row = [self._convert_cell(self._parse_number, cells, at) for at in places.matrix]
                if places.id is not None:
                    ids.append(self._convert_cell(self._check_text, cells, places.id))
                if places.label is not None:
                    labels.append(self._convert_cell(self._parse_label, cells, places.label))
                for at, column in texts.items():
                    column.append(cells[at])
                matrix.append(row)
            return self._build_rows(
                np.array(matrix, np.float64).reshape(-1, len(places.matrix)),
                None if places.id is None else ids,
                None if places.label is None else self._join_labels(labels),
                texts,
            )
        except DataError as error:
            record = len(matrix) if error.record is None else error.record
            offset = starts[record] if error.offset is None else error.offset
            raise DataError(error.cause, None, record, offset) from None

    def _fill_cells(self, cells: list[str]) -> list[str]:
        """The record's cells, padded to the header's width, and then the values in the path."""
        if fault := self.rule.describe_width(cells):
            raise DataError(fault)
        cells = [*cells[: self._width], *[""] * (self._width - len(cells))]
        for at in self._unnamed:
            if strip_cell(cells[at]):
                raise DataError(f"column {at + 1:,}: it has a value but no name. {NUMBERS_REMEDY}")
        return [*cells, *self.partition.values()]

    def _convert_cell(self, convert: Any, cells: list[str], at: int) -> Any:
        try:
            return convert(cells[at])
        except DataError as error:
            name = [*self.rule.layout.names, *self.partition][at]
            raise DataError(f"column {name!r}: {error.cause}") from None

    def _check_text(self, cell: str) -> str:
        if not is_utf8(cell):
            raise DataError(f"the text is not UTF-8. {ENCODING_REMEDY}")
        return cell

    def _parse_number(self, cell: str) -> float:
        cell, missing = strip_cell(cell), self.plan.reading.missing
        if (value := parse_number(cell, self.decimal)) is not None:
            return value
        if cell in MISSING and missing is not None:
            return missing
        raise DataError(self._explain_bad_number(self._check_text(cell)))

    def _explain_bad_number(self, cell: str) -> str:
        if cell in MISSING:
            return (
                f"{f'{cell!r} is not a number' if cell else 'the cell is empty'}. "
                "Say what that stands for with missing= (--missing), such as nan or 0."
            )
        if parse_number(cell, "." if self.decimal == "," else ",") is not None:
            remedy = (
                f"The decimal mark was taken to be {self.decimal!r}; decimal= (--decimal) sets it."
            )
        elif re.search(r"\d", cell):
            remedy = (
                "Write it like -1234.5, without units or marks for thousands, or leave the column "
                "out with columns= (--columns)."
            )
        else:
            remedy = f"Correct it, or leave the column out with columns=. {HEADER_REMEDY}"
        return f"{cell[:40]!r} is not a number. {remedy}"

    def _parse_label(self, cell: str) -> Any:
        stripped = strip_cell(cell)
        if self.plan.reading.text_labels:
            if not stripped:
                raise DataError("the label is empty. Fill it in, or leave out label_column=.")
            return self._check_text(stripped if self.rule.layout.padded else cell)
        if WHOLE.fullmatch(stripped):
            return int(stripped)
        if stripped in MISSING:
            if self.plan.reading.missing is None:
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

    def _join_labels(self, labels: list[Any]) -> NDArray[Any]:
        if self.plan.reading.text_labels:
            return as_objects(labels)
        whole = self.plan.whole_labels and float not in map(type, labels)
        return np.array(labels, np.int64 if whole else np.float64)


def is_numeric_label(cell: str, decimal: str) -> bool:
    return not (
        CODE.fullmatch(cell) or cell.lower() in BOOLEANS or parse_number(cell, decimal) is None
    )
