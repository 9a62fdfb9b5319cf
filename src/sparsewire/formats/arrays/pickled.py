"""A matrix, an array or a numeric DataFrame from a pickle or joblib file, alone or as (X, y).

It reads SciPy's seven sparse formats (tested from 0.17, and Python 2) in every pickle protocol,
and joblib's files from 0.10, plain or with zlib, gzip, bz2, xz or lzma, but not lz4. Any other
class or function is refused by name, as are other containers of matrices and arrays of objects.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sparsewire.batch.casting import refuse_rounding
from sparsewire.batch.ids import as_ids, as_labels
from sparsewire.batch.names import folded, listed
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Array, Rows
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.arrays import inert_pickle
from sparsewire.formats.arrays.allowance import file_allowance, read_bounded
from sparsewire.formats.arrays.inert_frames import FRAME_REMEDY, Frame, read_frame, read_series
from sparsewire.formats.arrays.inert_pickle import Call, as_array, as_dtype, as_number, as_shape
from sparsewire.formats.arrays.npy import dense_rows
from sparsewire.formats.arrays.sparse_parts import ARRAYS, build_csr
from sparsewire.formats.arrow import as_objects
from sparsewire.formats.chunks import Chunk, load_chunks
from sparsewire.formats.columns.selection import find_places, id_and_label
from sparsewire.formats.read_plan import File, ReadPlan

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

# A DataFrame that comes first in a pickle is named within so many bytes.
_FRAME_MARK_BYTES = 256


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    """The columns of a DataFrame that make the matrix. Any other pickle is not loaded for this."""
    file = next(files)
    head = file.stream.read(_FRAME_MARK_BYTES)
    if b"pandas" not in head or b"DataFrame" not in head:
        return None
    with _explaining_damage():
        loaded, _ = _split_pair(inert_pickle.load(head + read_bounded(file.stream, file.size)))
        if _class_name(loaded) != "DataFrame":
            return None
        names = read_frame(loaded, file_allowance(file.size) // 8).names
    if not all(isinstance(name, str) for name in names):
        return None
    excluded = set(map(folded, id_and_label(plan.reading)))
    return [name for name in names if folded(name) not in excluded]


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    return load_chunks(load(_read_pickle(file), file.size, plan), plan)


def _read_pickle(file: File) -> bytes:
    data = read_bounded(file.stream, file.size)
    if data.startswith((b"\x04\x22\x4d\x18", b"ZF0x")):
        raise DataError(
            "it is compressed with lz4, or by a joblib before 0.10. Dump it again with compress=3."
        )
    return data


def load(data: bytes, stored_size: int | None = None, plan: ReadPlan | None = None) -> Rows:
    """The memory limit follows `stored_size`, which is smaller if the file was compressed."""
    plan, size = plan or ReadPlan("", Reading()), len(data)
    allowance = file_allowance(stored_size or size)
    with _explaining_damage(), np.errstate(over="raise"):
        X, y = _split_pair(inert_pickle.load(data))
        del data  # or it would be a third copy of the matrix
        if _class_name(X) == "DataFrame":
            rows = _frame_as_rows(read_frame(X, allowance // 8), plan, allowance)
        elif id_and_label(plan.reading):
            option = "label_column" if plan.reading.id_column is None else "id_column"
            raise UsageError(
                f"the pickle holds no DataFrame, so {option} has no meaning. Leave it out."
            )
        else:
            rows = _build_rows(X, size, allowance)
        if y is None or plan.signature is not None:  # a job can do without them
            return rows
        return replace(rows, labels=as_labels(_build_labels(y, size, allowance), len(rows)))


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except (DataError, UsageError):
        raise
    except _MALFORMED:
        raise DataError("this is not a pickled matrix, or it is damaged or cut.") from None


def _split_pair(loaded: Any) -> tuple[Any, Any]:
    is_pair = isinstance(loaded, tuple | list) and len(loaded) == 2
    return tuple(loaded) if is_pair and isinstance(loaded[0], Call | np.ndarray) else (loaded, None)


def _class_name(loaded: Any) -> str:
    name = loaded.name if isinstance(loaded, Call) else type(loaded).__name__
    return str(loaded.arguments[0].name) if name == "_reconstructor" else name  # protocols 0 and 1


def _build_labels(y: Any, size: int, allowance: int) -> Any:
    name = _class_name(y)
    if name == "Series":
        return read_series(y, allowance // 8)
    if name == "DataFrame":
        return _frame_as_rows(read_frame(y, allowance // 8), ReadPlan("", Reading()), allowance).X
    if name in ("ndarray", "_reconstruct", "_frombuffer"):
        return as_array(y)
    if name == "list" and all(isinstance(label, str | int | float) for label in y):
        return y
    return _build_rows(y, size, allowance).X


def _frame_as_rows(frame: Frame, plan: ReadPlan, allowance: int) -> Rows:
    names, columns = (
        [*map(str, frame.names), *frame.named_index],
        [*frame.columns, *frame.named_index.values()],
    )
    places = find_places(plan, names, range(len(frame.names), len(names)))

    def unpack(at: int) -> Array:
        try:
            return columns[at]()
        except DataError as error:
            raise DataError(f"column {names[at]!r}: {error.cause}") from None

    arrays = list(map(unpack, places.matrix))
    if texts := [
        names[at] for at, one in zip(places.matrix, arrays, strict=True) if one.dtype == "O"
    ]:
        raise DataError(
            f"only numbers are read from a pickle, and these columns are not: {listed(texts)}. "
            f"{FRAME_REMEDY} Or choose the others with columns= (--columns)."
        )
    # A pickle can name one long array again and again, at a few bytes a time.
    if sum(array.nbytes for array in arrays) > allowance:
        raise ValueError("the columns are larger than the file")
    X = np.column_stack(arrays)
    for at, array in zip(places.matrix, arrays, strict=True):
        if X.dtype.kind == "f" and array.dtype.kind in "iu" and array.dtype.itemsize == 8:
            refuse_rounding(names[at], array, X.dtype)
    if plan.reading.missing is not None and X.dtype.kind == "f":
        X[np.isnan(X)] = plan.reading.missing
    named = plan.feature_names is not None or all(isinstance(name, str) for name in frame.names)
    label = places.label if plan.signature is None else None
    return Rows(
        X,
        None if places.id is None else as_ids(unpack(places.id), len(X)),
        None if label is None else as_labels(unpack(label), len(X)),
        as_objects([names[at] for at in places.matrix]) if named else None,
    )


def _build_rows(loaded: Any, size: int, allowance: int) -> Rows:
    name = _class_name(loaded)
    if name in ("ndarray", "_reconstruct", "_frombuffer"):
        return dense_rows(_as_numbers(loaded))
    if not name.endswith(("_matrix", "_array")):
        raise DataError(f"the pickle holds a {name}, not a matrix. Save X alone, or (X, y).")
    layout, state = name[:3], loaded.state
    if layout == "lil":
        layout, parts = "csr", _lil_parts(state, size)
    elif layout == "dok":
        layout, parts = "coo", _dok_parts(loaded)
    else:
        parts = {name: _as_numbers(state[name]) for name in state.keys() & ARRAYS}
        if coords := state.get("coords"):
            parts |= dict(zip(("row", "col"), map(_as_numbers, coords), strict=False))
    parts["shape"] = np.array(as_shape(state["_shape" if "_shape" in state else "shape"]))
    return Rows(build_csr(layout, parts, allowance))


def _as_numbers(value: Any) -> Any:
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
