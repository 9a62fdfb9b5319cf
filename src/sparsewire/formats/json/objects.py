"""Parsed JSON rows as a Table. A row is an object keyed by column, or a string for the only one."""

from __future__ import annotations

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from sparsewire.batch.limits import MAX_ABSENT_FEATURES
from sparsewire.batch.names import folded, listed
from sparsewire.batch.reading import Reading
from sparsewire.batch.series import cells_to_arrow, note_of, noted_field
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import OBJECTS, Table, with_gaps
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.casting import describe_misfit, infer_integer_type, infer_time_type
from sparsewire.formats.columns.roles import Partition, add_errors, build_table, find_used
from sparsewire.formats.columns.schema import arrow_type
from sparsewire.formats.columns.selection import chosen_columns, id_and_label, name_text_column
from sparsewire.formats.json.tensors import parse_json
from sparsewire.formats.read_plan import Head, ReadPlan

_NOT_A_ROW = 'this is not a row. Write an object such as {"column": value}, or a string of text.'
# The Python type of a JSON value, by the column type that the model states, and by Arrow's.
_TOLD = {"text": str, "category": str, "timestamp": str, "bool": bool}
_FITTING: dict[str, tuple[type, ...]] = {"string": (str,), "large_string": (str,), "bool": (bool,)}
_FITTING |= dict.fromkeys(("int64", "uint64", "double"), (int, float))
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_NESTED = (list, dict)
_UNFIT = (ValueError, TypeError, OverflowError, NotImplementedError, RecursionError)


def parse_lines(data: bytes) -> list[Any]:
    """Each line's value, or the DataError that says why it has none. Blank lines are not rows."""
    items: list[Any] = []
    for line in io.BytesIO(data):
        if not line.isspace():
            try:
                items.append(parse_json(line))
            except DataError as error:
                items.append(DataError(error.cause))
    return items


def survey_objects(items: Sequence[Any], uri: str, reading: Reading, signature: Signature) -> Head:
    """The keys of these rows. JSON has types, so the model's only decide between mixed ones."""
    only = name_text_column(reading, signature)
    chosen = chosen_columns(reading) or signature.columns
    named = [*(chosen or [only]), *id_and_label(reading), *(reading.keep or ())]
    values = _gather_values([_as_object(item, only) for item in items], named)
    if not values:  # there is no row to lack a column
        values = {name: [] for name in named}
    told = {folded(name): kind for name, kind in signature.types.items()}
    sides = set(map(folded, id_and_label(reading)))
    takes_kept = signature.kind == "table" or signature.any_cell
    only_kept = set(map(folded, reading.keep or ())) - sides
    only_kept -= set(map(folded, chosen)) if chosen else only_kept if takes_kept else {only}
    fields = []
    for key, cells in values.items():
        found, name = [cell for cell in cells if not _is_null(cell)], folded(key)
        is_text = signature.kind == "text" and key == only
        kind = _infer_type(found, "text" if is_text else told.get(name))
        field = pa.field(key.encode(errors="replace").decode(), kind)
        if name in only_kept:  # as JSON text, unless one type holds every value unchanged
            field = field.with_type(pa.string()) if _as_array(found, kind, True)[1] else field
        elif pa.types.is_nested(kind) and name not in sides:
            field = noted_field(field.name, *cells_to_arrow([{}], key))
        fields.append(with_gaps(field) if len(found) < len(items) else field)
    if _takes_whole_objects(reading, signature):
        fields = [
            *(field for field in fields if field.name != OBJECTS),
            pa.field(OBJECTS, "string"),
        ]
    return Head(uri, pa.schema(fields))


def _gather_values(objects: list[dict[str, Any]], named: Collection[str]) -> dict[str, list[Any]]:
    """Each key's values. `age` and `Age` are one key, unless a row has both, or both are named."""
    values: defaultdict[str, list[Any]] = defaultdict(list)
    for each in objects:
        for key, value in each.items():
            values[key].append(value)
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for key in values:
        spellings[folded(key)].append(key)
    for keys in spellings.values():
        if len(keys) > 1 and sum(key in named for key in keys) < 2:
            alike = set(keys)
            if all(len(each.keys() & alike) < 2 for each in objects):
                first, *others = sorted(keys, key=lambda key: key not in named)
                values[first] += [value for key in others for value in values.pop(key)]
    return values


