from typing import Any

from numpy.typing import NDArray

def sorted_rows(
    data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], width: int
) -> tuple[NDArray[Any], NDArray[Any]] | None: ...
