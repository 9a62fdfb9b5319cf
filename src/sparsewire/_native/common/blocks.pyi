from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

class BlockCache:
    def clear(self) -> None: ...
    def gather(
        self,
        fetch: Callable[[int], memoryview],
        blocks: NDArray[np.int64],
        starts: NDArray[np.int64],
        sizes: NDArray[np.int64],
        out: NDArray[np.uint8],
    ) -> int: ...
