"""SimpleImputer, on numbers and on objects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsewire.model.inputs.lazy_frame import Strings
from sparsewire.model.kernels.categories import is_nan, strings_of
from sparsewire.model.kernels.contract import Uncovered
from sparsewire.model.kernels.tables.blocks import Block, Declined, container_of


def build(step: Any) -> Callable[[Block], Any]:
    if any(map(is_nan, step.statistics_.tolist())):
        raise Uncovered("some of its columns were empty in training")
    if not isinstance(step.missing_values, str | int | float | None):
        raise Uncovered(f"its missing_values is {step.missing_values!r}")
    fills = step.statistics_.astype(getattr(step, "_fill_dtype", step.statistics_.dtype))
    flagged = step.indicator_.features_ if step.add_indicator else None
    fill = _fill_objects if step._fit_dtype.kind == "O" else _fill_numbers
    return partial(fill, step, fills, flagged)


def _fill_numbers(step: Any, fills: Any, flagged: Any, block: Block) -> Any:
    of_nan = is_nan(step.missing_values)
    X = block.numbers(floats=step.strategy not in ("most_frequent", "constant"), nan=of_nan)
    fits = X.dtype.kind == "f" or X.dtype == step._fit_dtype
    if not fits or not isinstance(step.missing_values, int | float):
        raise Declined
    missing = np.isnan(X) if of_nan else np.equal(X, step.missing_values)
    places = np.flatnonzero(missing.ravel("K"))
    X.ravel("K")[places] = fills[places // len(X) if X.flags.f_contiguous else places % len(fills)]
    if flagged is None:
        return X
    return np.hstack((X, missing[:, flagged] if len(flagged) < len(fills) else missing))


def _fill_objects(step: Any, fills: Any, flagged: Any, block: Block) -> Any:
    columns = block.columns()
    if all(column.dtype.kind != "O" for column in columns):  # pandas would cast them to one type
        raise Declined
    filled = [_fill_column(step, *pair) for pair in zip(columns, fills, strict=True)]
    flags = [np.asarray(filled[at][1], object) for at in (() if flagged is None else flagged)]
    return [column for column, _ in filled] + flags


def _fill_column(step: Any, column: Any, fill: Any) -> tuple[Any, Any]:
    """The column, and which of its cells were missing."""
    of_nan = is_nan(step.missing_values)
    strings = strings_of(column) if of_nan else None
    if strings is not None and (is_nan(strings.null) or not strings.cells.null_count):
        return Strings(strings.cells, fill), strings.cells.is_null()
    cells = np.array(column, object)
    try:
        nans = np.not_equal(cells, cells)
        missing = nans if of_nan else np.equal(cells, step.missing_values)
    except (TypeError, ValueError):  # a cell is pandas' NA, or an array
        raise Declined from None
    cells[missing] = fill
    # On the way into a DataFrame, pandas may turn a None into NaN.
    framed = container_of(step) != "default" and any(cell is None for cell in cells)
    if framed or (nans.any() and not of_nan):
        raise Declined
    return cells, missing


def prove_on_objects(step: Any, transform: Callable[[Block], Block]) -> bool:
    X = np.array([["a"], [step.missing_values]], object).repeat(step.n_features_in_, axis=1)
    ours = np.column_stack(transform(Block(list(X.T))).columns())
    return np.array_equal(ours, np.asarray(step.transform(X), object))
