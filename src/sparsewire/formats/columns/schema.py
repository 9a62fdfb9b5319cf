"""One schema for a whole input: the files' own types, else the model's, else the head's."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sparsewire.core.names import find_columns, folded, has_column, listed
from sparsewire.core.reading import Reading
from sparsewire.core.table import has_gaps, with_gaps
from sparsewire.core.takes import ColumnType, Takes
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_binary, is_number, is_text, pa, plain_type
from sparsewire.formats.columns.casting import cast_cells
from sparsewire.formats.columns.selection import (
    chosen_columns,
    id_and_label,
    select_present,
    with_model_columns,
)
from sparsewire.formats.read_plan import Head, ReadPlan, TableSchema

_ALIASES: dict[ColumnType, str] = {
    "text": "string",
    "category": "string",
    "bool": "bool",
    "integer": "int64",
    "float": "float64",
    "number": "float64",
    "timestamp": "timestamp[us]",
}


def arrow_type(told: ColumnType) -> Any:
    return pa.type_for_alias(_ALIASES[told])


def settle_schema(plan: ReadPlan, heads: Sequence[Head], *, typed: bool = True) -> ReadPlan:
    """The plan with its schema. Unless the files are `typed`, their types are only a guess."""
    reading, takes = plan.reading, plan.takes or Takes()

    def settle(names: Sequence[str], optional: bool = False) -> list[Any]:
        found = [_find_fields(plan, head, names, typed, optional) for head in heads]
        return [_unify(name, heads, fields) for name, *fields in zip(names, *found, strict=True)]

    features = ids = labels = kept = None
    if plan.is_table:
        names = choose_features(plan, heads[0])
        fields = settle(names, optional=takes.kind == "dicts")
        fields = [_as_feature(field, at, takes) for at, field in enumerate(fields)]
        fields = [_without_gaps(field, reading.missing) for field in fields]
        features = pa.schema(fields, _select_pandas_metadata(heads[0].schema, names))
    if reading.id_column is not None:
        ids = pa.schema(map(_as_id, settle([reading.id_column])))
    if reading.label_column is not None:
        labels = _as_labels(settle([reading.label_column])[0], strict=plan.takes is None)
    if reading.keep is not None:
        _find_fields(plan, heads[0], reading.keep, typed, False)  # a later file may lack them
        kept = pa.schema(map(_as_kept, settle(reading.keep, optional=True)))
    return replace(plan, schema=TableSchema(features, ids, labels, kept))


def plan_request(reading: Reading, takes: Takes, head: Head, *, typed: bool = True) -> ReadPlan:
    """How to read a body that names its columns. Its features are a Table's, even for a matrix."""
    names = head.schema.names
    reading = with_default_id(reading, takes, names)
    reading = with_model_columns(reading, takes, names)
    if takes.kind == "matrix":
        numbers: dict[str, ColumnType] = dict.fromkeys(reading.columns or names, "number")
        takes = replace(takes, kind="table", types=numbers | takes.types)
    return settle_schema(ReadPlan("", reading, takes=takes), [head], typed=typed)


def with_default_id(reading: Reading, takes: Takes, names: Sequence[str]) -> Reading:
    """Unless another is named, a request's column "id" is the id, if the model does not use it."""
    if reading.id_column is None and "id" in names and "id" not in (takes.columns or ()):
        return replace(reading, id_column="id")
    return reading


def choose_features(plan: ReadPlan, head: Head) -> list[str]:
    """The columns that the options name, or the model's, or all that have no other part."""
    takes = plan.takes or Takes()
    if (chosen := chosen_columns(plan.reading)) is not None:
        return list(chosen)
    names = head.schema.names
    sides = [name for name in id_and_label(plan.reading) if has_column(name, names)]
    taken = {*head.spare, *(names[find_columns([name], names)[0]] for name in sides)}
    rest = [name for name in names if name not in taken]
    if takes.kind == "text":
        return [_choose_text_column(head.schema, rest, plan.reading.keep or (), takes.any_cell)]
    rest += [name for name in plan.partitions if not has_column(name, [*names, *sides])]
    if takes.columns is not None:  # dicts, which need not have every key
        known = set(takes.columns)
        rest = [name for name in rest if name in known] or rest
    if not rest:
        raise DataError(f"no column is left for the model. The columns are {listed(names)}.")
    return rest


