"""From tf.Example or SequenceExample records to columns.

Each feature becomes a ragged column. Records that `write` wrote also carry a schema, by which
their features are put back together into the original columns.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparsewire.batch.limits import MAX_ABSENT_FEATURES
from sparsewire.batch.rows import Array
from sparsewire.errors import DataError
from sparsewire.formats.records.messages import PARSE_ERRORS, SequenceExample
from sparsewire.training.ragged import layout
from sparsewire.training.ragged.values import Ragged, splits_from

_MIXED = "its columns are not those of the first record. Were two data sets mixed?"
_TYPE_CODES = {"float_list": "f", "int64_list": "q"}


class Parser:
    """Gathers messages, which must all have the description that the first one has."""

    def __init__(self, gatherer: Gatherer | None = None) -> None:
        self.gatherer = gatherer or Gatherer()
        self.fields: list[layout.Field] | None = None  # until the first record
        self._schema: bytes | None = None

    def restart(self, *, infer: bool = False) -> Parser:
        """A parser for further records of the same data. See `Gatherer.restart`."""
        parser = Parser(self.gatherer.restart(infer=infer))
        parser.fields, parser._schema = self.fields, self._schema
        return parser

    def add(self, message: Any) -> None:
        schema = take_schema(message)
        if self.fields is None:
            self._schema, self.fields = schema, [] if schema is None else layout.read_schema(schema)
        elif schema != self._schema:
            raise DataError(_MIXED)
        self.gatherer.add(message)

    def columns(self, locate: Callable[[int], tuple[str, int]]) -> dict[str, layout.Column]:
        """All that was added. `locate` gives a row's file and record number, for an error."""
        features = self.gatherer.columns()
        try:
            own = {field.name: layout.take_column(field, features) for field in self.fields or ()}
        except DataError as error:
            raise DataError(error.cause, *locate(error.record or 0)) from None
        return own | features

    def parse(self, records: Sequence[tuple[bytes, str, int]]) -> dict[str, layout.Column]:
        """The columns of these payloads, each of which comes with its file and number."""
        for payload, uri, number in records:
            try:
                self.add(SequenceExample.FromString(payload))
            except DataError as error:
                raise DataError(error.cause, uri, number) from None
            except PARSE_ERRORS as error:
                cause = f"the record is neither a tf.Example nor a SequenceExample ({error})."
                raise DataError(cause, uri, number) from None
        return self.columns(lambda row: records[row][1:])


def take_schema(message: Any) -> bytes | None:
    features = message.context.feature
    if layout.SCHEMA_KEY not in features:
        return None
    text = b"".join(features[layout.SCHEMA_KEY].bytes_list.value)
    del features[layout.SCHEMA_KEY]
    return text


def _new_values(kind: str | None) -> Any:
    return [] if kind == "bytes_list" else array(_TYPE_CODES[kind or "float_list"])


class _Column:
    def __init__(self, name: str, kind: str | None = None, inferred: bool = False) -> None:
        self.name, self.kind, self.inferred = name, kind, inferred
        self.values = _new_values(kind)
        self.lengths = array("q")  # of each Feature
        self.rows = array("q")  # the record that each Feature came from

    def add(self, feature: Any, row: int) -> None:
        kind = feature.WhichOneof("kind")
        values = getattr(feature, kind).value if kind else ()
        # While the column has no values, its kind may still change.
        if kind and kind != self.kind and not self.inferred and not self.values:
            self.kind, self.values = kind, _new_values(kind)
        if values and kind != self.kind:
            raise DataError(
                f"the feature {self.name!r} is a {kind} here, but was a {self.kind} before. "
                "Were two data sets mixed?"
            )
        self.values.extend(values)
        self.lengths.append(len(values))
        self.rows.append(row)

    def flat_values(self) -> Array:
        dtype = {"bytes_list": object, "int64_list": np.int64}.get(self.kind or "", np.float32)
        return np.asarray(self.values, dtype=dtype)

    def as_feature(self, rows: int) -> Ragged:
        lengths = np.zeros(rows, np.int64)
        lengths[self.rows] = self.lengths
        return Ragged(self.flat_values(), [splits_from(lengths)])

    def as_feature_list(self, rows: int) -> Ragged:
        steps = np.bincount(np.asarray(self.rows), minlength=rows)
        return Ragged(self.flat_values(), [splits_from(steps), splits_from(self.lengths)])


class _Columns(dict[str, _Column]):
    def __missing__(self, name: str) -> _Column:
        return self.setdefault(name, _Column(name))


class Gatherer:
    """Takes SequenceExamples. An Example parses as one that has only a context."""

    def __init__(self) -> None:
        self.rows = 0
        self._present = 0
        self._features = _Columns()
        self._lists = _Columns()

    def restart(self, *, infer: bool = False) -> Gatherer:
        """A gatherer of no rows yet, with the same columns.

        Those that have had values keep their kind, and with `infer` all do.
        """
        fresh = Gatherer()
        for mine, its in ((self._features, fresh._features), (self._lists, fresh._lists)):
            for name, column in mine.items():
                inferred = infer or column.inferred or bool(column.values)
                its[name] = _Column(name, column.kind, inferred)
        return fresh

    def add(self, message: Any) -> None:
        features, lists = message.context.feature, message.feature_lists.feature_list
        if not features and not lists and _has_unknown_fields(message):
            raise DataError(
                "the record is neither a tf.Example nor a SequenceExample. "
                "Read it with sparsewire.tfrecord and its own proto."
            )
        for name in features:
            self._features[name].add(features[name], self.rows)
        for name in lists:
            column = self._lists[name]
            for feature in lists[name].feature:
                column.add(feature, self.rows)
        self.rows += 1
        self._present += len(features) + len(lists)
        names = len(self._features) + len(self._lists)
        if names * self.rows > MAX_ABSENT_FEATURES + 101 * self._present:
            raise DataError(
                f"the records have {names:,} feature names so far, and few in common: too many for "
                "a column each. Read them one by one with sparsewire.tfrecord."
            )

    def columns(self) -> dict[str, Ragged]:
        found = {name: column.as_feature(self.rows) for name, column in self._features.items()}
        for name, column in self._lists.items():
            while name in found or (name != column.name and name in self._lists):
                name = f"feature_lists/{name}"
            found[name] = column.as_feature_list(self.rows)
        return dict(sorted(found.items()))


def _has_unknown_fields(message: Any) -> bool:
    size = len(message.SerializeToString())
    message.DiscardUnknownFields()
    return len(message.SerializeToString()) < size
