from typing import Any

from numpy.typing import NDArray

NORMS: tuple[str | None, ...]

def weigh(
    data: NDArray[Any],
    indices: NDArray[Any],
    indptr: NDArray[Any],
    idf: NDArray[Any] | None,
    norm: str | None,
    as_product: bool,
) -> None: ...
