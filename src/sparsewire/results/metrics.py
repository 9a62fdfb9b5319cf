"""Answers against the input's labels: counts that add up, and the metrics that follow from them."""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction
from typing import Any, Self

import msgspec
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.common.totals import exact_sum
from sparsewire.results.outputs import readable_label
from sparsewire.results.sketches import add_counts, exact_squares

MAX_UNKNOWN_LABELS = 50
OTHER_LABELS = "(other labels)"
MAX_MATRIX_CLASSES = 100
MAX_MISTAKES = 20
MAX_OUTPUTS = 100
LARGEST_SQUARED = 1e150


def label_name(label: Any) -> str:
    """A class as a key in JSON."""
    return str(readable_label(label)).encode(errors="backslashreplace").decode()


def count_labels(labels: NDArray[Any]) -> dict[str, int]:
    if labels.dtype.kind in "bi" and 0 <= labels.min() <= labels.max() < len(labels):
        totals = np.bincount(labels)  # a sort would be most of a summary's cost
        found = np.flatnonzero(totals)
        named = map(str, found.astype(labels.dtype).tolist())
        return dict(zip(named, totals[found].tolist(), strict=True))
    names, codes = _factorize(labels)
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(codes).tolist(), strict=True):
        counts[label_name(name)] += count
    return counts


