"""The columns of a table that gets more rows: those that it has, or else those of the answers."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

from sparsewire.batch.names import listed
from sparsewire.data.lakehouse.snapshot import Partition, spell_value
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.casting import cast_cells
from sparsewire.formats.columns.lakehouse import lakehouse_type
from sparsewire.formats.columns.schema import arrow_type
from sparsewire.jobs.tables.increment import Increment
from sparsewire.jobs.tables.parts import PartWriter
from sparsewire.jobs.tables.record import BACKFILL
from sparsewire.jobs.tables.target import Target
from sparsewire.results.writers import LAKEHOUSES


class Columns(NamedTuple):
    table: Any = None  # the schema of a Delta or Iceberg table
    cast: Any = None  # the schema of the new parts, if the workers did not write them in it
    recorded: str | None = None  # as in Record


def choose_columns(
    increment: Increment, target: Target, writer: PartWriter, output: str
) -> Columns:
    record, is_lakehouse = increment.record, increment.format in LAKEHOUSES
    has_rows = any(group.parts for group in record.groups)
    if increment.format == "csv" and has_rows and writer.pieces and writer.sample is None:
        raise DataError(
            "no new row has an answer, so the new parts would lack columns. Correct the rows, or "
            "run again when there are more.",
            output,
        )
    if not is_lakehouse and increment.format != "parquet":
        return Columns()
    stored, made = target.schema, writer.find_schema()
    if record.schema and has_rows:
        stored = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(record.schema)))
    if made is None:
        if is_lakehouse and stored is None:
            raise DataError("the input is empty, so it does not tell the table's columns.", output)
        return Columns(stored if is_lakehouse else None, None, record.schema)
    own = made
    for name, alias in increment.partition_types.items() if is_lakehouse else ():
        field = pa.field(name, arrow_type(alias))
        if name not in own.names:
            own = own.append(field)
        elif alias == "text":  # a folder's name
            own = own.set(own.names.index(name), field)
    if stored is not None and increment.base is None and not increment.overwrite:
        # The user has made it, so its columns stay.
        stored = pa.schema([*stored, *(field for field in own if field.name not in stored.names)])
    elif stored is None or not (has_rows or _find_types(stored) == _find_types(own)):
        stored = own
    if unknown := [name for name in own.names if name not in stored.names]:
        raise DataError(f"it has no column {listed(unknown)} for the answers. {BACKFILL}", output)
    in_parts = pa.schema(f for f in stored if f.name in made.names or f.name not in own.names)
    is_same = _find_types(in_parts) == _find_types(made) and all(f.nullable for f in in_parts)
    cast = None if is_same else in_parts
    if is_lakehouse:
        return Columns(stored, cast)
    return Columns(None, cast, base64.b64encode(stored.serialize()).decode())


def _find_types(schema: Any) -> dict[str, Any]:
    return {field.name: lakehouse_type(field.type, exact=True) for field in schema}


def spell_partition(partition: Mapping[str, str | None], schema: Any, output: str) -> Partition:
    """The values as a table with this schema has them. A folder has no schema, and takes any."""
    spelled = dict(partition)
    for name, text in partition.items() if schema is not None else ():
        kind = schema.field(name).type
        if text is not None and lakehouse_type(kind) != pa.string():
            spelled[name] = spell_value(cast_cells(pa.array([text]), kind)[0][0].as_py())
            if (spelled[name] or "").lower() != text.lower():
                raise DataError(
                    f"its partition column {name!r} holds {kind}, unlike the input's {text!r}. "
                    + BACKFILL,
                    output,
                )
    return spelled
