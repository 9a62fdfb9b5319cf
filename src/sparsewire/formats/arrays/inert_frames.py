"""The columns of a pickled DataFrame or Series, taken from the inert records of pandas' calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparsewire.batch.rows import Array
from sparsewire.errors import DataError
from sparsewire.formats.arrays.inert_pickle import Call, as_array, as_bytes, as_number

FRAME_REMEDY = "Save the DataFrame with to_parquet, which holds any column."


class Frame(NamedTuple):
    """Columns are unpacked on demand, so that one of an unknown kind matters only if it is used."""

    names: list[Any]
    columns: list[Callable[[], Array]]
    named_index: Mapping[str, Callable[[], Array]]


def read_frame(frame: Call, most: int) -> Frame:
    """`most` bounds any length that the pickle only states."""
    (names_axis, index), blocks = _open_manager(frame)
    names = _unpack_index(names_axis, most).tolist()
    placed: dict[int, Callable[[], Array]] = {}
    for values, places in blocks:
        is_slice = isinstance(places, Call) and places.name == "slice"
        positions = range(len(names))[slice(*places.arguments)] if is_slice else as_array(places)
        unpack = cache(partial(_unpack_values, values, most))
        for row, position in enumerate(positions):
            if position in placed:
                raise ValueError("two blocks hold one column")
            placed[position] = partial(_block_row, unpack, row, len(positions))
    name = index.arguments[1].get("name")
    named = {name: partial(_unpack_index, index, most)} if isinstance(name, str) else {}
    return Frame(names, [placed[position] for position in range(len(names))], named)


def read_series(series: Call, most: int) -> Array:
    _, ((values, _),) = _open_manager(series)
    return _unpack_values(values, most)


def _open_manager(owner: Call) -> tuple[Any, list[tuple[Any, Any]]]:
    """The axes, and each block's values and the positions of its columns."""
    manager = owner.state.get("_mgr") or owner.state["_data"]
    if manager.state is None:  # a DataFrame of pandas 1.3 or later
        blocks, axes = manager.arguments[:2]
        return axes, [block.arguments[:2] for block in blocks]
    state = manager.state[3]["0.14.1"]
    return state["axes"], [(block["values"], block["mgr_locs"]) for block in state["blocks"]]


def _block_row(unpack: Callable[[], Array], row: int, rows: int) -> Array:
    column: Array = unpack().reshape(rows, -1)[row]
    return column


def _unpack_index(index: Call, most: int) -> Array:
    kind, state = index.arguments
    if kind.name == "RangeIndex":
        numbers = range(*(as_number(state[part]) for part in ("start", "stop", "step")))
        if len(numbers) > most:
            raise ValueError("the index is longer than the data")
        return np.array(numbers, np.int64)
    if "data" not in state:
        raise DataError(f"the DataFrame has a {kind.name}. {FRAME_REMEDY}")
    return _unpack_values(state["data"], most)


def _unpack_values(array: Any, most: int) -> Array:
    """Numbers, or objects that are text or None."""
    if isinstance(array, np.ndarray) or array.name in ("_reconstruct", "_frombuffer"):
        found = as_array(array)
        return _as_objects(found) if isinstance(found, list) else found
    if array.name in ("IntegerArray", "FloatingArray", "BooleanArray"):
        data, mask = as_array(array.state["_data"]), as_array(array.state["_mask"])
        return np.where(mask, np.nan, data) if mask.any() else data
    if array.name == "ArrowStringArray":
        return _unpack_arrow_texts(array.state.get("_pa_array") or array.state["_data"])
    kind = array.arguments[0].name if array.name == "__pyx_unpickle_NDArrayBacked" else array.name
    if kind in ("StringArray", "Categorical") and isinstance(array.state, tuple):
        dtype, stored = array.state[0], _unpack_values(array.state[1], most)
        if kind == "StringArray":
            return stored
        categories = _unpack_index(dtype.state["categories"], most)
        none: Any = None if categories.dtype == object else np.nan
        return (np.append(categories, none) if (stored < 0).any() else categories)[stored]
    raise DataError(f"it is a pickled {kind}, which is not read. {FRAME_REMEDY}")


def _as_objects(items: list[Any]) -> Array:
    return np.array([item if isinstance(item, str | int | float) else None for item in items], "O")


def _unpack_arrow_texts(array: Call) -> Array:
    ((kind, length, _, start, buffers, *_),) = array.arguments
    valid, offsets, data = (part and bytes(as_bytes(part.arguments[0])) for part in buffers)
    width = {"string": "<i4", "large_string": "<i8"}[kind.arguments[0]]
    bounds = np.frombuffer(offsets, width)[start : start + length + 1]
    if len(bounds) != length + 1 or (np.diff(bounds) < 0).any():
        raise ValueError("the texts overlap")
    texts = _as_objects([(data or b"")[a:b].decode() for a, b in pairwise(bounds.tolist())])
    if valid:
        bits = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")
        texts[bits[start : start + length] == 0] = None
    return texts
