"""Predictions as one NumPy array, in a reply or a file, which never needs a pickle."""

from __future__ import annotations

import io
import logging
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.errors import UsageError
from sparsewire.results import kept
from sparsewire.results.layout import all_text, as_objects, is_numeric
from sparsewire.results.outputs import is_arrow
from sparsewire.results.predictions import Predictions, answer_columns
from sparsewire.results.text import check_width
from sparsewire.storage.local import explain_errors

logger = logging.getLogger(__name__)


def encode(predictions: Predictions) -> bytes:
    arrays = _list_arrays(predictions)
    file = io.BytesIO()
    np.save(file, np.stack(arrays) if _is_stacked(predictions) else arrays[0], allow_pickle=False)
    return file.getvalue()


def write_file(out: BinaryIO, batches: Iterable[Predictions]) -> None:
    """The header needs the row count and the longest text, so the rows wait in temporary files."""
    action = "keep the rows of a .npy file in TMPDIR, which is"
    with explain_errors(action, tempfile.gettempdir()), ExitStack() as stack:
        spools: list[BinaryIO] = []
        rows = saved = 0
        dtype: np.dtype[Any] | None = None
        outer: tuple[int, ...] = ()
        inner: tuple[int, ...] = ()
        for batch in batches:
            arrays = _list_arrays(batch)
            if not spools:
                spools = [stack.enter_context(tempfile.TemporaryFile()) for _ in arrays]
                outer, inner = (len(arrays),) * _is_stacked(batch), arrays[0].shape[1:]
                if batch.ids is not None:
                    logger.warning("A .npy file has no place for ids. Its rows are in input order.")
            for spool, array in zip(spools, arrays, strict=True):
                np.save(spool, array, allow_pickle=False)
                dtype = _common_dtype(array.dtype if dtype is None else dtype, array.dtype)
            rows, saved = rows + len(batch), saved + 1
        descr = np.lib.format.dtype_to_descr(np.dtype(dtype))
        header = {"descr": descr, "fortran_order": False, "shape": (*outer, rows, *inner)}
        np.lib.format.write_array_header_1_0(out, header)
        for spool in spools:
            spool.seek(0)
            for _ in range(saved):
                out.write(np.load(spool).astype(dtype, copy=False).tobytes())


def _common_dtype(first: Any, second: Any) -> Any:
    """A dtype that holds both. NumPy's own promotion gets the size of a 2-D text field wrong."""
    if first.names is None:
        return np.promote_types(first, second)
    return np.dtype(
        [(n, _common_dtype(first[n].base, second[n].base), first[n].shape) for n in first.names]
    )


def _is_stacked(predictions: Predictions) -> bool:
    """Whether the array has the outputs first and the rows second, as `np.array(values)` has."""
    return len(answer_columns(predictions)) == 1 and isinstance(predictions.scores, list)


def _list_arrays(predictions: Predictions) -> list[NDArray[Any]]:
    """The one array, or those to stack. Several outputs become the fields of one array."""
    if predictions.kept is not None or predictions.reasons is not None:
        raise UsageError("npy has no place for kept columns or reasons. Use CSV or JSON Lines.")
    named = {name: _as_array(output) for name, output, _ in answer_columns(predictions)}
    if len(named) < 2:
        array = next(iter(named.values()), np.empty(0))
        return list(array.swapaxes(0, 1)) if _is_stacked(predictions) else [array]
    fields = [(name, array.dtype, array.shape[1:]) for name, array in named.items()]
    both = np.empty(len(predictions), fields)
    for name, array in named.items():
        both[name] = array
    return [both]


def _as_array(output: Any) -> NDArray[Any]:
    if isinstance(output, list):
        if len({part.shape for part in output}) > 1:
            raise UsageError(
                "the model's outputs have different numbers of classes, so they are not one "
                "array and npy cannot hold them. Use CSV or JSON Lines."
            )
        return np.stack([_as_array(part) for part in output], axis=1)
    if is_arrow(output):
        is_plain = not output.null_count and (typed := output.to_numpy()).dtype.kind in "biufmM"
        output = typed if is_plain else kept.as_array(output)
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
