import tracemalloc

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from sparsewire._native.kernels.ranking import best_columns
from sparsewire.batch.rows import as_rows
from sparsewire.model.scoring.scorer import SLICE_BYTES
from sparsewire.model.startup import start_scorer
from support.common import random_csr


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "layout", [np.asarray, np.asfortranarray, lambda scores: scores[::-1, ::2]]
)
def test_the_best_columns_are_those_of_a_stable_sort(dtype, layout):
    random = np.random.default_rng(0)
    for shape in [(0, 3), (1, 1), (7, 2), (8, 40), (19, 300)]:
        for values in ([-np.inf, -0.0, 0.0, 1, np.inf], random.normal(size=500)):
            scores = layout(random.choice(values, shape).astype(dtype))
            expected = np.argsort(-scores, axis=1, kind="stable")
            for k in {1, min(5, scores.shape[1]), scores.shape[1]}:
                np.testing.assert_array_equal(best_columns(scores, k), expected[:, :k])


@pytest.mark.parametrize("column", [0, 3])
def test_nan_is_left_to_the_caller(column):
    scores = np.ones((2, 4))
    scores[1, column] = np.nan
    assert best_columns(scores, 2) is None


@pytest.mark.parametrize("k", [0, 5])
def test_k_is_checked(k):
    with pytest.raises(ValueError, match="k must be"):
        best_columns(np.ones((2, 4)), k)


def test_top_k_of_thousands_of_classes_never_holds_rows_by_classes():
    model, random = LinearSVC(), np.random.default_rng(0)
    model.coef_, model.intercept_ = random.normal(size=(4000, 12)), random.normal(size=4000)
    model.classes_, model.n_features_in_ = np.arange(4000), 12
    scorer, X = start_scorer(model, top_k=5, in_child=False), random_csr(5000, 12)
    tracemalloc.start()
    try:
        best = scorer.score(as_rows(X))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * SLICE_BYTES < 5000 * 4000 * 8 / 3
    expected = np.argsort(-model.decision_function(X[-20:]), axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(best.labels[-20:], expected)
