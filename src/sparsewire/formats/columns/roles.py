"""One batch of a file's Arrow columns, sorted into their roles and cast to the plan's types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

import numpy as np

from sparsewire.batch.names import find_columns, has_column
from sparsewire.batch.rows import Array, Rows
from sparsewire.batch.table import KEPT_PREFIX, Table
from sparsewire.formats.arrow import is_text, pa
from sparsewire.formats.chunks import MOVE_REMEDY
from sparsewire.formats.columns.casting import cast_cells, describe_misfit, find_other_offsets
from sparsewire.formats.columns.schema import is_filled, is_uuid
from sparsewire.formats.columns.selection import select_present
from sparsewire.formats.read_plan import ReadPlan, TableSchema

Partition = Mapping[str, str | None]

_OTHER_OFFSET = (
    "column {!r} has another UTC offset than in the first rows. To read all its times in UTC, "
    + MOVE_REMEDY
)


def find_used(plan: ReadPlan, present: Sequence[str]) -> list[int]:
    """Which of a file's columns `build_table` needs."""
    found = (select_present(schema.names, present) for schema in plan.schema if schema is not None)
    return sorted({at for names in found for at in find_columns(names, present)})


def build_table(plan: ReadPlan, columns: Any, partition: Partition) -> Table:
    """A Table from a `pyarrow.Table` under the file's own names. Text is parsed where need be.

    For a matrix it has no features, and `attach_sides` puts the rest beside the numbers.
    """
    columns, errors = with_partition(columns, partition), dict[int, str]()
    schema: TableSchema = plan.schema

    def cast_role(wanted: Any, errors: dict[int, str], optional: bool = False) -> Any:
        arrays = []
        for field, column in zip(
            wanted, _pick_columns(columns, wanted.names, optional), strict=True
        ):
            if is_uuid(column.type) and is_text(field.type):
                column = _spell_uuids(column)
            array, bad = cast_cells(column, field.type, plan.reading.date_format)
            if wanted is schema.kept:
                bad += _find_rounded(column, array)
            if wanted is schema.features and is_filled(field.type, plan.reading.missing):
                array = array.fill_null(pa.scalar(plan.reading.missing).cast(field.type))
            arrays.append(array)
            for row in bad:
                errors.setdefault(row, describe_misfit(field.name, field.type))
            for row in find_other_offsets(column, array):
                errors[row] = _OTHER_OFFSET.format(field.name)
        return pa.Table.from_arrays(arrays, schema=wanted)

    def cast_to_array(wanted: Any, errors: dict[int, str], nan: bool = False) -> Array:
        column = cast_role(wanted, errors).column(0)
        values = _as_masked(column, nan)
        for row in np.flatnonzero(np.ma.getmask(values)).tolist():
            errors.setdefault(row, f"column {wanted.names[0]!r} is null. Fill it in.")
        return values

    features = columns.replace_schema_metadata().select([])
    if schema.features is not None:
        features = cast_role(
            schema.features, errors, plan.signature is not None and plan.signature.kind == "dicts"
        )
    ids = None if schema.id is None else cast_to_array(schema.id, errors)
    # A job only compares its answers with the labels, so a bad one costs no row there.
    label_errors = errors if plan.signature is None else {}
    labels = None if schema.label is None else cast_to_array(schema.label, label_errors, nan=True)
    kept = None if schema.kept is None else cast_role(schema.kept, errors, optional=True)
    if kept is not None:
        kept = kept.rename_columns([name.removeprefix(KEPT_PREFIX) for name in kept.column_names])
    return Table(features, ids, labels, kept, dict(sorted(errors.items())))


def _find_rounded(column: Any, cast: Any) -> list[int]:
    """The rows whose integer changed when it became a float, as another file's floats made it."""
    if not (pa.types.is_integer(column.type) and pa.types.is_floating(cast.type)):
        return []
    pairs = zip(column.to_pylist(), cast.to_pylist(), strict=True)
    return [row for row, (integer, number) in enumerate(pairs) if integer != number]


def add_errors(table: Table, errors: dict[int, str]) -> Table:
    """A row that has two keeps the new one."""
    return replace(table, errors=dict(sorted((table.errors | errors).items())))


def attach_sides(rows: Rows, table: Table) -> Rows:
    """The rows with the table's kept columns and errors, and its ids and labels if it has any."""
    return replace(
        rows,
        ids=rows.ids if table.ids is None else table.ids,
        labels=rows.labels if table.labels is None else table.labels,
        kept=table.kept,
        errors=dict(sorted((table.errors | rows.errors).items())),
    )


def with_partition(columns: Any, partition: Partition) -> Any:
    """The columns and the values in the file's path, as text. The file's own column wins."""
    for name, value in partition.items():
        if not has_column(name, columns.column_names):
            columns = columns.append_column(
                name, pa.repeat(pa.scalar(value, pa.string()), columns.num_rows)
            )
    return columns


def _pick_columns(columns: Any, names: Sequence[str], optional: bool) -> list[Any]:
    present = columns.column_names
    absent = list({*names} - {*select_present(names, present)}) if optional else []
    arrays = [*columns.columns, *[pa.nulls(columns.num_rows)] * len(absent)]
    return [arrays[at] for at in find_columns(names, [*present, *absent])]


def _spell_uuids(column: Any) -> Any:
    cells = column.cast(pa.binary(16)).to_pylist()
    return pa.array([cell and str(UUID(bytes=cell)) for cell in cells], pa.string())


def _as_masked(column: Any, nan: bool) -> Array:
    """With `nan`, a null float is NaN, as it was before pandas wrote it."""
    mask = None
    if column.null_count and not (nan and pa.types.is_floating(column.type)):
        mask = column.is_null().to_numpy()
        column = column.fill_null("" if is_text(column.type) else pa.scalar(0).cast(column.type))
    values: Array = np.array(column.to_numpy())
    return values if mask is None else np.ma.array(values, mask=mask)
