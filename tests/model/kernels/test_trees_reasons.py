"""explain=k for trees, beside Shapley's definition and the boosters' own contributions."""

import itertools
import logging
import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sparsewire.batch.frames import as_table
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import as_rows
from sparsewire.errors import ModelError
from sparsewire.model.kernels.trees import contributions, kernel
from sparsewire.model.scoring.calling import find_method
from sparsewire.results.predictions import concat_predictions
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings
from support.trees import goes_left, hard_rows, path_of, read_rows

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-9, 9, (400, 4)) * (RANDOM.random((400, 4)) < 0.7) / 2
Y = X[:, 0] * X[:, 1] + X[:, 2] + RANDOM.normal(size=400)
TARGETS = {1: Y, 2: Y > 0, 3: np.digitize(Y, [-1, 1])}
NAMES = [f"x{place}" for place in range(4)]


def explained(model, data, k=10**9, **settings):
    engine = Engine(model, Settings(explain=k, **settings))
    engine.prove()
    is_matrix = isinstance(data, np.ndarray) or sp.issparse(data)
    rows = as_rows(data) if is_matrix else as_table(data, engine.signature, Reading())
    return list(concat_predictions(engine.score(rows)).reasons)


def weights_of(model, data, names=NAMES, **settings):
    found = explained(model, data, **settings)
    rows = [{each["feature"]: each["weight"] for each in row} for row in found]
    return np.array([[row.get(name, 0) for name in names] for row in rows])


def for_predicted(model, data, by_output):
    """From rows x outputs x anything, the part for each row's predicted class."""
    if not hasattr(model, "classes_"):
        return by_output[:, 0]
    if by_output.shape[1] == 1:
        by_output = np.concatenate([-by_output, by_output], axis=1)
    return by_output[np.arange(len(by_output)), model.predict(data).astype(int)]


def mean_value(one, row, known, node=0):
    """The tree's mean, over training rows that agree with this row on the known features."""
    children, feature = [one.left[node], one.right[node]], one.feature[node]
    if children[0] < 0:
        return one.values[node]
    if feature in known:
        return mean_value(one, row, known, children[not goes_left(one, node, row[feature])])
    means = [mean_value(one, row, known, child) for child in children]
    return np.average(means, axis=0, weights=one.cover[children])


