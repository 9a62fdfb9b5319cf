"""What every kernel obeys.

`build(step)` gives faster versions of some of the step's public methods, or raises Uncovered. Each
takes X, leaves it unchanged, and returns bit-identical output, or None to leave that X to the step:
so bad input gets scikit-learn's own error. `prove(step, methods)` says whether they do so here.
Neither may run the user's code or start OpenMP on this thread, as it may fork afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

Methods = dict[str, Callable[[Any], Any]]
_HOMES = ("sklearn.", "lightgbm.", "xgboost.")


class Kernel(NamedTuple):
    step_types: Collection[str]
    build: Callable[[Any], Methods]
    prove: Callable[[Any, Methods], bool]


class Uncovered(Exception):
    """Why a step has to run as it is."""


def check_type(step: Any, step_types: Collection[str]) -> None:
    """Refuse all but the libraries' own classes of these names, with their own methods."""
    kind = type(step)
    known = [k for k in kind.mro() if k.__name__ in step_types and k.__module__.startswith(_HOMES)]
    if not known:
        raise Uncovered("there is no kernel for it")
    if known[0] is not kind:
        raise Uncovered(f"it is a subclass of {known[0].__name__}")
    if any(hasattr(kind, name) and callable(value) for name, value in vars(step).items()):
        raise Uncovered("one of its methods was replaced")


def is_exactly(step: Any, step_types: Collection[str]) -> bool:
    try:
        check_type(step, step_types)
    except Uncovered:
        return False
    return True


def is_plain_csr(X: Any, width: int) -> bool:
    """Whether X is some rows of this width that the native code can read."""
    if not sp.issparse(X) or X.format != "csr" or X.shape[1:] != (width,) or not X.shape[0]:
        return False
    numbers = X.dtype.kind in "biu" or X.dtype in (np.float32, np.float64)
    return bool(numbers and X.indices.dtype == X.indptr.dtype == np.int32)


def sparse_output(parts: tuple[Any, Any, Any], width: int) -> Any:
    """Data, indices and indptr as the kind of CSR that scikit-learn is set to return."""
    from sklearn import get_config

    kind = sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix
    return kind(parts, shape=(len(parts[2]) - 1, width))


def agree(step: Any, methods: Methods, samples: Iterable[Any]) -> bool:
    return all(
        same_bits(method(X), getattr(step, name)(X))
        for X in samples
        for name, method in methods.items()
    )


def same_bits(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs) or ours.shape != theirs.shape:
        return False
    if sp.issparse(ours):
        parts = ("data", "indices", "indptr")
        return all(same_bits(getattr(ours, part), getattr(theirs, part)) for part in parts)
    if not isinstance(ours, np.ndarray):
        return bool(ours.equals(theirs))  # a DataFrame
    if ours.dtype != theirs.dtype:
        return False
    return (
        np.array_equal(ours, theirs) if ours.dtype == object else ours.tobytes() == theirs.tobytes()
    )
