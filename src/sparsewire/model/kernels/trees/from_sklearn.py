"""scikit-learn's trees. All but the histogram ones compare float32 values with float64 limits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.model.kernels.contract import Uncovered, is_exactly
from sparsewire.model.kernels.trees.form import (
    BELOW_ZERO,
    Forest,
    Loaded,
    Override,
    Tree,
    as_float32,
)


def _both(*families: str) -> set[str]:
    return {family + task for family in families for task in ("Classifier", "Regressor")}


TREES = _both("DecisionTree", "ExtraTree")


def load_tree(model: Any) -> Loaded:
    def hooks(add: Any) -> dict[str, Any]:
        shape = model.tree_.predict(np.zeros((0, model.n_features_in_), np.float32)).shape[1:]
        # Adding to -0.0 changes no value, not even -0.0.
        return {"tree_": Override(model.tree_, predict=lambda X: add(X, -0.0).reshape(-1, *shape))}

    return Loaded(Forest([_read_tree(model)], model.n_features_in_), hooks)


def load_forest(model: Any) -> Loaded:
    from sklearn import __version__

    trees, classifies = list(map(_read_tree, model.estimators_)), hasattr(model, "classes_")
    if classifies and __version__.startswith(("1.2.", "1.3.")):  # whose leaves hold counts
        trees = list(map(as_shares, trees))

    def average(add: Any, X: Any) -> Any:
        means = add(model._validate_X_predict(X), 0.0) / len(model.estimators_)
        return means if classifies or model.n_outputs_ > 1 else means[:, 0]

    name = "predict_proba" if classifies else "predict"
    return Loaded(
        Forest(trees, model.n_features_in_),
        lambda add: {name: partial(average, add)},
        {"n_jobs": 1, "verbose": 0},  # threads would add the trees in any order
        divisor=len(trees),
    )


def as_shares(tree: Tree) -> Tree:
    totals = tree.values.sum(axis=1, keepdims=True)
    return tree._replace(values=tree.values / np.where(totals == 0, 1, totals))


def load_boosting(model: Any) -> Loaded:
    if model.init_ != "zero" and not is_exactly(model.init_, _both("Dummy")):
        raise Uncovered("it starts from another model's predictions")
    trees = [
        tree._replace(values=model.learning_rate * tree.values, output=output)
        for stage in model.estimators_
        for output, tree in enumerate(map(_read_tree, stage))
    ]
    return Loaded(
        Forest(trees, model.n_features_in_),
        lambda add: {"_raw_predict": lambda X: add(X, model._raw_predict_init(X))},
    )


def _read_tree(model: Any) -> Tree:
    if not is_exactly(model, TREES):
        raise Uncovered(f"it holds a {type(model).__name__}")
    tree = model.tree_
    if tree.n_outputs > 1 and hasattr(model, "classes_"):
        raise Uncovered("it has several outputs with classes of their own")
    return Tree(
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.threshold,
        getattr(tree, "missing_go_to_left", np.zeros(tree.node_count, bool)),  # from 1.3 on
        tree.value.reshape(tree.node_count, -1),
        tree.weighted_n_node_samples,
    )


def load_histograms(model: Any) -> Loaded:
    if model.is_categorical_ is not None and not hasattr(model, "_preprocessor"):
        raise Uncovered("its categories need scikit-learn 1.4")
    known, row_of = model._bin_mapper.make_known_categories_bitsets()
    trees = [
        _read_predictor(predictor, output, lambda feature: known[row_of[feature]])
        for stage in model._predictors
        for output, predictor in enumerate(stage)
    ]

    def add_in_place(add: Any, X: Any, _predictors: Any, sums: Any, *_: Any) -> None:
        sums[:] = add(X, sums)

    def as_encoded(X: Any, **_: Any) -> Any:
        """The model's encoder gives no negative code, and from 1.10 on its trees expect none."""
        X = np.array(X, float)
        codes = X[:, : len(known)]
        codes[codes < 0] = np.nan
        return X

    return Loaded(
        Forest(trees, model.n_features_in_),
        lambda add: {"_predict_iterations": partial(add_in_place, add)},
        {"_preprocess_X": as_encoded},
        columns=np.argsort(~model.is_categorical_, kind="stable") if known.size else None,
    )


def _read_predictor(predictor: Any, output: int, known: Callable[[int], Any]) -> Tree:
    nodes = predictor.nodes
    is_leaf, nan_left = nodes["is_leaf"] > 0, nodes["missing_go_to_left"] > 0
    left, right = (np.where(is_leaf, -1, nodes[side].astype(int)) for side in ("left", "right"))
    threshold, categories = nodes["num_threshold"].copy(), {}
    for node in np.flatnonzero((nodes["is_categorical"] > 0) & ~is_leaf).tolist():
        bits = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
        if nan_left[node]:  # an unknown category goes with NaN, so that side must be the right
            bits = known(nodes["feature_idx"][node]) & ~bits
            left[node], right[node], nan_left[node] = right[node], left[node], False
        threshold[node] = BELOW_ZERO
        categories[node] = np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little"))
    feature, values = nodes["feature_idx"], nodes["value"][:, None]
    return Tree(
        left, right, feature, threshold, nan_left, values, nodes["count"], output, categories
    )


def read(model: Any, X: Any) -> Any:
    if not hasattr(model, "_bin_mapper"):
        # Its own cast adds up repeated columns.
        return X.astype(np.float32, copy=False) if sp.issparse(X) else as_float32(X)
    if hasattr(model, "_preprocessor"):  # which puts categorical columns first, as codes
        return model._preprocess_X(X, reset=False)
    return np.asarray(X, float)


LOADERS = {
    name: load
    for names, load in (
        (TREES, load_tree),
        (_both("RandomForest", "ExtraTrees"), load_forest),
        (_both("GradientBoosting"), load_boosting),
        (_both("HistGradientBoosting"), load_histograms),
    )
    for name in names
}