def shapley_values(one, row):
    sets = [frozenset(s) for size in range(5) for s in itertools.combinations(range(4), size)]
    worth = {known: mean_value(one, row, known) for known in sets}
    values = np.zeros((one.values.shape[1], 4))
    for known, at in itertools.product(sets[:-1], range(4)):
        values[:, at] += (worth[known | {at}] - worth[known]) / 4 / math.comb(3, len(known))
    return values


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (tree.DecisionTreeRegressor(max_leaf_nodes=30), 1),
        (tree.ExtraTreeClassifier(max_depth=4), 2),
        (ensemble.RandomForestClassifier(2, max_leaf_nodes=12), 3),
        (ensemble.ExtraTreesRegressor(2, max_depth=3), 1),
        (ensemble.GradientBoostingClassifier(n_estimators=2), 3),
        (ensemble.GradientBoostingClassifier(n_estimators=2, learning_rate=1), 2),
        (ensemble.HistGradientBoostingRegressor(max_iter=2, max_leaf_nodes=9), 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_weights_are_shapley_values_and_sum_to_the_score(model, classes):
    model = clone(model).set_params(random_state=0).fit(X, TARGETS[classes])
    method = next(m for m in ("decision_function", "predict_proba", "predict") if hasattr(model, m))
    scores = getattr(model, method)(X[:18]).reshape(18, -1)
    loaded, expected = kernel.load(model), np.zeros((*scores.shape, 4))
    for row, by_output in zip(X, expected, strict=False):
        for one in loaded.forest.trees:
            if one.values.shape[1] > 1:
                one = one._replace(values=one.values / one.values.sum(axis=1, keepdims=True))
            by_output[one.output :][: one.values.shape[1]] += shapley_values(one, row)
    expected /= loaded.divisor
    assert np.ptp(scores - expected.sum(axis=2), axis=0).max() < 1e-12  # the base value
    for rows in (X[:18], sp.csr_array(X[:18])):
        found = weights_of(model, rows)
        np.testing.assert_allclose(found, for_predicted(model, X[:18], expected), atol=1e-12)
    if classes == 1:
        rows = hard_rows(np.random.default_rng(0), loaded.forest, 50, [0.0])
        assert np.ptp(model.predict(rows) - weights_of(model, rows).sum(axis=1)) < 1e-12


@pytest.mark.parametrize("depth", [contributions.DEEPEST, contributions.DEEPEST + 1])
def test_past_a_depth_the_decision_path_is_used(depth, caplog, monkeypatch):
    monkeypatch.setattr(contributions, "TABLE_CELLS", 1)
    rows, y = sp.identity(60, format="csr"), 1.3 ** np.arange(60) / 1e5
    model = tree.DecisionTreeRegressor(max_depth=depth).fit(rows[::-1], y[::-1] ** 3)
    assert model.get_depth() == depth
    with caplog.at_level(logging.INFO, "sparsewire"):
        found = weights_of(model, rows, [f"x{place}" for place in range(60)])
    np.testing.assert_allclose(found.sum(axis=1) + np.mean(y**3), model.predict(rows), atol=1e-8)
    forest, by_path = kernel.load(model).forest, np.zeros((60, 60))
    for row, weights in zip(read_rows(forest, rows), by_path, strict=True):
        path = path_of(forest.trees[0], row)
        weights[model.tree_.feature[path[:-1]]] = np.diff(model.tree_.value.ravel()[path])
    deep = depth > contributions.DEEPEST
    assert np.allclose(found, by_path) == ("decision path" in caplog.text) == deep


def test_the_largest_are_named_and_a_lone_leaf_has_none():
    texts = ["free prize now", "see you at lunch", "free lunch offer", "call me now"] * 9
    model = make_pipeline(CountVectorizer(), ensemble.RandomForestClassifier(9, random_state=0))
    model.fit(texts, ["spam", "ham"] * 18)
    best, every = explained(model, texts[:4], 2), explained(model, texts[:4])
    assert best == [row[:2] for row in every]
    assert best[0][0]["feature"] in ("free", "prize")
    assert explained(tree.DecisionTreeRegressor().fit(X, np.ones(400)), X[:2], 2) == [[], []]
    with pytest.raises(ModelError, match="several outputs"):
        explained(tree.DecisionTreeRegressor().fit(X, X[:, :2]), X)


def in_halves(rows):
    """Each entry as two in the same column."""
    rows = sp.csr_matrix(rows, dtype=float)
    return sp.csr_matrix(
        (rows.data.repeat(2) / 2, rows.indices.repeat(2), 2 * rows.indptr), rows.shape
    )


def test_entries_in_one_column_are_summed_as_scikit_learn_does():
    model, rows = tree.DecisionTreeRegressor(max_depth=5).fit(X, Y), sp.csr_matrix(X[:4])
    step = FunctionTransformer(in_halves, feature_names_out="one-to-one").fit(X)
    found = weights_of(make_pipeline(step, model), rows)
    np.testing.assert_array_equal(found, weights_of(model, rows))


def with_categories():
    frame = pd.DataFrame(X, columns=NAMES)
    frame["x2"] = pd.Categorical(RANDOM.choice(list("dcba"), 400), categories=list("dcba"))
    frame.loc[::9, "x2"] = None
    return frame, Y / 9 + 5 * frame["x2"].isin(["a", "c"])


@pytest.mark.skipif(
    not hasattr(ensemble.HistGradientBoostingRegressor, "_preprocess_X"), reason="needs 1.4"
)
def test_histogram_boosting_names_the_columns_that_it_reorders():
    frame, y = with_categories()
    model = ensemble.HistGradientBoostingRegressor(max_iter=5, categorical_features=["x2"])
    found = weights_of(model.fit(frame, y), frame)
    assert abs(found).mean(axis=0).argmax() == 2
    assert np.ptp(model.predict(frame) - found.sum(axis=1)) < 1e-12


def fit_booster(library, classes, data, y):
    import lightgbm
    import xgboost

    task = "Regressor" if classes == 1 else "Classifier"
    if library == "lightgbm":
        model = getattr(lightgbm, f"LGBM{task}")(min_child_samples=2, verbose=-1)
    else:
        model = getattr(xgboost, f"XGB{task}")(enable_categorical=True)
    return model.set_params(n_estimators=9, n_jobs=1).fit(data, y)


@pytest.mark.peers
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize(
    ("classes", "layout"), [(1, "dense"), (2, "sparse"), (3, "dense"), (3, "sparse"), (1, "frame")]
)
def test_weights_are_the_boosters_own_contributions(library, classes, layout):
    import xgboost

    dense = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
    data, y = sp.csr_matrix(dense) if layout == "sparse" else dense, TARGETS[classes]
    if layout == "frame":
        data, y = with_categories()
    model = fit_booster(library, classes, data, y)
    if library == "lightgbm":
        theirs = model.predict(data if layout == "frame" else dense, pred_contrib=True)
    else:
        matrix = xgboost.DMatrix(data, enable_categorical=True)
        theirs = model.get_booster().predict(matrix, pred_contribs=True)
    expected = for_predicted(model, data, theirs.reshape(400, -1, 5))[:, :4]
    tolerance = 1e-12 if library == "lightgbm" else 1e-5
    np.testing.assert_allclose(weights_of(model, data), expected, atol=tolerance)


@pytest.mark.peers
def test_other_methods_get_the_last_steps_own_input():
    frame = pd.DataFrame(X, columns=NAMES)
    scaler = StandardScaler().set_output(transform="pandas").fit(frame)
    model = fit_booster("xgboost", 1, scaler.transform(frame), Y)
    found = find_method(make_pipeline(scaler, model), "apply")(frame)
    np.testing.assert_array_equal(found, model.apply(scaler.transform(frame)))


@pytest.mark.peers
def test_xgboost_with_tags_is_refused():
    with pytest.raises(ModelError, match="several outputs"):
        explained(fit_booster("xgboost", 2, X, X[:, :2] > 0), X)


@pytest.mark.peers
def test_xgboost_that_has_lost_its_categories_is_refused():
    frame, y = with_categories()
    frame["x2"] = frame["x2"].cat.rename_categories({"d": "dé"})
    with pytest.raises(ModelError, match="needs the model's categories"):
        explained(fit_booster("xgboost", 1, frame, y), frame)
