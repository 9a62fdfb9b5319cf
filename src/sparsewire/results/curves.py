"""A binary classifier's scores by true class, and the curves and table that follow from them."""

from __future__ import annotations

from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from sparsewire.results.metrics import find_classes
from sparsewire.results.sketches import Histogram

# The rows of the table, by the method that gave the scores.
THRESHOLDS = {
    "predict_proba": (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99),
    "decision_function": (-5, -2, -1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1, 2, 5),
}


class Curves(msgspec.Struct):
    """Each pair is for the rows whose true label is the first class, and the second.

    Attributes
    ----------
    positive : the second class.
    histograms : of the scores. Probabilities count as log odds, which keeps those near 1 apart.
    reached : for each threshold, the rows whose score is at least that.
    """

    method: str = ""
    positive: str = ""
    histograms: tuple[Histogram, Histogram] = msgspec.field(
        default_factory=lambda: (Histogram(), Histogram())
    )
    reached: list[list[int]] = []

    @classmethod
    def of(cls, scores: NDArray[Any], truth: Any, names: list[str], method: str) -> Self:
        """`scores` are those of the second of the two classes in `names`."""
        places = find_classes(truth, names)
        sides = [scores[(places == place) & ~np.isnan(scores)] for place in (0, 1)]
        reached = [[int((side >= at).sum()) for side in sides] for at in THRESHOLDS[method]]
        sides = [side.astype(np.float64) for side in sides]
        if method == "predict_proba":
            with np.errstate(divide="ignore"):
                sides = [np.log(side / (1 - side.clip(max=1))) for side in sides]
        first, second = (Histogram.of(side.clip(-1e300, 1e300)) for side in sides)
        return cls(method, names[1], (first, second), reached)

    def add(self, other: Curves) -> None:
        self.method, self.positive = other.method, other.positive
        self.reached = np.add(self.reached or 0, other.reached).tolist()
        for ours, theirs in zip(self.histograms, other.histograms, strict=True):
            ours.add(theirs)

    @property
    def has_both_classes(self) -> bool:
        return all(each.keys for each in self.histograms)

    def points(self) -> tuple[Any, Any, Any]:
        """The false positive rate, recall and precision at each bin's lower edge, highest first."""
        shift = max(each.shift for each in self.histograms)
        keys = [np.array(each.keys) >> (shift - each.shift) for each in self.histograms]
        bins = np.union1d(*keys)
        false, true = (
            np.bincount(bins.searchsorted(own), each.counts, len(bins))[::-1].cumsum()
            for own, each in zip(keys, self.histograms, strict=True)
        )
        precision = true / (true + false)
        return np.r_[0, false / false[-1]], np.r_[0, true / true[-1]], np.r_[1, precision]

    def metrics(self) -> dict[str, Any]:
        """The table is exact. The two areas take the scores within one bin for ties."""
        if not self.has_both_classes:
            return {}
        false_rate, recall, precision = self.points()
        negatives, positives = (sum(each.counts) for each in self.histograms)
        return {
            "roc_auc": float(np.diff(false_rate) @ (recall[1:] + recall[:-1]) / 2),
            "average_precision": float(np.diff(recall) @ precision[1:]),
            "thresholds": [
                {
                    "threshold": at,
                    "rows": true + false,
                    "precision": true / (true + false or 1),
                    "recall": true / positives,
                    "f1": 2 * true / (true + false + positives),
                    "false_positive_rate": false / negatives,
                }
                for at, (false, true) in zip(THRESHOLDS[self.method], self.reached, strict=True)
            ],
        }
