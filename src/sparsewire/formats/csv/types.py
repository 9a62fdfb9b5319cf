"""The type that pandas would give a column of CSV cells, and which of its cells are gaps."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from sparsewire.core.table import with_gaps
from sparsewire.core.takes import MISSING_WORDS
from sparsewire.formats.arrow import pa
from sparsewire.formats.csv.syntax import BOOLEANS, CODE, bare, number

# What pandas.read_csv takes for a gap, and Hive's \N. In text, "?" is a value.
TEXT_GAPS = MISSING_WORDS - {"?"}

_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_ZONE = re.compile(r"[T ][\d:.]++(?:Z|([-+]\d\d):?(\d\d)?)$")


def infer_field(name: str, cells: Collection[str], decimal: str, *, codes: bool) -> Any:
    """With `codes`, digits such as 007 or +4930 are text, where pandas would make numbers."""
    spelled = set(map(bare, cells))
    values = spelled - TEXT_GAPS
    flags = {value.lower() in BOOLEANS for value in values}
    if not values:
        kind = pa.null()
    elif flags == {True}:
        kind = pa.bool_()
    elif True in flags or (codes and any(CODE.fullmatch(one) or one[0] == "+" for one in values)):
        kind = pa.string()
    elif all(map(_INTEGER.fullmatch, values)):
        kind = pa.int64()
    elif all(number(value, decimal) is not None for value in values):
        kind = pa.float64()
    else:
        kind = pa.string()
    field = pa.field(name, kind)
    return with_gaps(field) if values != spelled else field


def infer_timestamps(field: Any, cells: Collection[str]) -> Any:
    """For a column in which the model saw dates. Cells of several zones are read in UTC."""
    found = (_ZONE.search(bare(cell)[:40]) for cell in cells)
    zones = {f"{zone[1] or '+00'}:{zone[2] or '00'}" for zone in found if zone}
    zone = None if not zones else "UTC" if len(zones) > 1 or "+00:00" in zones else zones.pop()
    return field.with_type(pa.timestamp("us", zone))
