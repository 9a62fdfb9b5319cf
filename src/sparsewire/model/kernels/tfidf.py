"""TfidfTransformer, alone or as the second half of a TfidfVectorizer."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsewire._native.kernels.weighting import NORMS, weigh
from sparsewire.model.kernels.contract import (
    Methods,
    Uncovered,
    agree,
    is_plain_csr,
    sparse_output,
)
from sparsewire.model.kernels.linear import sample_rows

_LARGEST = 1e18  # no product of two smaller numbers overflows a float32


class Weighting:
    def __init__(self, step: Any) -> None:
        if step.norm not in NORMS:
            raise Uncovered(f"its norm is {step.norm!r}")
        self._norm, self._sublinear = step.norm, step.sublinear_tf
        # Up to 1.4, scikit-learn multiplies by a diagonal matrix if use_idf is set.
        by_product = isinstance(getattr(type(step), "idf_", None), property)
        idf = step.idf_ if (step.use_idf if by_product else hasattr(step, "idf_")) else None
        if idf is not None and not (np.abs(idf) < _LARGEST).all():
            raise Uncovered("some of its idf weights are infinite")
        self._idf = None if idf is None else np.array(idf, np.float64)
        self._product_dtype = idf.dtype if by_product and idf is not None else None

    def __call__(self, data: Any, indices: Any, indptr: Any, width: int) -> Any:
        """The matrix for canonical rows of floats, whose arrays it takes over."""
        if self._sublinear:
            np.log(data, out=data)
            data += 1
        as_product = self._product_dtype is not None
        if as_product:
            data = data.astype(np.result_type(data.dtype, self._product_dtype), copy=False)
        weigh(data, indices, indptr, self._idf, self._norm, as_product)
        return sparse_output((data, indices, indptr), width)


def float_type(dtype: Any) -> Any:
    return np.float32 if np.dtype(dtype) == np.float32 else np.float64


def build(step: Any) -> Methods:
    weighting, width = Weighting(step), step.n_features_in_

    def transform(X: Any) -> Any:
        if not is_plain_csr(X, width) or not X.has_canonical_format:
            return None
        data = X.data.astype(float_type(X.dtype))
        least = 0 if step.sublinear_tf else -_LARGEST
        if not (least < data.min(initial=1) and data.max(initial=1) < _LARGEST):
            return None
        output = weighting(data, X.indices.copy(), X.indptr.copy(), width)
        return output if type(output) is type(X) else None  # versions differ on which to return

    return {"transform": transform}


def prove(step: Any, methods: Methods) -> bool:
    samples = (X.sorted_indices() for X in sample_rows(np.ones(step.n_features_in_)))
    rows = (sparse_output((X.data, X.indices, X.indptr), X.shape[1]) for X in samples)
    return agree(step, methods, rows)
