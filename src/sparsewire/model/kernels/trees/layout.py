"""A Forest as the arrays that the native code reads. nodes.h and sweep.h describe them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.kernels import trees as native
from sparsewire.model.kernels.contract import is_plain_csr
from sparsewire.model.kernels.trees.form import Declined, Forest

MOST_LEAVES = 256  # that a byte can number
MOST_TABLE_BYTES = 16 << 20
CUTS_PER_COLUMN = 255
SETS_PER_COLUMN = 7  # a bit for each, below the sign


class Layout(NamedTuple):
    nodes: NDArray[Any]
    roots: NDArray[Any]
    outputs_of: NDArray[Any]
    sets: NDArray[Any]
    features: NDArray[Any]
    values: NDArray[Any]
    width: int
    outputs: int
    missing: float
    members: NDArray[Any]  # two rows: a categorical node, and one of its categories
    depths: NDArray[Any]
    covers: NDArray[Any]


class Plan(NamedTuple):
    steps: NDArray[Any]
    first_steps: NDArray[Any]
    scales: NDArray[Any]
    cuts: NDArray[Any]
    tables: NDArray[Any]
    absent: NDArray[Any]


class Predictor:
    def __init__(self, forest: Forest, vector_bytes: int = 64) -> None:
        layout = lay_out(forest)
        self._trees = native.Trees(layout, plan_sweep(layout, forest.absent), vector_bytes)
        self._width, self._tiny = forest.width, forest.tiny
        self._sparse_tiny = forest.tiny if forest.missing == 0 else 0.0

    def __call__(self, X: Any, start: Any) -> Any:
        """Rows x outputs: `start` plus the leaves."""
        dense = type(X) is np.ndarray and X.shape[1:] == (self._width,) and len(X)
        if not (dense or is_plain_csr(X, self._width)) or X.dtype not in (np.float32, np.float64):
            raise Declined
        sums = self._trees.add(X, start, self._sparse_tiny if sp.issparse(X) else self._tiny)
        if sums is None:
            raise Declined
        return sums


def lay_out(forest: Forest) -> Layout:
    trees = sorted(forest.trees, key=lambda tree: tree.output)  # each sum keeps its order
    left, right, feature, threshold, nan_left, cover = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("left", "right", "feature", "threshold", "nan_left", "cover")
    )
    sizes = [len(tree.left) for tree in trees]
    starts = _starts(sizes)[:-1]
    shift = np.where(left < 0, 0, np.repeat(starts, sizes))
    left, right, nan_left = left + shift, right + shift, nan_left.astype(bool)
    by_set = {
        start + node: categories
        for start, tree in zip(starts.tolist(), trees, strict=True)
        for node, categories in tree.categories.items()
    }
    owners = np.repeat(np.array(list(by_set), int), [len(each) for each in by_set.values()])
    members = np.concatenate([np.empty(0, int), *by_set.values()]).astype(int)

    zero_left = threshold >= 0
    zero_left[list(by_set)] = False
    zero_left[owners[members == 0]] = True
    flipped = ~(nan_left if np.isnan(forest.absent) else zero_left)
    second = np.where(flipped, left, right)
    order, depths = native.preorder(np.where(flipped, right, left), second, starts)
    place = np.full(len(left), -1)
    place[order] = np.arange(len(order))

    is_leaf = left[order] < 0
    splits, leaves = order[~is_leaf], order[is_leaf]
    features, slots = np.unique(feature[splits], return_inverse=True)
    if ((features < 0) | (features >= forest.width)).any() or (members < 0).any():
        raise ValueError("a split is on a feature or category that cannot exist")
    sets, set_starts = _pack_sets(list(by_set), owners, members, len(left))
    flags = flipped * native.FLIPPED + (nan_left == flipped) * native.NAN_JUMPS
    flags += set_starts << native.FLAG_BITS
    nodes = np.zeros(len(order), native.NODE)
    for name, of_splits, of_leaves in (
        ("threshold", threshold[splits], np.inf),
        ("feature", feature[splits], 0),
        ("slot", slots, np.arange(len(leaves))),
        ("jump", place[second[splits]], place[leaves]),
        ("flags", flags[splits], native.LEAF | native.FLIPPED | native.NAN_JUMPS),
    ):
        nodes[name][~is_leaf], nodes[name][is_leaf] = of_splits, of_leaves

    by_tree = np.split(leaves, np.searchsorted(place[leaves], place[starts[1:]]))
    values = np.concatenate(
        [tree.values[own - start] for tree, own, start in zip(trees, by_tree, starts, strict=True)]
    )
    return Layout(
        nodes,
        np.append(place[starts], len(order)),
        np.array([tree.output for tree in trees]),
        sets,
        features,
        values,
        forest.width,
        trees[-1].output + values.shape[1],
        forest.missing,
        np.stack([place[owners], members])[:, place[owners] >= 0],
        depths,
        cover[order],
    )


def _starts(sizes: Any) -> NDArray[Any]:
    """Where each of these runs starts, and then where the last ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=int)])


