"""How far a job's answers have moved since an older job's: the population stability index."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsewire.results.sketches import Histogram
from sparsewire.results.statistics import Statistics

LEAST_SHARE = 1e-4  # stands for an empty bin, whose logarithm is infinite
# Among many classes, the rare ones are pooled: chance alone would make them look shifted.
MANY_CLASSES, RARE_ROWS = 20, 50
VERDICTS = {0.25: "large", 0.1: "moderate", 0: "small"}


class Shift(NamedTuple):
    subject: str
    psi: float

    @property
    def size(self) -> str:
        return next(word for least, word in VERDICTS.items() if self.psi >= least)


def stability_index(older: Any, newer: Any) -> float:
    """The sum of (a - b) ln(a / b) over the shares of two sets of counts."""
    a, b = (np.maximum(np.divide(counts, np.sum(counts)), LEAST_SHARE) for counts in (older, newer))
    return float(((a - b) * np.log(a / b)).sum())


def find_shifts(older: Statistics, newer: Statistics) -> list[Shift]:
    shifts = []
    if older.labels.total and newer.labels.total:
        shifts.append(Shift("Classes", _compare_classes(older.labels.counts, newer.labels.counts)))
    if older.scores.keys and newer.scores.keys and older.score_kind == newer.score_kind:
        shifts.append(
            Shift(newer.score_kind.capitalize(), _compare_scores(older.scores, newer.scores))
        )
    return shifts


def _compare_classes(older: dict[str, int], newer: dict[str, int]) -> float:
    counts = np.array([(older.get(name, 0), newer.get(name, 0)) for name in sorted(older | newer)])
    if len(counts) > MANY_CLASSES:
        rare = counts.sum(axis=1) < RARE_ROWS
        counts = np.vstack([counts[~rare], counts[rare].sum(axis=0)])
    return stability_index(*counts.T)


def _compare_scores(older: Histogram, newer: Histogram) -> float:
    """The bins are the older job's tenths."""
    edges = np.unique(older.quantiles(np.arange(1, 10) / 10))
    if len(edges) < 9:  # a value that many rows share gets a bin of its own
        edges = np.union1d(edges, np.nextafter(edges, -np.inf))
    totals = (np.append(each.count_up_to(edges), sum(each.counts)) for each in (older, newer))
    return stability_index(*(np.diff(total, prepend=0) for total in totals))


def find_movers(older: Statistics, newer: Statistics) -> list[tuple[str, float, float]]:
    """Each class with its share then and now, the largest change first."""
    then, now = older.labels, newer.labels
    rows_then, rows_now = then.total, now.total
    if not (rows_then and rows_now):
        return []
    shares = [
        (name, then.counts.get(name, 0) / rows_then, now.counts.get(name, 0) / rows_now)
        for name in sorted(then.counts | now.counts)
    ]
    return sorted(shares, key=lambda each: -abs(each[2] - each[1]))
