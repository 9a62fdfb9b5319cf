"""One schema for a whole input: the files' own types, else the model's, else the head's."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sparsewire.batch.names import find_columns, folded, has_column, listed
from sparsewire.batch.reading import Reading
from sparsewire.batch.series import note_of
from sparsewire.batch.signature import ColumnType, Signature
from sparsewire.batch.table import has_gaps, with_gaps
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

INT96 = b"sparsewire.int96"  # in the metadata of a field that Parquet stores as INT96
FEATURE_TYPE = b"sparsewire.feature_type"  # there too: the type in which a model gets the column

_ALIASES: dict[str, str] = {
    "text": "string",
    "category": "string",
    "bool": "bool",
    "integer": "int64",
    "float": "float64",
    "number": "float64",
    "timestamp": "timestamp[us]",
}


def arrow_type(told: str) -> Any:
    """That of a ColumnType, or of one of Arrow's own aliases."""
    return pa.type_for_alias(_ALIASES.get(told, told))


def infer_schema(plan: ReadPlan, heads: Sequence[Head], *, typed: bool = True) -> ReadPlan:
    """The plan with its schema. Unless the files are `typed`, their types are only a guess."""
    reading, signature = plan.reading, plan.signature or Signature()

    def infer(names: Sequence[str], optional: bool = False) -> list[Any]:
        found = [_find_fields(plan, head, names, typed, optional) for head in heads]
        return [_unify(name, heads, fields) for name, *fields in zip(names, *found, strict=True)]

    features = ids = labels = kept = None
    if plan.is_table:
        names = choose_features(plan, heads[0])
        fields = infer(names, optional=signature.kind == "dicts")
        fields = [_as_feature(field, at, signature) for at, field in enumerate(fields)]
        fields = [_without_gaps(field, reading.missing) for field in fields]
        features = pa.schema(fields, _select_pandas_metadata(heads, fields))
    if reading.id_column is not None:
        for head in heads:  # so that the file at fault is named
            _as_id(_find_fields(plan, head, [reading.id_column], typed, False)[0], head.uri)
        ids = pa.schema(map(_as_id, infer([reading.id_column])))
    if reading.label_column is not None:
        labels = _as_labels(infer([reading.label_column])[0], strict=plan.signature is None)
    if reading.keep is not None:
        _find_fields(plan, heads[0], reading.keep, typed, False)  # a later file may lack them
        kept = pa.schema(map(_as_kept, infer(reading.keep, optional=True)))
    return replace(plan, schema=TableSchema(features, ids, labels, kept))


def plan_request(
    reading: Reading, signature: Signature, head: Head, *, typed: bool = True
) -> ReadPlan:
    """How to read a body that names its columns. Its features are a Table's, even for a matrix."""
    names = head.schema.names
    reading = with_default_id(reading, signature, names)
    reading = with_model_columns(reading, signature, names)
    signature = as_table_signature(signature, reading.columns or names)
    return infer_schema(ReadPlan("", reading, signature=signature), [head], typed=typed)


def as_table_signature(signature: Signature, names: Sequence[str]) -> Signature:
    """A model of a matrix takes a table whose columns are all numbers."""
    if signature.kind != "matrix":
        return signature
    numbers: dict[str, ColumnType] = dict.fromkeys(names, "number")
    return replace(signature, kind="table", types=numbers | signature.types)


def with_default_id(reading: Reading, signature: Signature, names: Sequence[str]) -> Reading:
    """Unless another is named, a request's column "id" is the id, if the model does not use it."""
    if reading.id_column is None and "id" in names and "id" not in (signature.columns or ()):
        return replace(reading, id_column="id")
    return reading


def choose_features(plan: ReadPlan, head: Head) -> list[str]:
    """The columns that the options name, or the model's, or all that have no other role."""
    signature = plan.signature or Signature()
    if (chosen := chosen_columns(plan.reading)) is not None:
        return list(chosen)
    names = head.schema.names
    sides = [name for name in id_and_label(plan.reading) if has_column(name, names)]
    taken = {*head.spare, *(names[find_columns([name], names)[0]] for name in sides)}
    rest = [name for name in names if name not in taken]
    if signature.kind == "text":
        return [_choose_text_column(head.schema, rest, plan.reading.keep or (), signature.any_cell)]
    rest += [name for name in plan.partitions if not has_column(name, [*names, *sides])]
    order = {name: at for at, name in enumerate(plan.column_order)}
    rest.sort(key=lambda name: order.get(name, len(order)))
    if signature.columns is not None:  # dicts, which need not have every key
        known = set(signature.columns)
        rest = [name for name in rest if name in known] or rest
    if not rest:
        raise DataError(f"no column is left for the model. The columns are {listed(names)}.")
    return rest