def _factorize(values: NDArray[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct values, and each row's place among them."""
    if values.dtype.kind in "biuf":
        distinct = np.unique(values)
        return distinct.tolist(), distinct.searchsorted(values)
    items = values.tolist()
    places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    return list(places), np.fromiter(map(places.__getitem__, items), np.intp, len(items))


def _as_number(name: str) -> int | float | None:
    """What 1, "1", "1.0" and "true" have in common."""
    name = {"true": "1", "false": "0"}.get(name.strip().lower(), name)
    for parse in (int, float):
        try:
            return parse(name)
        except ValueError:
            continue
    return None


def _is_missing(label: Any) -> bool:
    return label is None or label == "" or (isinstance(label, float) and math.isnan(label))


def _match_classes(labels: list[Any], classes: list[str]) -> list[str | None]:
    """The class that each label is: the one spelled alike, or else the one of the same number."""
    known, names = set(classes), list(map(label_name, labels))
    by_number: dict[float | None, str | None] = {}
    if not known.issuperset(names):
        for name in classes:
            number = _as_number(name)
            by_number[number] = None if number in by_number or number is None else name
    return [name if name in known else by_number.get(_as_number(name)) for name in names]


def find_classes(truth: Any, classes: list[str]) -> NDArray[np.intp]:
    """The place of each row's label among the classes, or -1."""
    present = ~np.ma.getmaskarray(truth).ravel()
    labels, rows = _factorize(np.asarray(truth).ravel()[present])
    matches = [-1 if m is None else classes.index(m) for m in _match_classes(labels, classes)]
    places = np.full(len(present), -1)
    places[present] = np.array(matches, np.intp)[rows]
    return places


class Confusion(msgspec.Struct):
    """Rows by true label, then by predicted class. `unknown` has the labels that are no class."""

    known: dict[str, dict[str, int]] = {}
    unknown: dict[str, dict[str, int]] = {}
    others: dict[str, int] = {}  # of the unknown labels that do not sort first

    @classmethod
    def of(cls, predicted: NDArray[Any], truth: Any, classes: Any) -> Self | None:
        if classes is None or sp.issparse(truth) or truth.size != len(predicted):
            return None
        present = ~np.ma.getmaskarray(truth).ravel()
        labels, rows = _factorize(np.asarray(truth).ravel()[present])
        answers, columns = _factorize(predicted[present])
        answers = list(map(label_name, answers))
        matches = _match_classes(labels, list(map(label_name, classes.tolist())))
        found = cls()
        pairs, counts = np.unique(rows * len(answers) + columns, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            row, column = divmod(pair, len(answers))
            if (name := matches[row]) is not None:
                add_counts(found.known.setdefault(name, {}), {answers[column]: count})
            elif not _is_missing(label := labels[row]):
                whole = isinstance(label, float) and label.is_integer()
                name = label_name(int(label) if whole else label)[:60]
                add_counts(found.unknown.setdefault(name, {}), {answers[column]: count})
        found._trim()
        return found

    def add(self, other: Confusion) -> None:
        for ours, theirs in ((self.known, other.known), (self.unknown, other.unknown)):
            for label, counts in theirs.items():
                add_counts(ours.setdefault(label, {}), counts)
        add_counts(self.others, other.others)
        self._trim()

    def _trim(self) -> None:
        for label in sorted(self.unknown)[MAX_UNKNOWN_LABELS:]:
            add_counts(self.others, self.unknown.pop(label))

    def metrics(self) -> dict[str, Any] | None:
        """None if no label is a class, since every answer would count as wrong."""
        if not self.known:
            return None
        table = self.known | self.unknown | ({OTHER_LABELS: self.others} if self.others else {})
        predicted: dict[str, int] = {}
        for counts in table.values():
            add_counts(predicted, counts)
        support = {label: sum(counts.values()) for label, counts in table.items()}
        right = {label: counts.get(label, 0) for label, counts in self.known.items()}
        rows, names = sum(support.values()), in_class_order({*support, *predicted})
        mistakes = sorted(
            (-count, label, answer)
            for label, counts in table.items()
            for answer, count in counts.items()
            if answer != label
        )
        matrix = None
        if len(names) <= MAX_MATRIX_CLASSES:
            matrix = [[table.get(label, {}).get(answer, 0) for answer in names] for label in names]
        return {
            "rows": rows,
            "accuracy": sum(right.values()) / rows,
            **_rate_classes(names, right, predicted, support),
            "confusion": matrix,
            "mistakes": [
                {"label": label, "predicted": answer, "rows": -count}
                for count, label, answer in mistakes[:MAX_MISTAKES]
            ],
        }


def in_class_order(names: Any) -> list[str]:
    """Sorted as scikit-learn sorts classes: numbers by value, and text by its characters."""
    numbers = {name: _as_number(name) for name in sorted(names)}
    if any(number is None or number != number for number in numbers.values()):
        return list(numbers)
    return sorted(numbers, key=lambda name: numbers[name] or 0)


def _rate_classes(
    names: list[str], right: dict[str, int], predicted: dict[str, int], support: dict[str, int]
) -> dict[str, Any]:
    classes = {}
    for name in names:
        hits, answers, rows = (counts.get(name, 0) for counts in (right, predicted, support))
        classes[name] = {
            "precision": hits / (answers or 1),
            "recall": hits / (rows or 1),
            "f1": 2 * hits / (answers + rows or 1),
            "support": rows,
        }
    weighted = math.fsum(each["f1"] * each["support"] for each in classes.values())
    return {
        "macro_f1": math.fsum(each["f1"] for each in classes.values()) / len(classes),
        "weighted_f1": weighted / (sum(support.values()) or 1),
        "classes": classes,
    }


class TagCounts(msgspec.Struct):
    """For a multi-label model: counts by tag, and the rows whose tags are all right."""

    rows: int = 0
    exact: int = 0
    predicted: dict[str, int] = {}
    right: dict[str, int] = {}
    support: dict[str, int] = {}

    @classmethod
    def of(cls, predicted: Any, truth: Any, classes: Any) -> Self | None:
        """None unless the answers are an indicator matrix."""
        if (answers := _as_indicators(predicted)) is None:
            return None
        width = answers.shape[1]
        tags = classes.tolist() if np.shape(classes) == (width,) else range(width)
        names = list(map(label_name, tags))

        def by_tag(indicators: Any) -> dict[str, int]:
            counts = np.bincount(indicators.indices, minlength=width)
            return dict(zip(names, counts.tolist(), strict=True))

        found = cls(predicted=by_tag(answers))
        wanted = _as_indicators(truth) if np.shape(truth) == answers.shape else None
        if wanted is not None:
            found.rows = answers.shape[0]
            found.exact = int((np.diff((answers != wanted).indptr) == 0).sum())
            found.right, found.support = by_tag(answers.multiply(wanted)), by_tag(wanted)
        return found

    def add(self, other: TagCounts) -> None:
        self.rows, self.exact = self.rows + other.rows, self.exact + other.exact
        for name in ("predicted", "right", "support"):
            add_counts(getattr(self, name), getattr(other, name))

    def metrics(self) -> dict[str, Any]:
        by_tag = _rate_classes(
            in_class_order(self.support), self.right, self.predicted, self.support
        )
        return {"rows": self.rows, "accuracy": self.exact / self.rows, **by_tag}


def _as_indicators(table: Any) -> Any:
    if table.dtype.kind not in "biuf":
        return None
    indicators = sp.csr_array(table if sp.issparse(table) else np.asarray(table), copy=True)
    indicators.eliminate_zeros()
    return indicators.astype(bool) if (indicators.data == 1).all() else None


class Residuals(msgspec.Struct):
    """For a regressor, exact sums for each output: of |error|, error², label and label²."""

    rows: int = 0
    unknown: int = 0  # rows whose label is not a number
    sums: list[list[Fraction]] = []

    @classmethod
    def of(cls, predicted: NDArray[Any], truth: Any) -> Self | None:
        if sp.issparse(truth) or truth.size != predicted.size or predicted[0].size > MAX_OUTPUTS:
            return None
        present = ~np.ma.getmaskarray(truth).reshape(len(predicted), -1).any(axis=1)
        labels, unknown = np.asarray(truth).reshape(len(predicted), -1)[present], 0
        if labels.dtype.kind not in "biuf":
            distinct, codes = _factorize(labels.ravel())
            numbers = [math.nan if _is_missing(x) else _as_number(label_name(x)) for x in distinct]
            unknown = int(np.array([n is None for n in numbers], bool)[codes].sum())
            labels = np.array(numbers, np.float64)[codes].reshape(labels.shape)
        labels = labels.astype(np.float64)
        errors = np.abs(predicted.reshape(len(predicted), -1)[present] - labels)
        usable = (np.maximum(errors, np.abs(labels)) < LARGEST_SQUARED).all(axis=1)
        sums = [
            [exact_sum(error), exact_sum(error * error), exact_sum(label), exact_squares(label)]
            for error, label in zip(errors[usable].T, labels[usable].T, strict=True)
        ]
        return cls(int(usable.sum()), unknown, sums)

    def add(self, other: Residuals) -> None:
        self.rows, self.unknown = self.rows + other.rows, self.unknown + other.unknown
        ours = self.sums or [[Fraction()] * 4 for _ in other.sums]
        self.sums = [
            [a + b for a, b in zip(*pair, strict=True)]
            for pair in zip(ours, other.sums, strict=True)
        ]

    def metrics(self) -> dict[str, Any] | None:
        """Several outputs are averaged, and constant labels give an R² of 1 or 0, as in sklearn."""
        if not self.rows:
            return None
        each = []
        for absolute, squared, total, squares in self.sums:
            spread = squares - total * total / self.rows
            r2 = 1 - min(squared / spread, Fraction(LARGEST_SQUARED)) if spread else not squared
            each.append((float(absolute / self.rows), math.sqrt(squared / self.rows), float(r2)))
        mae, rmse, r2 = np.mean(each, axis=0).tolist()
        return {"rows": self.rows, "mae": mae, "rmse": rmse, "r2": r2}
