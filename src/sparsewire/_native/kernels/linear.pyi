from typing import Any

from numpy.typing import NDArray

FLOATS: tuple[Any, ...]

class Weights:
    def __init__(self, *blocks: NDArray[Any]) -> None: ...
    @property
    def portable(self) -> bool: ...
    def product(
        self, data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any]
    ) -> NDArray[Any]: ...
