"""tf.Example records with one named numeric feature per column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from sparsewire.batch.ids import as_ids, as_labels
from sparsewire.batch.names import find_columns, folded, listed
from sparsewire.batch.reading import Reading, check_width
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.records import framing


def infer(records: Iterator[bytes], plan: ReadPlan) -> ReadPlan:
    """A name that no record has is a mistake, which `missing` must not turn into a column."""
    columns = plan.reading.columns
    if columns is None:
        return plan
    seen: set[str] = set()
    absent = {folded(name): name for name in columns}
    # Without `missing`, every record needs every name, so a few records are proof enough.
    for names in islice(
        map(list_features, records), 1000 if plan.reading.missing is None else None
    ):
        for name in set(names) - seen:
            absent.pop(folded(name), None)
            seen.add(name)
        if not absent:
            break
    if seen and absent:
        raise DataError(
            f"there is no feature {listed(absent.values())}. The features are "
            f"{listed(sorted(seen))}.",
            plan.first_uri,
        )
    check_width(len(columns), plan.reading.n_features)
    return replace(plan, feature_names=tuple(columns))


def match_columns(body: bytes, reading: Reading, columns: Sequence[str]) -> Reading:
    """Read a model's columns by name, if these tf.Examples hold them and not sparse rows."""
    records = [body]
    if framing.is_framed(body, "TFRecord"):
        ends = framing.record_ends(body, "TFRecord")[:10]  # the very first may be a bad one
        records = framing.payloads(body[: ends[-1]], "TFRecord") if len(ends) else []
    for present in map(set, map(list_features, records)):
        if reading.indices_feature in present and reading.indices_feature not in columns:
            break
        if not present.isdisjoint(columns):
            return replace(reading, columns=list(columns))
    return reading


def iter_records(files: Iterator[File]) -> Iterator[bytes]:
    for file in files:
        yield from framing.iter_payloads(file.stream, "TFRecord", 1 << 14)


def list_features(payload: bytes) -> list[str]:
    """A record's features; none if it is not a tf.Example."""
    try:
        return list(_parse_features(payload))
    except DataError:
        return []


def decode(body: Any, reading: Reading) -> Rows:
    """Dense float64 rows of `reading.columns`, from framed records or one bare message."""
    if len(body) and not framing.is_framed(body, "TFRecord"):
        body = framing.frame([bytes(body)], "TFRecord")
    columns = list(reading.columns or ())
    payloads = framing.payloads(body, "TFRecord")
    X = np.empty((len(payloads), len(columns)))
    sides: dict[str, list[Any]] = {
        name: [] for name in (reading.id_column, reading.label_column) if name is not None
    }
    for record, payload in enumerate(payloads):
        try:
            features = _parse_features(payload)
            X[record] = [_read_number(features, name, reading.missing) for name in columns]
            for name, values in sides.items():
                values.append(_read_id_or_label(features, name))
        except DataError as error:
            start = int(framing.record_ends(body, "TFRecord")[record - 1]) if record else 0
            raise DataError(error.cause, None, record, start) from None
    return Rows(
        X,
        None if reading.id_column is None else as_ids(sides[reading.id_column], len(X)),
        None if reading.label_column is None else as_labels(sides[reading.label_column], len(X)),
        np.array(columns, dtype=object),
    )


def _parse_features(payload: bytes) -> Any:
    from sparsewire.formats.records.messages import PARSE_ERRORS, Example

    try:
        return Example.FromString(payload).features.feature
    except PARSE_ERRORS:
        raise DataError("the record is not a tf.Example.") from None


def _find_values(features: Any, name: str) -> Sequence[Any]:
    feature = features.get(name)
    if feature is None:
        present = sorted(features)
        try:
            feature = features[present[find_columns([name], present)[0]]]
        except DataError:
            return ()
    kind = feature.WhichOneof("kind")
    values: Sequence[Any] = () if kind is None else getattr(feature, kind).value
    if len(values) > 1:
        raise DataError(
            f"feature {name!r} has {len(values):,} values, and a column takes one. "
            "sparsewire.ragged.read reads lists."
        )
    return values


def _read_number(features: Any, name: str, missing: float | None) -> Any:
    values = _find_values(features, name)
    if not values and missing is None:
        raise DataError(
            f"{_describe_absence(features, name)} If it is meant to be absent, say what that "
            "stands for with missing= (--missing), such as nan or 0."
        )
    value = values[0] if values else missing
    if isinstance(value, bytes):
        raise DataError(f"feature {name!r} is text, and only numeric columns can be carried.")
    return value


def _read_id_or_label(features: Any, name: str) -> Any:
    if not (values := _find_values(features, name)):
        raise DataError(_describe_absence(features, name))
    try:
        return values[0].decode() if isinstance(values[0], bytes) else values[0]
    except UnicodeDecodeError:
        raise DataError(f"feature {name!r} is not UTF-8 text.") from None


def _describe_absence(features: Any, name: str) -> str:
    return f"there is no value for {name!r}. The features are {listed(sorted(features))}."
