from typing import Any

from numpy.typing import ArrayLike, NDArray

class Index:
    def __init__(self, matrix: Any, norms: ArrayLike | None = None) -> None: ...
    def nearest(
        self, rows: Any, k: int, own_norms: ArrayLike, single: bool
    ) -> tuple[NDArray[Any], NDArray[Any]]: ...
    def sums(
        self, rows: Any, weights: NDArray[Any], targets: NDArray[Any], outputs: int
    ) -> NDArray[Any]: ...
