from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_BINS: int

def exact_sum(values: NDArray[Any]) -> Fraction: ...
def count_bins(
    keys: NDArray[np.int64], weights: ArrayLike | None = None
) -> tuple[int, NDArray[np.int64], NDArray[np.int64]]: ...
