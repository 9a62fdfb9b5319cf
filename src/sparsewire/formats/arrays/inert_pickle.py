"""Unpickling that runs nothing: every class or function in the pickle becomes a record of its use.

Even NumPy's own `__setstate__` is unsafe on crafted input (an object dtype over raw bytes is a
pointer of the author's choosing), so no code that the pickle names is called, NumPy's included.
"""

from __future__ import annotations

import io
import math
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from sparsewire.errors import DataError
from sparsewire.formats.arrays.npy import Header, array_from_bytes

_ALLOWED = re.compile(
    r"numpy\.(dtype|ndarray|matrix)"
    r"|numpy\._?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)"
    r"|numpy\.matrixlib\.defmatrix\.matrix"
    r"|scipy\.sparse(\._?[a-z]{3})?\.(csr|csc|coo|bsr|dia|lil|dok)_(matrix|array)"
    r"|(sklearn\.externals\.)?joblib\.numpy_pickle\.NumpyArrayWrapper"
    r"|copy_?reg\._reconstructor|_codecs\.encode"
    r"|(builtins|__builtin__)\.(object|dict|bytes|bytearray|slice)"
    # Only a DataFrame's parts are taken apart. The others are here so that they can be named.
    r"|pandas(\.\w+)+|pyarrow\.lib\.\w+|datetime\.\w+"
)


class Call:
    """What the pickle would have done with a class or function. `name` is its last part."""

    name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any) -> Call:
        call = super().__new__(cls)
        call.arguments, call.state, call.items = arguments, None, {}
        return call


def _fill(target: Any, items: list[Any]) -> None:
    entries = target.items if isinstance(target, Call) else target
    for key, value in zip(items[::2], items[1::2], strict=True):
        # Hashing deeply nested tuples overflows the C stack, or takes exponential time.
        nested = isinstance(key, tuple) and (len(key) > 2 or tuple in map(type, key))
        if nested or not isinstance(entries, dict):
            raise pickle.UnpicklingError("not a key of a matrix")
        entries[key] = value


class _Unpickler(pickle._Unpickler):
    """The Python unpickler: the C one sizes its memo by any number that the pickle gives."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, encoding="latin-1")  # keeps the bytes of Python 2's strings
        self.stream = stream

    def find_class(self, module: str, name: str) -> Any:
        if not _ALLOWED.fullmatch(f"{module}.{name}"):
            raise DataError(
                f"the pickle refers to {f'{module}.{name}'[:200]!r}. Only arrays, SciPy matrices "
                "and DataFrames are unpickled, as anything else could run code. Save a matrix with "
                "scipy.sparse.save_npz, or a DataFrame with to_parquet."
            )
        return type(name, (Call,), {"name": name})

    def load_build(self) -> None:
        state, call = self.stack.pop(), self.stack[-1]
        if not isinstance(call, Call):
            raise pickle.UnpicklingError("state for something that has none")
        call.state = state
        if call.name == "NumpyArrayWrapper":
            self.stack[-1] = self._read_joblib_array(state)

    def load_bytearray8(self) -> None:
        (size,) = struct.unpack("<Q", self.read(8))
        self.stack.append(self.read(size))  # Python would allocate the claimed size first

    def load_setitem(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        _fill(self.stack[-1], [key, value])

    def load_setitems(self) -> None:
        items = self.pop_mark()
        _fill(self.stack[-1], items)

    def load_dict(self) -> None:
        items = self.pop_mark()
        self.stack.append({})
        _fill(self.stack[-1], items)

    del dispatch[pickle.ADDITEMS[0]], dispatch[pickle.FROZENSET[0]]
    dispatch[pickle.SETITEM[0]] = load_setitem
    dispatch[pickle.SETITEMS[0]] = load_setitems
    dispatch[pickle.DICT[0]] = load_dict
    dispatch[pickle.BUILD[0]] = load_build
    dispatch[pickle.BYTEARRAY8[0]] = load_bytearray8

    def _read_joblib_array(self, wrapper: dict[str, Any]) -> Any:
        """joblib writes an array's bytes into the stream, straight after its description."""
        dtype = as_dtype(wrapper["dtype"])
        if dtype.hasobject:
            return _Unpickler(self.stream).load()
        if wrapper.get("numpy_array_alignment_bytes") is not None:
            self.stream.read(self.stream.read(1)[0])
        shape = as_shape(wrapper["shape"])
        data = self.stream.read(math.prod(shape) * dtype.itemsize)
        return array_from_bytes(data, Header(shape, wrapper["order"] == "F", dtype))


def load(data: bytes) -> Any:
    """The pickle's object, made of plain values, Calls, and the arrays that joblib wrote."""
    stream = io.BytesIO(data)
    loaded = _Unpickler(stream).load()
    if stream.read(16).strip():
        raise DataError("bytes follow the pickle. Were several objects dumped to one file?")
    return loaded


def as_dtype(call: Any) -> np.dtype[Any]:
    code, order = call.arguments[0], call.state[1]
    if call.name != "dtype" or not re.fullmatch(r"[biufcO]\d\d?", code):
        raise DataError("the pickled array does not hold numbers. Give bools, integers or floats.")
    dtype: np.dtype[Any] = np.dtype(object if code[0] == "O" else code).newbyteorder(order)
    return dtype


def as_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(as_number(size) for size in shape[:3])
    if len(shape) > 3 or any(type(size) is not int or not 0 <= size < 2**63 for size in sizes):
        raise ValueError("not a shape")
    return sizes


def as_number(value: Any) -> Any:
    if isinstance(value, Call) and value.name == "scalar":
        dtype, data = value.arguments
        return array_from_bytes(as_bytes(data), Header((1,), False, as_dtype(dtype))).item()
    if not isinstance(value, int | float):
        raise TypeError("not a number")
    return value


def as_array(value: Any) -> Any:
    """A numeric array; or, for an array of objects, the list of them."""
    if isinstance(value, np.ndarray):
        return value
    if value.name == "_frombuffer":
        data, dtype, shape, order = value.arguments
        fortran_order = {"C": False, "F": True}[order]
    elif value.name == "_reconstruct":
        shape, dtype, fortran_order, data = value.state[-4:]
    else:
        raise TypeError("not an array")
    header = Header(as_shape(shape), bool(fortran_order), as_dtype(dtype))
    return list(data) if header.dtype.hasobject else array_from_bytes(as_bytes(data), header)


def as_bytes(value: Any) -> bytes | memoryview:
    if isinstance(value, Call) and value.name in ("encode", "bytes", "bytearray"):
        return as_bytes(value.arguments[0]) if value.arguments else b""
    if isinstance(value, str):
        return value.encode("latin-1")
    if not isinstance(value, bytes | memoryview):
        raise TypeError("not bytes")
    return value