def _as_object(item: Any, only: str) -> dict[str, Any]:
    return item if isinstance(item, dict) else {only: item} if isinstance(item, str) else {}


def _is_null(value: Any) -> bool:
    return value is None or value != value  # Python writes NaN for what pandas lacks


def _unquote(value: Any) -> Any:
    """A number that was written as a string, as pandas reads it. "007" stays text."""
    return json.loads(value) if type(value) is str and _NUMBER.fullmatch(value) else value


def _infer_type(values: list[Any], told: Any) -> Any:
    if not values:
        return arrow_type(told or "text")
    if told in ("integer", "float", "number"):
        values = list(map(_unquote, values))
    counts = Counter(map(type, values))
    has_fractions = float in counts
    if int in counts:
        counts[float] += counts.pop(int)
    wanted = told and _TOLD.get(told, float)
    kind = wanted if wanted in counts else counts.most_common(1)[0][0]
    if kind is float:
        if has_fractions or told in ("float", "number"):
            return pa.float64()
        integers = [value for value in values if type(value) is int]
        return infer_integer_type(min(integers), max(integers)) or pa.int64()
    values = [value for value in values if type(value) is kind]
    if kind is str and told == "timestamp":
        return infer_time_type(values)
    try:
        return pa.infer_type(values if kind in _NESTED else values[:1])
    except _UNFIT:
        return pa.list_(pa.null()) if kind in _NESTED else pa.string()


def _takes_whole_objects(reading: Reading, signature: Signature) -> bool:
    return signature.kind == "dicts" and chosen_columns(reading) in (None, (OBJECTS,))


def choose_objects(reading: Reading, signature: Signature) -> Reading:
    """The options with which to infer a schema, for a model that may take dicts."""
    return (
        replace(reading, columns=(OBJECTS,))
        if _takes_whole_objects(reading, signature)
        else reading
    )


def with_stored_types(plan: ReadPlan, head: Head) -> ReadPlan:
    """The plan with the keys to read, and the type in which JSON holds each."""
    used = {folded(head.schema.field(at).name) for at in find_used(plan, head.schema.names)}
    stored = [
        field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
        for field in head.schema
        if folded(field.name) in used  # so that a key of its own is not taken for another spelling
    ]
    return replace(plan, schema=plan.schema._replace(stored=pa.schema(stored)))


def build_objects(items: Sequence[Any], plan: ReadPlan, partition: Partition) -> Table:
    stored, signature = plan.schema.stored, plan.signature or Signature()
    only = name_text_column(plan.reading, signature)
    objects = [_as_object(item, only) for item in items]
    if len(stored) * len(items) > MAX_ABSENT_FEATURES + 100 * sum(map(len, objects)):
        raise DataError("the rows have too few keys in common to make a table of.")
    has_features = plan.schema.features is not None
    row_types = dict if OBJECTS in stored.names else dict | str
    errors = {
        row: item.cause if isinstance(item, DataError) else _NOT_A_ROW
        for row, item in enumerate(items)
        if has_features and not isinstance(item, row_types)
    }
    needed, features = _find_needed_keys(plan), _fold_names(plan.schema.features)
    only_kept = _fold_names(plan.schema.kept) - features
    unread: defaultdict[str, list[str]] = defaultdict(list)
    for key in sorted(set().union(*objects) - set(stored.names)):
        unread[folded(key)].append(key)
    columns = {"": pa.nulls(len(items))}  # Arrow counts rows only in columns
    for field in stored:
        name, key = folded(field.name), field.name
        values = [each.get(key) for each in objects]
        for other in unread.pop(name, ()):  # spellings of the key
            values = [
                each.get(other) if value is None and key not in each else value
                for each, value in zip(objects, values, strict=True)
            ]
        if key == OBJECTS:
            values = _dump_objects(objects, plan, partition)
        elif note_of(field):  # an Arrow type would pad its dicts, and change its numbers
            texts = cells_to_arrow([{}, *values], key)[0].to_pylist()[1:]
            values = [None if _is_null(v) else text for v, text in zip(values, texts, strict=True)]
        elif name in only_kept and field.type == pa.string():
            values = [v if type(v) is str or _is_null(v) else _dump_value(v) for v in values]
        columns[key], bad = _as_array(values, field.type, exact=name in only_kept)
        if bad and name in needed:
            errors = dict.fromkeys(bad, describe_misfit(key, field.type)) | errors
    if unread and takes_every_key(plan):
        errors = _find_new_keys(objects, set().union(*unread.values())) | errors
    return add_errors(build_table(plan, pa.table(columns), partition), errors)


