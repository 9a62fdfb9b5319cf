"""The fast ways to parse whole CSV records. Each returns None rather than say what is wrong."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.text import plain_csv
from sparsewire.errors import import_extra
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.csv.layout import Layout
from sparsewire.formats.csv.syntax import BOOLEANS, MISSING
from sparsewire.formats.tabular import as_matrix

arrow = import_extra("pyarrow", "tables", "Reading CSV")
arrow_csv = import_extra("pyarrow.csv", "tables", "Reading CSV")

# A float64 matrix, and the cells of each text column by its position.
Cells = tuple[NDArray[Any], dict[int, list[str]]]


@dataclass(frozen=True)
class BulkParser:
    layout: Layout
    numbers: list[int]  # the positions of the matrix's columns, in its order
    texts: list[int]  # ascending
    decimal: str
    missing: float | None

    def __call__(self, data: bytes) -> Cells | None:
        if not self.layout.syntax.is_well_quoted(data) or set(self.numbers) & set(self.texts):
            return None
        return self._parse_plain(data) or self._parse_with_arrow(data)

    def _parse_plain(self, data: bytes) -> Cells | None:
        delimiter = self.layout.syntax.delimiter
        if self.decimal != "." or delimiter not in ",;\t| " or b'"' in data:
            return None
        width, most_rows = len(self.layout.names), count_lines(data) + 1
        parsed = plain_csv.parse(data, ord(delimiter), width, self.numbers, self.texts, most_rows)
        if parsed is None:
            return None
        try:
            cells = parsed[1].decode().split("\n")[:-1]
        except UnicodeDecodeError:
            return None
        return parsed[0], {at: cells[n :: len(self.texts)] for n, at in enumerate(self.texts)}

    def _parse_with_arrow(self, data: bytes) -> Cells | None:
        try:
            table = arrow_csv.read_csv(arrow.BufferReader(data), **self._arrow_options)
        except arrow.ArrowInvalid:
            return None
        columns = [table.column(str(at)).combine_chunks() for at in self.numbers]
        matrix = as_matrix(columns, self.missing) if columns else np.empty((len(table), 0))
        texts = {at: table.column(str(at)).to_pylist() for at in self.texts}
        return matrix.astype(np.float64, copy=False), texts

    @cached_property
    def _arrow_options(self) -> dict[str, Any]:
        first = self.layout.sample[0].cells if self.layout.sample else []
        booleans = {at for at, cell in enumerate(first) if cell.lower() in BOOLEANS}
        types = {str(at): "bool" if at in booleans else "float64" for at in self.numbers}
        types |= {str(at): "string" for at in self.texts}
        return {
            "read_options": arrow_csv.ReadOptions(
                column_names=list(map(str, range(len(self.layout.names)))),
                use_threads=False,  # callers run a piece on each thread
                block_size=2**30,
            ),
            "parse_options": arrow_csv.ParseOptions(
                delimiter=self.layout.syntax.delimiter, newlines_in_values=True
            ),
            "convert_options": arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[] if self.missing is None else sorted(MISSING),
                decimal_point=self.decimal,
            ),
        }
