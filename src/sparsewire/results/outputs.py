"""One output of a model, with a row per input row.

It is an array, a sparse matrix, a list of arrays, `Reasons`, or an Arrow `ChunkedArray`.
`take`, `concat` and `as_table` also accept the DataFrame that a model has just returned.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.results.reasons import Reasons


def is_arrow(output: Any) -> bool:
    return hasattr(output, "chunks")  # isinstance would import pyarrow


def is_one_column(output: Any) -> bool:
    """Whether a file has it as one column, whatever each row holds."""
    return isinstance(output, Reasons) or is_arrow(output)


def row_count(output: Any) -> int:
    if is_one_column(output):
        return len(output)
    return int((output[0] if isinstance(output, list) else output).shape[0])


def row_shape(output: Any) -> Any:
    """What every batch of one model's output has in common."""
    if isinstance(output, list):
        return tuple(row_shape(part) for part in output)
    if isinstance(output, Reasons):
        return Reasons
    if is_arrow(output):
        return str(output.type)
    # NumPy would join numbers and text by making text of the numbers.
    return sp.issparse(output), output.dtype.kind in "biuf", output.shape[1:]


def byte_count(output: Any) -> int:
    """About how much memory it takes. It may also be ids, reasons or an Arrow table."""
    if isinstance(output, list):
        return sum(map(byte_count, output))
    if isinstance(output, Reasons):
        return 4 * output.weights.nbytes
    return 2 * output.data.nbytes if sp.issparse(output) else getattr(output, "nbytes", 0)


def take(output: Any, which: slice | NDArray[Any]) -> Any:
    if isinstance(output, list):
        return [take(part, which) for part in output]
    if sp.issparse(output):
        return output.tocsr()[which]
    if is_arrow(output) and not isinstance(which, slice):
        return output.take(np.arange(len(output))[which])
    return None if output is None else getattr(output, "iloc", output)[which]


def concat(outputs: Sequence[Any]) -> Any:
    first = outputs[0]
    if first is None or len(outputs) == 1:
        return first
    if isinstance(first, list):
        return [concat(parts) for parts in zip(*outputs, strict=True)]
    if isinstance(first, Reasons):
        return Reasons.concat(outputs)
    if is_arrow(first):
        import pyarrow as pa

        return pa.chunked_array([chunk for part in outputs for chunk in part.chunks], first.type)
    if sp.issparse(first):
        return type(first.tocsr())(sp.vstack(outputs, format="csr"))
    if hasattr(first, "iloc"):
        import pandas as pd

        return pd.concat(outputs, ignore_index=True)
    if any(np.ma.isMA(output) for output in outputs):
        masks = [np.ma.getmaskarray(output) for output in outputs]
        return np.ma.MaskedArray(np.concatenate([*map(np.asarray, outputs)]), np.concatenate(masks))
    return np.concatenate(outputs)


def spread(output: Any, failed: NDArray[np.bool_]) -> Any:
    """Put the rows of `output` in the places that did not fail, and mask the others."""
    if output is None:
        return None
    if isinstance(output, list):
        return [spread(part, failed) for part in output]
    if isinstance(output, Reasons):
        return output.spread(failed)
    if is_arrow(output):
        return spread_arrow(output, failed)
    if sp.issparse(output):
        return _spread_sparse(output.tocsr(), failed)
    data = np.full((len(failed), *output.shape[1:]), _no_answer(output.dtype), output.dtype)
    data[~failed] = output
    mask = np.zeros(data.shape, bool)
    mask[failed] = True
    return np.ma.MaskedArray(data, mask)


def spread_arrow(array: Any, failed: NDArray[np.bool_]) -> Any:
    """As `spread`, for an Arrow array of either kind. The failed rows are null."""
    import pyarrow as pa

    if not failed.any():
        return array
    # pa.array would import pandas.
    buffers = np.packbits(~failed, bitorder="little"), np.cumsum(~failed, dtype=np.int64) - 1
    return array.take(pa.Array.from_buffers(pa.int64(), len(failed), [*map(pa.py_buffer, buffers)]))


def _no_answer(dtype: np.dtype[Any]) -> Any:
    """What lies under the mask. `np.asarray` drops masks silently, so it must stand out too."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or np.iinfo(dtype).max
    return {"f": np.nan, "O": None, "M": "NaT"}.get(dtype.kind, np.zeros((), dtype))


def _spread_sparse(X: Any, failed: NDArray[np.bool_]) -> Any:
    """Sparse matrices have no mask and an empty row is an answer, so a failed row gets an entry."""
    lengths = np.ones(len(failed), np.int64)
    lengths[~failed] = np.diff(X.indptr)
    before = X.indptr[np.cumsum(~failed)[failed]]
    values = X.data.astype(np.int8) if X.dtype == bool else X.data
    data = np.insert(values, before, _no_answer(values.dtype))
    indices = np.insert(X.indices, before, 0)
    return type(X)((data, indices, np.append(0, lengths.cumsum())), (len(failed), X.shape[1]))


def as_table(output: Any) -> NDArray[Any]:
    """A dense output as a plain 2-D array, with the values of each row side by side."""
    if isinstance(output, list):
        return np.hstack([as_table(part) for part in output])
    if sp.issparse(output):
        output = output.toarray()
    return np.asarray(output).reshape(len(output), int(np.prod(output.shape[1:])))


def best_classes(labels: Any, scores: Any, classes: Any) -> Any:
    """Each row's predicted class: its label, the first of its top k, or the best by its scores."""
    if labels is not None:
        return labels if labels.ndim == 1 else labels[:, 0]
    return classes[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)]


def readable_label(label: Any) -> Any:
    """The label, as text if it is bytes."""
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else label


def column_names(name: str, output: Any, classes: Any = None) -> list[str]:
    """Names for the columns of `as_table`: by class where there is one each, else by position."""
    if is_one_column(output):
        return [name]
    if isinstance(output, list):
        each = classes if isinstance(classes, list) else [None] * len(output)
        return [
            column
            for number, (part, known) in enumerate(zip(output, each, strict=True))
            for column in column_names(f"{name}_{number}", part, known)
        ]
    if isinstance(classes, np.ndarray) and classes.shape == output.shape[1:]:
        return [f"{name}_{readable_label(label)}" for label in classes.flat]
    return ["_".join([name, *map(str, place)]) for place in np.ndindex(*output.shape[1:])]
