"""Predictions as one NumPy array, which never needs a pickle."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core.predictions import Predictions, named_outputs
from sparsewire.errors import UsageError
from sparsewire.replies.layout import all_text, as_objects, is_numeric
from sparsewire.replies.text import check_width


def npy_file(predictions: Predictions) -> bytes:
    arrays = bare_arrays(predictions)
    file = io.BytesIO()
    np.save(file, np.stack(arrays) if is_stacked(predictions) else arrays[0], allow_pickle=False)
    return file.getvalue()


def is_stacked(predictions: Predictions) -> bool:
    """Whether the array has the outputs first and the rows second, as `np.array(values)` has."""
    return predictions.labels is None and isinstance(predictions.scores, list)


def bare_arrays(predictions: Predictions) -> list[NDArray[Any]]:
    """The one array, or those to stack. Two methods' outputs become the fields of one array."""
    named = {name: _plain(output) for name, output in named_outputs(predictions).items()}
    if len(named) < 2:
        array = next(iter(named.values()), np.empty(0))
        return list(array.swapaxes(0, 1)) if is_stacked(predictions) else [array]
    fields = [(name, array.dtype, array.shape[1:]) for name, array in named.items()]
    both = np.empty(len(predictions), fields)
    for name, array in named.items():
        both[name] = array
    return [both]


def _plain(output: Any) -> NDArray[Any]:
    if isinstance(output, list):
        if len({part.shape for part in output}) > 1:
            raise UsageError(
                "the model's outputs have different numbers of classes, so they are not one "
                "array and npy cannot hold them. Use CSV or JSON Lines."
            )
        return np.stack([_plain(part) for part in output], axis=1)
    check_width(output, "npy", "JSON Lines")
    array = np.asarray(output.toarray() if sp.issparse(output) else output)
    if is_numeric(array) or array.dtype.kind not in "OT":
        return array
    values = as_objects(array)
    plain = np.array(values, str if all_text(values) else None)
    # NumPy drops the NULs that end a string, and makes text of numbers that stand beside text.
    if plain.dtype.kind not in "biuf" and (plain.dtype.kind != "U" or plain.tolist() != values):
        raise UsageError("npy cannot hold these labels exactly. Use CSV or JSON Lines.")
    return plain.reshape(array.shape)
