"""What a native ColumnTransformer reads in place of a DataFrame, so that none is built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class LazyFrame:
    """A DataFrame's columns, by name. `build` makes the frame of so many rows, if it is needed."""

    def __init__(self, columns: dict[str, Any], rows: int, build: Callable[[int], Any]) -> None:
        self.columns, self.shape, self.build = columns, (rows, len(columns)), build


class Strings:
    """A column of objects, held as Arrow's strings and the object that a null stands for."""

    dtype = np.dtype(object)

    def __init__(self, cells: Any, null: Any) -> None:
        self.cells, self.null = cells, null

    def __len__(self) -> int:
        return len(self.cells)

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        objects = np.array(self.cells, object)
        objects[np.asarray(self.cells.is_null())] = self.null
        return objects
