"""A Source as JSON, so that every worker reads as the client decided."""

from __future__ import annotations

import base64
from dataclasses import replace
from typing import Any

import msgspec

from sparsewire.batch.reading import Reading, checked_reading
from sparsewire.data.source.source import Source
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import ReadPlan, TableSchema
from sparsewire.formats.registry import format_named
from sparsewire.storage import FileInfo


def dump_source(source: Source) -> dict[str, Any]:
    """Plain values, without NaN. The document that holds them states their version."""
    plan, missing = source.plan, source.reading.missing
    return {
        "files": [list(file) for file in source.files],
        "format": source.format.name,
        "reading": vars(plan.reading) | {"missing": None if missing is None else repr(missing)},
        "plan": msgspec.to_builtins(replace(plan, reading=Reading(), schema=TableSchema()))
        | {"reading": {}},
        "schema": [
            None if schema is None else base64.b64encode(schema.serialize()).decode()
            for schema in plan.schema
        ],
        "partitions": source.partitions,
    }


def load_source(stored: dict[str, Any]) -> Source:
    try:
        missing = stored["reading"]["missing"]
        options = stored["reading"] | {"missing": None if missing is None else float(missing)}
        plan = replace(
            msgspec.convert(stored["plan"], ReadPlan),
            reading=checked_reading(**options),
            schema=TableSchema(*map(_load_schema, stored["schema"])),
        )
        files = msgspec.convert(stored["files"], list[FileInfo])
        partitions = msgspec.convert(stored["partitions"], dict[str, dict[str, str | None]])
        return Source(files, format_named(stored["format"]), plan, partitions)
    except (ValueError, LookupError, TypeError, OSError, msgspec.ValidationError) as error:
        raise DataError(
            f"the description of the input is damaged ({error}). Submit the job again."
        ) from None


def _load_schema(text: str | None) -> Any:
    if text is None:
        return None
    import pyarrow as pa

    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
