"""The fast ways to parse whole CSV records. Each returns None rather than say what is wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.text import plain_csv
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.csv.layout import Layout
from sparsewire.formats.csv.syntax import BOOLEANS, MISSING
from sparsewire.formats.tabular import as_matrix

# A float64 matrix, and the cells of each text column by its position.
Cells = tuple[NDArray[Any], dict[int, list[str]]]


def parse_plain(
    data: bytes, delimiter: str, width: int, numbers: Any, texts: Sequence[int] = ()
) -> Cells | None:
    """Records of `width` cells, with numbers at these positions. Only numbers may be quoted."""
    if delimiter not in ",;\t| " or (len(numbers) < width and b'"' in data):
        return None
    parsed = plain_csv.parse(data, ord(delimiter), width, numbers, [*texts], count_lines(data) + 1)
    if parsed is None:
        return None
    try:
        cells = parsed[1].decode().split("\n")[:-1]
    except UnicodeDecodeError:
        return None
    return parsed[0], {at: cells[n :: len(texts)] for n, at in enumerate(texts)}


@dataclass(frozen=True)
class BulkParser:
    layout: Layout
    numbers: list[int]  # the positions of the matrix's columns, in its order
    texts: list[int]  # ascending
    decimal: str
    missing: float | None

    def __call__(self, data: bytes) -> Cells | None:
        if set(self.numbers) & set(self.texts):
            return None
        syntax, width, plain = self.layout.syntax, len(self.layout.names), None
        if self.decimal == ".":
            plain = parse_plain(data, syntax.delimiter, width, self.numbers, self.texts)
        return plain or (self._parse_with_arrow(data) if syntax.is_well_quoted(data) else None)

    def _parse_with_arrow(self, data: bytes) -> Cells | None:
        import pyarrow.csv

        try:
            table = pyarrow.csv.read_csv(pyarrow.BufferReader(data), **self._arrow_options)
        except pyarrow.ArrowInvalid:
            return None
        columns = [table.column(str(at)).combine_chunks() for at in self.numbers]
        matrix = as_matrix(columns, self.missing) if columns else np.empty((len(table), 0))
        texts = {at: table.column(str(at)).to_pylist() for at in self.texts}
        return matrix.astype(np.float64, copy=False), texts

    @cached_property
    def _arrow_options(self) -> dict[str, Any]:
        import pyarrow.csv

        first = self.layout.sample[0].cells if self.layout.sample else []
        booleans = {at for at, cell in enumerate(first) if cell.lower() in BOOLEANS}
        types = {str(at): "bool" if at in booleans else "float64" for at in self.numbers}
        types |= {str(at): "string" for at in self.texts}
        return {
            "read_options": pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(len(self.layout.names)))),
                use_threads=False,  # callers run a chunk on each thread
                block_size=2**30,
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self.layout.syntax.delimiter, newlines_in_values=True
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[] if self.missing is None else sorted(MISSING),
                decimal_point=self.decimal,
            ),
        }
