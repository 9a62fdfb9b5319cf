"""Whole CSV records to Rows: in bulk if they are tidy, and else cell by cell."""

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
from sparsewire.formats.arrow import as_objects
from sparsewire.formats.columns.selection import NUMBERS_REMEDY, Places
from sparsewire.formats.csv.bulk import BulkParser
from sparsewire.formats.csv.layout import HEADER_REMEDY
from sparsewire.formats.csv.records import RowRule
from sparsewire.formats.csv.syntax import BOOLEANS, CODE, MISSING, bare, is_utf8, number
from sparsewire.formats.csv.tables import TableParser
from sparsewire.formats.read_plan import ReadPlan
from sparsewire.formats.text.lines import ENCODING_REMEDY

WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")


@dataclass
class Parser:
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
        return [at for at in self.rule.layout.spare(self.plan.reading) if at not in used]

    @cached_property
    def _side_places(self) -> list[int]:
        return [] if self.sides is None else list(self.sides.types)

    @cached_property
    def _bulk(self) -> BulkParser:
        places, missing = self.places, self.plan.reading.missing
        numbers = [at for at in places.matrix if at < self._width]
        texts = {places.id, places.label, *self._unnamed, *self._side_places}
        positions = sorted(at for at in texts if at is not None and at < self._width)
        return BulkParser(self.rule.layout, numbers, positions, self.decimal, missing)

    def _parse_in_bulk(self, data: bytes) -> Rows | None:
        parsed, places = self.rule.suits_bulk(data) and self._bulk(data), self.places
        if not parsed or any(any(parsed[1][at]) for at in self._unnamed):
            return None
        X, texts = parsed
        in_path = dict(enumerate(self.partition.values(), self._width))
        texts |= {at: [cell] * len(X) for at, cell in in_path.items()}
        labels = None
        try:
            for column, at in enumerate(places.matrix if in_path else ()):
                if at in in_path:
                    X = np.insert(X, column, self._number(in_path[at]), axis=1)
            if places.label is not None:
                cells = texts[places.label]
                meanings = {cell: self._label(cell) for cell in set(cells)}
                labels = self._label_array(list(map(meanings.__getitem__, cells)))
            return self._rows(X, None if places.id is None else texts[places.id], labels, texts)
        except DataError:
            return None

    def _rows(
        self,
        X: NDArray[Any],
        ids: list[str] | None,
        labels: NDArray[Any] | None,
        texts: dict[int, list[str]],
    ) -> Rows:
        names = self.plan.feature_names
        if ids is not None and self.rule.layout.padded:
            ids = list(map(bare, ids))
        rows = Rows(
            X,
            None if ids is None else as_objects(ids),
            labels,
            None if names is None else as_objects(names),
        )
        if self.sides is None:
            return rows
        table = self.sides.build(texts, len(rows))
        for row, cause in table.errors.items():
            raise DataError(cause, record=row)
        return replace(rows, labels=table.labels if labels is None else labels, kept=table.kept)

    def _parse_by_cell(self, data: bytes) -> Rows:
        places = self.places
        matrix: list[list[Any]] = []
        ids, labels, starts = [], [], []
        texts: dict[int, list[str]] = {at: [] for at in self._side_places}
        try:
            for start, found in self.rule.iter_rows(data):
                starts.append(start)
                cells = self._checked(found)
                row = [self._cell(self._number, cells, at) for at in places.matrix]
                if places.id is not None:
                    ids.append(self._cell(self._text, cells, places.id))
                if places.label is not None:
                    labels.append(self._cell(self._label, cells, places.label))
                for at, column in texts.items():
                    column.append(cells[at])
                matrix.append(row)
            return self._rows(
                np.array(matrix, np.float64).reshape(-1, len(places.matrix)),
                None if places.id is None else ids,
                None if places.label is None else self._label_array(labels),
                texts,
            )
        except DataError as error:
            record = len(matrix) if error.record is None else error.record
            offset = starts[record] if error.offset is None else error.offset
            raise DataError(error.cause, None, record, offset) from None

    def _checked(self, cells: list[str]) -> list[str]:
        """A cell for every place."""
        if fault := self.rule.describe_width(cells):
            raise DataError(fault)
        cells = [*cells[: self._width], *[""] * (self._width - len(cells))]
        for at in self._unnamed:
            if bare(cells[at]):
                raise DataError(f"column {at + 1:,}: it has a value but no name. {NUMBERS_REMEDY}")
        return [*cells, *self.partition.values()]

    def _cell(self, convert: Any, cells: list[str], at: int) -> Any:
        try:
            return convert(cells[at])
        except DataError as error:
            name = [*self.rule.layout.names, *self.partition][at]
            raise DataError(f"column {name!r}: {error.cause}") from None

    def _text(self, cell: str) -> str:
        if not is_utf8(cell):
            raise DataError(f"the text is not UTF-8. {ENCODING_REMEDY}")
        return cell

    def _number(self, cell: str) -> float:
        cell, missing = bare(cell), self.plan.reading.missing
        if (value := number(cell, self.decimal)) is not None:
            return value
        if cell in MISSING and missing is not None:
            return missing
        raise DataError(self._why_not_a_number(self._text(cell)))

    def _why_not_a_number(self, cell: str) -> str:
        if cell in MISSING:
            return (
                f"{f'{cell!r} is not a number' if cell else 'the cell is empty'}. "
                "Say what that stands for with missing= (--missing), such as nan or 0."
            )
        if number(cell, "." if self.decimal == "," else ",") is not None:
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

    def _label(self, cell: str) -> Any:
        stripped = bare(cell)
        if self.plan.reading.text_labels:
            if not stripped:
                raise DataError("the label is empty. Fill it in, or leave out label_column=.")
            return self._text(stripped if self.rule.layout.padded else cell)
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
        return self._number(stripped)

    def _label_array(self, labels: list[Any]) -> NDArray[Any]:
        if self.plan.reading.text_labels:
            return as_objects(labels)
        whole = self.plan.whole_labels and float not in map(type, labels)
        return np.array(labels, np.int64 if whole else np.float64)


def is_numeric_label(cell: str, decimal: str) -> bool:
    return not (CODE.fullmatch(cell) or cell.lower() in BOOLEANS or number(cell, decimal) is None)
