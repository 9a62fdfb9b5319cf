"""What the batches of one data set must have in common, and what may differ between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.rows import Rows, with_csr
from sparsewire.errors import DataError


@dataclass
class Consistency:
    """Checks that every batch has the width, the ids and the labels of the first one."""

    kind: str | None = None
    first_uri: str | None = None

    def check(self, rows: Rows, uri: str) -> None:
        if not rows.errors or len(rows.errors) < len(rows):  # bad rows have no types to compare
            self.check_kind(_describe(rows), uri)

    def check_kind(self, kind: str, uri: str) -> None:
        if self.kind is None:
            self.kind, self.first_uri = kind, uri
        elif kind != self.kind:
            raise DataError(
                f"it has rows of {kind}, but {self.first_uri} starts with rows of {self.kind}. "
                "Were two data sets mixed?",
                uri,
            )


def _describe(rows: Rows) -> str:
    parts = [f"{rows.X.shape[1]:,} columns"]
    for name, column in (("ids", rows.ids), ("labels", rows.labels)):
        if column is not None:
            count = f"{column.shape[1]:,} " if column.ndim == 2 else ""
            kind = "text" if column.dtype == object else "numeric"
            parts.append(f"{count}{'sparse' if sp.issparse(column) else kind} {name}")
    return " and ".join(parts)


def widen_rows(rows: Rows, samples: Sequence[Rows]) -> Rows:
    """The rows in the dtypes and the layout that they would have if joined with these others."""
    if any(sample.layout == "sparse" for sample in samples):
        rows = replace(with_csr(rows), layout="sparse")
    X = rows.X.astype(np.result_type(*(sample.X.dtype for sample in samples)), copy=False)
    labels = rows.labels
    if labels is not None:
        kinds = (sample.labels.dtype for sample in samples if sample.labels is not None)
        labels = labels.astype(np.result_type(*kinds), copy=False)
    return replace(rows, X=X, labels=labels)
