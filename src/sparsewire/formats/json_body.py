"""application/json: a list of rows, that list under "instances", or a single row."""

from __future__ import annotations

import sparsewire.formats.json
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.formats.records.framing import Buffer


def decode(body: Buffer, reading: Reading) -> Rows:
    items = sparsewire.formats.json.parse(bytes(body)) if len(body) else []
    if isinstance(items, dict):
        items = items.get("instances", items)
    if not isinstance(items, list) or (items and not isinstance(items[0], list | dict)):
        items = [items]
    return sparsewire.formats.json.assemble(((item, None) for item in items), reading.n_features)
