"""Parsed JSON rows as a Table. A row is an object keyed by column, or a string for the only one."""

from __future__ import annotations

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sparsewire.core.limits import MAX_ABSENT_FEATURES
from sparsewire.core.names import folded
from sparsewire.core.reading import Reading
from sparsewire.core.table import OBJECTS, Table, with_gaps
from sparsewire.core.takes import Takes
from sparsewire.errors import DataError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.casting import describe_misfit, infer_integer_type, infer_time_type
from sparsewire.formats.columns.roles import Partition, add_errors, build_table, find_used
from sparsewire.formats.columns.schema import arrow_type
from sparsewire.formats.columns.selection import chosen_columns, id_and_label, name_text_column
from sparsewire.formats.json.tensors import parse_json
from sparsewire.formats.read_plan import Head, ReadPlan

_NOT_A_ROW = 'this is not a row. Write an object such as {"column": value}, or a string of text.'
# The Python types that JSON gives for each type that a model tells, and for each of Arrow's.
_TOLD = {"text": str, "category": str, "timestamp": str, "bool": bool}
_FITTING: dict[str, tuple[type, ...]] = {"string": (str,), "bool": (bool,)}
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


def survey_objects(items: Sequence[Any], uri: str, reading: Reading, takes: Takes) -> Head:
    """The keys of these rows. JSON has types, so the model's only decide between mixed ones."""
    only = name_text_column(reading, takes)
    values: defaultdict[str, list[Any]] = defaultdict(list)
    for item in items:
        for key, value in _as_object(item, only).items():
            values[key].append(value)
    if not values:  # there is no row to lack a column
        named = chosen_columns(reading) or takes.columns or [only]
        values.update(
            {name: [] for name in [*named, *id_and_label(reading), *(reading.keep or ())]}
        )
    told = {folded(name): kind for name, kind in takes.types.items()}
    fields = []
    for key, cells in values.items():
        found = [cell for cell in cells if cell is not None and cell == cell]  # nor NaN
        is_text = takes.kind == "text" and key == only
        field = pa.field(
            key.encode(errors="replace").decode(),
            _infer_type(found, "text" if is_text else told.get(folded(key))),
        )
        fields.append(with_gaps(field) if len(found) < len(items) else field)
    if _takes_whole_objects(reading, takes):
        fields = [
            *(field for field in fields if field.name != OBJECTS),
            pa.field(OBJECTS, "string"),
        ]
    return Head(uri, pa.schema(fields))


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
        return pa.string()


def _takes_whole_objects(reading: Reading, takes: Takes) -> bool:
    return takes.kind == "dicts" and chosen_columns(reading) in (None, (OBJECTS,))


def choose_objects(reading: Reading, takes: Takes) -> Reading:
    """The options with which to settle a schema, for a model that may take dicts."""
    return replace(reading, columns=(OBJECTS,)) if _takes_whole_objects(reading, takes) else reading


def with_stored_types(plan: ReadPlan, head: Head) -> ReadPlan:
    """The plan with the keys to read, and the type in which JSON holds each."""
    fields = [head.schema.field(at) for at in find_used(plan, head.schema.names)]
    stored = [(f.name, pa.string() if pa.types.is_timestamp(f.type) else f.type) for f in fields]
    return replace(plan, schema=plan.schema._replace(stored=pa.schema(stored)))


def build_objects(items: Sequence[Any], plan: ReadPlan, partition: Partition) -> Table:
    stored, takes = plan.schema.stored, plan.takes or Takes()
    only = name_text_column(plan.reading, takes)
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
    keys, needed = set().union(*objects), _find_needed_keys(plan)
    spelled = {folded(key): key for key in sorted(keys - set(stored.names))}
    columns = {"": pa.nulls(len(items))}  # Arrow counts rows only in columns
    for field in stored:
        key = field.name if field.name in keys else spelled.get(folded(field.name), field.name)
        if field.name == OBJECTS:
            values = _dump_objects(objects, plan, partition)
        else:
            values = [each.get(key) for each in objects]
        columns[field.name], bad = _as_array(values, field.type)
        if bad and folded(field.name) in needed:
            errors = dict.fromkeys(bad, describe_misfit(field.name, field.type)) | errors
    return add_errors(build_table(plan, pa.table(columns), partition), errors)


def _find_needed_keys(plan: ReadPlan) -> set[str]:
    """Those, folded, whose bad value spoils its row. A job can do without its labels."""
    schema = plan.schema
    roles = schema.features, schema.id, schema.kept, None if plan.takes else schema.label
    return {folded(field.name) for role in roles for field in role or ()}


def _dump_objects(objects: list[dict[str, Any]], plan: ReadPlan, partition: Partition) -> list[Any]:
    """Each without its id and label, which a hasher would take for features."""
    known = plan.takes.columns if plan.takes else None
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


def _as_array(values: list[Any], kind: Any) -> tuple[Any, list[int]]:
    """The values in that type, and the rows whose value has another, which are null."""
    fitting = _FITTING.get(str(kind), _NESTED)

    def convert(values: list[Any]) -> Any:
        if not set(map(type, values)) <= {*fitting, type(None)}:
            raise TypeError
        if pa.types.is_integer(kind) and any(
            type(value) is float and value % 1 for value in values
        ):
            raise ValueError  # Arrow would drop the fraction
        return pa.array(values, kind)

    if float in fitting:
        values = list(map(_unquote, values))
    if kind == pa.float64():  # Arrow refuses an integer that it would have to round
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
