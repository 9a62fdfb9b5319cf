"""Whether input suits a model: its width, its column names and its layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsewire.core.names import listed
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError, ModelError, UsageError
from sparsewire.model.methods import choose_methods
from sparsewire.model.package.manifest import ModelInfo


def check_request(info: ModelInfo, method: str | Sequence[str], top_k: int | None) -> None:
    """Refuse early what the server would refuse at its start."""
    if info.methods is not None:
        choose_methods(method, top_k, info.methods, info.estimator or "model")
    check_takes_numbers(info)


def check_takes_numbers(info: ModelInfo) -> None:
    steps = f"Its steps are: {', '.join(info.steps)}."
    if (
        info.text_step
        and info.text_step in info.steps[info.steps.index(info.from_step or info.steps[0]) + 1 :]
    ):
        raise ModelError(
            "this pipeline starts from raw text, not from a matrix. Give sw.transform the text "
            "(--text-column for a file), or say at which step the matrix enters: for the output "
            f"of its vectorizer, from_step={info.text_step!r} (--from-step). {steps}"
        )
    if info.text_columns:
        raise ModelError(
            f"the model expects text in {listed(info.text_columns)}, and only numbers can be "
            "carried. Apply the step that encodes them yourself, and name the step after it in "
            f"from_step= (--from-step). {steps if info.steps else ''}".strip()
        )


def check_width(info: ModelInfo, width: int) -> None:
    if info.n_features not in (None, width):
        raise DataError(
            f"the rows have {width:,} columns, but the model takes {info.n_features:,} features. "
            "Was the data made with the vectorizer that the model was trained with?"
        )


def check_layout(info: ModelInfo, rows: Rows) -> None:
    """Refuse to guess for rows from a file: sparse formats also hold data that was once dense."""
    if info.layout_matters and info.input_layout is None and rows.layout == "sparse":
        raise UsageError(
            "this model answers differently for sparse and for dense rows (XGBoost reads an "
            "absent entry as missing, not as zero), and a sparse file does not tell which it was "
            'trained on. Say so with input_layout="sparse" or "dense" (--input-layout).'
        )


def columns_for(info: ModelInfo, names: Sequence[str] | None) -> list[str] | None:
    """Which of the input's columns the model takes, in its order. None if either has no names."""
    if info.feature_names is None or names is None:
        return None
    counts = Counter(map(str, names))
    # LightGBM stores "unit price" as "unit_price".
    spelled = (
        {name.replace(" ", "_"): name for name in counts} if "lightgbm" in info.libraries else {}
    )
    wanted = [name if name in counts else spelled.get(name, name) for name in info.feature_names]
    if missing := [name for name in wanted if name not in counts]:
        raise DataError(
            f"the model needs columns that the input lacks: {listed(missing)}. "
            "Add them, or rename the input's columns to the names that the model was fitted with."
        )
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise DataError(
            f"the input has several columns named {listed(repeated)}. Keep one of each."
        )
    return wanted


def dtypes_of(frame: Any) -> dict[str, str]:
    """The plain numeric dtypes of a DataFrame's columns, if they are not all the same."""
    dtypes = {
        str(name): dtype.name
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    }
    return dtypes if len(set(dtypes.values())) > 1 else {}


def order_frame(info: ModelInfo, frame: Any) -> Any:
    """A DataFrame with just the model's columns, in the model's order."""
    names = list(frame.columns)
    if names == list(range(len(names))):  # pandas' numbering of columns that have no names
        return frame
    wanted = columns_for(info, names)
    if wanted is None:
        return frame
    places = {str(name): place for place, name in enumerate(names)}
    return frame.iloc[:, [places[name] for name in wanted]]
