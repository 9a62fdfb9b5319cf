from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

TOKEN_END: bytes

def pack(
    documents: Iterator[Any], functions: tuple[Callable[[Any], Any], ...], tokens: bool
) -> tuple[NDArray[Any], NDArray[Any], list[Any]]: ...
