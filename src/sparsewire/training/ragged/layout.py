"""How columns lie in a tf.Example, one for each outer row.

Each record has these features:

    NAME                      the values, flattened
    NAME/row_lengths_1, _2    the row lengths of each ragged dimension after the first
    NAME/float64              exact float64 values as little-endian bytes, which round to NAME
    sparsewire/ragged         {"version": 1, "columns": {"NAME": [dtype, ragged rank, inner shape]}}
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from sparsewire.batch.limits import MAX_RAGGED_DIMENSIONS, MAX_WIDTH
from sparsewire.batch.rows import Array
from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.errors import DataError
from sparsewire.formats.records.messages import Example
from sparsewire.training.ragged.values import TOO_DEEP, Ragged, splits_from

VERSION = 1
SCHEMA_KEY = "sparsewire/ragged"

Column: TypeAlias = Ragged | Array

_WHOLE = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
# The NumPy type of the tf.Example list that each of our types travels in.
WIRE_TYPES = {
    **dict.fromkeys(_WHOLE, "int64"),
    **dict.fromkeys(["float16", "float32", "float64"], "float32"),
    **dict.fromkeys(["bytes", "str"], "object"),
}
_LISTS = {"int64": "int64_list", "float32": "float_list", "object": "bytes_list"}


class Field(NamedTuple):
    name: str
    dtype: str
    ragged_rank: int  # 0 for a plain array
    inner: tuple[int, ...]

    @property
    def length_keys(self) -> list[str]:
        """The outermost ragged dimension needs none: it is the record's own length."""
        return [f"{self.name}/row_lengths_{level}" for level in range(1, self.ragged_rank)]

    @property
    def exact_keys(self) -> list[str]:
        return [f"{self.name}/float64"] if self.dtype == "float64" else []


def _take_apart(column: Column) -> tuple[Array, Sequence[Array]]:
    if isinstance(column, Ragged):
        return column.flat_values, column.nested_row_splits
    return column, ()


def field_of(name: str, column: Column) -> Field:
    values, splits = _take_apart(column)
    dtype = values.dtype.name
    if dtype == "object":
        dtype = "str" if values.size and isinstance(values.flat[0], str) else "bytes"
    return Field(name, dtype, len(splits), values.shape[1:])


def _check(fields: Sequence[Field]) -> None:
    keys = {SCHEMA_KEY}
    for field in fields:
        if 1 + field.ragged_rank + len(field.inner) > MAX_RAGGED_DIMENSIONS:
            raise DataError(TOO_DEEP)
        if not 0 < math.prod(field.inner) <= MAX_WIDTH:
            raise DataError(
                f"{field.name!r} has the inner shape {field.inner}, which cannot be kept."
            )
        for key in (field.name, *field.length_keys, *field.exact_keys):
            if key in keys:
                raise DataError(f"the feature name {key!r} is needed twice. Rename that column.")
            keys.add(key)


_Count = Annotated[int, msgspec.Meta(ge=0)]


class _SchemaV1(msgspec.Struct, frozen=True):
    columns: dict[str, tuple[str, _Count, tuple[_Count, ...]]]  # dtype, ragged rank, inner shape


def read_schema(text: bytes) -> list[Field]:
    what, remedy = f"the feature {SCHEMA_KEY!r}", "Write the file again."
    columns = read_stored(text, {1: _SchemaV1}, what, remedy).columns
    fields = [Field(name, *described) for name, described in columns.items()]
    if any(field.dtype not in WIRE_TYPES for field in fields):
        raise DataError(f"{what} is damaged. {remedy}")
    _check(fields)
    return fields


def to_examples(columns: Mapping[str, Column]) -> Iterator[Any]:
    """Check the columns at once, and make the messages as they are asked for."""
    fields = [field_of(name, column) for name, column in columns.items()]
    _check(fields)
    counts = {name: len(column) for name, column in columns.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name!r} has {count:,}" for name, count in counts.items())
        raise DataError(f"the columns must have the same number of rows, but {listed}.")
    if not any(counts.values()):
        raise DataError("there are no rows to write. Give at least one column with a row.")
    described = {field.name: field[1:] for field in fields}
    schema = dump_stored({"columns": described}, VERSION)
    lists = [entry for field in fields for entry in _iter_features(field, columns[field.name])]

    def example(row: int) -> Any:
        message = Example()
        features = message.features.feature
        features[SCHEMA_KEY].bytes_list.value.append(schema)
        for key, values, bounds in lists:
            share = values[bounds[row] : bounds[row + 1]]
            if share.dtype.kind == "f" and share.itemsize == 8:
                features[key].bytes_list.value.append(share.tobytes())
            else:
                wire = getattr(features[key], _LISTS[share.dtype.name])
                wire.SetInParent()  # an empty row keeps its kind
                wire.value.extend(share.tolist())
        return message

    return map(example, range(max(counts.values())))


