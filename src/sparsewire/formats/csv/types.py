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

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_ZONE = re.compile(r"[T ][\d:.]++(?:Z|([-+]\d\d):?(\d\d)?)$")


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
    # As floats, long integers that differ would become one.
    integers = list(map(int, values))
    least, most = min(integers), max(integers)
    if least >= -(2**63) and most < 2**63:
        return pa.int64()
    return pa.uint64() if least >= 0 and most < 2**64 else pa.string()


def infer_timestamps(field: Any, cells: Collection[str]) -> Any:
    """For a column in which the model saw dates. Cells of several zones are read in UTC."""
    found = (_ZONE.search(bare(cell)[:40]) for cell in cells)
    zones = {f"{zone[1] or '+00'}:{zone[2] or '00'}" for zone in found if zone}
    zone = None if not zones else "UTC" if len(zones) > 1 or "+00:00" in zones else zones.pop()
    return field.with_type(pa.timestamp("us", zone))
