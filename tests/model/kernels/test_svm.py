import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, _libsvm_sparse

from sparsewire.model.kernels import accelerate
from support.kernels import (
    assert_same_bits,
    assert_same_refusal,
    native_twin,
    needs_plain_rounding,
    quietly,
    without,
)
from support.neighbours import random_rows

pytestmark = needs_plain_rounding
X, ROWS = random_rows(0, 150, "f8"), random_rows(1, 200, "f8")


def assert_agrees(model, rows):
    twin = native_twin(model)
    for name in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, name):
            expected = quietly(getattr(model, name), rows)
            with without(_libsvm_sparse, f"libsvm_sparse_{name}"):
                assert_same_bits(quietly(getattr(twin, name), rows), expected)


@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, random_state=0),
        SVC(decision_function_shape="ovo", class_weight="balanced"),
        SVC(break_ties=True),
        NuSVC(nu=0.3, probability=True, random_state=0),
    ],
)
def test_classifiers(model, classes):
    labels = np.array(list("gfedcba"))[np.arange(150) % classes]
    quietly(model.set_params(kernel="linear", max_iter=2000).fit, X, labels)
    for rows in (ROWS, ROWS.astype(np.float32), ROWS.astype(int), ROWS.toarray(), ROWS * 1e4):
        assert_agrees(model, rows)


@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_regressors(kind):
    assert_agrees(kind(kernel="linear").fit(X, np.arange(150) % 7), ROWS)


def test_more_support_vectors_than_one_tile():
    many = sp.csr_matrix((np.linspace(1, 2, 4500), np.arange(4500) % 40, np.arange(4501)))
    model = SVC(kernel="linear", C=0.01).fit(many, np.arange(4500) % 3)
    assert len(model.support_) > 4096
    assert_agrees(model, ROWS[:30])


def test_bad_rows_get_scikit_learns_own_error_and_repeated_columns_its_answer():
    model = SVC(kernel="linear").fit(X, np.arange(150) % 2)
    twin = native_twin(model)
    for bad in (ROWS * np.nan, ROWS[:, :5], ROWS[:0]):
        assert_same_refusal(twin.predict, model.predict, bad)
    twice = sp.csr_matrix(([1.0, 2.0], [3, 3], [0, 2]), (1, 40))
    assert_same_bits(twin.decision_function(twice), model.decision_function(twice))


def test_other_models_run_as_they_are():
    y = np.arange(150) % 2
    assert accelerate(SVC().fit(X, y))[1][0].reason == "its kernel is not linear"
    dense = SVC(kernel="linear").fit(X.toarray(), y)
    assert accelerate(dense)[1][0].reason == "it was not fitted on sparse rows"
