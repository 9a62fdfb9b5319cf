"""scikit-learn's trees, beside their own methods."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import __version__ as sklearn_version
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression

from sparsewire.model.kernels import accelerate
from sparsewire.model.kernels.trees import kernel
from support.kernels import assert_same_bits, assert_same_refusal, native_twin, without
from support.trees import assert_native_and_exact

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 6)) * (RANDOM.random((300, 6)) < 0.7)
Y = X[:, 0] * X[:, 1] + X[:, 2] + RANDOM.normal(size=300)
WITH_NAN = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
FINITE = [0.0, -0.0, 1e-36, -1e-46, 3e9]
MODELS = [
    tree.DecisionTreeClassifier(),
    tree.DecisionTreeRegressor(),
    tree.ExtraTreeClassifier(max_depth=4),
    ensemble.RandomForestClassifier(5, class_weight="balanced"),
    ensemble.RandomForestRegressor(5),
    ensemble.ExtraTreesClassifier(5),
    ensemble.ExtraTreesRegressor(5, max_depth=8),
    ensemble.GradientBoostingClassifier(n_estimators=9, n_iter_no_change=1),
    ensemble.GradientBoostingRegressor(n_estimators=9, loss="huber"),
    ensemble.GradientBoostingRegressor(n_estimators=5, init="zero"),
    ensemble.HistGradientBoostingClassifier(max_iter=9, early_stopping=True, n_iter_no_change=1),
    ensemble.HistGradientBoostingRegressor(max_iter=9, loss="poisson"),
]
needs_recent = pytest.mark.skipif(
    tuple(map(int, sklearn_version.split(".")[:2])) < (1, 4), reason="needs scikit-learn 1.4"
)


def fit(model, rows=X, classes=2):
    y = np.array(list("abc"))[(Y > 0).astype(int) + (Y > 1) * (classes - 2)]
    return clone(model).set_params(random_state=0).fit(rows, y if is_classifier(model) else abs(Y))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_answers_are_the_models_own(model):
    for classes in (2, 3) if is_classifier(model) else (2,):
        sparse = not type(model).__name__.startswith("Hist")
        assert_native_and_exact(fit(model, classes=classes), FINITE, sparse)


@needs_recent
@pytest.mark.parametrize("trained_on", [X, WITH_NAN], ids=["whole", "with NaN"])
@pytest.mark.parametrize(
    "model", [MODELS[0], MODELS[4], MODELS[10]], ids=["tree", "forest", "hist"]
)
def test_nan_goes_the_models_way(model, trained_on):
    assert_native_and_exact(fit(model, trained_on), [np.nan], sparse=False)


@pytest.mark.parametrize("model", [MODELS[1], MODELS[4]], ids=["tree", "forest"])
@pytest.mark.parametrize("y", [X[:, :2], np.full(300, -0.0)], ids=["two outputs", "one leaf"])
def test_regressors_of_odd_shapes(model, y):
    assert_native_and_exact(clone(model).fit(X, y), FINITE)


def test_depth_in_the_hundreds():
    rows = sp.identity(500, format="csr")
    model = tree.DecisionTreeClassifier(random_state=0).fit(rows, np.arange(500) % 2)
    assert model.get_depth() > 200
    assert_same_bits(kernel.build(model)["predict_proba"](rows), model.predict_proba(rows))


@needs_recent
def test_categories_that_are_known_new_or_missing():
    random = np.random.default_rng(1)
    kinds = pd.Categorical(random.choice([*"abcdefgh", None], 300))
    frame = pd.DataFrame({"x": Y, "kind": kinds})
    model = ensemble.HistGradientBoostingRegressor(
        max_iter=9, categorical_features=["kind"], min_samples_leaf=3
    ).fit(frame, Y + kinds.codes % 3)
    frame["kind"] = pd.Categorical(random.choice([*"abcxyz", None], 300))
    expected, twin = model.predict(frame), native_twin(model)
    with without(type(model), "_predict_iterations"):
        assert_same_bits(twin.predict(frame), expected)


@pytest.mark.parametrize(
    "model", [MODELS[0], MODELS[3], MODELS[7]], ids=["tree", "forest", "boost"]
)
def test_bad_rows_get_the_models_own_error_and_odd_ones_its_answer(model):
    model = fit(model)
    twin = native_twin(model)
    for rows in (X[:, :5], X[:0], X + np.inf, sp.csr_matrix(WITH_NAN), [["a"] * 6]):
        assert_same_refusal(twin.predict, model.predict, rows)
    repeated = sp.csr_matrix((np.float32([3, -3, 1]), [2, 2, 0], [0, 3]), (1, 6))
    for rows in (repeated, sp.csc_matrix(X), X.tolist()):
        assert_same_bits(twin.predict_proba(rows), model.predict_proba(rows))
    assert_same_bits(pickle.loads(pickle.dumps(twin)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (tree.DecisionTreeClassifier(), X[:, :2] > 0, "several outputs"),
        (ensemble.GradientBoostingRegressor(n_estimators=2, init=LinearRegression()), Y, "another"),
    ],
)
def test_what_is_not_covered_runs_as_it_is(model, y, reason):
    twin, (note,) = accelerate(model.fit(X, y))
    assert twin is model
    assert reason in note.reason


def test_a_kernel_that_differs_fails_its_proof():
    model = fit(MODELS[4])
    methods = kernel.build(model)
    model.estimators_[0].tree_.value[:] *= 1 + 1e-14
    assert not kernel.prove(model, methods)
