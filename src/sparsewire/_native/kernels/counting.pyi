from typing import Any

from numpy.typing import DTypeLike, NDArray

from sparsewire._native.kernels.alphabet import Alphabet
from sparsewire._native.kernels.vocabulary import Vocabulary

UNITS: dict[str, int]
DTYPES: tuple[Any, ...]

class Counter:
    def __init__(
        self,
        alphabet: Alphabet | None,
        *,
        unit: str,
        ngram_range: tuple[int, int],
        width: int,
        shortest_token: int = 1,
        spoilable: bool = False,
        stop_words: Vocabulary | None = None,
        vocabulary: Vocabulary | None = None,
        signs: bool = False,
    ) -> None: ...
    def count(
        self, chunks: list[tuple[Any, NDArray[Any]]], dtype: DTypeLike
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None: ...
