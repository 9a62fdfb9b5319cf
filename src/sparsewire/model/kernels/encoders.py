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
from sparsewire.model.kernels.contract import Methods, Uncovered, agree
from sparsewire.model.kernels.tables.blocks import NO_COLUMN, Block, Declined, Ones, as_transform

_UNSEEN = "\0 no category"
# An encoder's attributes that have an item for each column.
_BY_COLUMN = (
    *("categories_", "drop_idx_", "_drop_idx_after_grouping", "_n_features_outs"),
    *("_infrequent_indices", "_default_to_infrequent_mappings"),
)


def build(step: Any) -> Methods:
    if any(known.dtype.kind not in "OUbiuf" for known in step.categories_):
        raise Uncovered("some of its categories are neither strings nor numbers")
    one_hot = type(step).__name__ == "OneHotEncoder"
    finders = [Categories(known) for known in step.categories_]
    with warnings.catch_warnings(record=True, action="always") as raised:
        codes, width = _ask_for_codes(step, one_hot)
    of_unknown = {str(each.message) for each in raised if "[0]" in str(each.message)}
    order: Any = "F" if one_hot or _stores_by_columns(step) else "C"

    def apply(block: Block) -> Any:
        output, unknown = np.empty(block.shape, codes[0].dtype, order), []
        for at, column in enumerate(block.columns()):
            if (places := finders[at].find(column)) is None:
                raise Declined
            if places.min() == UNKNOWN:
                unknown.append(at)
            output[:, at] = codes[at].take(places)
        if unknown and step.handle_unknown == "error":
            raise Declined
        for message in of_unknown if unknown else ():
            warnings.warn(message.replace("[0]", str(unknown)), stacklevel=4)
        return Ones(output, width, step.dtype, step.sparse_output) if one_hot else output

    return as_transform(step, apply)


def _ask_for_codes(step: Any, one_hot: bool) -> tuple[list[NDArray[Any]], int]:
    """Each category's output column or value, an unknown one's last; and the output's width."""
    codes, width = [], 0
    for at, known in enumerate(step.categories_):
        alone = _for_one_column(step, at)
        answer = alone.transform(_make_cells(alone, [np.arange(len(known))]))
        if one_hot:
            entries = answer.tocoo()
            codes.append(np.full(answer.shape[0], NO_COLUMN, np.int32))
            codes[-1][entries.row] = width + entries.col
        else:
            codes.append(answer[:, 0])
        width += answer.shape[1]
    return codes, width


def _stores_by_columns(step: Any) -> bool:
    """As an OrdinalEncoder does from 1.10 on. A later sum's rounding depends on it."""
    plain = copy(step)
    vars(plain).pop("feature_names_in_", None)
    plain._sklearn_output_config = {"transform": "default"}
    cells = _make_cells(step, [np.zeros(2, int)] * len(step.categories_))[:2]
    return bool(plain.transform(cells).flags.f_contiguous)


def _for_one_column(step: Any, at: int) -> Any:
    """A copy that encodes one column, since asking about all at once pads each to the longest.

    `prove` shows if a version of scikit-learn has further attributes of this kind.
    """
    alone = copy(step)
    fitted = vars(alone)
    fitted.pop("feature_names_in_", None)
    fitted.update(
        n_features_in_=1, sparse_output=True, _sklearn_output_config={"transform": "default"}
    )
    for name in _BY_COLUMN:
        if fitted.get(name) is not None:
            fitted[name] = fitted[name][at : at + 1]
    if missing := fitted.get("_missing_indices"):
        fitted["_missing_indices"] = {0: missing[at]} if at in missing else {}
    return alone


def _make_cells(step: Any, places: list[NDArray[Any]]) -> NDArray[Any]:
    """Rows of the categories at these places, and one of unknown ones if the step allows it."""
    cells = np.full((len(places[0]) + 1, len(places)), _UNSEEN, object)
    for at, known in enumerate(step.categories_):
        cells[:-1, at] = known.take(places[at], mode="clip")
    return cells[:-1] if step.handle_unknown == "error" else cells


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
