"""XGBoost's trees, from its JSON. All is float32, and what a sparse row lacks is missing."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.errors import ModelError
from sparsewire.model.inputs.libraries import read_booster_categories
from sparsewire.model.kernels.contract import Uncovered
from sparsewire.model.kernels.trees.form import (
    BELOW_ZERO,
    Declined,
    Forest,
    Loaded,
    Override,
    Tree,
    as_float32,
)


def load(model: Any) -> Loaded:
    booster = model.get_booster()
    document = json.loads(booster.save_raw("json"))
    held = document["learner"]["gradient_booster"]
    if held["name"] != "gbtree" or "weight_drop" in held:
        raise Uncovered("its booster is not plain gbtree")
    parts = list(zip(held["model"]["trees"], held["model"]["tree_info"], strict=True))
    if rounds := model._get_iteration_range(None)[1]:  # after early stopping
        parts = parts[: len(parts) // booster.num_boosted_rounds() * rounds]
    missing = float(np.float32(np.nan if model.missing is None else model.missing))
    forest = Forest([_read_tree(*part) for part in parts], booster.num_features(), np.nan, missing)
    finish = partial(_predict_without_rows, _without_trees(document))
    base = finish(1, predict_type="margin")
    # It recodes a DataFrame's categories, so such frames are left to it.
    names = None if "c" in (booster.feature_types or ()) else booster.feature_names

    def predict(add: Any, data: Any, predict_type: str, **_: Any) -> Any:
        if not _holds_plain_numbers(data, names):
            raise Declined
        rows = as_float32(data)
        if np.isinf(rows.data if sp.issparse(rows) else rows).any():  # which it sometimes refuses
            raise Declined
        sums = add(rows, base)
        return finish(len(sums), predict_type=predict_type, base_margin=sums)

    return Loaded(
        forest,
        lambda add: {"_Booster": Override(booster, inplace_predict=partial(predict, add))},
    )


def _holds_plain_numbers(X: Any, names: list[str] | None) -> bool:
    if hasattr(X, "iloc") and X.ndim == 2 and list(X.columns) == names:
        return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes)
    known = type(X) is np.ndarray or (sp.issparse(X) and X.format == "csr")
    return known and X.dtype.kind in "biuf"


def read(model: Any, X: Any) -> Any:
    if hasattr(X, "iloc") and any(dtype == "category" for dtype in X.dtypes):
        X = X.copy()
        for known, place in zip(*read_booster_categories(model), strict=True):
            if known is None:
                raise ModelError(
                    "explain needs the model's categories, which XGBoost keeps from 3.1 on, and "
                    "whole only if they are ASCII. Fit it on their codes, or leave out explain."
                )
            codes = X.iloc[:, place].cat.set_categories(known).cat.codes
            X.isetitem(place, codes.where(codes >= 0))
    return as_float32(X)


def _read_tree(tree: dict[str, Any], output: int) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise Uncovered("its leaves hold several outputs")
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    right[left < 0] = -1
    nan_left = np.array(tree["default_left"], bool)
    conditions = np.array(tree["split_conditions"], np.float32)  # at a leaf, its value
    # It asks whether a value is below the condition, which is to be at most the float before.
    threshold = np.nextafter(conditions, np.float32(-np.inf)).astype(float)
    categories, listed = {}, np.array(tree["categories"], int)
    for node, start, size in zip(
        *(tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes")), strict=True
    ):
        categories[node], threshold[node] = listed[start : start + size], BELOW_ZERO
        # It lists the categories that go right.
        left[node], right[node], nan_left[node] = right[node], left[node], not nan_left[node]
    feature, cover = np.array(tree["split_indices"]), np.array(tree["sum_hessian"])
    return Tree(
        left, right, feature, threshold, nan_left, conditions[:, None], cover, output, categories
    )


def _without_trees(document: dict[str, Any]) -> Any:
    """A booster of one feature, which gives the base score and applies any objective's link."""
    from xgboost import Booster

    learner = document["learner"]
    learner.update(attributes={}, feature_names=[], feature_types=[])
    # With boost_from_average and no trees, it would take its base score for not yet fitted.
    learner["learner_model_param"].update(num_feature="1", boost_from_average="0")
    model = learner["gradient_booster"]["model"]
    model.update(trees=[], tree_info=[], iteration_indptr=[0])
    model["gbtree_model_param"]["num_trees"] = "0"
    model.pop("cats", None)
    booster = Booster(model_file=bytearray(json.dumps(document).encode()))
    booster.set_param("nthread", 1)
    return booster


def _predict_without_rows(booster: Any, count: int, **options: Any) -> Any:
    return booster.inplace_predict(np.zeros((count, 1), np.float32), **options)


LOADERS = dict.fromkeys(
    ("XGBClassifier", "XGBRegressor", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker"), load
)
