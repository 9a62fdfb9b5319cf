"""Table: Arrow columns with roles. Text is a Table of one column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsewire.batch.rows import (
    Array,
    concat_arrow,
    concat_column,
    concat_errors,
    take_arrow,
    take_errors,
)

# The one feature of rows that were JSON objects or dicts: each as its JSON text. They may have any
# number of keys between them, so a column for each key would make sparse data dense.
OBJECTS = "__objects__"

# In a job's own Parquet, kept columns get a prefix, since a feature may have the same name.
KEPT_PREFIX = "__kept__"
ERRORS_KEY = b"sparsewire.errors"  # in the metadata of a Parquet request

_GAPS = b"sparsewire.gaps"


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that have not been made numbers yet, with what belongs to each of them.

    Attributes
    ----------
    features : a `pyarrow.Table` of just the model's columns, with the same types in every batch.
    ids, labels : as in `Rows`, but masked where there is none.
    kept : a `pyarrow.Table` of the columns that go to the output, or None.
    errors : row -> why it cannot be scored, in order. The row stays, with null in its bad cells.
    """

    features: Any
    ids: Array | None = None
    labels: Array | None = None
    kept: Any = None
    errors: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.features.num_rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.features.num_columns

    def __getitem__(self, which: int | slice | Array) -> Table:
        """Some of the rows, or one as a table of one row. A plain slice shares their memory."""
        if isinstance(which, int | np.integer):
            row = range(len(self))[which]
            which = slice(row, row + 1)
        return Table(
            take_arrow(self.features, which),
            None if self.ids is None else self.ids[which],
            None if self.labels is None else self.labels[which],
            take_arrow(self.kept, which),
            take_errors(self.errors, len(self), which),
        )


def concat_tables(parts: Sequence[Table]) -> Table:
    """Join batches of one source, in order, without copying their columns."""
    parts = [part for part in parts if len(part)] or parts[:1]
    return Table(
        concat_arrow([part.features for part in parts]),
        concat_column([part.ids for part in parts], "ids"),
        concat_column([part.labels for part in parts], "labels"),
        concat_arrow([part.kept for part in parts]),
        concat_errors(parts),
    )


def with_gaps(column: Any) -> Any:
    """An Arrow field, noted to have nulls somewhere in the input, if not in every batch."""
    return column.with_metadata({**(column.metadata or {}), _GAPS: b"1"})


def has_gaps(column: Any) -> bool:
    """Whether a footer or a head showed nulls. pandas would read such integers as floats."""
    return _GAPS in (column.metadata or {})
