"""A sparse matrix of labels as a text for each row: `3,10`, or `3:0.5,10` with values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsewire.batch.csr import canonical, csr_from_arrays
from sparsewire.batch.limits import MAX_WIDTH
from sparsewire.batch.rows import Array
from sparsewire.errors import DataError

_ENTRY = r"[0-9]{1,14}(?::[-+.\w]++)?"
_LIST = re.compile(rf"(?:{_ENTRY}(?:,{_ENTRY})*)?", re.ASCII)


def format_lists(labels: Any) -> Array:
    labels = canonical(labels)
    values = (labels.data.view(np.uint8) if labels.dtype == bool else labels.data).tolist()
    entries = [
        str(index) if value == 1 else f"{index}:{value}"
        for index, value in zip(labels.indices.tolist(), values, strict=True)
    ]
    bounds = pairwise(labels.indptr.tolist())
    return np.array([",".join(entries[start:stop]) for start, stop in bounds], object)


def parse_lists(texts: Sequence[str], width: int | None = None, dtype: DTypeLike = np.int64) -> Any:
    """Without a width, the greatest label sets it. A label that is repeated counts once."""
    number = float if np.dtype(dtype).kind == "f" else int
    indices, values, indptr = [], [], [0]
    for row, text in enumerate(texts):
        try:
            if not _LIST.fullmatch(text):
                raise ValueError(text)
            pairs = (entry.partition(":") for entry in text.split(",") if entry)
            entries = sorted({int(at): number(value or 1) for at, _, value in pairs}.items())
        except ValueError:
            cause = "the labels are not whole numbers from 0 between commas, such as 3,10."
            raise DataError(cause, record=row) from None
        if entries and width is not None and entries[-1][0] >= width:
            cause = f"label {entries[-1][0]:,} is outside the {width:,} labels, counted from 0."
            raise DataError(cause, record=row)
        indices += [index for index, _ in entries]
        values += [value for _, value in entries]
        indptr.append(len(indices))
    width = max(indices, default=-1) + 1 if width is None else width
    try:
        if not 0 <= width <= MAX_WIDTH:
            raise OverflowError(width)
        data = np.array(values, dtype)
    except OverflowError:
        raise DataError("the labels do not fit their stated type and width.") from None
    return csr_from_arrays(data, np.array(indices, np.int64), np.array(indptr), width)
