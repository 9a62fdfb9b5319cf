"""Noticing that rows which have left the input have come back in other files.

Names and logs do not show that: a folder was compacted, or a day was deleted and loaded again. So
each group notes the first row of its files, by its id and its kept columns.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from sparsewire.errors import UsageError
from sparsewire.formats.arrow import pa, pc
from sparsewire.jobs.tables.groups import USE_MIRROR
from sparsewire.jobs.tables.parts import PartWriter, Piece
from sparsewire.jobs.tables.record import Group, Values
from sparsewire.results.predictions import ID
from sparsewire.results.table import view_answers


def describe_row(table: Any, row: int = 0) -> dict[str, str]:
    """A digest of its kept columns, by its id. It is empty for a row without an id."""
    answer = view_answers(table[row : row + 1])
    if answer.ids is None or (name := answer.ids.tolist()[0]) is None:
        return {}
    kept = None if answer.kept is None else answer.kept.to_pylist()
    return {str(name): hashlib.sha256(repr(kept).encode()).hexdigest()[:16]}


def refuse_repeats(
    kept: Iterable[Group], writer: PartWriter, partitions: Mapping[Piece, Values], output: str
) -> None:
    gone: dict[Values, dict[tuple[str, str], str]] = defaultdict(dict)
    for group in kept:
        if group.gone and group.parts:
            gone[group.partition] |= dict.fromkeys(group.first_rows.items(), group.gone[0])
    ids = {key: pa.array([name for name, _ in rows]) for key, rows in gone.items() if rows}
    for piece, table in writer.read_pieces([p for p in writer.pieces if partitions[p] in ids]):
        partition = partitions[piece]
        found = pc.is_in(table[ID].cast(pa.string()), ids[partition])
        for row in pc.indices_nonzero(found).to_pylist():
            for same in gone[partition].keys() & describe_row(table, row).items():
                raise UsageError(
                    f"{gone[partition][same]} has gone, and a new file has its rows again, so "
                    f'incremental="append" would answer them twice. Delete their old answers from '
                    f"{output}, and run again. {USE_MIRROR} If ids are meant to recur, tell the "
                    "rows apart with partition_by= or keep=, such as by their date."
                )
