"""Anyone's tf.Example or SequenceExample records, gathered into a ragged column per feature."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np

from sparsewire.core.limits import MAX_ABSENT_FEATURES
from sparsewire.core.rows import Array
from sparsewire.errors import DataError
from sparsewire.ragged.values import Ragged, splits_from

_TYPE_CODES = {"float_list": "f", "int64_list": "q"}


def _new_values(kind: str | None) -> Any:
    return [] if kind == "bytes_list" else array(_TYPE_CODES[kind or "float_list"])


class _Column:
    def __init__(self, name: str, kind: str | None = None, settled: bool = False) -> None:
        self.name, self.kind, self.settled = name, kind, settled
        self.values = _new_values(kind)
        self.lengths = array("q")  # of each Feature
        self.rows = array("q")  # the record that each Feature came from

    def add(self, feature: Any, row: int) -> None:
        kind = feature.WhichOneof("kind")
        values = getattr(feature, kind).value if kind else ()
        # An empty list says nothing that could be wrong, so its kind may give way.
        if kind and kind != self.kind and not self.settled and not self.values:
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

    def restart(self, *, settle: bool = False) -> Gatherer:
        """A gatherer of no rows yet, with the same columns.

        Those that have had values keep their kind, and with `settle` all do.
        """
        fresh = Gatherer()
        for mine, its in ((self._features, fresh._features), (self._lists, fresh._lists)):
            for name, column in mine.items():
                settled = settle or column.settled or bool(column.values)
                its[name] = _Column(name, column.kind, settled)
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