def _pack_sets(
    nodes: list[int], owners: NDArray[Any], members: NDArray[Any], count: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The categories as bits, and where each node's start."""
    bits, starts = np.ones(count, int), np.zeros(count, int)  # even an empty set has a word
    np.maximum.at(bits, owners, members + 1)
    places = 1 + _starts(1 + (bits[nodes] + 31) // 32)
    if places[-1] >> (32 - native.FLAG_BITS):
        raise ValueError("its categories are too many")
    starts[nodes] = places[:-1]
    sets = np.zeros(places[-1], np.uint32)
    sets[places[:-1]] = bits[nodes]
    ones = (1 << members % 32).astype(np.uint32)
    np.bitwise_or.at(sets, starts[owners] + 1 + members // 32, ones)
    return sets, starts


def plan_sweep(layout: Layout, absent: float) -> Plan | None:
    """None if the trees or the tables would be too large, and the rows have to walk."""
    if not len(layout.features) or np.diff(layout.roots).max() >= 2 * MOST_LEAVES:
        return None
    is_split = layout.nodes["flags"] & native.LEAF == 0
    splits, splits_before = layout.nodes[is_split], _starts(is_split)
    slot, flags = splits["slot"].astype(int), splits["flags"].astype(int)
    flipped, nan_jumps = flags & native.FLIPPED > 0, flags & native.NAN_JUMPS > 0
    by_set = flags >> native.FLAG_BITS > 0
    categorical = np.bincount(slot, by_set) > 0

    # Complex numbers sort by their real part first: here by slot, and then by threshold.
    pairs = slot.astype(complex)
    pairs.imag = splits["threshold"]
    cuts, cut = np.unique(pairs, return_inverse=True)
    sizes = np.bincount(cuts.real.astype(int))
    if (categorical[slot] != by_set).any() or (sizes[categorical] > 1).any():
        return None
    first_cuts = _starts(sizes)[:-1]
    zero_ranks = np.bincount(cuts.real.astype(int), cuts.imag < 0).astype(int) * ~categorical
    owners, members = splits_before[layout.members[0]], layout.members[1]
    np.maximum.at(sizes, slot[owners], members + 1)

    # Numeric splits share a column if they are near in rank, and alike in their flags.
    part, limit = np.divmod(cut - first_cuts[slot], CUTS_PER_COLUMN)
    turn = np.empty(len(slot), int)
    turn[np.argsort(slot, kind="stable")] = np.arange(len(slot))
    set_part, bit = np.divmod(turn - _starts(np.bincount(slot))[slot], SETS_PER_COLUMN)
    kind = np.where(by_set, set_part, 4 * part + 2 * flipped + nan_jumps)
    _, example, column = np.unique(slot << 32 | kind, return_index=True, return_inverse=True)
    slot_of = slot[example]
    lengths = sizes[slot_of] + 2
    table_starts = _starts(lengths)
    if table_starts[-1] > MOST_TABLE_BYTES:
        return None

    def spread(by_column: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(by_column, lengths)

    ranks = np.arange(table_starts[-1]) - spread(table_starts[:-1])
    codes = np.clip(ranks - spread(part[example] * CUTS_PER_COLUMN), 0, 255)
    codes = np.where(spread(flipped[example]), 255 - codes, codes) - 128
    bit = 1 << bit
    inside = np.bincount(table_starts[column[owners]] + members, bit[owners], len(codes))
    outside = np.bincount(column, bit * ~flipped).astype(int)
    tables = np.where(spread(by_set[example]), inside.astype(int) ^ spread(outside), codes)
    nan_codes = np.where(nan_jumps[example], 127, -128)
    nan_places = table_starts[1:] - 1
    tables[nan_places] = np.where(by_set[example], np.bincount(column, bit * nan_jumps), nan_codes)

    leaves_before = _starts(~is_split)
    first_leaf = np.repeat(leaves_before[layout.roots[:-1]], np.diff(layout.roots))
    leaf = leaves_before[:-1] - first_leaf
    limit = np.where(by_set, 0, np.where(flipped, 254 - limit, limit) - 128)
    as_bytes = (np.where(by_set, bit, 255), limit, leaf[is_split], leaf[splits["jump"]])
    columns = np.bincount(slot_of)
    firsts = _starts(columns)[:-1]
    return Plan(
        np.column_stack([column, *((byte & 255) * 0x01010101 for byte in as_bytes)]),
        splits_before[layout.roots],
        np.column_stack([first_cuts, sizes, categorical, firsts, columns, table_starts[firsts]]),
        cuts.imag,
        tables,
        tables[nan_places if np.isnan(absent) else table_starts[:-1] + zero_ranks[slot_of]],
    )
