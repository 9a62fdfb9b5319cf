from typing import Any

from numpy.typing import NDArray

def best_columns(scores: NDArray[Any], k: int) -> NDArray[Any] | None: ...
