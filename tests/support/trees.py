"""Random forests in our own form, a plain interpreter of it, and rows that try a model's splits."""

import math
import zlib

import numpy as np
import scipy.sparse as sp

from sparsewire.model.kernels.trees import kernel
from sparsewire.model.kernels.trees.form import BELOW_ZERO, Declined, Forest, Tree
from sparsewire.model.kernels.trees.layout import Predictor
from support.kernels import assert_same_bits, native_twin, quietly

ODD_VALUES = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-36, -1e-36, -0.5, 0.5, 3e9, 31, 32, 7]


def goes_left(tree, node, x):
    if math.isnan(x):
        return tree.nan_left[node]
    if node in tree.categories:
        return tree.threshold[node] < x < math.inf and int(x) in tree.categories[node]
    return x <= tree.threshold[node]


def read_rows(forest, X):
    """Each row's values as the trees see them."""
    table = np.array(X.toarray() if sp.issparse(X) else X, float)
    if not sp.issparse(X) or forest.missing == 0:
        table[abs(table) <= forest.tiny] = 0
    table[table == forest.missing] = np.nan
    if sp.issparse(X):
        stored = sp.csr_matrix((np.ones(X.nnz), X.indices, X.indptr), X.shape).toarray()
        table[stored == 0] = forest.absent
    return table.tolist()


def path_of(tree, row):
    path = [0]
    while tree.left[node := path[-1]] >= 0:
        side = tree.left if goes_left(tree, node, row[tree.feature[node]]) else tree.right
        path.append(side[node])
    return path


def interpret(forest, X):
    values = forest.trees[0].values
    outputs = max(tree.output for tree in forest.trees) + values.shape[1]
    sums = np.zeros((X.shape[0], outputs), values.dtype)
    for row, total in zip(read_rows(forest, X), sums, strict=True):
        for tree in forest.trees:
            total[tree.output :][: values.shape[1]] += tree.values[path_of(tree, row)[-1]]
    return sums


def random_forest(random, leaves, trees=6, width=5, chain=False):
    """Any mix of the form's options. Feature 1 may be categorical."""
    dtype, leaf_width = random.choice(["f4", "f8"]), random.choice([1, 1, 1, 3])
    outputs, categorical = random.choice([1, 1, 2]) if leaf_width == 1 else 1, random.random() < 0.5
    floor, digits = random.choice([-1, BELOW_ZERO]), random.choice([0, 6])

    def grow(output):
        size = 2 * (leaves if random.random() < 0.7 else random.integers(1, leaves + 1)) - 1
        left, right, ends = np.full(size, -1), np.full(size, -1), [0]
        for child in range(1, size, 2):
            node = ends.pop(-1 if chain else random.integers(len(ends)))
            left[node], right[node] = random.permutation([child, child + 1])
            ends += [child, child + 1]
        feature, threshold = random.integers(width, size=size), random.normal(0, 3, size)
        threshold, cover = threshold.round(digits), random.integers(1, 9, size).astype(float)
        splits = np.flatnonzero(left >= 0)
        for node in splits[::-1]:
            cover[node] = cover[left[node]] + cover[right[node]]
        categories = {
            node: random.choice(40, random.integers(12), replace=False)
            for node in splits.tolist()
            if categorical and feature[node] == 1
        }
        threshold[list(categories)] = floor
        values = random.normal(size=(size, leaf_width)).astype(dtype)
        nan_left = random.random(size) < 0.5
        return Tree(left, right, feature, threshold, nan_left, values, cover, output, categories)

    rules = [(0.0, np.nan, 0.0), (0.0, np.nan, 1e-35), (np.nan, np.nan, 0.0), (np.nan, 0.0, 1e-35)]
    absent, missing, tiny = [*rules, (np.nan, 7.0, 0.0)][random.integers(5)]
    return Forest([grow(at % outputs) for at in range(trees)], width, absent, missing, tiny)


def hard_rows(random, forest, count, odd=ODD_VALUES):
    """Values at and beside the thresholds, in both precisions, and odd ones."""
    X = random.integers(12, size=(count, forest.width)).astype(float)
    features = np.concatenate([tree.feature[tree.left >= 0] for tree in forest.trees])
    limits = np.concatenate([tree.threshold[tree.left >= 0] for tree in forest.trees])
    for feature in np.unique(features):
        at = np.clip(random.choice(limits[features == feature], count), -1e30, 1e30)
        near = [
            np.nextafter(at.astype(t), t(to)) for t in (np.float32, float) for to in (-9e9, 9e9)
        ]
        X[:, feature] = np.choose(random.integers(7, size=count), [at, at, X[:, feature], *near])
    return np.where(random.random(X.shape) < 0.2, random.choice(odd, X.shape), X)


def as_sparse(random, X):
    """Half of the cells, in any order. Zeros among them are stored."""
    rows = [random.permutation(X.shape[1])[: random.integers(X.shape[1] + 1)] for _ in X]
    data = np.concatenate([row[kept] for row, kept in zip(X, rows, strict=True)])
    return sp.csr_matrix((data, np.concatenate(rows), np.cumsum([0, *map(len, rows)])), X.shape)


def assert_native_and_exact(model, odd, sparse=True, count=300):
    """The kernel itself answers hard rows of each kind, with the model's own bits."""
    native_twin(model)
    methods, random = kernel.build(model), np.random.default_rng(0)
    X = hard_rows(random, kernel.load(model).forest, count, odd)
    forms = [X, X[:3], np.asfortranarray(X, np.float32), np.nan_to_num(X).clip(-99, 99).astype(int)]
    if sparse:
        S = as_sparse(random, X if sparse == "with NaN" else np.nan_to_num(X))
        forms += [S, S[:3], S.astype(np.float32)]
    for rows in forms:
        for name, method in methods.items():
            assert_same_bits(quietly(method, rows), quietly(getattr(model, name), rows))


def check_trees(data):
    """A fuzz target. The bytes choose a forest, and are its rows' columns and values."""
    random = np.random.default_rng(zlib.crc32(data))
    forest = random_forest(random, leaves=random.integers(1, 9), trees=random.integers(1, 6))
    cells = np.frombuffer(data[: len(data) // 5 * 5], [("column", "i1"), ("value", "f4")])
    X = sp.csr_matrix(((len(cells) + 1) // 2, forest.width), dtype=np.float32)
    X.data, X.indices = cells["value"].copy(), cells["column"].astype(np.int32)
    X.indptr = np.minimum(2 * np.arange(X.shape[0] + 1), len(cells)).astype(np.int32)
    try:
        sums = Predictor(forest)(X, 0)
    except Declined:
        return
    assert_same_bits(sums, quietly(interpret, forest, X))


def tree_seeds():
    cells = [(at % 5, ODD_VALUES[at % len(ODD_VALUES)]) for at in range(36)]
    data = np.array(cells, [("column", "i1"), ("value", "f4")]).tobytes()
    return [data, data[:20]]
