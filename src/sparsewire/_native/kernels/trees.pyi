from typing import Any

from numpy.typing import NDArray

NODE: Any
FLIPPED: int
NAN_JUMPS: int
LEAF: int
FLAG_BITS: int
DEEPEST: int
FEW_ROWS: int

def preorder(
    first: NDArray[Any], second: NDArray[Any], roots: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def exp(values: NDArray[Any]) -> NDArray[Any]: ...

class Trees:
    def __init__(self, layout: Any, plan: Any = None, vector_bytes: int = 64) -> None: ...
    def add(self, X: Any, start: Any, tiny: float) -> NDArray[Any] | None: ...
    def explain(
        self, table: Any, shares: Any, means: Any, column: int, trees: Any, rules: Any
    ) -> NDArray[Any]: ...
