"""Rows that tie often, and their neighbours by a sort of all of scikit-learn's distances."""

import functools

import numpy as np
import scipy.sparse as sp
from sklearn.neighbors import NearestNeighbors

from sparsewire.model.kernels import accelerate
from sparsewire.model.kernels.contract import same_bits

WIDTH = 40


def random_rows(seed, count, dtype):
    """Some are empty, and many are the same. The values have either sign."""
    random = np.random.default_rng(seed)
    values = random.choice([-2.3, 1.1, 1.1, 3.7], (count, WIDTH))
    values *= random.random((count, WIDTH)) < random.choice([0, 0.03, 0.3], (count, 1))
    return sp.csr_matrix(values.astype(dtype))


def by_full_sort(step, X):
    found = step.kneighbors(X, step.n_samples_fit_)
    order = np.lexsort(found[::-1])
    return [np.take_along_axis(part, order, axis=1) for part in found]


@functools.cache
def _fitted(metric, dtype):
    step = NearestNeighbors(metric=metric).fit(random_rows(0, 70, dtype))
    return step, accelerate(step)[0]


def check_neighbours(data):
    """The first byte picks a model, the second k, and the rest are the values of rows."""
    mode, k = data[:2].ljust(2)
    dtype = ["f8", "f4"][mode >> 1 & 1]
    step, twin = _fitted(["cosine", "euclidean"][mode & 1], dtype)
    values = np.frombuffer(data[2:].ljust(WIDTH, b"\0"), np.int8)
    X = sp.csr_matrix((values[: len(values) // WIDTH * WIDTH] / 7).astype(dtype).reshape(-1, WIDTH))
    k = 1 + k % step.n_samples_fit_
    expected = [part[:, :k] for part in by_full_sort(step, X)]
    assert all(map(same_bits, twin.kneighbors(X, k), expected))


def neighbour_seeds():
    return [bytes([mode, 4]) + bytes(WIDTH) + b"\7\0\0\xf0" * 20 for mode in range(4)]
