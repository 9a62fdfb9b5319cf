"""The fast ways to parse whole CSV records. Each returns None rather than say what is wrong."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.text import plain_csv
from sparsewire.formats.arrow import as_matrix, pa, pcsv
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.csv.layout import Layout
from sparsewire.formats.csv.syntax import BOOLEANS, MISSING

# A float64 matrix, and the cells of each text column by its position.
Cells = tuple[NDArray[Any], dict[int, list[str]]]


def parse_plain(
    data: bytes, delimiter: str, width: int, numbers: Any, texts: Sequence[int] = ()
) -> Cells | None:
    """Records of `width` cells, with numbers at these positions. Only numbers may be quoted."""
    if delimiter not in ",;\t| \x01":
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
class ArrowParser:
    """Gives a `pyarrow.Table` of the columns in `types`, in that order."""

    layout: Layout
    types: dict[int, Any]
    decimal: str
    gaps: Collection[str]  # what stands for null, in a column that is not text

    def __call__(self, data: bytes) -> Any:
        if not self.layout.syntax.suits_arrow(data):
            return None
        try:
            return pcsv.read_csv(pa.BufferReader(data), **self._options)
        except pa.ArrowInvalid:
            return None

    @cached_property
    def _options(self) -> dict[str, Any]:
        syntax, types = self.layout.syntax, {str(at): kind for at, kind in self.types.items()}
        return {
            "read_options": pcsv.ReadOptions(
                column_names=list(map(str, range(len(self.layout.names)))),
                use_threads=False,  # callers run a chunk on each thread
                block_size=2**30,
            ),
            "parse_options": pcsv.ParseOptions(
                delimiter=syntax.delimiter,
                quote_char=syntax.quote or False,
                escape_char=syntax.escape or False,
                newlines_in_values=True,
            ),
            "convert_options": pcsv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=sorted(self.gaps),
                decimal_point=self.decimal,
            ),
        }


@dataclass(frozen=True)
class BulkParser:
    layout: Layout
    numbers: list[int]  # the positions of the matrix's columns, in its order
    texts: list[int]  # ascending
    decimal: str
    missing: float | None

    def __call__(self, data: bytes) -> Cells | None:
        if set(self.numbers) & set(self.texts) or not self.numbers:
            return None
        syntax, width, plain = self.layout.syntax, len(self.layout.names), None
        if self.decimal == "." and (len(self.numbers) == width or syntax.is_plain(data)):
            plain = parse_plain(data, syntax.delimiter, width, self.numbers, self.texts)
        if plain or (table := self._arrow(data)) is None:
            return plain
        columns = [table.column(str(at)).combine_chunks() for at in self.numbers]
        texts = {at: table.column(str(at)).to_pylist() for at in self.texts}
        return as_matrix(columns, self.missing).astype(np.float64, copy=False), texts

    @cached_property
    def _arrow(self) -> ArrowParser:
        first = self.layout.sample[0].cells if self.layout.sample else []
        booleans = {at for at, cell in enumerate(first) if cell.lower() in BOOLEANS}
        types = {at: "bool" if at in booleans else "float64" for at in self.numbers}
        types |= dict.fromkeys(self.texts, "string")
        gaps = () if self.missing is None else MISSING
        return ArrowParser(self.layout, types, self.decimal, gaps)