def _choose_text_column(
    schema: Any, names: Sequence[str], keep: Sequence[str], any_cell: bool
) -> str:
    kinds = dict(zip(schema.names, schema.types, strict=True))
    texts = [name for name in names if any_cell or is_text(kinds[name]) or is_binary(kinds[name])]
    for candidates in (names, texts, [name for name in texts if name not in keep]):
        if len(candidates) == 1:
            return candidates[0]
    raise DataError(
        "the model takes one column of text. Say which with text_column= (--text-column). "
        f"The columns are {listed(schema.names)}."
    )


class _FoundField(NamedTuple):
    field: Any
    typed: bool


def _find_fields(
    plan: ReadPlan, head: Head, names: Sequence[str], typed: bool, optional: bool
) -> list[_FoundField]:
    fields = [_FoundField(field, typed) for field in head.schema]
    fields += [
        _FoundField(pa.field(name, arrow_type(kind)), False)
        for name, kind in plan.partitions.items()
        if not has_column(name, head.schema.names)
    ]
    present = [found.field.name for found in fields]
    for name in {*names} - {*select_present(names, present)} if optional else ():
        present.append(name)
        fields.append(_FoundField(with_gaps(pa.field(name, pa.null())), typed))
    try:
        return [fields[at] for at in find_columns(names, present)]
    except DataError as error:
        raise error.within(head.uri or None) from None


def _unify(name: str, heads: Sequence[Head], found: Sequence[_FoundField]) -> _FoundField:
    kind, first = pa.null(), heads[0].uri
    for head, (field, _) in zip(heads, found, strict=True):
        first = head.uri if kind == pa.null() else first
        if (common := common_type(kind, field.type)) is None:
            raise DataError(_describe_clash(name, field.type, kind, first), head.uri)
        kind = common
    field = pa.field(name, kind, metadata=found[0].field.metadata)
    gaps = any(has_gaps(each.field) or each.field.type == pa.null() for each in found)
    return _FoundField(with_gaps(field) if gaps else field, all(each.typed for each in found))


def check_types(plan: ReadPlan, stored: Any) -> None:
    """Refuse a file whose types clash with the plan's, as Arrow would cast a date to a number."""
    kinds = {folded(field.name): field.type for field in stored}
    kinds |= dict(zip(stored.names, stored.types, strict=True))
    for field in (*(plan.schema.features or ()), *(plan.schema.kept or ())):
        kind = kinds.get(field.name, kinds.get(folded(field.name), field.type))
        if common_type(field.type, kind) is None:
            raise DataError(_describe_clash(field.name, kind, field.type, plan.first_uri))


def _describe_clash(name: str, kind: Any, settled: Any, first_uri: str) -> str:
    return (
        f"column {name!r} holds {kind}, but {settled} in {first_uri}. Write the files with one "
        "type, or read them apart."
    )


