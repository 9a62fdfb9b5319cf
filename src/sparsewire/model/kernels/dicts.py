"""DictVectorizer and FeatureHasher, on lists of plain dicts or of lists of strings."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from sparsewire._native.kernels.dicts import flatten, hash_names
from sparsewire.model.kernels.contract import Methods, Uncovered, agree, sparse_output
from sparsewire.model.kernels.strings import vocabulary_of
from sparsewire.model.kernels.tables.blocks import FLOATS, container_of


def build(step: Any) -> Methods:
    hashes = type(step).__name__ == "FeatureHasher"
    if np.dtype(step.dtype) not in FLOATS:
        raise Uncovered("its dtype is not float32 or float64")
    if hashes and step.input_type == "pair":
        raise Uncovered("it takes pairs")
    if not hashes and not all(type(name) is str for name in step.vocabulary_):
        raise Uncovered("some of its keys are not strings")
    terms = {} if hashes else step.vocabulary_
    vocabulary, tokens = vocabulary_of(terms, list(terms.values())), _takes_tokens(step)
    empty = step.transform([[] if tokens else {}])

    def transform(X: Any) -> Any:
        rows = X.tolist() if hasattr(X, "tolist") and getattr(X, "ndim", None) == 1 else X
        if type(rows) is not list or not rows or container_of(step) != "default":
            return None
        features = flatten(rows, "=" if hashes else step.separator, tokens)
        if features is None or len(features[2]) >= 2**31:
            return None
        if hashes:
            return _hash(step, *features)
        names, offsets, values, starts = features
        places = vocabulary.find(names, offsets)
        matrix = _keep(places >= 0, values.astype(step.dtype), places, starts, len(terms))
        if not step.sparse:
            return matrix.toarray()
        matrix.sort_indices()
        index_dtype = empty.indices.dtype  # in which versions differ
        matrix.indices = matrix.indices.astype(index_dtype, copy=False)
        matrix.indptr = matrix.indptr.astype(index_dtype, copy=False)
        return matrix

    return {"transform": transform}


def _hash(step: Any, names: Any, offsets: Any, values: Any, starts: Any) -> Any:
    if np.isnan(values).any():  # whether a NaN changes its sign is up to scikit-learn's compiler
        return None
    keys = hash_names(names, offsets, step.n_features)
    signed = np.where(keys & 1, -values, values) if step.alternate_sign else values
    matrix = _keep(values != 0, signed.astype(step.dtype), keys >> 1, starts, step.n_features)
    matrix.sum_duplicates()
    return matrix


def _takes_tokens(step: Any) -> bool:
    return getattr(step, "input_type", None) == "string"


def _keep(kept: Any, values: Any, columns: Any, starts: Any, width: int) -> Any:
    indptr = (starts - np.searchsorted(np.flatnonzero(~kept), starts)).astype(np.int32)
    return sparse_output((values[kept], columns[kept].astype(np.int32), indptr), width)


def prove(step: Any, methods: Methods) -> bool:
    names = [*islice(getattr(step, "vocabulary_", ()), 50), "", "é東", "a" * 21, "b"]
    if _takes_tokens(step):
        return agree(step, methods, [[names, [], names * 2]])
    pairs = (name.partition(getattr(step, "separator", "=")) for name in names)
    numbers = {name: at / 7 for at, name in enumerate(reversed(names))}
    texts = {key: value for key, _, value in pairs}
    return agree(step, methods, [[numbers, {}, texts, dict.fromkeys(names, True)]])