def _choose_text_column(
    schema: Any, names: Sequence[str], keep: Sequence[str], any_cell: bool
) -> str:
    plain = {f.name for f in schema if (is_text(f.type) or is_binary(f.type)) and not _is_packed(f)}
    texts = [name for name in names if any_cell or name in plain]
    for candidates in (names, texts, [name for name in texts if name not in keep]):
        if len(candidates) == 1:
            return candidates[0]
    raise DataError(
        "the model takes one column of text. Say which with text_column= (--text-column). "
        f"The columns are {listed(schema.names)}."
    )


def _is_packed(field: Any) -> bool:
    """Whether its strings are the JSON of other values, such as lists and dicts."""
    return bool(note_of(field).get("packed"))


class _FoundField(NamedTuple):
    field: Any
    typed: bool


def _find_fields(
    plan: ReadPlan, head: Head, names: Sequence[str], typed: bool, optional: bool
) -> list[_FoundField]:
    fields = [_FoundField(field, typed) for field in head.schema]
    fields += [
        _FoundField(pa.field(name, arrow_type(kind)), bool(plan.column_order))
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
        common = common_type(field.type, kind)
        rounds = pa.types.is_floating(field.type) and common != field.type
        if (common is None or rounds) and FEATURE_TYPE not in (field.metadata or {}):
            raise DataError(_describe_clash(field.name, kind, field.type, plan.first_uri))


def _describe_clash(name: str, kind: Any, inferred: Any, first_uri: str) -> str:
    return (
        f"column {name!r} holds {kind}, but {inferred} in {first_uri}. Write the files with one "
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


def _as_feature(found: _FoundField, position: int, signature: Signature) -> Any:
    field, kind = found.field, found.field.type
    if INT96 in (field.metadata or {}) and kind == pa.timestamp("us"):
        kind = pa.timestamp("ns")  # as pandas reads it, for a step that makes numbers of times
    if alias := (field.metadata or {}).get(FEATURE_TYPE):
        kind = pa.type_for_alias(alias.decode())
    key = str(position) if signature.by_position else field.name
    told = "text" if signature.kind == "text" else signature.types.get(key)
    if signature.any_cell and (pa.types.is_nested(kind) or (found.typed and is_number(kind))):
        return field.with_type(kind) if alias else field
    if signature.kind == "text" and _is_packed(field) and not signature.any_cell:
        raise DataError(f"column {field.name!r} holds lists or objects, not text.")
    if told and (kind == pa.null() or not found.typed):
        kind = kind if _agrees(kind, told) else arrow_type(told)
    elif is_binary(kind) or (kind == pa.null() and not found.typed):
        kind = pa.string()  # Impala and old Spark store text without saying so
    if signature.kind == "text" and not is_text(kind):
        raise DataError(f"column {field.name!r} holds {kind}, not text.")
    return field.with_type(plain_type(kind) if signature.kind == "text" else kind)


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


def _as_id(found: _FoundField, uri: str = "") -> Any:
    name, kind = found.field.name, plain_type(found.field.type)
    decimal = pa.types.is_decimal(kind)
    if pa.types.is_integer(kind) or (decimal and kind.scale == 0 and kind.precision <= 18):
        return pa.field(name, pa.int64())
    if decimal or is_text(kind) or is_binary(kind) or is_uuid(kind) or kind == pa.null():
        return pa.field(name, pa.string())
    raise DataError(
        f"column {name!r} holds {kind}, not text or integers, as ids must be. "
        "Any column can be carried to the output with keep= (--keep).",
        uri or None,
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
    """pandas' metadata on the columns and the index. Malformed metadata is ignored."""
    try:
        noted = schema.pandas_metadata
        return {key: list(noted[key]) for key in ("columns", "index_columns")}
    except (ValueError, LookupError, TypeError, RecursionError):
        return {"columns": [], "index_columns": []}


def _select_pandas_metadata(
    heads: Sequence[Head], fields: Sequence[Any]
) -> dict[bytes, str] | None:
    """The notes that bring back dtypes such as Int64, for just these columns and with no index.

    A column's note comes from a file that has its common type: a narrower dtype would round it.
    """
    kinds = {field.name: field.type for field in fields}
    noted: dict[str, Any] = {}
    for head in reversed(heads):
        narrower = {
            f.name for f in head.schema if is_number(f.type) and f.type != kinds.get(f.name)
        }
        for column in read_pandas_metadata(head.schema)["columns"]:
            if isinstance(column, dict) and (name := str(column.get("field_name"))) not in narrower:
                noted[name] = column
    columns = [noted[name] | {"name": name} for name in kinds if name in noted]
    notes = {"index_columns": [], "column_indexes": [], "columns": columns}
    return {b"pandas": json.dumps(notes)} if columns else None
