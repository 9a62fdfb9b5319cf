"""One output as one Arrow array, and back.

Several values a row are one fixed-size list, since Arrow's cost is by the column and a model may
have 20,000 classes. Arrays are made from buffers, because `pa.array` imports pandas.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.replies.cells import unpack
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.results import layout
from sparsewire.results.cells import Cells, from_strings
from sparsewire.results.layout import Layout
from sparsewire.results.reasons import FEATURE, WEIGHT, Reasons


def to_array(output: Any) -> tuple[Any, Layout]:
    """The array, and the description that `from_array` needs."""
    if isinstance(output, Reasons):
        features, described = to_array(output.features)
        entries = pa.StructArray.from_arrays([features, numbers(output.weights)], [FEATURE, WEIGHT])
        return _lists(output.bounds, entries), {"features": described}
    if isinstance(output, list):
        arrays, parts = zip(*map(to_array, output), strict=True)
        names = list(map(str, range(len(parts))))
        return pa.StructArray.from_arrays(arrays, names), {"parts": parts}
    described = layout.describe_output(output)
    if sp.issparse(output):
        X = output.tocsr()
        layout.is_numeric(X)  # refuses complex numbers
        both = [_lists(X.indptr, numbers(flat)) for flat in (X.indices.astype(np.int64), X.data)]
        return pa.StructArray.from_arrays(both, ["keys", "values"]), described
    values = np.asarray(output)
    if layout.is_numeric(values):
        flat = numbers(values)
    else:
        try:
            flat = texts(values, _exact_texts)
        except (TypeError, DataError):  # mixed objects, or text that is not Unicode
            flat, described["json"] = texts(values, _json_texts), True
    if values.ndim == 1:
        return flat, described
    kind = pa.list_(flat.type, layout.width_of(described))
    return pa.Array.from_buffers(kind, len(values), [None], children=[flat]), described


def _exact_texts(values: NDArray[Any]) -> list[Any]:
    return values.tolist() if values.dtype == object else layout.as_objects(values)


def _json_texts(values: NDArray[Any]) -> list[str]:
    return list(map(json.dumps, layout.as_objects(values)))


def numbers(values: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> Any:
    """A flat Arrow array, which shares the values' memory where it can."""
    flat = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).ravel()
    data = _bits(flat) if flat.dtype == bool else pa.py_buffer(flat)
    valid = None if missing is None or not missing.any() else _bits(~missing)
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [valid, data])


def _bits(flags: NDArray[Any]) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def texts(values: NDArray[Any], spell: Callable[[NDArray[Any]], list[str]]) -> Any:
    """A flat Arrow array of the strings that `spell` gives for the values."""
    flat, codes = np.ascontiguousarray(values).ravel(), None
    if flat.dtype.kind in "US" and flat.nbytes:  # labels repeat, so each is converted only once
        raw = pa.Array.from_buffers(
            pa.binary(flat.itemsize), len(flat), [None, pa.py_buffer(flat.view(np.uint8))]
        ).dictionary_encode()
        flat = np.frombuffer(raw.dictionary.buffers()[1], flat.dtype, len(raw.dictionary))
        codes = raw.indices
    packed = from_strings(spell(flat))
    buffers = [None, pa.py_buffer(np.append(0, packed.stops)), pa.py_buffer(packed.text)]
    array = pa.Array.from_buffers(pa.large_string(), len(packed), buffers)
    return array if codes is None else array.take(codes)


def _lists(bounds: NDArray[Any], items: Any) -> Any:
    return pa.LargeListArray.from_arrays(numbers(bounds.astype(np.int64)), items)


def from_array(array: Any, described: Layout) -> Any:
    """The output in an array without nulls. Dense numbers may be a read-only view of it."""
    if "features" in described:
        features, weights = array.flatten().flatten()
        names = from_array(features, described["features"])
        return Reasons.of_lengths(names, as_numpy(weights).copy(), np.diff(as_numpy(array.offsets)))
    if "parts" in described:
        return list(map(from_array, array.flatten(), described["parts"]))
    if "sparse" in described:
        keys, values = array.flatten()
        bounds = as_numpy(keys.offsets)
        data = layout.as_type(as_numpy(values.flatten()).copy(), described)
        kind = sp.csr_array if described["sparse"] == "array" else sp.csr_matrix
        shape = (len(array), *described["shape"])
        index = np.int32 if max(*shape, len(data)) < 2**31 else np.int64
        places = as_numpy(keys.flatten()).astype(index), (bounds - bounds[0]).astype(index)
        return kind((data, *places), shape)
    flat = array.flatten() if described["shape"] else array
    if flat.type != pa.large_string():
        values = layout.as_type(as_numpy(flat), described)
    elif described["dtype"] == "|O":
        values = _objects(flat, described)
    else:  # labels repeat, so each is converted only once
        coded = flat.dictionary_encode()
        values = layout.as_type(_objects(coded.dictionary, described), described)
        values = values[as_numpy(coded.indices)]
    return values.reshape(len(array), *described["shape"])


def as_numpy(array: Any) -> NDArray[Any]:
    """The numbers or booleans in an array without nulls. Its own `to_numpy` imports pandas."""
    start, stop, data = array.offset, array.offset + len(array), array.buffers()[1] or b""
    if array.type == pa.bool_():
        bits = np.unpackbits(np.frombuffer(data, np.uint8), count=stop, bitorder="little")
        return bits[start:].view(bool)
    kind = "f" if pa.types.is_floating(array.type) else str(array.type)[0]
    return np.frombuffer(data, f"{kind}{array.type.bit_width // 8}", stop)[start:]


def _objects(array: Any, described: Layout) -> NDArray[Any]:
    if not len(array):
        return np.empty(0, object)
    _, offsets, text = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    items = unpack(Cells(np.frombuffer(text or b"", np.uint8), bounds[:-1], bounds[1:]))
    return np.fromiter(map(json.loads, items) if "json" in described else items, object, len(items))