def takes_every_key(plan: ReadPlan) -> bool:
    """Whether the features are whatever keys there are, so that one left unread would be lost."""
    features = plan.schema.features
    if features is None or chosen_columns(plan.reading) or OBJECTS in features.names:
        return False
    return plan.signature is None or plan.signature.kind != "text"


def _find_new_keys(objects: list[dict[str, Any]], new: set[str]) -> dict[int, str]:
    found = ([key for key in each if key in new and not _is_null(each[key])] for each in objects)
    return {
        row: f"it has the key {listed(keys)}, which the first rows lack. Choose the keys to read "
        "with columns= (--columns)."
        for row, keys in enumerate(found)
        if keys
    }


def _fold_names(schema: Any) -> set[str]:
    return {folded(field.name) for field in schema or ()}


def _dump_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _find_needed_keys(plan: ReadPlan) -> set[str]:
    """The folded keys in which a bad value makes a bad row. A job can do without its labels."""
    schema = plan.schema
    roles = schema.features, schema.id, schema.kept, None if plan.signature else schema.label
    return set().union(*map(_fold_names, roles))


def _dump_objects(objects: list[dict[str, Any]], plan: ReadPlan, partition: Partition) -> list[Any]:
    """Each without its id and label, which a hasher would take for features."""
    known = plan.signature.columns if plan.signature else None
    sides = {folded(name) for name in id_and_label(plan.reading) if name not in (known or ())}
    dropped = {key for key in set().union(*objects) if folded(key) in sides}
    added = {
        name: int(value) if plan.partitions[name] == "integer" else value
        for name, value in partition.items()
        if value is not None and name in (known or ())
    }
    return [
        json.dumps(added | {key: value for key, value in each.items() if key not in dropped})
        for each in objects
    ]


def _as_array(values: list[Any], kind: Any, exact: bool) -> tuple[Any, list[int]]:
    """The values in that type, and the rows whose value has another, which are null.

    Unless `exact`, numbers are read as pandas reads them: out of their quotes, and rounded.
    """
    fitting = _FITTING.get(str(kind), _NESTED)

    def convert(values: list[Any]) -> Any:
        if not set(map(type, values)) <= {*fitting, type(None)}:
            raise TypeError
        if pa.types.is_integer(kind) and any(
            type(value) is float and value % 1 for value in values
        ):
            raise ValueError  # Arrow would drop the fraction
        array = pa.array(values, kind)
        if fitting is _NESTED and array.to_pylist() != values:
            raise ValueError  # Arrow has padded a dict, or dropped a key or a fraction
        return array

    if float in fitting and not exact:
        values = list(map(_unquote, values))
    if kind == pa.float64() and not exact:  # Arrow refuses an integer that it would have to round
        values = [float(v) if type(v) is int and abs(v) < 2**1000 else v for v in values]
    try:
        return convert(values), []
    except _UNFIT:
        pass
    sound, bad = [], []
    for row, value in enumerate(values):
        sound.append(None if _is_null(value) else value)
        try:
            convert(sound[-1:])
        except _UNFIT:
            sound[-1] = None
            bad.append(row)
    return convert(sound), bad
