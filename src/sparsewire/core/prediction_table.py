"""Predictions as a table: the names and values of its columns, alike in every file and frame."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core import outputs
from sparsewire.core.predictions import (
    ERROR,
    ID,
    REASONS,
    SCORE,
    Predictions,
    failed_rows,
    named_outputs,
)
from sparsewire.errors import SparsewireError

# Spark refuses these in the name of a Parquet column, and Hive the last two.
_UNPORTABLE = re.compile(r"[\s,;{}()=.:]")


def table_columns(predictions: Predictions) -> Iterator[tuple[Any, NDArray[np.bool_]]]:
    """The values of each column before the reasons, and which of them are missing.

    A kept column is an Arrow array with its own nulls, and a sparse output is one CSR matrix.
    """
    failed = failed_rows(predictions)
    if predictions.ids is not None:
        yield np.asarray(predictions.ids), np.ma.getmaskarray(predictions.ids)
    if predictions.kept is not None:
        yield from ((column, failed[:0]) for column in predictions.kept.columns)
    for output in named_outputs(predictions).values():
        columns = [output.tocsr()] if sp.issparse(output) else outputs.as_table(output).T
        yield from ((values, failed) for values in columns)


def column_names(
    predictions: Predictions, *, dense: bool = False, portable: bool = False
) -> list[str]:
    """The names of a table's columns, but for `error`.

    `dense` spreads a sparse output over its columns. `portable` respells the classes in them for
    Spark and Athena, which also ignore case.
    """
    names = [
        column
        for name, output in named_outputs(predictions).items()
        for column in (
            [name] if sp.issparse(output) and not dense else _output_columns(predictions, name)
        )
    ]
    before = [ID] * (predictions.ids is not None) + kept_names(predictions)
    if portable:
        taken = {name.lower() for name in before}
        names = [_claim_name(_UNPORTABLE.sub("_", name), taken, "{}_") for name in names]
    return before + names + [REASONS] * (predictions.reasons is not None)


def kept_names(predictions: Predictions) -> list[str]:
    """The kept columns' names in tables and replies. One that is taken gets `input_` before it."""
    if predictions.kept is None:
        return []
    names, ours = predictions.kept.column_names, named_outputs(predictions)
    taken = {ERROR, *ours}
    taken |= {ID} if predictions.ids is not None else set()
    taken |= {REASONS} if predictions.reasons is not None else set()
    for output in ours:
        if any(name.lower().startswith(f"{output}_") for name in names):
            taken.update(map(str.lower, _output_columns(predictions, output)))
    clashing = taken.intersection(map(str.lower, names))
    taken.update(map(str.lower, names))
    return [_claim_name(n, taken, "input_{}") if n.lower() in clashing else n for n in names]


def _claim_name(name: str, taken: set[str], respelling: str) -> str:
    while name.lower() in taken:
        name = respelling.format(name)
    taken.add(name.lower())
    return name


def _output_columns(predictions: Predictions, name: str) -> list[str]:
    """The names that the columns of one output have in a table."""
    classes = predictions.classes if name == SCORE else None
    return outputs.column_names(name, named_outputs(predictions)[name], classes)


def as_frame(predictions: Predictions) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        raise SparsewireError("to_pandas() needs pandas. Run: pip install pandas") from error

    def with_missing(values: Any, missing: NDArray[np.bool_]) -> Any:
        if not isinstance(values, np.ndarray):
            return _kept_series(values)
        if not missing.any():
            return values
        # Nullable types, so that integers stay exact.
        numeric = values.dtype.kind in "biuf"
        array = pd.array(values.astype(values.dtype.name)) if numeric else values.astype(object)
        array[missing] = None
        return array

    columns = {}
    for name, (values, missing) in zip(
        column_names(predictions), table_columns(predictions), strict=False
    ):
        if not sp.issparse(values):
            columns[name] = with_missing(values, missing)
            continue
        # pandas 3.0 fills the absent entries of a float matrix with NaN.
        kind = pd.SparseDtype(values.dtype, values.dtype.type(0))
        frame = pd.DataFrame.sparse.from_spmatrix(
            values, columns=_output_columns(predictions, name)
        )
        for each, series in frame.items():
            array = series.array
            if array.dtype != kind:
                array = type(array)(array.sp_values, sparse_index=array.sp_index, dtype=kind)
            columns[each] = array
    if predictions.reasons is not None:
        columns[REASONS] = pd.Series(predictions.reasons.tolist(), dtype=object)
        columns[REASONS][failed_rows(predictions)] = None
    if predictions.errors:
        columns[ERROR] = pd.Series(predictions.errors)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(predictions)))


def _kept_series(column: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    # Arrow would make floats of integers beside a null.
    if column.null_count and (pa.types.is_integer(column.type) or column.type == pa.bool_()):
        nullable = pd.array(np.empty(0, column.type.to_pandas_dtype())).dtype
        return column.to_pandas(types_mapper=lambda _: nullable)
    return column.to_pandas()
