"""Predictions: one answer per input row, in input order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from sparsewire.errors import UsageError


@dataclass(eq=False)
class Predictions:
    """The model's answers.

    Attributes
    ----------
    labels : a classifier's labels, shape (rows,) or (rows, outputs); (rows, k) with `top_k`.
    scores : any other output: an array, a sparse matrix from `transform`, or a list of arrays
        from a multi-output `predict_proba`. With `top_k`, the scores of `labels`, best first.
    ids : the ids that were sent with the rows, or None.
    classes : the model's classes, where they name the columns of `scores`; else None.
    errors : row number -> why that row has no answer. Such rows are masked in the arrays.
    """

    labels: Any = None
    scores: Any = None
    ids: NDArray[Any] | None = None
    classes: Any = None
    errors: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        output = self.scores if self.labels is None else self.labels
        return int((output[0] if isinstance(output, list) else output).shape[0])

    @property
    def values(self) -> Any:
        """Just what the model's method returns. Only for one method and no `top_k`."""
        if self.labels is not None and self.scores is not None:
            raise UsageError("these predictions have two outputs. Use .labels and .scores.")
        return self.scores if self.labels is None else self.labels
