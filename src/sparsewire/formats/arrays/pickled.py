"""A SciPy matrix or NumPy array from a pickle or joblib file, of Python 2 or 3 and any SciPy.

It reads SciPy's seven sparse formats (tested from 0.17) in every pickle protocol, and joblib's
files from 0.10, plain or with zlib, gzip, bz2, xz or lzma, but not lz4. Any other class or function
is refused by name, as are containers of matrices and arrays of objects.
"""

from __future__ import annotations

import bz2
import io
import lzma
import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sparsewire.core.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.arrays import inert_pickle
from sparsewire.formats.arrays.allowance import file_allowance, read_bounded
from sparsewire.formats.arrays.inert_pickle import Call, as_array, as_dtype, as_number, as_shape
from sparsewire.formats.arrays.npy import dense_rows
from sparsewire.formats.arrays.sparse_parts import ARRAYS, build_csr
from sparsewire.formats.chunks import Chunk, File, ReadPlan, load_chunks

# What taking apart a structure of the wrong form raises. None of it runs the pickle's code.
_MALFORMED = (
    pickle.UnpicklingError,
    struct.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)

# The compressors that joblib offers, besides those that storage undoes.
_JOBLIB_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
    b"]\0\0": lzma.open,
}


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    return load_chunks(load(_unpack(file), file.size), plan)


def _unpack(file: File) -> bytes:
    data = read_bounded(file.stream, file.size)
    if data.startswith((b"\x04\x22\x4d\x18", b"ZF0x")):
        raise DataError(
            "it is compressed with lz4, or by a joblib before 0.10. Dump it again with compress=3."
        )
    if data[:3] not in _JOBLIB_OPENERS:
        return data
    try:
        with _JOBLIB_OPENERS[data[:3]](io.BytesIO(data)) as stream:
            return read_bounded(stream, file.size)
    except (OSError, EOFError, lzma.LZMAError):
        raise DataError("its compressed data is damaged or cut.") from None


def load(data: bytes, stored_size: int | None = None) -> Rows:
    """The limits go by the file's size as stored, if that is another."""
    try:
        loaded, size = inert_pickle.load(data), len(data)
        del data  # or it would be a third copy of the matrix
        with np.errstate(over="raise"):
            return _rows(loaded, size, file_allowance(stored_size or size))
    except DataError:
        raise
    except _MALFORMED:
        raise DataError("this is not a pickled matrix, or it is damaged or cut.") from None


def _rows(loaded: Any, size: int, allowance: int) -> Rows:
    name = loaded.name if isinstance(loaded, Call) else type(loaded).__name__
    if name == "_reconstructor":  # protocols 0 and 1
        name = loaded.arguments[0].name
    if name in ("ndarray", "_reconstruct", "_frombuffer"):
        return dense_rows(_numbers(loaded))
    if not name.endswith(("_matrix", "_array")):
        raise DataError(f"the pickle holds a {name}, not a matrix. Save the matrix alone.")
    layout, state = name[:3], loaded.state
    if layout == "lil":
        layout, parts = "csr", _lil_parts(state, size)
    elif layout == "dok":
        layout, parts = "coo", _dok_parts(loaded)
    else:
        parts = {name: _numbers(state[name]) for name in state.keys() & ARRAYS}
        if coords := state.get("coords"):
            parts |= dict(zip(("row", "col"), map(_numbers, coords), strict=False))
    parts["shape"] = np.array(as_shape(state["_shape" if "_shape" in state else "shape"]))
    return Rows(build_csr(layout, parts, allowance))


def _numbers(value: Any) -> Any:
    array = as_array(value)
    if isinstance(array, list):
        raise DataError("the pickled array holds Python objects. Save it as numbers.")
    return array


def _lil_parts(state: dict[str, Any], size: int) -> dict[str, Any]:
    indices, values = as_array(state["rows"]), as_array(state["data"])
    lengths = list(map(len, indices))
    # A pickle can repeat one long list at two bytes a time, but SciPy never shares them.
    if lengths != list(map(len, values)) or sum(lengths) > size:
        raise ValueError("rows and values do not match")
    return {
        "data": np.array([as_number(x) for row in values for x in row], as_dtype(state["dtype"])),
        "indices": np.array([as_number(index) for row in indices for index in row]),
        "indptr": np.cumsum([0, *lengths]),
    }


def _dok_parts(call: Call) -> dict[str, Any]:
    entries = call.state.get("_dict") or call.items
    if not entries and call.name == "_reconstructor":
        entries = call.arguments[2] or {}
    return {
        "data": np.array(list(map(as_number, entries.values())), as_dtype(call.state["dtype"])),
        "row": np.array([as_number(row) for row, _ in entries]),
        "col": np.array([as_number(column) for _, column in entries]),
    }
