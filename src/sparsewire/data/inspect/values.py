"""The few values that a report shows, shortened."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

FIRST_ROWS = 5
FIRST_VALUES = 8
FIRST_BYTES = 60


def show_value(value: Any) -> Any:
    """The start of a value, as strict JSON can hold it."""
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # 0.1, not 0.10000000149
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        more = "..." if len(value) > FIRST_BYTES else ""
        return value[:FIRST_BYTES].decode("utf-8", "backslashreplace") + more
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float):
        return value
    return [show_value(item) for item in value[:FIRST_VALUES]]
