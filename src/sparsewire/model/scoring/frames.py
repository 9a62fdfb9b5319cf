"""A DataFrame of answers as named columns."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

from sparsewire.errors import ModelError
from sparsewire.formats.arrow import is_text, pa
from sparsewire.results.predictions import ERROR, ID, Column, Predictions


def has_own_names(output: Any, classes: Any = None) -> bool:
    """Whether it is a DataFrame that says more than an array with a column for each class."""
    if not hasattr(output, "iloc") or output.ndim != 2:
        return False
    names = list(output.columns)
    is_plain = names == list(range(len(names))) or names == getattr(classes, "tolist", list)()
    return not is_plain or len(set(output.dtypes)) > 1


def as_columns(frame: Any, earlier: Predictions | None = None) -> tuple[Column, ...]:
    """`earlier` answers give a column its type where nulls hide that."""
    names = list(map(str, frame.columns))
    if taken := [name for name, count in Counter([ID, ERROR, *names]).items() if count > 1]:
        raise ModelError(
            f"the model answers with a column named {taken[0]!r}, which is taken. Rename it."
        )
    known = {column.name: column.values.type for column in getattr(earlier, "further", ())}
    return tuple(
        Column(name, pa.chunked_array([_to_arrow(name, series, known.get(name))]))
        for name, (_, series) in zip(names, frame.items(), strict=True)
    )


def _to_arrow(name: str, series: Any, known: Any) -> Any:
    """In a type that other batches will have too."""
    try:
        array = pa.array(
            series.to_numpy() if hasattr(series, "sparse") else series, from_pandas=True
        )
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        raise ModelError(
            f"the cells in column {name!r} of the model's answers have no one type. Convert it "
            "in the model, as with astype(str)."
        ) from None
    if pa.types.is_null(array.type):
        return array.cast(known or pa.string())
    if pa.types.is_dictionary(array.type):
        values = pa.string() if is_text(array.type) else array.type.value_type
        return array.cast(pa.dictionary(pa.int32(), values, array.type.ordered))
    if array.null_count and known and pa.types.is_integer(known):  # NaN has made floats of them
        with suppress(pa.ArrowException):
            return array.cast(known)
    return array.cast(pa.string()) if is_text(array.type) else array
