"""pyarrow's modules, tests of its types, and its columns as NumPy arrays.

Each module is imported at its first use. A request for a matrix needs none of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.errors import SparsewireError


class _OnUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that walk modules ask for __wrapped__ and the like
            raise AttributeError(name)
        setattr(self, name, found := getattr(_import(self._module), name))
        return found


def _import(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        if "NumPy" not in str(error):
            raise
        # pyarrow does not declare this, so pip installs the two side by side.
        raise SparsewireError(
            f"{error}. Text and tables need it. To keep this NumPy, run: pip install 'pyarrow<26'"
        ) from None


pa = _OnUse("pyarrow")
pc = _OnUse("pyarrow.compute")
pcsv = _OnUse("pyarrow.csv")
pj = _OnUse("pyarrow.json")
pq = _OnUse("pyarrow.parquet")
porc = _OnUse("pyarrow.orc")


def plain_type(kind: Any) -> Any:
    """The type of the values, whether or not they are stored as a category."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: Any) -> bool:
    return str(plain_type(kind)) in ("string", "large_string", "string_view")


def is_binary(kind: Any) -> bool:
    return str(plain_type(kind)) in ("binary", "large_binary", "binary_view")


def is_number(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(plain_type(kind)) for test in tests)


def has_no_nan(kind: Any) -> bool:
    """Whether a null gives such a column another dtype in pandas."""
    return bool(pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def as_matrix(columns: Sequence[Any], missing: float | None) -> NDArray[Any]:
    """Numeric Arrow arrays side by side, in their common dtype. Nulls become `missing`, or NaN."""
    return np.ascontiguousarray(np.array([as_numbers(column, missing) for column in columns]).T)


def as_numbers(column: Any, missing: float | None = None) -> NDArray[Any]:
    numbers: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    if column.null_count:
        nulls = column.is_null().to_numpy(zero_copy_only=False)
        numbers = numbers.astype(numbers.dtype if numbers.dtype.kind == "f" else np.float64)
        numbers[nulls] = np.nan if missing is None else missing
    return numbers


def as_objects(values: Sequence[Any]) -> NDArray[Any]:
    return np.array(values, dtype=object)


def without_views(schema: Any) -> Any:
    """The schema with plain text and bytes for Polars' views, which few of Arrow's kernels take."""

    def plain(field: Any) -> Any:
        kind = field.type
        if pa.types.is_dictionary(kind):
            values = plain(field.with_type(kind.value_type)).type
            kind = pa.dictionary(pa.int32(), values, kind.ordered)
        elif pa.types.is_struct(kind):
            kind = pa.struct(map(plain, kind))
        elif pa.types.is_map(kind):
            kind = pa.map_(plain(kind.key_field), plain(kind.item_field))
        elif pa.types.is_fixed_size_list(kind):
            kind = pa.list_(plain(kind.value_field), kind.list_size)
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
            kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(plain(kind.value_field))
        elif str(kind) in ("string_view", "binary_view"):
            kind = pa.large_string() if is_text(kind) else pa.large_binary()
        return field.with_type(kind)

    return pa.schema(map(plain, schema), schema.metadata)
