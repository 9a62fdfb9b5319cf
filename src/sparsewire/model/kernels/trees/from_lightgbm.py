"""LightGBM's trees, from its model text. Values, thresholds and sums are float64."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from sparsewire._native.kernels.trees import exp
from sparsewire.model.kernels.contract import Uncovered
from sparsewire.model.kernels.trees.form import Forest, Loaded, Override, Tree

TINY = float(np.float32(1e-35))  # its kZeroThreshold
# A split's decision_type has two flags, and above them what counts as missing.
CATEGORICAL, DEFAULT_LEFT = 1, 2
NOTHING, ZERO, NAN = range(3)
_UNLINKED = [
    "regression",
    "regression_l1",
    "huber",
    "fair",
    "quantile",
    "mape",
    "lambdarank",
    "rank_xendcg",
]


def load(model: Any) -> Loaded:
    if any(name.startswith("pred_early_stop") for name in model.get_params()):
        raise Uncovered("it stops predictions early")
    read(model, None)  # fails now, if this version keeps its reader of DataFrames elsewhere
    booster = model.booster_
    text = booster.model_to_string()  # up to the best iteration, which is what predict uses
    header, *parts = map(_read_fields, text.partition("\nend of trees")[0].split("\nTree="))
    outputs = int(header["num_tree_per_iteration"])
    trees = [_read_tree(part, place % outputs) for place, part in enumerate(parts)]
    forest = Forest(trees, int(header["max_feature_idx"]) + 1, tiny=TINY)
    if _counts_zero_as_missing(parts):
        forest = forest._replace(absent=np.nan, missing=0.0)
    link = _find_link(header.get("objective", "custom"))
    divisor = len(trees) // outputs if "average_output" in header else 1

    def predict(add: Any, X: Any, raw_score: bool, **_: Any) -> Any:
        sums = add(read(model, X), 0.0)
        scores = sums if raw_score else link(sums / divisor)
        return scores if outputs > 1 else scores[:, 0]

    return Loaded(
        forest,
        lambda add: {"_Booster": Override(booster, predict=partial(predict, add))},
        {"n_jobs": 1},
        divisor,
    )


def read(model: Any, X: Any) -> Any:
    from lightgbm.basic import _data_from_pandas

    if hasattr(X, "iloc") and X.ndim == 2:
        X = _data_from_pandas(X, "auto", "auto", model.booster_.pandas_categorical)[0]
    narrowed = type(X) is np.ndarray and X.dtype.kind in "biuf" and X.dtype != np.float64
    return X.astype(np.float32, copy=False) if narrowed else X


def _read_fields(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def _numbers(fields: dict[str, str], name: str, dtype: Any = int) -> Any:
    return np.array(fields.get(name, "").split(), dtype)


def _read_tree(fields: dict[str, str], output: int) -> Tree:
    """The splits come first, and then the leaves, which it numbers from -1 downwards."""
    if fields.get("is_linear", "0") != "0":
        raise Uncovered("its leaves hold linear models")
    numbers = partial(_numbers, fields)
    values, kinds = numbers("leaf_value", float), numbers("decision_type")
    threshold, splits = numbers("threshold", float), len(kinds)
    nan_left = np.where(kinds >> 2 == NOTHING, threshold >= 0, kinds & DEFAULT_LEFT > 0)
    bounds, words, categories = numbers("cat_boundaries"), numbers("cat_threshold", np.uint32), {}
    for node in np.flatnonzero(kinds & CATEGORICAL).tolist():
        place = int(threshold[node])
        bits = words[bounds[place] : bounds[place + 1]].view(np.uint8)
        categories[node] = np.flatnonzero(np.unpackbits(bits, bitorder="little"))
        threshold[node], nan_left[node] = -1, False  # it reads -0.5 as category 0

    def with_leaves(of_splits: Any) -> Any:
        return np.concatenate([of_splits, np.full(len(values), -1)])

    left, right = (
        with_leaves(np.where(child < 0, splits + ~child, child))
        for child in (numbers("left_child"), numbers("right_child"))
    )
    return Tree(
        left,
        right,
        with_leaves(numbers("split_feature")),
        with_leaves(threshold),
        with_leaves(nan_left),
        np.concatenate([np.zeros(splits), values])[:, None],
        np.concatenate([numbers("internal_count"), numbers("leaf_count") if splits else [1]]),
        output,
        categories,
    )


def _counts_zero_as_missing(parts: list[dict[str, str]]) -> bool:
    """If one split does, 0 and NaN must go the same way at all the others."""
    kinds = np.concatenate([_numbers(part, "decision_type") for part in parts])
    if not (kinds >> 2 == ZERO).any():
        return False
    thresholds = np.concatenate([_numbers(part, "threshold", float) for part in parts])
    splits_tiny = (kinds >> 2 == NOTHING) & (thresholds >= -TINY) & (thresholds < TINY)
    if (splits_tiny | (kinds >> 2 == NAN) | (kinds & CATEGORICAL > 0)).any():
        raise Uncovered("only some of its splits count zero as missing")
    return True


def _find_link(objective: str) -> Callable[[Any], Any]:
    """`objective` is a name and its options, such as "binary sigmoid:1"."""
    name, *words = objective.split()
    options = dict(word.partition(":")[::2] for word in words)
    if name in ("binary", "multiclassova", "cross_entropy"):
        return lambda sums: 1 / (1 + exp(-float(options.get("sigmoid", 1)) * sums))
    if name == "multiclass":
        return _softmax
    if name in ("poisson", "gamma", "tweedie"):
        return exp
    if name in _UNLINKED:
        return lambda sums: np.sign(sums) * sums * sums if "sqrt" in options else sums
    raise Uncovered(f"its objective is {name}")


def _softmax(sums: Any) -> Any:
    powers = exp(sums - reduce(np.maximum, sums.T)[:, None])
    return powers / reduce(np.add, powers.T)[:, None]  # from left to right, unlike NumPy's sum


LOADERS = dict.fromkeys(("LGBMClassifier", "LGBMRegressor", "LGBMRanker"), load)
