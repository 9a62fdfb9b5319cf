"""NearestNeighbors on sparse rows, by cosine or Euclidean distance, through an inverted index.

The distances are scikit-learn's. Its choice among tied references depends on the CPU, and ours is
that of `model.neighbours`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire._native.kernels.inverted import Index
from sparsewire._native.kernels.weighting import weigh
from sparsewire.common.threads import on_new_thread
from sparsewire.model.kernels.contract import Methods, Uncovered, is_plain_csr, same_bits
from sparsewire.model.neighbours import find_nearest


def build(step: Any) -> Methods:
    from sklearn.utils.extmath import row_norms

    references, metric, width = step._fit_X, step.effective_metric_, step.n_features_in_
    if metric not in ("cosine", "euclidean") or step.effective_metric_params_:
        raise Uncovered(f"its metric is {metric!r}")
    if not is_plain_csr(references, width):
        raise Uncovered("it was not fitted on sparse rows")
    single = references.dtype == np.float32
    dtype = np.float32 if single else np.float64

    def prepare(X: Any) -> tuple[Any, Any]:
        """The rows whose products scikit-learn takes, and their squared norms if it needs them."""
        if metric == "euclidean":
            X = X.copy().astype(np.float64, copy=False)
            return X, row_norms(X, squared=True)
        X = X.copy().astype(dtype, copy=False)
        weigh(X.data, X.indices, X.indptr, None, "l2", False)
        return X, None

    index = Index(*prepare(references))

    def search(X: Any, k: int) -> Any:
        usable = is_plain_csr(X, width) and (X.dtype == np.float32 or not single)
        if not usable or not np.isfinite(X.data).all():
            return None
        rows, norms = prepare(X)
        distances, numbers = index.nearest(rows, k, 0 if norms is None else norms, single)
        return (distances.astype(dtype, copy=False), numbers) if numbers.min() >= 0 else None

    return {"kneighbors": partial(find_nearest, step, search=search)}


def prove(step: Any, methods: Methods) -> bool:
    """Distances near zero show any difference in rounding, so the rows are references."""
    count = step.n_samples_fit_
    some = step._fit_X[np.linspace(0, count - 1, 4).astype(int)]
    X, k = sp.vstack([some, some + some[::-1]], "csr"), min(count, 5)
    expected = on_new_thread(find_nearest, step, X, k)  # some versions use OpenMP
    kneighbors: Any = methods["kneighbors"]
    return all(map(same_bits, kneighbors(X, k), expected))
