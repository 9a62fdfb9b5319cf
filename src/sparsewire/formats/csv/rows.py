"""Whole CSV records to Rows: in bulk if they are tidy, and else cell by cell."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import ReadPlan
from sparsewire.formats.csv.bulk import BulkParser
from sparsewire.formats.csv.layout import HEADER_REMEDY, Layout
from sparsewire.formats.csv.syntax import BOOLEANS, MISSING, bare, is_utf8, number
from sparsewire.formats.lines import ENCODING_REMEDY
from sparsewire.formats.tabular import NUMBERS_REMEDY, Places, as_objects

logger = logging.getLogger(__name__)

WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
# As a number, it would lose its leading zeros or its last digits.
CODE = re.compile(r"0[0-9]+|-?[0-9]{19,}")


@dataclass
class Parser:
    plan: ReadPlan
    uri: str
    layout: Layout
    places: Places
    decimal: str
    warned: bool = False

    def __call__(self, data: bytes) -> Rows:
        rows = self._parse_in_bulk(data)
        return self._parse_by_cell(data) if rows is None else rows

    @cached_property
    def _unnamed(self) -> list[int]:
        """Columns without a name, as a delimiter at the end of every line makes. They are empty."""
        used = set(self.places.used())
        return [at for at in self.layout.spare(self.plan.reading) if at not in used]

    @cached_property
    def _least_cells(self) -> int:
        named = [at for at, name in enumerate(self.layout.names) if name]
        return max(named + self.places.used()) + 1

    @cached_property
    def _bulk(self) -> BulkParser:
        places, reading = self.places, self.plan.reading
        numbers = places.matrix if reading.text_column is None else []
        texts = {places.id, places.label, *self._unnamed, *(() if numbers else places.matrix)}
        positions = sorted(at for at in texts if at is not None)
        return BulkParser(self.layout, numbers, positions, self.decimal, reading.missing)

    def _parse_in_bulk(self, data: bytes) -> Rows | None:
        parsed, places = self._bulk(data), self.places
        if parsed is None:
            return None
        X, texts = parsed
        if any(any(texts[at]) for at in self._unnamed):
            return None
        if self.plan.reading.text_column is not None:
            X = as_objects(texts[places.matrix[0]])[:, None]
        labels = None
        if places.label is not None:
            cells = texts[places.label]
            try:
                meanings = {cell: self._label(cell) for cell in set(cells)}
            except DataError:
                return None
            labels = self._label_array(list(map(meanings.__getitem__, cells)))
        return self._rows(X, None if places.id is None else texts[places.id], labels)

    def _rows(self, X: NDArray[Any], ids: list[str] | None, labels: NDArray[Any] | None) -> Rows:
        names = self.plan.feature_names
        if ids is not None and self.layout.padded:
            ids = list(map(bare, ids))
        return Rows(
            X,
            None if ids is None else as_objects(ids),
            labels,
            None if names is None else as_objects(names),
        )

    def _parse_by_cell(self, data: bytes) -> Rows:
        places, is_text = self.places, self.plan.reading.text_column is not None
        convert = self._text if is_text else self._number
        matrix: list[list[Any]] = []
        ids, labels = [], []
        start = None
        try:
            for start, _, cells in self.layout.syntax.records(data):  # noqa: B007
                if self._is_row(cells):
                    row = [self._cell(convert, cells, at) for at in places.matrix]
                    if places.id is not None:
                        ids.append(self._cell(self._text, cells, places.id))
                    if places.label is not None:
                        labels.append(self._cell(self._label, cells, places.label))
                    matrix.append(row)
        except DataError as error:
            offset = start if error.offset is None else error.offset
            raise DataError(error.cause, None, len(matrix), offset) from None
        return self._rows(
            np.array(matrix, object if is_text else np.float64).reshape(-1, len(places.matrix)),
            None if places.id is None else ids,
            None if places.label is None else self._label_array(labels),
        )

    def _is_row(self, cells: list[str]) -> bool:
        reading, names = self.plan.reading, self.layout.names
        if not "".join(cells).strip():
            if len(cells) != len(names):
                return False
            if len(names) > 1 and reading.missing is None and reading.text_column is None:
                if not self.warned:
                    self.warned = True
                    logger.warning(
                        "%s: passing over lines whose cells are all empty. If they are rows, "
                        "give missing= (--missing).",
                        self.uri,
                    )
                return False
        if len(cells) < self._least_cells or any(map(bare, cells[len(names) :])):
            raise DataError(
                f"it has {len(cells):,} cell(s), but there are {len(names):,} columns. Check its "
                "quotes, and delimiter= (--delimiter) and header= (--header)."
            )
        for at in self._unnamed:
            if at < len(cells) and bare(cells[at]):
                raise DataError(f"column {at + 1:,}: it has a value but no name. {NUMBERS_REMEDY}")
        return True

    def _cell(self, convert: Any, cells: list[str], at: int) -> Any:
        try:
            return convert(cells[at])
        except DataError as error:
            raise DataError(f"column {self.layout.names[at]!r}: {error.cause}") from None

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
            return self._text(stripped if self.layout.padded else cell)
        if WHOLE.fullmatch(stripped):
            return int(stripped)
        if stripped not in MISSING and not is_numeric_label(stripped, self.decimal):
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