def _iter_features(field: Field, column: Column) -> Iterator[tuple[str, Array, Array]]:
    """Each feature's name, its values for all the records, and where each record's begin."""
    values, splits = _take_apart(column)
    bounds = splits[0] if splits else np.arange(len(values) + 1)
    for key, level in zip(field.length_keys, splits[1:], strict=True):
        yield key, np.diff(level), bounds
        bounds = level[bounds]
    values, bounds = values.reshape(-1), bounds * math.prod(field.inner)
    yield field.name, _to_wire(field, values), bounds
    for key in field.exact_keys:
        yield key, values.astype("<f8", copy=False), bounds


def _to_wire(field: Field, values: Array) -> Array:
    if field.dtype == "str":
        try:
            return np.array([text.encode() for text in values], dtype=object)
        except UnicodeEncodeError:
            raise DataError(f"{field.name!r} holds text that is not valid Unicode.") from None
    if field.dtype == "uint64" and values.max(initial=0) > np.uint64(np.iinfo(np.int64).max):
        raise DataError(
            f"{field.name!r} has a value too large for int64, tf.Example's only integer."
        )
    with np.errstate(all="ignore"):
        return values.astype(WIRE_TYPES[field.dtype], copy=False)


def take_column(field: Field, features: dict[str, Ragged]) -> Column:
    """Rebuild a column from its features, which are taken out of the dict."""
    stored = _take(features, field.name, WIRE_TYPES[field.dtype])
    values, size = _from_wire(field, stored, features), math.prod(field.inner)
    counts = np.diff(stored.nested_row_splits[0])
    _expect(field.name, counts % size == 0 if field.ragged_rank else counts == size)
    values = values.reshape(len(values) // size, *field.inner)
    splits = [stored.nested_row_splits[0] // size]
    for key in reversed(field.length_keys):
        level = _take(features, key, "int64")
        lengths, bounds = level.flat_values, level.nested_row_splits[0]
        _expect(key, (lengths >= 0) & (lengths <= splits[0][-1]), bounds)
        inner = splits_from(lengths)
        _expect(key, (inner[bounds] == splits[0])[1:])
        splits[:1] = [bounds, inner]
    return Ragged(values, splits) if field.ragged_rank else values


def _take(features: dict[str, Ragged], key: str, dtype: str) -> Ragged:
    feature = features.pop(key, None)
    if feature is None or feature.ragged_rank != 1 or feature.dtype != dtype:
        raise _edit_error(key, 0)
    return feature


def _from_wire(field: Field, stored: Ragged, features: dict[str, Ragged]) -> Array:
    wire, bounds = stored.flat_values, stored.nested_row_splits[0]
    if field.dtype == "str":
        values = np.array([text.decode(errors="replace") for text in wire], dtype=object)
    elif field.dtype == "float64":
        key = field.exact_keys[0]
        exact = _take(features, key, "object")
        _expect(key, np.diff(exact.nested_row_splits[0]) == 1)
        _expect(key, np.array(list(map(len, exact.flat_values))) == 8 * np.diff(bounds))
        values = np.frombuffer(b"".join(exact.flat_values), "<f8").astype(np.float64)
    else:
        with np.errstate(all="ignore"):
            values = wire if field.dtype == "bytes" else wire.astype(field.dtype)
    # A tool that changed the values knew nothing of their type, nor of their exact copy.
    again = _to_wire(field, values)
    _expect(field.name, (again == wire) | ((again != again) & (wire != wire)), bounds)
    return values


def _expect(key: str, valid: Array, bounds: Array | None = None) -> None:
    """`valid` has an entry for each record, or for each item that `bounds` divides among them."""
    if not valid.all():
        first = int(valid.argmin())
        raise _edit_error(
            key, first if bounds is None else int(bounds.searchsorted(first, "right")) - 1
        )


def _edit_error(key: str, record: int) -> DataError:
    cause = f"the feature {key!r} is missing or does not fit the rest of its column. Was it edited?"
    return DataError(cause, record=record)
