"""A file's cells in the type of an encoder's categories, where CSV and JSON have no such type.

Left as text or floats, they would all be unseen categories, and most encoders pass over those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from sparsewire.batch.series import null_name
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_number, is_text


def comes_as_text(value: Any) -> bool:
    """Whether a category is parsed here. The readers do that for times without a zone."""
    is_naive = isinstance(value, datetime) and value.tzinfo is None
    return isinstance(value, tuple(_PARSERS)) and not is_naive


def parse_as_known(field: Any, column: Any, known: Sequence[Any] | None) -> list[Any] | None:
    """None if the column is to stay as it is."""
    if not known:
        return None
    example = known[0]  # they are sorted, so they have one type, and any null comes last
    kind = next((kind for kind in _PARSERS if isinstance(example, kind)), None)
    if kind is None or not (is_text(field.type) or is_number(field.type)):
        return None
    parse, wanted = _PARSERS[kind]
    if kind is not Decimal and is_number(field.type) and column.null_count < len(column):
        raise DataError(
            f"column {field.name!r} holds numbers, but the model was fitted on times there. Write "
            'them as text, as to_json(date_format="iso") does, or use Parquet.'
        )
    if not comes_as_text(example):
        return None
    cells = column.to_pylist()
    parsed = {None: known[-1] if null_name(known[-1]) else None}
    for row, cell in enumerate(cells):
        if cell not in parsed:
            try:
                parsed[cell] = parse(str(cell))
            except (ValueError, ArithmeticError):
                cause = f"column {field.name!r} is not {wanted}, as in training. Correct it."
                raise DataError(cause, record=row) from None
    return [parsed[cell] for cell in cells]


def _parse_zoned(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    if time.tzinfo is None:
        raise ValueError(text)
    return time


def _parse_duration(text: str) -> Any:
    import pandas as pd

    return pd.Timedelta(text)


# A datetime is a date too, so it comes first.
_PARSERS: dict[type, tuple[Callable[[str], Any], str]] = {
    datetime: (_parse_zoned, "a time with its zone, like 2024-05-31 13:00+02:00"),
    date: (lambda text: datetime.fromisoformat(text).date(), "a date like 2024-05-31"),
    timedelta: (_parse_duration, "a duration like P1DT2H"),
    Decimal: (Decimal, "a number like -1234.5"),
}
