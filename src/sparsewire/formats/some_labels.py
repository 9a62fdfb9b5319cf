"""Labels for a job's metrics. One that is absent or bad costs no row, and no other row's label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sparsewire.batch.bisection import isolate
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError


def decode_for_scoring(
    decode: Callable[..., Rows], find_ends: Callable[[Any], Sequence[int]], body: Any
) -> Rows:
    """`decode(body, labels=...)`, with a mask on the labels that are not like the rest."""
    with suppress(DataError):
        return decode(body, labels=True)
    rows = decode(body, labels=False)
    starts = [0, *find_ends(body)]

    def decode_part(start: int, stop: int) -> Rows:
        return decode(body[starts[start] : starts[stop]], labels=True)

    row, found = 0, []
    counts: Counter[Any] = Counter()
    for _, _, part in isolate(decode_part, len(starts) - 1):
        if isinstance(part, Rows) and isinstance(part.labels, np.ndarray):
            kind = part.labels.dtype == object, part.labels.shape[1:]
            found.append((row, kind, part.labels))
            counts[kind] += len(part)
        row += len(part) if isinstance(part, Rows) else 1
    if not counts or row != len(rows):
        return rows
    [(usual, _)] = counts.most_common(1)
    parts = {row: labels for row, kind, labels in found if kind == usual}
    dtype = np.result_type(*{labels.dtype for labels in parts.values()})
    joined = np.ma.array(np.zeros((len(rows), *usual[1]), dtype), mask=True)
    for row, labels in parts.items():
        joined[row : row + len(labels)] = labels
    return replace(rows, labels=joined)
