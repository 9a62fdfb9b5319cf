"""OneHotEncoder and OrdinalEncoder.

The encoder itself is asked once what each category becomes, and an unknown one. So dropped,
infrequent and missing categories need no rules of ours, nor does its warning.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from copy import copy
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.model.kernels.categories import UNKNOWN, Categories
from sparsewire.model.kernels.contract import Methods, Uncovered, agree, sparse_output

_UNSEEN = "\0 no category"
_NO_COLUMN = -1
_NO_NAMES = "X does not have valid feature names, but {} was fitted with feature names"


def build(step: Any) -> Methods:
    if any(known.dtype.kind not in "OUbiuf" for known in step.categories_):
        raise Uncovered("some of its categories are neither strings nor numbers")
    one_hot = type(step).__name__ == "OneHotEncoder"
    finders = [Categories(known) for known in step.categories_]
    with warnings.catch_warnings(record=True, action="always") as raised:
        codes, width = _ask_for_codes(step, one_hot)
    every_column = str(list(range(len(codes))))
    of_unknown = [str(each.message) for each in raised if every_column in str(each.message)]
    sparse = one_hot and step.sparse_output

    def transform(X: Any) -> Any:
        columns, container = _columns_of(step, X), _container_of(step)
        if not columns or container not in (("default",) if sparse else ("default", "pandas")):
            return None
        output, unknown = np.empty((len(X), len(columns)), codes[0].dtype), []
        for at, column in enumerate(columns):
            if (places := finders[at].find(column)) is None:
                return None
            if places.min() == UNKNOWN:
                unknown.append(at)
            output[:, at] = codes[at].take(places)
        if unknown and step.handle_unknown == "error":
            return None
        if type(X) is np.ndarray and hasattr(step, "feature_names_in_"):
            warnings.warn(_NO_NAMES.format(type(step).__name__), stacklevel=3)
        for message in of_unknown if unknown else ():
            warnings.warn(message.replace(every_column, str(unknown)), stacklevel=3)
        if one_hot:
            output = _ones_at(output, width, step.dtype)
            output = output if sparse else output.toarray()
        return output if container == "default" else _build_frame(step, output, X)

    return {"transform": transform}


def _ask_for_codes(step: Any, one_hot: bool) -> tuple[list[NDArray[Any]], int]:
    """Each category's output column or value, an unknown one's last; and the output's width."""
    asked = copy(step)
    vars(asked).pop("feature_names_in_", None)
    vars(asked).update(sparse_output=True, _sklearn_output_config={"transform": "default"})
    longest = max(map(len, step.categories_))
    answer = asked.transform(_make_cells(step, [np.arange(longest)] * len(step.categories_)))
    codes = answer
    if one_hot:
        entries = answer.tocoo()
        features = np.searchsorted(np.cumsum(step._n_features_outs), entries.col, side="right")
        codes = np.full((answer.shape[0], len(step.categories_)), _NO_COLUMN, np.int32)
        codes[entries.row, features] = entries.col
    rows = ([*range(len(known)), -1] for known in step.categories_)
    return [codes[each, at] for at, each in enumerate(rows)], answer.shape[1]


def _make_cells(step: Any, places: list[NDArray[Any]]) -> NDArray[Any]:
    """Rows of the categories at these places, and one of unknown ones if the step allows it."""
    cells = np.full((len(places[0]) + 1, len(places)), _UNSEEN, object)
    for at, known in enumerate(step.categories_):
        cells[:-1, at] = known.take(places[at], mode="clip")
    return cells[:-1] if step.handle_unknown == "error" else cells


def _columns_of(step: Any, X: Any) -> list[Any] | None:
    """None unless X has some rows, and just the columns that the step was fitted with."""
    names = list(getattr(step, "feature_names_in_", ()))
    if type(X) is np.ndarray and X.ndim == 2:
        columns = list(X.T)
    elif hasattr(X, "iloc") and X.ndim == 2 and list(X.columns) == (names or [*range(X.shape[1])]):
        columns = [column for _, column in X.items()]
    elif hasattr(X, "column_names") and hasattr(X, "to_batches") and X.column_names == names:
        columns = X.columns
    else:
        return None
    return columns if len(X) and len(columns) == len(step.categories_) else None


def _container_of(step: Any) -> Any:
    from sklearn import get_config

    chosen = getattr(step, "_sklearn_output_config", {})  # by set_output
    return chosen.get("transform", get_config()["transform_output"])


def _ones_at(columns: NDArray[Any], width: int, dtype: Any) -> Any:
    rows, each = columns.shape
    indices, indptr = columns.ravel(), np.arange(rows + 1) * each
    absent = indices == _NO_COLUMN
    if absent.any():
        indptr[1:] -= np.bincount(np.flatnonzero(absent) // each, minlength=rows).cumsum()
        indices = indices[~absent]
    if len(indices) < 2**31:
        indptr = indptr.astype(np.int32)
    return sparse_output((np.ones(len(indices), dtype), indices, indptr), width)


def _build_frame(step: Any, output: NDArray[Any], X: Any) -> Any:
    import pandas as pd

    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(output, index, step.get_feature_names_out(), copy=False)


def prove(step: Any, methods: Methods) -> bool:
    return agree(step, methods, _make_samples(step))


def _make_samples(step: Any) -> Iterator[Any]:
    random = np.random.default_rng(0)
    # The last category is the missing one, if there is any.
    places = [np.r_[0, len(c) - 1, random.integers(len(c), size=20)] for c in step.categories_]
    cells = _make_cells(step, places)
    for at, known in enumerate(step.categories_):
        if known.dtype.kind not in "OU":
            cells[-1, at] = cells[0, at]
    if not hasattr(step, "feature_names_in_") or not find_spec("pandas"):
        yield cells
        return
    import pandas as pd

    frame = pd.DataFrame(cells, columns=step.feature_names_in_, dtype=object)
    for at, (name, known) in enumerate(zip(frame.columns, step.categories_, strict=True)):
        if known.dtype.kind not in "OU":
            frame[name] = frame[name].astype(known.dtype)
        elif all(isinstance(cell, str) for cell in cells[:, at]):
            frame[name] = frame[name].astype("string[pyarrow]")
    yield frame
