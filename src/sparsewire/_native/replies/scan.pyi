import numpy as np
from numpy.typing import NDArray

from sparsewire.results.cells import Cells

def read_varints(cells: Cells) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
def find_fields(cells: Cells, number: int) -> NDArray[np.int64]: ...
