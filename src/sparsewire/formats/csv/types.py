"""The type that pandas would give a column of CSV cells, and which of its cells are gaps."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from sparsewire.core.table import with_gaps
from sparsewire.core.takes import MISSING_WORDS
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.casting import infer_integer_type
from sparsewire.formats.csv.syntax import BOOLEANS, CODE, bare, number

# What pandas.read_csv takes for a gap, and Hive's \N. In text, "?" is a value.
TEXT_GAPS = MISSING_WORDS - {"?"}

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")


def infer_field(name: str, cells: Collection[str], *, codes: bool) -> Any:
    """With `codes`, digits such as 007 or +4930 are text, where pandas would make numbers."""
    spelled = set(map(bare, cells))
    values = spelled - TEXT_GAPS
    field = pa.field(name, _infer_type(values, codes))
    return with_gaps(field) if len(values) < len(spelled) else field


def _infer_type(values: set[str], codes: bool) -> Any:
    if not values:
        return pa.null()
    if all(value.lower() in BOOLEANS for value in values):
        return pa.bool_()
    if any(number(value, ".") is None or value.lower() in BOOLEANS for value in values):
        return pa.string()
    if codes and any(CODE.fullmatch(value) or value[0] == "+" for value in values):
        return pa.string()
    if not all(map(_INTEGER.fullmatch, values)):
        return pa.float64()
    integers = list(map(int, values))
    return infer_integer_type(min(integers), max(integers)) or pa.string()
