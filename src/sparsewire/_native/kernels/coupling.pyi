from typing import Any

from numpy.typing import NDArray

def couple(logits: NDArray[Any], classes: int) -> NDArray[Any]: ...
