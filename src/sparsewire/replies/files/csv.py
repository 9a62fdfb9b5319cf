"""The gathered CSV file: a header, and no text that a spreadsheet would run."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.prediction_table import column_names
from sparsewire.core.predictions import ERROR, SCORE, Predictions, named_outputs
from sparsewire.replies import cells, text
from sparsewire.replies.layout import as_texts

logger = logging.getLogger(__name__)

# A spreadsheet skips leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_HARMLESS = re.compile(r"[+-](([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)?")
_MAY_START_FORMULA = np.isin(np.arange(256), [*range(33), *b"'=+-@\xc2\xe1\xe2\xe3\xef"])


def write(
    out: BinaryIO,
    batches: Iterable[Predictions],
    marking: bool,
    portable: bool,
    formulas: Formulas | None,
) -> None:
    guard = formulas.guard if formulas else np.asarray
    for number, batch in enumerate(batches):
        lines = text.csv_lines(batch, error_column=marking, guard=guard)
        if number == 0:
            names = column_names(batch, dense=True, portable=portable)
            names += [SCORE] * (not named_outputs(batch)) + [ERROR] * marking
            out.write(text.csv_header(guard(np.array(names, object)).tolist()))
        out.write(lines)


def warn_of_apostrophes(count: int) -> None:
    if count:
        logger.warning(
            "A spreadsheet would run %s of the CSV file's cells as formulas, so an apostrophe was "
            "put before each. For the exact text, use exact_text=True (--exact-text), or write "
            ".jsonl or .parquet.",
            f"{count:,}",
        )


def _needs_apostrophe(value: Any) -> bool:
    """A formula that has apostrophes gets one more, or the ids =x and '=x would become the same."""
    if not isinstance(value, str):
        return False
    bare = value.lstrip("'")
    return bool(_FORMULA.match(bare)) and not _HARMLESS.fullmatch(bare)


def without_apostrophe(cell: str | None) -> str | None:
    return cell[1:] if cell and cell[0] == "'" and _needs_apostrophe(cell[1:]) else cell


class Formulas:
    """Puts an apostrophe before text that a spreadsheet would run, and counts it."""

    count = 0

    def guard(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind not in "OUTS":
            return array
        values = as_texts(array)
        packed = cells.from_strings(values)
        used = np.flatnonzero(packed.sizes)
        suspects = used[_MAY_START_FORMULA[packed.text[packed.starts[used]]]]
        if not len(suspects):
            return array
        for index in suspects.tolist():
            if _needs_apostrophe(values[index]):
                values[index] = f"'{values[index]}"
                self.count += 1
        return np.array(values, object).reshape(array.shape)
