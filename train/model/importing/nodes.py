"""Treelite's trees as flat arrays, and their change into a `Forest`'s order and rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.ingest.schema import Feature
from treemill.train.model.forest import Forest, require

_ZERO_BAND = np.float32(1e-35)
"""LightGBM reads numbers up to this size as zero, so no threshold of ours lies among them."""

_CATEGORICAL, _LESS = 2, 2
_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True, kw_only=True)
class Nodes:
    """The nodes of all trees in any order, with children counted from the first tree's."""

    roots: NDArray[np.int64]
    tree: NDArray[np.int64]
    """For each node, the number that its tree has in the file."""
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    feature: NDArray[np.int32]
    """-1 at a leaf."""
    threshold: NDArray[np.float64]
    """`x <= threshold` goes left."""
    missing_left: NDArray[np.bool_]
    sets: Mapping[int, NDArray[np.int64]]
    """By categorical node, the library's codes that go left."""
    value: NDArray[np.float64]
    count: NDArray[np.int64]
    hessian: NDArray[np.float64]
    gain: NDArray[np.float64]

    @classmethod
    def of(cls, model: Any) -> Self:
        """Read a `treelite.Model`."""
        trees = [model.get_tree_accessor(tree) for tree in range(model.num_tree)]
        sizes = np.array([tree.get_field("num_nodes")[0] for tree in trees], np.int64)
        roots, tree_of_node = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(trees)), sizes)

        def field(name: str, dtype: Any) -> NDArray[Any]:
            # A statistic's array ends with the last node that has one.
            joined = np.zeros(sizes.sum(), dtype)
            for root, tree in zip(roots, trees, strict=True):
                own = tree.get_field(name)
                joined[root : root + len(own)] = own
            return joined

        left, right = field("cleft", np.int64), field("cright", np.int64)
        leaf, first = left < 0, roots[tree_of_node]
        inside = (np.minimum(left, right) > 0) & (np.maximum(left, right) < sizes[tree_of_node])
        require(leaf | inside, "a child is in no tree")
        threshold, strict = field("threshold", np.float64), field("cmp", np.int8) == _LESS
        threshold[strict] = np.nextafter(threshold[strict].astype(np.float32), -np.inf)

        categorical = field("node_type", np.int8) == _CATEGORICAL
        begin, end = field("category_list_begin", np.int64), field("category_list_end", np.int64)
        lists = [tree.get_field("category_list").astype(np.int64) for tree in trees]
        swapped = categorical & field("category_list_right_child", np.bool_)

        value = field("leaf_value", np.float64)[:, None]
        if (width := model.get_header_accessor().get_field("leaf_vector_shape").prod()) > 1:
            value = np.zeros((len(leaf), width))
            starts = field("leaf_vector_begin", np.int64)
            for root, size, tree in zip(roots, sizes, trees, strict=True):
                own = root + np.flatnonzero(leaf[root : root + size])
                value[own] = tree.get_field("leaf_vector")[starts[own, None] + np.arange(width)]
        return cls(
            roots=roots,
            tree=tree_of_node,
            left=first + np.where(swapped, right, left),
            right=first + np.where(swapped, left, right),
            feature=np.where(leaf, -1, field("split_index", np.int32)),
            threshold=threshold,
            missing_left=field("default_left", np.bool_) != swapped,
            sets={
                node: lists[tree_of_node[node]][begin[node] : end[node]]
                for node in np.flatnonzero(categorical).tolist()
            },
            value=value,
            count=field("data_count", np.int64),
            hessian=field("sum_hess", np.float64),
            gain=field("gain", np.float64),
        )

    def listed_codes(self) -> dict[int, list[int]]:
        """Return, by feature, the ascending codes that any of its splits lists."""
        found: dict[int, list[NDArray[np.int64]]] = {}
        for node, codes in self.sets.items():
            found.setdefault(int(self.feature[node]), []).append(codes)
        return {at: np.unique(np.concatenate(own)).tolist() for at, own in found.items()}


def to_forest(
    nodes: Nodes, features: Sequence[Feature], codes: Mapping[int, Sequence[int]]
) -> Forest:
    """Return the same trees as a forest. `codes` is as in `ForeignModel`."""
    require(nodes.feature < len(features), "a split has no feature")
    nodes = _with_our_sets(_with_our_thresholds(nodes, features), features, codes)
    order, tree_starts = _depth_first(nodes)
    place = np.zeros(len(nodes.feature), np.int64)
    place[order] = np.arange(len(order)) - np.repeat(tree_starts[:-1], np.diff(tree_starts))
    split = nodes.feature[order] >= 0
    sizes = np.zeros(len(nodes.feature), np.int64)
    sizes[list(nodes.sets)] = list(map(len, nodes.sets.values()))
    listed = [nodes.sets[node] for node in order[sizes[order] > 0].tolist()]
    numeric = split & (sizes[order] == 0)
    with np.errstate(over="ignore"):
        value = np.where(split[:, None], 0, nodes.value[order]).astype(np.float32)
    return Forest(
        tree_starts=tree_starts,
        feature=nodes.feature[order],
        right=np.where(split, place[nodes.right[order]], 0).astype(np.int32),
        threshold=np.where(numeric, nodes.threshold[order], 0).astype(np.float32),
        missing_left=nodes.missing_left[order] & numeric,
        category_starts=np.append(0, np.cumsum(sizes[order])),
        categories=np.concatenate([np.zeros(0, np.int64), *listed]).astype(np.int32),
        value=value,
        count=nodes.count[order],
        hessian=nodes.hessian[order],
        gain=np.where(split, nodes.gain[order], 0),
    )


