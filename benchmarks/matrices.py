"""The workload, and variations on it, so that nothing is tuned to one matrix."""

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from sparsewire.workload import bag_of_words


def unsorted(X):
    """The same pattern with the columns renumbered, as TfidfVectorizer leaves its rows."""
    columns = np.random.default_rng(0).permutation(X.shape[1]).astype(np.int32)
    return sp.csr_matrix((X.data, columns[X.indices], X.indptr), shape=X.shape)


def variations(X):
    """Each has about a fifth of the workload's rows or entries, as the peers are slow."""
    part = X[: X.shape[0] // 5]
    return {
        "float64": part.astype(np.float64) / 3,
        "5 non-zeros a row": bag_of_words(part.shape[0], words_per_row=5.6),
        "2,000 non-zeros a row": bag_of_words(max(1, part.shape[0] // 20), words_per_row=3200),
        "unsorted indices": unsorted(part),
    }


def text_ids(count):
    return [f"doc-{row:09d}" for row in range(count)]


def fitted(X, classes, kind=LinearSVC):
    sample = X[:2000]
    rule = np.random.default_rng(0).normal(size=(X.shape[1], classes))
    options = {"solver": "saga", "tol": 0.1} if kind is LogisticRegression else {"dual": True}
    return kind(random_state=0, **options).fit(sample, (sample @ rule).argmax(axis=1))
