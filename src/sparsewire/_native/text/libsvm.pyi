from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]

def parse(
    text: bytes | bytearray | memoryview, base: int, width: int, labelled: bool
) -> tuple[_Array, _Array, _Array, _Array, _Array, int, bool, tuple[str, int, int, int] | None]: ...
def join(
    labels: _Array,
    label_list: bytes,
    values: _Array,
    value_list: bytes,
    indices: _Array,
    indptr: _Array,
) -> bytes: ...
