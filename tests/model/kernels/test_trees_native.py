"""The native predictor, beside a plain interpreter of the same form."""

import numpy as np
import pytest
import scipy.sparse as sp

from sparsewire.model.kernels.trees.form import Declined
from sparsewire.model.kernels.trees.layout import Predictor, lay_out, plan_sweep
from support.kernels import assert_same_bits
from support.trees import as_sparse, hard_rows, interpret, random_forest

SHAPES = {
    "one leaf": {"leaves": 1},
    "shallow": {"leaves": 12, "trees": 11},
    "over 255 thresholds on a feature": {"leaves": 256, "width": 2},
    "too many leaves to sweep": {"leaves": 257, "trees": 3},
    "depth in the hundreds": {"leaves": 400, "trees": 2, "chain": True},
    "wide": {"leaves": 30, "width": 90},
}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", SHAPES)
def test_sums_are_the_interpreters(shape, seed):
    random = np.random.default_rng([seed, len(shape)])
    forest = random_forest(random, **SHAPES[shape])
    X = hard_rows(random, forest, [70, 257, 64, 530][seed % 4]).astype(random.choice(["f4", "f8"]))
    predictors = [Predictor(forest, vector_bytes) for vector_bytes in (16, 32, 64)]
    for rows in (X, X[::-7, ::-1], as_sparse(random, X)):
        expected = interpret(forest, rows)
        for predict in predictors:
            assert_same_bits(predict(rows, 0), expected)
            assert_same_bits(predict(rows[:5], 0), expected[:5])


@pytest.mark.parametrize(("leaves", "sweeps"), [(256, True), (257, False)])
def test_trees_are_swept_while_a_byte_can_number_their_leaves(leaves, sweeps):
    forest = random_forest(np.random.default_rng(0), leaves)
    assert (plan_sweep(lay_out(forest), forest.absent) is not None) == sweeps


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("column", [0, 5, -1])
def test_a_repeated_or_impossible_column_is_declined(column, count):
    X = sp.csr_matrix(np.ones((count, 5)))
    X.indices[-1] = column
    with pytest.raises(Declined):
        Predictor(random_forest(np.random.default_rng(0), 20))(X, 0)


def test_rows_that_end_beyond_their_entries_are_refused():
    X = sp.csr_matrix(np.ones((2, 5)))
    X.indptr[-1] += 1
    with pytest.raises(ValueError, match="indptr"):
        Predictor(random_forest(np.random.default_rng(0), 20))(X, 0)


@pytest.mark.parametrize(("part", "value"), [("left", 0), ("right", 999), ("feature", 5)])
def test_a_damaged_tree_is_refused(part, value):
    forest = random_forest(np.random.default_rng(0), 20, trees=1)
    getattr(forest.trees[0], part)[0] = value
    with pytest.raises(ValueError, match=r"do not form trees|cannot exist"):
        Predictor(forest)
