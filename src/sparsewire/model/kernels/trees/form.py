"""The one form that every library's trees are loaded into."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

BELOW_ZERO = -5e-324  # as a categorical split's threshold: no negative value is a category


class Tree(NamedTuple):
    """Arrays by node. The root is node 0, and a leaf's children are -1.

    NaN goes left where `nan_left` says so. Any other value goes left if it is at most the
    threshold. But at a node that is in `categories`, it goes left if it is above the threshold
    and its whole part is one of them.
    """

    left: NDArray[Any]
    right: NDArray[Any]
    feature: NDArray[Any]
    threshold: NDArray[Any]
    nan_left: NDArray[Any]
    values: NDArray[Any]  # nodes x outputs, in the type that they are summed in
    cover: NDArray[Any]  # the weight of the training rows that came by
    output: int = 0  # the first of the sums that its values are added to
    categories: Mapping[int, NDArray[Any]] = {}


class Forest(NamedTuple):
    """A row's sums are those of its leaves, added in the order of the trees."""

    trees: list[Tree]
    width: int
    absent: float = 0.0  # the value of what a sparse row does not store: 0 or NaN
    missing: float = np.nan  # a value that counts as NaN
    tiny: float = 0.0  # a value up to this size counts as 0, in dense rows or if 0 is missing


class Loaded(NamedTuple):
    """A model's trees, and how to put them in place of its own.

    The library still checks the input and makes labels, so its errors and rules stay its own.
    """

    forest: Forest
    # From `add(rows, start)`, which gives the sums, to attributes for a copy of the model.
    hooks: Callable[[Callable[[Any, Any], Any]], dict[str, Any]]
    for_proof: Mapping[str, Any] = {}  # attributes with which the model takes made-up rows
    divisor: int = 1  # of the sums, in a model that averages its trees
    columns: NDArray[Any] | None = None  # each feature's place in the input, if it reorders them


class Declined(Exception):
    """These rows are left to the library."""


class Override:
    """An object with some of its attributes replaced."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def as_float32(X: Any) -> Any:
    with np.errstate(over="ignore"):
        if sp.issparse(X):  # its astype would add up repeated columns
            X = X.tocsr()
            data = X.data.astype(np.float32, copy=False)
            return sp.csr_matrix((data, X.indices, X.indptr), X.shape)
        if hasattr(X, "iloc"):
            return X.to_numpy(np.float32, na_value=np.nan)
        return np.asarray(X, np.float32)
