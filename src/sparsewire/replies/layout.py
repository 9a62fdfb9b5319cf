"""What a reply's values cannot say for themselves: dtypes, shapes and classes, as plain JSON."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core.csr import as_csr
from sparsewire.core.limits import MAX_TEXT_ARRAY_BYTES
from sparsewire.core.outputs import as_table, spread
from sparsewire.core.predictions import ID, Predictions, named_outputs
from sparsewire.errors import DataError, ModelError

Layout: TypeAlias = dict[str, Any]

VERSION = 1


def layout_of(predictions: Predictions) -> Layout:
    """A description, fit for JSON, from which a reader gives back the same types."""
    layout: Layout = {name: _describe(out) for name, out in named_outputs(predictions).items()}
    if predictions.ids is not None:
        layout[ID] = "integer" if predictions.ids.dtype.kind in "iu" else "text"
    if predictions.classes is not None:
        layout["classes"] = _classes_to_json(predictions.classes)
    return {"version": VERSION, **layout}


def check_version(layout: Layout) -> None:
    if layout["version"] > VERSION:
        raise DataError(
            f"these replies are in version {layout['version']} of their format, and this "
            f"sparsewire reads up to version {VERSION}. Upgrade sparsewire."
        )


def _describe(output: Any) -> Layout:
    if isinstance(output, list):
        return {"parts": [_describe(part) for part in output]}
    dtype = "|O" if output.dtype.kind == "T" else output.dtype.str
    described = {"dtype": dtype, "shape": [int(size) for size in output.shape[1:]]}
    if sp.issparse(output):
        described["sparse"] = "array" if isinstance(output, sp.sparray) else "matrix"
    return described


def _classes_to_json(classes: Any) -> Any:
    if isinstance(classes, list):
        return [_classes_to_json(part) for part in classes]
    values = classes.tolist() if is_numeric(classes) else as_objects(classes)
    return {"dtype": _describe(classes)["dtype"], "values": values}


def classes_in(layout: Layout) -> Any:
    def restore(entry: Any) -> Any:
        if isinstance(entry, list):
            return [restore(part) for part in entry]
        return as_type(np.array(entry["values"], object), entry["dtype"])

    return restore(layout["classes"]) if "classes" in layout else None


def is_numeric(array: Any) -> bool:
    """Whether the values are written as numbers or booleans, rather than as `as_objects`."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind not in "biufOUTSM" or (kind == "f" and size > 8):
        raise ModelError(
            f"the model answers with {array.dtype} values, which no reply can hold. "
            "Make it return ordinary numbers or text."
        )
    return kind in "biuf"


def as_objects(array: NDArray[Any]) -> list[Any]:
    """The values in a flat list: strings, unless an object array holds something else."""
    flat = array.ravel()
    if flat.dtype.kind == "S":
        return [value.decode("latin-1") for value in flat.tolist()]
    values: list[Any] = (flat.astype(str) if flat.dtype.kind == "M" else flat).tolist()
    if flat.dtype.kind != "O" or all_text(values):
        return values
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    for kind in set(map(type, values)):
        if not issubclass(kind, str | int | float | None):
            raise ModelError(
                f"the model answers with {kind.__name__} objects, which no reply can hold. "
                "Make it return numbers or text."
            )
    return values


def all_text(values: list[Any]) -> bool:
    return all(issubclass(kind, str) for kind in set(map(type, values)))


def as_type(values: NDArray[Any], name: str) -> NDArray[Any]:
    dtype = np.dtype(name)
    if dtype.itemsize > 64 and dtype.itemsize * values.size > MAX_TEXT_ARRAY_BYTES:
        raise ValueError(f"their text is said to take {dtype.itemsize:,} bytes a value")
    if dtype.kind == "S":
        values = np.char.encode(values.astype(str), "latin-1")
    if dtype.kind in "US":
        # The layout may come from a sample with shorter text, which must not cut this text.
        values = values.astype(dtype.kind)
        dtype = np.promote_types(dtype, values.dtype)
    return values.astype(dtype, copy=False)


def width_of(described: Layout) -> int:
    """How many values a row of a dense output has."""
    if "parts" in described:
        return sum(map(width_of, described["parts"]))
    return int(np.prod(described["shape"]))


def dense_output(values: NDArray[Any], rows: int, described: Layout) -> Any:
    """The output whose `as_table` holds these values."""
    table = values.reshape(rows, width_of(described))
    if "parts" not in described:
        return as_type(table, described["dtype"]).reshape(rows, *described["shape"])
    cuts = np.cumsum([width_of(part) for part in described["parts"]])[:-1]
    parts = zip(np.hsplit(table, cuts), described["parts"], strict=True)
    return [dense_output(as_table(block).copy(), rows, part) for block, part in parts]


def sparse_output(
    values: NDArray[Any], keys: NDArray[Any], row_ends: NDArray[Any], described: Layout
) -> Any:
    kind = sp.csr_array if described["sparse"] == "array" else sp.csr_matrix
    shape = (len(row_ends), *described["shape"])
    X = kind((as_type(values, described["dtype"]), keys, np.append(0, row_ends)), shape)
    return kind(as_csr(X))


def ids_among(values: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[Any] | None:
    """Ids for all rows from those that are present: a row that cannot be decoded has none."""
    if not present.any():
        return None
    ids: NDArray[Any] = values if present.all() else spread(values, ~present)
    return ids
