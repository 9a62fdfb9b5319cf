"""application/jsonlines: a row on each line. Blank lines are not rows."""

from __future__ import annotations

import io
from collections.abc import Iterator

import sparsewire.formats.json
from sparsewire.core.reading import Reading
from sparsewire.core.rows import Rows
from sparsewire.formats.records.framing import Buffer


def decode(body: Buffer, reading: Reading) -> Rows:
    return sparsewire.formats.json.assemble(_lines(body), reading.n_features)


def _lines(body: Buffer) -> Iterator[tuple[bytes, int]]:
    offset = 0
    for line in io.BytesIO(body):
        if not line.isspace():
            yield line, offset
        offset += len(line)
