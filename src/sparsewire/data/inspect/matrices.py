"""Describing a matrix: its shape and types, the lengths of its rows, and its first ones."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.core.columns import name_type
from sparsewire.core.rows import Rows, concat_rows, with_csr
from sparsewire.data.inspect.values import FIRST_ROWS, FIRST_VALUES, show_value


class MatrixTally:
    def __init__(self) -> None:
        self.rows = self._entries = self._longest = 0
        self._shortest = 2**63
        self._bit_lengths: Counter[int] = Counter()
        self._samples: dict[object, Rows] = {}  # a row of each dtype and layout
        self._first: list[dict[str, Any]] = []

    def add(self, rows: Rows) -> None:
        X = rows.X
        lengths = np.count_nonzero(X, axis=1) if isinstance(X, np.ndarray) else np.diff(X.indptr)
        self.rows += len(rows)
        self._entries += int(lengths.sum())
        self._shortest = min(self._shortest, int(lengths.min()))
        self._longest = max(self._longest, int(lengths.max()))
        self._bit_lengths.update(dict(enumerate(np.bincount(np.frexp(lengths)[1]).tolist())))
        kind = (X.dtype, rows.layout, getattr(rows.labels, "dtype", None))
        self._samples[kind] = rows[np.arange(1)]
        wanted = min(len(rows), FIRST_ROWS - len(self._first))
        self._first += [_show_row(rows[number : number + 1]) for number in range(wanted)]

    def report(self) -> dict[str, Any]:
        if not self.rows:
            return {"kind": "rows", "rows": 0}
        joined = concat_rows(list(self._samples.values()))
        names = joined.feature_names
        histogram = [
            {"from": 2**bits // 2, "to": 2**bits - 1, "rows": self._bit_lengths[bits]}
            for bits in range(self._shortest.bit_length(), self._longest.bit_length() + 1)
        ]
        return {
            "kind": "rows",
            "rows": self.rows,
            "width": int(joined.X.shape[1]),
            "nonzeros": self._entries,
            "dtype": joined.X.dtype.name,
            "layout": joined.layout,
            "ids": name_type(joined.ids),
            "labels": name_type(joined.labels),
            "feature_names": None if names is None else names.tolist(),
            "row_lengths": {"min": self._shortest, "max": self._longest, "histogram": histogram},
            "first_rows": self._first,
        }


def _show_label(labels: Any) -> Any:
    return labels.indices[:FIRST_VALUES].tolist() if sp.issparse(labels) else show_value(labels[0])


def _show_row(row: Rows) -> dict[str, Any]:
    X = with_csr(row).X
    return {
        "id": None if row.ids is None else show_value(row.ids[0]),
        "label": None if row.labels is None else _show_label(row.labels),
        "nonzeros": int(X.nnz),
        "indices": X.indices[:FIRST_VALUES].tolist(),
        "values": show_value(X.data),
    }
