from typing import Any

from numpy.typing import NDArray

def parse(
    text: bytes,
    delimiter: int,
    columns: int,
    matrix_columns: list[int] | NDArray[Any],
    text_columns: list[int],
    rows: int,
) -> tuple[NDArray[Any], bytes] | None: ...
