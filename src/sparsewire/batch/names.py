"""Finding columns by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from sparsewire.batch.csr import as_csr, canonical
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError


def listed(names: Iterable[object], most: int = 10) -> str:
    shown = [repr(str(name)[:60]) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def has_column(name: str, present: Sequence[str]) -> bool:
    return name in present or folded(name) in map(folded, present)


def with_spaces(wanted: Sequence[str], present: Sequence[str]) -> list[str]:
    """The input's spelling of names in which a model wrote `_` for each space."""
    spelled = {name.replace(" ", "_"): name for name in present} | {name: name for name in present}
    return [spelled.get(name, name) for name in wanted]


def find_columns(wanted: Sequence[str], present: Sequence[str]) -> list[int]:
    """The position of each wanted name: as spelled, or else in any letter case and spacing."""
    exact, loose = defaultdict(list), defaultdict(list)
    for position, name in enumerate(present):
        exact[name].append(position)
    reserved = set(wanted)
    for position, name in enumerate(present):
        if name not in reserved:
            loose[folded(name)].append(position)
    found = {name: exact[name] or loose[folded(name)] for name in wanted}
    if absent := [name for name, positions in found.items() if not positions]:
        raise DataError(f"there is no column {listed(absent)}. The columns are {listed(present)}.")
    claimed: dict[int, str] = {}
    for name, positions in found.items():
        if len(positions) > 1:
            raise DataError(f"{len(positions)} columns are named {name!r}. Rename all but one.")
        if claimed.setdefault(positions[0], name) != name:
            raise DataError(
                f"column {present[positions[0]]!r} could be {claimed[positions[0]]!r} or "
                f"{name!r}. Spell the names as the data does."
            )
    return [found[name][0] for name in wanted]


def select_columns(rows: Rows, names: Sequence[str]) -> Rows:
    """The named columns, in that order. A name that the rows lack is a DataError."""
    if rows.feature_names is None:
        raise DataError("the columns have no names, so none can be chosen by name.")
    wanted, present = list(map(str, names)), rows.feature_names.tolist()
    if wanted == present:
        return rows
    X = rows.X[:, find_columns(wanted, present)]
    X = X if isinstance(X, np.ndarray) else canonical(as_csr(X))
    return replace(rows, X=X, feature_names=np.array(wanted, dtype=object))
