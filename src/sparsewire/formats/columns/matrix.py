"""Arrow columns as a matrix: numbers side by side, or cells that hold vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.batch import counting_bad_rows, good_positions, insert_bad_rows
from sparsewire.batch.casting import refuse_rounding
from sparsewire.batch.csr import as_csr, csr_from_dense
from sparsewire.batch.names import has_column, listed
from sparsewire.batch.reading import Reading, check_width
from sparsewire.batch.rows import Rows, take_arrow
from sparsewire.batch.table import Table
from sparsewire.errors import DataError
from sparsewire.formats.arrow import as_matrix, as_numbers, as_objects, is_number, pa, plain_type
from sparsewire.formats.columns import vectors
from sparsewire.formats.columns.casting import cast_cells
from sparsewire.formats.columns.roles import Partition, add_errors, attach_sides, with_partition
from sparsewire.formats.columns.selection import NUMBERS_REMEDY, find_places
from sparsewire.formats.read_plan import Head, ReadPlan

_FLAGS = (["True"], ["False"], ["true"], ["false"])  # a partition's value


def find_matrix(plan: ReadPlan, head: Head) -> list[str]:
    """The file's names for the columns that make the matrix. Their types are checked."""
    reading, fields = plan.reading, list(head.schema)
    spare = [at for at, field in enumerate(fields) if field.name in head.spare]
    for name in plan.partitions:
        if not has_column(name, head.schema.names):
            spare.append(len(fields))
            fields.append(pa.field(name, pa.float64()))
    chosen = [fields[at] for at in find_places(plan, [f.name for f in fields], spare).matrix]
    if reading.text_column is not None:
        raise DataError(
            "the model takes numbers, not text. For text_column= (--text-column), give a pipeline "
            "that starts with its vectorizer."
        )
    if reading.features_column is not None:
        _refuse_other_than_vectors(chosen)
    else:
        _refuse_other_than_numbers(chosen)
        check_width(len(chosen), reading.n_features)
    return [field.name for field in chosen]


def _refuse_other_than_vectors(fields: Sequence[Any]) -> None:
    for field in fields:
        if not (vectors.is_vector(field.type) or field.type == pa.null()):
            raise DataError(
                f"column {field.name!r} holds {field.type}, not Spark vectors or lists of numbers."
            )


def _refuse_other_than_numbers(fields: Sequence[Any]) -> None:
    unfit = [field for field in fields if not (is_number(field.type) or field.type == pa.null())]
    if vector := next((field.name for field in unfit if vectors.is_vector(field.type)), None):
        raise DataError(
            f"column {vector!r} holds vectors. If they are the rows, give "
            f"features_column={vector!r} (--features-column)."
        )
    if unfit:
        raise DataError(
            "a matrix holds only numeric columns, and these are not: "
            f"{listed(field.name for field in unfit)}. {NUMBERS_REMEDY}"
        )


def table_as_rows(table: Table, reading: Reading) -> Rows:
    """For a model that takes a matrix."""
    _refuse_other_than_numbers(table.features.schema)
    names = table.features.column_names
    rows = _build_rows(table.features, table, lambda cells: _join_numbers(cells, names, reading))
    return replace(rows, feature_names=as_objects(names))


def build_rows(
    columns: Any, names: Sequence[str], table: Table, reading: Reading, partition: Partition
) -> Rows:
    """The matrix of the columns that `find_matrix` named, with what `table` has of each row."""
    columns = with_partition(columns, partition)
    places = {name: at for at, name in enumerate(columns.column_names)}
    chosen = columns.select([places[name] for name in names])
    if reading.features_column is None:
        return _build_rows(chosen, table, lambda cells: _join_numbers(cells, names, reading))
    width = reading.n_features if len(names) == 1 else None
    errors: dict[int, str] = {}
    for name, column in zip(names, chosen.columns, strict=True):
        errors = vectors.find_errors(name, column, width) | errors
    table = add_errors(table, errors)
    return _build_rows(chosen, table, lambda cells: _join_vectors(cells, reading))


def _build_rows(columns: Any, table: Table, join: Callable[[Sequence[Any]], Any]) -> Rows:
    """The table's bad rows are left blank, so that their nulls change no other row's dtype."""
    if not table.errors:
        return attach_sides(Rows(join(columns.columns)), table)
    good = good_positions(table)
    with counting_bad_rows(table.errors):
        X = join(take_arrow(columns, good).columns) if len(good) else sp.csr_array((0, 0))
    return attach_sides(insert_bad_rows(Rows(X), table.errors), table)


def _join_numbers(columns: Sequence[Any], names: Sequence[str], reading: Reading) -> Any:
    def as_plain(column: Any, name: str) -> Any:
        kind = plain_type(column.type)
        if not is_number(kind) and column[:1].to_pylist() in _FLAGS:
            kind = pa.bool_()
        if not is_number(kind) or pa.types.is_decimal(kind):  # a partition's text, or only nulls
            kind = pa.float64()
        column, bad = cast_cells(column, kind)
        if bad:
            raise DataError(f"column {name!r} is not a number.", record=bad[0])
        return column

    columns = list(map(as_plain, columns, names))
    X = as_matrix(columns, reading.missing)
    for name, column in zip(names, columns, strict=True):
        if X.dtype.kind == "f" and str(column.type) in ("int64", "uint64"):
            refuse_rounding(name, as_numbers(column.drop_null()), X.dtype)
    return X


def _join_vectors(columns: Sequence[Any], reading: Reading) -> Any:
    """Several make one row, end to end, as Spark's VectorAssembler would join them."""
    if len(columns) == 1:
        return vectors.as_matrix(columns[0], reading)
    parts = [vectors.as_matrix(column, Reading(missing=reading.missing)) for column in columns]
    try:
        check_width(sum(part.shape[1] for part in parts), reading.n_features)
    except DataError as error:
        raise DataError(error.cause, record=0) from None
    if not any(map(sp.issparse, parts)):
        return np.hstack(parts)
    return as_csr(sp.hstack([X if sp.issparse(X) else csr_from_dense(X) for X in parts], "csr"))
