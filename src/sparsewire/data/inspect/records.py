"""Describing RecordIO and TFRecord files whose records are not the rows of a matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.data.inspect.values import FIRST_ROWS, FIRST_VALUES, show_value
from sparsewire.errors import DataError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.records import framing
from sparsewire.formats.records.messages import PARSE_ERRORS
from sparsewire.formats.table import Format
from sparsewire.storage import FileInfo


def survey_records(
    files: Sequence[FileInfo], format: Format, problems: list[DataError]
) -> dict[str, Any]:
    """Count the records and check their framing, and tally their features if they have any."""
    assert format.describe, "only framed formats have messages"
    count, messages = 0, set()
    tally: dict[str, dict[str, Any]] = {}
    first: list[Any] = []
    for payload in _iter_payloads(files, format.split_type, problems):
        try:
            message, features = format.describe(payload)
        except PARSE_ERRORS:
            message, features = "unknown", {}
        if not features and payload:
            message = "unknown"
        messages.add(message)
        for name, (kind, values) in features.items():
            _tally_feature(tally, name, kind, len(values))
        if count < FIRST_ROWS:
            shown = {name: _show_feature(*features[name]) for name in sorted(features)}
            first.append(shown or show_value(payload))
        count += 1
    return {
        "kind": "records",
        "records": count,
        "message": " and ".join(sorted(messages)),
        "feature_names": sorted(tally),
        "features": dict(sorted(tally.items())),
        "first_records": first,
    }


def _show_feature(kind: str | None, values: Sequence[Any]) -> Any:
    return show_value(np.array(values[:FIRST_VALUES], np.float32) if kind == "float32" else values)


def _tally_feature(
    tally: dict[str, dict[str, Any]], name: str, kind: str | None, length: int
) -> None:
    entry = tally.setdefault(name, {"types": [], "records": 0, "min": length, "max": length})
    entry["records"] += 1
    entry["min"], entry["max"] = min(entry["min"], length), max(entry["max"], length)
    if kind is not None and kind not in entry["types"]:
        entry["types"].append(kind)


def _iter_payloads(
    files: Sequence[FileInfo], split_type: str, problems: list[DataError]
) -> Iterator[bytes]:
    for file in files:
        try:
            with storage.open_read(file.uri) as stream:
                yield from framing.iter_payloads(stream, split_type, CHUNK_BYTES)
        except DataError as error:
            problems.append(error.within(file.uri))
