"""LightGBM and XGBoost, beside their own methods."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from sparsewire.model.kernels import accelerate
from sparsewire.model.kernels.trees import kernel
from support.kernels import assert_same_bits, assert_same_refusal, native_twin, quietly
from support.trees import ODD_VALUES, assert_native_and_exact

pytestmark = pytest.mark.peers

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(900, 6)) * (RANDOM.random((900, 6)) < 0.7)
X[:, 5] = RANDOM.integers(40, size=900)
Y = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 5] % 3 - 1 + RANDOM.normal(size=900)
X[:, :2][RANDOM.random((900, 2)) < 0.1] = np.nan
TARGETS = {"two": Y > 0, "three": np.digitize(Y, [0, 1]), "number": abs(Y) + 0.1}
TARGETS |= {"share": 1 / (1 + np.exp(-Y)), "tags": np.column_stack([Y > 0, Y > 1, Y < -1])}
TINY = float(np.float32(1e-35))
FINITE = [value for value in ODD_VALUES if not np.isinf(value)]


def lightgbm_model(target, **options):
    import lightgbm

    kind = lightgbm.LGBMRegressor if target in ("number", "share") else lightgbm.LGBMClassifier
    return kind(**{"n_estimators": 9, "n_jobs": 1, "verbose": -1, "min_child_samples": 3} | options)


def xgboost_model(target, **options):
    import xgboost

    kind = xgboost.XGBRegressor if target in ("number", "share") else xgboost.XGBClassifier
    return kind(**{"n_estimators": 9, "n_jobs": 1} | options)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("two", {}),
        ("two", {"zero_as_missing": True}),
        ("two", {"use_missing": False, "sigmoid": 0.7}),
        ("two", {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        ("two", {"min_child_samples": 800}),
        ("three", {"boosting_type": "dart"}),
        ("three", {"objective": "multiclassova"}),
        ("number", {"max_bin": 900, "num_leaves": 200, "n_estimators": 30}),
        ("number", {"num_leaves": 300, "min_child_samples": 1, "reg_sqrt": True}),
        ("number", {"objective": "tweedie"}),
        ("number", {"objective": "quantile"}),
        ("share", {"objective": "cross_entropy"}),
    ],
    ids=str,
)
def test_lightgbm(target, options):
    model = lightgbm_model(target, **options).fit(X, TARGETS[target])
    assert_native_and_exact(model, [*ODD_VALUES, TINY, -TINY], "with NaN")


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("two", {}),
        ("two", {"base_score": 0.123, "missing": 0.0}),
        ("two", {"missing": 7, "tree_method": "exact", "gamma": 3}),
        ("two", {"objective": "binary:hinge"}),
        ("two", {"min_child_weight": 1e6}),
        ("two", {"feature_types": [*"qqqqqc"], "enable_categorical": True}),
        ("three", {"num_parallel_tree": 2, "subsample": 0.5}),
        ("three", {"objective": "multi:softmax"}),
        ("tags", {}),
        ("number", {"max_bin": 900, "max_depth": 8, "n_estimators": 30}),
        ("number", {"max_depth": 30, "reg_lambda": 0}),
        ("number", {"objective": "count:poisson"}),
        ("number", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("share", {"objective": "reg:logistic"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_xgboost(target, options, layout):
    rows = np.nan_to_num(X) if "missing" in options else X
    model = xgboost_model(target, **options).fit(layout(rows), TARGETS[target])
    assert_native_and_exact(model, FINITE, "with NaN")


def test_early_stopping():
    y, held_out = TARGETS["three"], [(X[600:], TARGETS["three"][600:])]
    for make in (lightgbm_model, xgboost_model):
        model = make("three", n_estimators=99, learning_rate=0.9, early_stopping_rounds=3)
        quietly(lambda model=model: model.fit(X[:600], y[:600], eval_set=held_out))
        assert len(kernel.load(model).forest.trees) < 60
        assert_native_and_exact(model, FINITE, "with NaN")


def test_lightgbm_categories():
    model = lightgbm_model("number", min_data_per_group=5).fit(X, Y, categorical_feature=[5])
    assert any(tree.categories for tree in kernel.load(model).forest.trees)
    assert_native_and_exact(model, ODD_VALUES, "with NaN")


@pytest.mark.parametrize("make", [lightgbm_model, xgboost_model])
def test_frames(make):
    frame = pd.DataFrame(X, columns=list("abcdef")).astype({"f": int, "e": bool, "d": "f4"})
    frame["f"] += 2**24
    model = make("two").fit(frame, Y > 0)
    assert_same_bits(kernel.build(model)["predict_proba"](frame), model.predict_proba(frame))
    for rows in (frame.iloc[:, :5], frame.astype(str)):
        assert_same_refusal(native_twin(model).predict, model.predict, rows)
    frame["f"] = pd.Categorical(X[:, 5].astype(str))
    model = make("two", enable_categorical=True).fit(frame, Y > 0)
    frame["f"] = frame["f"].cat.reorder_categories(frame["f"].cat.categories[::-1])
    assert_same_bits(native_twin(model).predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (lightgbm_model, {"linear_tree": True}, "linear models"),
        (lightgbm_model, {"pred_early_stop": True}, "early"),
        (lightgbm_model, {"objective": lambda y, raw: (raw - y, np.ones(len(y)))}, "custom"),
        (xgboost_model, {"booster": "dart"}, "gbtree"),
        (xgboost_model, {"booster": "gblinear"}, "gbtree"),
    ],
)
def test_what_is_not_covered_runs_as_it_is(make, options, reason):
    model = make("number", **options).fit(X, Y)
    twin, (note,) = accelerate(model)
    assert twin is model
    assert reason in note.reason


FORKING = """
import os, pickle, signal, sys, numpy
from concurrent.futures import ThreadPoolExecutor
from sparsewire.model.kernels import accelerate
models = ThreadPoolExecutor(1).submit(pickle.load, sys.stdin.buffer).result()
assert all(accelerate(model)[1][0].native for model in models)
if not os.fork():
    signal.alarm(30)
    for model in models:
        model.predict(numpy.zeros((5000, 6)))
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""


def test_openmp_works_in_a_fork_after_the_proof():
    models = [make("two").fit(X, Y > 0) for make in (lightgbm_model, xgboost_model)]
    given = pickle.dumps([model.set_params(n_jobs=2) for model in models])
    subprocess.run([sys.executable, "-c", FORKING], input=given, check=True)


LOADING = """
import os, pickle, signal, sys, numpy, sparsewire as sw
from concurrent.futures import ThreadPoolExecutor
model = ThreadPoolExecutor(1).submit(pickle.load, open(sys.argv[1], "rb")).result()
for given in (model, model.get_booster(), *sys.argv[1:]):
    sw.load(given)
sw.load(model, class_names=["no", "yes"])
if not os.fork():
    signal.alarm(30)
    model.predict(numpy.zeros((5000, 6)))
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""


def test_openmp_works_in_a_fork_after_sw_load(tmp_path):
    model = xgboost_model("two").fit(X, Y > 0).set_params(n_jobs=2)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(model))
    model.save_model(tmp_path / "a.json")
    subprocess.run([sys.executable, "-c", LOADING, "a.pkl", "a.json"], cwd=tmp_path, check=True)
