"""How often a further model answers as the first model does, in counts that add up."""

from __future__ import annotations

from typing import Any, Self

import msgspec
import numpy as np
import scipy.sparse as sp

from sparsewire.results.metrics import Confusion

TOLERANCE = 0.01  # of the larger of two numbers


class Agreement(msgspec.Struct):
    """For classes, `pairs` has the first model's as the true labels. Else the rows are counted."""

    rows: int = 0
    same: int = 0
    pairs: Confusion = msgspec.field(default_factory=Confusion)

    @classmethod
    def of(cls, ours: Any, theirs: Any, classes: Any) -> Self | None:
        """None unless both have answers of one shape. `classes` are those of `theirs`."""
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return None
        ours, theirs = (x.toarray() if sp.issparse(x) else np.asarray(x) for x in (ours, theirs))
        if ours.ndim == 1 and (pairs := Confusion.of(theirs, ours, classes)):
            return cls(pairs=pairs)
        same = ours == theirs
        if classes is None and ours.dtype.kind == theirs.dtype.kind == "f":
            with np.errstate(all="ignore"):
                same |= abs(ours - theirs) / np.maximum(abs(ours), abs(theirs)) <= TOLERANCE
        return cls(len(ours), int(same.reshape(len(ours), -1).all(axis=1).sum()))

    def add(self, other: Agreement) -> None:
        self.rows, self.same = self.rows + other.rows, self.same + other.same
        self.pairs.add(other.pairs)

    def describe(self) -> dict[str, Any]:
        """The share of rows, that share for each of the first model's classes, and differences."""
        if not (found := self.pairs.metrics()):
            return {"agreement": self.same / self.rows if self.rows else None}
        return {
            "agreement": found["accuracy"],
            "agreement_by_class": {
                name: each["recall"] for name, each in found["classes"].items() if each["support"]
            },
            "differences": [
                {"first": each["label"], "further": each["predicted"], "rows": each["rows"]}
                for each in found["mistakes"]
            ],
        }
