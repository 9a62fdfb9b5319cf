"""The gathered CSV file: a header, and no text that a spreadsheet would run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.results import cells, text
from sparsewire.results.layout import as_texts
from sparsewire.results.predictions import ERROR, SCORE, Predictions, answer_columns, column_names

# A spreadsheet skips leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_HARMLESS = re.compile(r"[+-](([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)?")
_MAY_START_FORMULA = np.isin(np.arange(256), [*range(33), *b"'=+-@\xc2\xe1\xe2\xe3\xef"])


def write(
    out: BinaryIO,
    batches: Iterable[Predictions],
    marking: bool,
    portable: bool,
    apostrophes: Apostrophes | None,
) -> None:
    guard = apostrophes.guard if apostrophes else lambda values, _: values
    for number, batch in enumerate(batches):
        lines = text.csv_lines(batch, error_column=marking, guard=guard)
        if number == 0:
            names = column_names(batch, dense=True, portable=portable)
            names += [SCORE] * (not answer_columns(batch)) + [ERROR] * marking
            out.write(text.csv_header(guard(np.array(names, object), False).tolist()))
        out.write(lines)


def needs_apostrophe(value: Any) -> bool:
    """A formula that has apostrophes gets one more, or the ids =x and '=x would become the same."""
    if not isinstance(value, str):
        return False
    bare = value.lstrip("'")
    return bool(_FORMULA.match(bare)) and not _HARMLESS.fullmatch(bare)


@dataclass
class Apostrophes:
    """Puts one before each text that a spreadsheet would run, and counts them."""

    count: int = 0
    in_keys: int = 0  # those before an id or a class, by which rows are joined

    def guard(self, array: NDArray[Any], is_key: bool) -> NDArray[Any]:
        if array.dtype.kind not in "OUTS":
            return array
        values = as_texts(array)
        packed = cells.from_strings(values)
        used = np.flatnonzero(packed.sizes)
        suspects = used[_MAY_START_FORMULA[packed.text[packed.starts[used]]]]
        if not len(suspects):
            return array
        for index in suspects.tolist():
            if needs_apostrophe(values[index]):
                values[index] = f"'{values[index]}"
                self.count += 1
                self.in_keys += is_key
        return np.array(values, object).reshape(array.shape)


def count_csv_rows(stream: Any) -> int:
    """How many lines end outside quotes."""
    rows = quotes = 0
    while block := stream.read(CHUNK_BYTES):
        parts = block.split(b'"')
        rows += b"".join(parts[quotes % 2 :: 2]).count(b"\n")
        quotes += len(parts) - 1
    return rows
