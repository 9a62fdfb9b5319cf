"""The matrix that the demo and the benchmark score: like a bag of words, 95 non-zeros a row."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

ROWS = 252_772
COLUMNS = 185_128


def bag_of_words(
    rows: int = ROWS, columns: int = COLUMNS, *, words_per_row: float = 115, seed: int = 0
) -> Any:
    """Documents of log-normal length, with words drawn by Zipf's law from a shuffled vocabulary."""
    random = np.random.default_rng(seed)
    spread = 0.6
    lengths = random.lognormal(np.log(words_per_row) - spread**2 / 2, spread, rows)
    indptr = np.concatenate([[0], lengths.astype(np.int64).clip(min=1).cumsum()])
    words = int(indptr[-1])
    # The vocabulary ignores the seed, so that matrices of any seed suit one model.
    vocabulary = np.random.default_rng(0).permutation(columns).astype(np.int32)
    indices = vocabulary[np.power(columns, random.random(words)).astype(np.int32) - 1]
    weights = random.random(words, dtype=np.float32) + np.float32(0.01)
    X = sp.csr_matrix((weights, indices, indptr), shape=(rows, columns))
    X.sum_duplicates()
    return X