def common_type(one: Any, other: Any) -> Any:
    """The type that holds the values of both, or None if they mean different things."""
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    if pa.types.is_dictionary(one) and pa.types.is_dictionary(other):
        values = common_type(one.value_type, other.value_type)
        ordered = one.ordered and other.ordered
        return None if values is None else pa.dictionary(pa.int32(), values, ordered)
    one, other = plain_type(one), plain_type(other)
    if all(is_text(kind) or is_binary(kind) for kind in (one, other)):
        return pa.large_string() if is_text(one) or is_text(other) else pa.large_binary()
    try:
        schemas = [pa.schema([("", kind)]) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _as_feature(found: _FoundField, position: int, takes: Takes) -> Any:
    field, kind = found.field, found.field.type
    key = str(position) if takes.by_position else field.name
    told = "text" if takes.kind == "text" else takes.types.get(key)
    if takes.any_cell and (pa.types.is_nested(kind) or (found.typed and is_number(kind))):
        return field
    if told and (kind == pa.null() or not found.typed):
        kind = kind if _agrees(kind, told) else arrow_type(told)
    elif is_binary(kind) or (kind == pa.null() and not found.typed):
        kind = pa.string()  # Impala and old Spark store text without saying so
    if takes.kind == "text" and not is_text(kind):
        raise DataError(f"column {field.name!r} holds {kind}, not text.")
    return field.with_type(plain_type(kind) if takes.kind == "text" else kind)


def _agrees(kind: Any, told: ColumnType) -> bool:
    """Whether the type that a head shows is a more exact form of what the model tells."""
    if told == "timestamp":
        return bool(pa.types.is_timestamp(kind))
    return (told, str(kind)) in (("number", "bool"), ("integer", "uint64"))


def is_filled(kind: Any, missing: float | None) -> bool:
    """Whether the option `missing` takes the place of a null in a column of this type."""
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return numeric and missing is not None and not math.isnan(missing)


def _without_gaps(field: Any, missing: float | None) -> Any:
    if missing is None or not is_filled(field.type, missing):
        return field
    fits = not cast_cells(pa.array([missing]), field.type)[1]
    return pa.field(field.name, field.type if fits else pa.float64())


def is_uuid(kind: Any) -> bool:
    return bool(getattr(kind, "storage_type", kind) == pa.binary(16))


def _as_id(found: _FoundField) -> Any:
    name, kind = found.field.name, plain_type(found.field.type)
    decimal = pa.types.is_decimal(kind)
    if pa.types.is_integer(kind) or (decimal and kind.scale == 0 and kind.precision <= 18):
        return pa.field(name, pa.int64())
    if decimal or is_text(kind) or is_binary(kind) or is_uuid(kind) or kind == pa.null():
        return pa.field(name, pa.string())
    raise DataError(
        f"column {name!r} holds {kind}, not text or integers, as ids must be. "
        "Any column can be carried to the output with keep= (--keep)."
    )


def _as_labels(found: _FoundField, strict: bool) -> Any:
    name, kind = found.field.name, plain_type(found.field.type)
    if is_number(kind):
        return pa.schema([(name, pa.float64() if pa.types.is_decimal(kind) else kind)])
    if is_text(kind) or is_binary(kind):
        return pa.schema([(name, pa.string())])
    if strict:
        raise DataError(f"column {name!r} holds {kind}, not text or numbers.")
    return None


def _as_kept(found: _FoundField) -> Any:
    unknown = found.field.type == pa.null() and not found.typed
    return pa.field(found.field.name, pa.string() if unknown else found.field.type)


def read_pandas_metadata(schema: Any) -> dict[str, list[Any]]:
    """What pandas noted of its columns and its index. Anything else there counts for nothing."""
    try:
        noted = schema.pandas_metadata
        return {key: list(noted[key]) for key in ("columns", "index_columns")}
    except (ValueError, LookupError, TypeError, RecursionError):
        return {"columns": [], "index_columns": []}


def _select_pandas_metadata(schema: Any, names: Sequence[str]) -> dict[bytes, str] | None:
    """The notes that bring back dtypes such as Int64, for just these columns and with no index."""
    noted = {
        str(column.get("field_name")): column
        for column in read_pandas_metadata(schema)["columns"]
        if isinstance(column, dict)
    }
    columns = [noted[name] | {"name": name} for name in names if name in noted]
    notes = {"index_columns": [], "column_indexes": [], "columns": columns}
    return {b"pandas": json.dumps(notes)} if columns else None
