"""The gathered CSV file: a header, and no text that a spreadsheet would run."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from sparsewire.core.predictions import (
    ERROR,
    ID,
    SCORE,
    Predictions,
    named_outputs,
    output_columns,
)
from sparsewire.replies import cells, text
from sparsewire.replies.layout import all_text, as_objects

logger = logging.getLogger(__name__)

# A spreadsheet skips leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_HARMLESS = re.compile(r"[+-](([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)?")
_MAY_START_FORMULA = np.isin(np.arange(256), [*range(33), *b"=+-@\xc2\xe1\xe2\xe3\xef"])


def write(out: BinaryIO, batches: Iterable[Predictions], marking: bool, exact_text: bool) -> None:
    formulas = _Formulas()
    for number, batch in enumerate(batches):
        lines = text.csv_lines(batch if exact_text else formulas.inert(batch), error_column=marking)
        if number == 0:
            names = [n for name in named_outputs(batch) for n in output_columns(batch, name)]
            ids = [ID] * (batch.ids is not None)
            out.write(text.csv_header(ids + (names or [SCORE]) + [ERROR] * marking))
        out.write(lines)
    if formulas.count:
        logger.warning(
            "A spreadsheet would run %s of the CSV file's cells as formulas, so an apostrophe was "
            "put before each. For the exact text, use exact_text=True (--exact-text), or write "
            ".jsonl or .parquet.",
            f"{formulas.count:,}",
        )


class _Formulas:
    """Puts an apostrophe before text that a spreadsheet would run, and counts it."""

    count = 0

    def inert(self, batch: Predictions) -> Predictions:
        labels, scores, ids = map(self._array, (batch.labels, batch.scores, batch.ids))
        errors = {row: self._text(why) for row, why in batch.errors.items()}
        return Predictions(labels, scores, ids, batch.classes, errors)

    def _text(self, value: Any) -> Any:
        if not isinstance(value, str) or not _FORMULA.match(value) or _HARMLESS.fullmatch(value):
            return value
        self.count += 1
        return f"'{value}"

    def _array(self, array: Any) -> Any:
        if isinstance(array, list):
            return list(map(self._array, array))
        if array is None or array.dtype.kind not in "OUTS":
            return array
        values = as_objects(np.asarray(array))
        packed = cells.from_strings(values if all_text(values) else list(map(str, values)))
        used = np.flatnonzero(packed.sizes)
        suspects = used[_MAY_START_FORMULA[packed.text[packed.starts[used]]]]
        if not len(suspects):
            return array
        for index in suspects.tolist():
            values[index] = self._text(values[index])
        return np.ma.array(np.array(values, object).reshape(array.shape), mask=np.ma.getmask(array))
