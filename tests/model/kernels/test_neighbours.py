import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.neighbors import NearestNeighbors

from sparsewire._native.kernels.inverted import Index
from sparsewire.model.kernels import accelerate
from support.kernels import (
    assert_same_bits,
    assert_same_refusal,
    native_twin,
    needs_plain_rounding,
    without,
)
from support.neighbours import by_full_sort, random_rows

pytestmark = needs_plain_rounding
METRICS = ["cosine", "euclidean"]
# Before 1.4, scikit-learn rounds some Euclidean distances in another way, and the kernel stays off.
if sklearn.__version__.startswith(("1.2.", "1.3.")):
    METRICS = ["cosine"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("fitted", "given"), [("f8", "f8"), ("f4", "f4"), ("f8", "f4"), ("i8", "i8"), ("i8", "f8")]
)
@pytest.mark.parametrize("count", [1, 33, 4096, 8300])
def test_distances_are_scikit_learns_and_ties_go_to_the_earlier(metric, fitted, given, count):
    references = random_rows(count, count, fitted)
    X = sp.vstack([random_rows(1, 20, given), references[-3:].astype(given)], "csr")
    step = NearestNeighbors(metric=metric).fit(references)
    twin, expected, before = native_twin(step), by_full_sort(step, X), X.copy()
    with without(NearestNeighbors, "kneighbors"):
        for k in {1, min(5, count), min(700, count)}:
            assert_same_bits(list(twin.kneighbors(X, k)), [part[:, :k] for part in expected])
    assert_same_bits(X, before)


@pytest.mark.parametrize("metric", METRICS)
def test_unsorted_rows_and_any_width(metric):
    X = random_rows(0, 60, "f8")
    shuffled = np.random.default_rng(0).permutation(X.shape[1]).astype(np.int32)
    X = sp.csr_matrix((X.data, shuffled[X.indices] * 9001, X.indptr), (60, 2**20))
    step = NearestNeighbors(metric=metric, n_neighbors=40).fit(X[:40])
    assert_same_bits(list(native_twin(step).kneighbors(X)), by_full_sort(step, X))


@pytest.mark.parametrize("metric", METRICS)
def test_other_rows_are_left_to_scikit_learn(metric):
    X = random_rows(0, 50, "f4")
    step = NearestNeighbors(metric=metric, n_neighbors=3).fit(X)
    twin = native_twin(step)
    for other in (X.tocoo(), X.astype(float), X.toarray()):
        distances, numbers = twin.kneighbors(other)
        expected = by_full_sort(step, other)
        np.testing.assert_allclose(distances, expected[0][:, :3], atol=1e-2)
        assert numbers[:, 0].tolist() == expected[1][:, 0].tolist()
    for bad in (X * np.nan, abs(X) * np.inf, X[:, :5], X[:0], "text"):
        assert_same_refusal(twin.kneighbors, step.kneighbors, bad)
    for k in (0, 51, 2.0):
        assert_same_refusal(lambda k: twin.kneighbors(X, k), lambda k: step.kneighbors(X, k), k)


def test_other_models_run_as_they_are():
    X = random_rows(0, 9, "f8")
    for step, reason in (
        (NearestNeighbors(metric="manhattan").fit(X), "its metric is 'manhattan'"),
        (NearestNeighbors().fit(X.toarray()), "it was not fitted on sparse rows"),
        (NearestNeighbors(), "it is not fitted"),
    ):
        assert accelerate(step)[1][0].reason == reason


def test_rows_times_references_are_never_held():
    twin = native_twin(NearestNeighbors(metric="cosine").fit(random_rows(0, 5000, "f8")))
    X = random_rows(1, 2000, "f8")
    tracemalloc.start()
    try:
        twin.kneighbors(X)
        assert tracemalloc.get_traced_memory()[1] < 2000 * 5000 / 4
    finally:
        tracemalloc.stop()


def test_no_offset_index_or_count_is_trusted():
    X = sp.csr_matrix(np.eye(3))
    index, broken = Index(X), X.copy()
    broken.indices[:] = -5, 2**31 - 1, 2
    assert index.nearest(broken, 1, 0, False)[1].ravel().tolist() == [0, 0, 2]
    broken.indptr[1] = 9
    with pytest.raises(ValueError, match="indptr"):
        index.nearest(broken, 1, 0, False)
    with pytest.raises(ValueError, match="two entries"):
        Index(sp.csr_matrix(([1.0, 2.0], [1, 1], [0, 2])))
    with pytest.raises(ValueError, match="k must"):
        index.nearest(X, 4, 0, False)
    with pytest.raises(ValueError, match="outside"):
        index.sums(X, np.ones((3, 1)), np.ones((3, 1), int), 1)
    assert Index(sp.csr_matrix((3, 3))).nearest(X, 2, 0, False)[1].tolist() == [[0, 1]] * 3