def _with_our_thresholds(nodes: Nodes, features: Sequence[Feature]) -> Nodes:
    """Narrow thresholds to float32, and spell a split of missing from present values our way."""
    require(~np.isnan(nodes.threshold[nodes.feature >= 0]), "a threshold is not a number")
    threshold = _narrowed(nodes.threshold).astype(np.float64)
    # Ordered categories are cut halfway between two codes.
    ordinal = np.array([*(f.kind == "category" for f in features), False])[nodes.feature]
    threshold[ordinal] = np.floor(threshold[ordinal]) + 0.5
    by_presence = (nodes.threshold == np.inf) & ~nodes.missing_left & (nodes.feature >= 0)
    threshold[by_presence] = np.nan
    return _swapped(replace(nodes, threshold=threshold), by_presence)


def _narrowed(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the float32 thresholds that part the training data's kind of values alike.

    LightGBM cuts halfway between two values. If those were float32, the cut has few digits, and
    rounding down is exact. Otherwise a float64 that lies on the cut, as 0.2 does between 0.1 and
    0.3, must stay left once it is rounded, so the cut is rounded in the same way.
    """
    nearest = thresholds.clip(-_LARGEST, _LARGEST).astype(np.float32)
    has_few_digits = (thresholds.view(np.uint64) + 1) & 0xFFFF <= 2
    with np.errstate(over="ignore"):
        below = np.nextafter(nearest, -np.inf)
    narrow = np.where(has_few_digits & (nearest > thresholds), below, nearest)
    outside = np.where(narrow >= 0, _ZERO_BAND, np.nextafter(-_ZERO_BAND, -np.inf))
    return np.where(np.abs(narrow) <= _ZERO_BAND, outside, narrow)


def _with_our_sets(
    nodes: Nodes, features: Sequence[Feature], codes: Mapping[int, Sequence[int]]
) -> Nodes:
    """List our codes, and on the side that missing values do not take."""
    own_codes = {position: np.array(own, np.int64) for position, own in codes.items()}
    sets, swapped = {}, np.zeros(len(nodes.feature), bool)
    threshold = nodes.threshold.copy()
    for node, listed in nodes.sets.items():
        position = int(nodes.feature[node])
        if position in own_codes:
            listed = np.searchsorted(own_codes[position], listed)
        feature = features[position]
        if listed.max(initial=-1) >= len(feature.categories):
            raise ValueError(f"a split names more categories than {feature.name!r} has")
        left = np.zeros(len(feature.categories), bool)
        left[listed] = True
        swapped[node] = nodes.missing_left[node]
        sets[node] = np.flatnonzero(left != swapped[node])
        threshold[node] = -np.inf  # Without a category to send left, every row goes right.
    return _swapped(replace(nodes, sets=sets, threshold=threshold), swapped)


def _swapped(nodes: Nodes, chosen: NDArray[np.bool_]) -> Nodes:
    """Let the chosen nodes' children change places. Missing values follow theirs."""
    return replace(
        nodes,
        left=np.where(chosen, nodes.right, nodes.left),
        right=np.where(chosen, nodes.left, nodes.right),
        missing_left=nodes.missing_left != chosen,
    )


def _depth_first(nodes: Nodes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the nodes that the roots reach in a `Forest`'s order, and where each tree starts."""
    levels, level, reached = [], nodes.roots, 0
    while len(level):
        reached += len(level)
        require(reached <= len(nodes.feature), "a node has several parents")
        levels.append(splits := level[nodes.feature[level] >= 0])
        level = np.concatenate([nodes.left[splits], nodes.right[splits]])
    size = np.ones(len(nodes.feature), np.int64)
    for splits in reversed(levels):
        size[splits] += size[nodes.left[splits]] + size[nodes.right[splits]]
    tree_starts = np.append(0, np.cumsum(size[nodes.roots]))
    order, places = np.full(reached, -1), tree_starts[:-1]
    level = nodes.roots
    for splits in levels:
        order[places] = level
        below = places[nodes.feature[level] >= 0] + 1
        level = np.concatenate([nodes.left[splits], nodes.right[splits]])
        places = np.concatenate([below, below + size[nodes.left[splits]]])
    require(len(np.unique(order)) == reached, "a node has several parents")
    return order, tree_starts
