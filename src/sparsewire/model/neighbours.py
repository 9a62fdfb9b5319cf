"""`kneighbors` for a NearestNeighbors, alone or at the end of a pipeline.

Tied references come in their own order, so that every CPU and batch size gives the same answers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.model import structure
from sparsewire.model.structure import KNEIGHBORS

_MOST_CANDIDATES = 1 << 22  # of all the rows that are asked about again in one call


def kneighbors(
    model: Any, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
) -> Any:
    """As scikit-learn's, for the model's input. References go by their names, if they have any."""
    found = _ask_last_step(model, X, n_neighbors)
    labels = label_references(model, found[1])
    return (found[0], labels) if return_distance else labels


def label_references(model: Any, numbers: Any) -> Any:
    names = model.class_names if structure.is_chain(model) else None
    return names.names[numbers] if names else numbers


def method_of(model: Any, name: str, top_k: int | None = None) -> Callable[[Any], Any]:
    """The model's method. For kneighbors, one that gives a single array, like the others."""
    return partial(_find_records, model, top_k) if name == KNEIGHBORS else getattr(model, name)


def _find_records(model: Any, top_k: int | None, X: Any) -> Any:
    step = structure.last_step(model)
    k = min(top_k or step.n_neighbors, step.n_samples_fit_)
    distances, numbers = _ask_last_step(model, X, k)
    records = np.empty(numbers.shape, [("distance", distances.dtype), ("reference", np.int64)])
    records["distance"], records["reference"] = distances, numbers
    return records


def _ask_last_step(model: Any, X: Any, k: int | None) -> Any:
    for _, step in structure.steps_of(model)[:-1] if X is not None else ():
        X = step.transform(X)
    last = structure.last_step(model)
    return last.kneighbors(X, k) if KNEIGHBORS in vars(last) else find_nearest(last, X, k)


def find_nearest(
    step: Any,
    X: Any = None,
    n_neighbors: Any = None,
    return_distance: bool = True,
    *,
    search: Callable[[Any, int], Any] = lambda *_: None,
) -> Any:
    """The step's kneighbors with ties in order. `search` is a kernel's, which may give None."""
    k, of_itself = step.n_neighbors if n_neighbors is None else n_neighbors, X is None
    fits = isinstance(k, Integral) and 0 < int(k) <= step.n_samples_fit_ - of_itself
    if not fits or step.metric == "precomputed":  # whose rows may hold only k distances
        return step.kneighbors(X, n_neighbors, return_distance)
    rows, k = step._fit_X if of_itself else X, k + of_itself
    distances, numbers = search(rows, k) or _ask_past_ties(step, rows, k, k + 1)
    if of_itself:  # a reference is not its own neighbour
        others = numbers != np.arange(len(numbers))[:, None]
        others[others.all(axis=1), -1] = False
        distances, numbers = (each[others].reshape(-1, k - 1) for each in (distances, numbers))
    return (distances, numbers) if return_distance else numbers


def _ask_past_ties(step: Any, X: Any, k: int, asked: int) -> tuple[Any, Any]:
    """Ask for more than k, until the last is further than the k-th and so none was left out."""
    from sklearn.utils import _safe_indexing

    asked = min(asked, step.n_samples_fit_)
    found = step.kneighbors(X, asked)
    order = np.lexsort(found[::-1])[:, :k]
    distances, numbers = (np.take_along_axis(each, order, axis=1) for each in found)
    tied = np.flatnonzero(found[0][:, -1] == distances[:, -1])
    if asked < step.n_samples_fit_ and len(tied):
        X, asked = X.tocsr() if sp.issparse(X) else X, 16 * asked
        at_once = max(1, _MOST_CANDIDATES // asked)
        for rows in np.split(tied, range(at_once, len(tied), at_once)):
            distances[rows], numbers[rows] = _ask_past_ties(step, _safe_indexing(X, rows), k, asked)
    return distances, numbers
