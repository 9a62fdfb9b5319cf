"""application/json: a list of rows, that list under "instances", or a single row."""

from __future__ import annotations

from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.formats import json_rows
from sparsewire.formats.records.framing import Buffer


def decode(body: Buffer, reading: Reading) -> Rows:
    items = json_rows.parse(bytes(body)) if len(body) else []
    if isinstance(items, dict):
        items = items.get("instances", items)
    if not isinstance(items, list) or (items and not isinstance(items[0], list | dict)):
        items = [items]
    return json_rows.assemble(((item, None) for item in items), reading.n_features)
