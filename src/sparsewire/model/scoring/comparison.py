"""Whether two outputs of a model are the same but for rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.results import outputs

KEPT_COLUMNS = 16  # wider answers are stored as so many weighted sums

# Of the largest answer. Other CPUs add in another order, at times in float32 inside the model.
ROUNDING = {"float32": 1e-4, "float16": 1e-2}
USUAL_ROUNDING = 1e-5
SUM_ROUNDING = 1e-12  # of weighted sums of whole numbers, as another machine's cosine may differ


RANDOM = (
    "The model's answers depend on chance. They cannot be checked at start-up, and will differ "
    "from run to run."
)


def digest(output: Any) -> dict[str, Any]:
    """An output as JSON can hold it, small however wide the output is."""
    if isinstance(output, np.ndarray) and "distance" in (output.dtype.names or ()):
        output = output["distance"]  # rounding may swap neighbours that all but tie
    table = output if sp.issparse(output) else outputs.as_table(output)
    rows, columns = table.shape
    if table.dtype.kind not in "biuf":
        texts = [[str(outputs.readable_label(value)) for value in row] for row in table]
        return {"columns": columns, "dtype": "text", "values": texts}
    dtype = table.dtype.name
    if columns > KEPT_COLUMNS:
        entries = sp.coo_matrix(table)
        weighted = (
            entries.data * (1.5 + np.cos(entries.col * float(n + 1))) for n in range(KEPT_COLUMNS)
        )
        table = np.column_stack([np.bincount(entries.row, part, rows) for part in weighted])
    table = outputs.as_table(table)
    values = table.astype(object)
    values[~np.isfinite(table)] = None
    return {"columns": columns, "dtype": dtype, "values": values.tolist()}


def agreeing_rows(one: dict[str, Any], other: dict[str, Any], slack: float = 0.0) -> Any:
    """For each row, whether two digests are equal but for rounding, or `slack` of the largest."""
    kinds = {one["dtype"], other["dtype"]}
    floats = any("float" in kind for kind in kinds)
    rounds = "text" not in kinds and (floats or one["columns"] > KEPT_COLUMNS)
    if not rounds or one["columns"] != other["columns"]:
        pairs = zip(one["values"], other["values"], strict=True)
        return np.array([a == b or (len(a) == len(b) and all(map(_alike, a, b))) for a, b in pairs])
    a, b = np.array(one["values"], float), np.array(other["values"], float)
    rounding = max(ROUNDING.get(kind, USUAL_ROUNDING if floats else SUM_ROUNDING) for kind in kinds)
    scale = np.nan_to_num(np.abs(a)).max(initial=0)
    return np.isclose(a, b, rtol=0, atol=(rounding + slack) * scale + 1e-12, equal_nan=True).all(
        axis=1
    )


def _alike(one: Any, other: Any) -> bool:
    """A DataFrame with text is compared as text, but its fractions may differ by rounding."""
    if one != other and all(isinstance(cell, str) and "." in cell for cell in (one, other)):
        with suppress(ValueError):
            return math.isclose(float(one), float(other), rel_tol=ROUNDING["float32"], abs_tol=1e-9)
    return bool(one == other)


def agree(one: Any, other: Any, slack: float = 0.0) -> Any:
    return agreeing_rows(digest(one), digest(other), slack)


def is_random(ask: Callable[[Any], Any], X: Any) -> bool:
    """Whether the very same call gives other answers. A few rows may agree by luck, once."""
    first = ask(X)
    return not all(agree(first, ask(X)).all() for _ in range(1 + 32 // X.shape[0]))


def find_clear_leads(scores: Any) -> Any:
    """The rows whose best class leads by more than rounding."""
    if not isinstance(scores, np.ndarray):
        return []
    table = outputs.as_table(scores)
    best = np.sort(table if table.shape[1] > 1 else np.hstack([-table, table]), axis=1)[:, -2:]
    return np.flatnonzero(best[:, 1] - best[:, 0] > USUAL_ROUNDING)
