"""Finding a column's cells among an encoder's categories, as scikit-learn matches them."""

from __future__ import annotations

import math
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.model.inputs.lazy_frame import Strings
from sparsewire.model.kernels.strings import arrow_behind, chunks_of, vocabulary_of

UNKNOWN = -1


def strings_of(column: Any) -> Strings | None:
    """The column, if Arrow holds it and its cells are strings."""
    if isinstance(column, Strings):
        return column
    arrow = arrow_behind(column)
    if arrow is None or str(arrow.type) not in ("string", "large_string"):
        return None
    return Strings(arrow, getattr(getattr(column, "dtype", None), "na_value", None))


class Categories:
    """None and NaN are two categories. pandas' NA is neither of them."""

    def __init__(self, known: NDArray[Any]) -> None:
        self._numbers = known if known.dtype.kind in "biuf" else None
        values = known.tolist() if known.dtype.kind in "OU" else []
        self._places = {value: place for place, value in enumerate(values)}
        strings = {value: at for value, at in self._places.items() if isinstance(value, str)}
        self._strings = vocabulary_of(strings, list(strings.values()))
        others = (value for value in self._places if not isinstance(value, str))
        self._nan = next((self._places[value] for value in others if is_nan(value)), UNKNOWN)

    def find(self, column: Any) -> NDArray[Any] | None:
        """Each cell's place among the categories, or UNKNOWN. None if we cannot tell."""
        dtype = getattr(column, "dtype", None)
        if self._numbers is not None:
            return _find_numbers(self._numbers, column, arrow_behind(column))
        if not self._places or getattr(dtype, "kind", None) == "b":  # pandas' are cast to floats
            return None
        if (strings := strings_of(column)) is not None:
            return self._find_strings(strings.cells, strings.null)
        if arrow_behind(column) is not None:
            return None
        if str(dtype) == "category":
            return self._find_coded(column)
        cells = np.asarray(column)
        return self._find_objects(cells) if cells.dtype.kind in "OU" else None

    def _find_coded(self, column: Any) -> NDArray[Any] | None:
        """A null of a pandas categorical is NaN or NA, by the dtype of its categories."""
        codes, places = np.asarray(column.cat.codes), self.find(column.cat.categories)
        if places is None or codes.min() >= 0:
            return None if places is None else places[codes]
        null = self._find_objects(np.asarray(column.array[[codes.argmin()]], object))
        return None if null is None else np.append(places, null)[codes]

    def _find_strings(self, column: Any, null: Any) -> NDArray[Any] | None:
        if not (chunks := chunks_of(column)):
            return None
        found = [self._strings.find(*chunk) for chunk in chunks]
        places = np.concatenate(found) if len(found) > 1 else found[0]
        if column.null_count:
            place = self._nan if is_nan(null) else self._places.get(null, UNKNOWN)
            places[np.asarray(column.is_null())] = place
        return places

    def _find_objects(self, cells: NDArray[Any]) -> NDArray[Any] | None:
        try:
            found = map(self._places.get, cells.tolist(), repeat(UNKNOWN))
            places = np.fromiter(found, np.int32, len(cells))
        except TypeError:  # a cell has no hash
            return None
        if self._nan != UNKNOWN:
            missed = np.flatnonzero(places == UNKNOWN)
            places[missed[np.fromiter(map(is_nan, cells[missed]), bool)]] = self._nan
        return places


def _find_numbers(known: NDArray[Any], column: Any, arrow: Any) -> NDArray[Any] | None:
    cells = np.asarray(column)
    if arrow is not None or not isinstance(column.dtype, np.dtype):
        # scikit-learn makes floats of some such columns, which rounds large integers.
        kind = cells.dtype.kind
        if kind == "O" or (kind in "iu" and max(int(cells.max()), -int(cells.min())) > 2**53):
            return None
    if cells.dtype == object:  # beside columns of strings, in one array
        if not set(map(type, cells)) <= {type(known[0].item())}:
            return None
        cells = np.array(cells.tolist())
    comparable = cells.dtype == known.dtype or {cells.dtype.kind, known.dtype.kind} <= {*"bif"}
    if not comparable or np.isinf(cells).any():
        return None
    places = np.searchsorted(known, cells).clip(max=len(known) - 1)  # NaN sorts last
    nearest = known[places]
    return np.where((nearest == cells) | (np.isnan(nearest) & np.isnan(cells)), places, UNKNOWN)


def is_nan(value: Any) -> bool:
    return not isinstance(value, str | int) and isinstance(value, Real) and math.isnan(value)
