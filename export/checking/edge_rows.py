"""Encoded rows made to find a wrong split: each reaches one split and stands at its very edge."""

import numpy as np
from numpy.typing import NDArray

from treemill.train.model.forest import Forest
from treemill.train.model.model import Model

_KINDS = 5
_LEAST_SPLITS, _MOST_SPLITS = 16, 2000
_MOST_CELLS = 4_000_000


def probe_rows(model: Model) -> NDArray[np.float32]:
    """Return five rows for each split, or for a fixed sample of them in a large model.

    For a number they hold the threshold, the next float32, NaN and both infinities. For a
    category: a member of the set, its neighbour, NaN, an unseen code and code 0.
    """
    forest, random = model.forest, np.random.default_rng(0)
    cells_per_row = max(forest.trees * forest.width, len(model.columns))
    wanted = int(np.clip(_MOST_CELLS // (_KINDS * cells_per_row), _LEAST_SPLITS, _MOST_SPLITS))
    splits = random.permutation(np.flatnonzero(~forest.is_leaf))[:wanted]
    known = np.array([len(feature.categories) for feature in model.columns])
    left, right = _edge_values(forest, random)

    # Features that the way to a split leaves free lie at the edges of other splits.
    rows = np.full((max(len(splits), 1), len(known)), np.nan, np.float32)
    by_feature = np.argsort(forest.feature, kind="stable")
    starts = np.searchsorted(forest.feature[by_feature], np.arange(len(known) + 1))
    used = np.flatnonzero(np.diff(starts))
    others = by_feature[random.integers(starts[used], starts[used + 1], (len(rows), len(used)))]
    rows[:, used] = np.where(random.random(others.shape) < 0.5, left[others], right[others])
    if not len(splits):
        return rows
    _steer(rows, splits, forest, left, right)

    feature, categorical = forest.feature[splits], forest.is_categorical[splits]
    edges = [
        left[splits],
        np.where(categorical, left[splits] + 1, right[splits]),
        np.full(len(splits), np.nan),
        np.where(categorical, known[feature], np.inf),
        np.where(categorical, 0, -np.inf),
    ]
    probes = np.repeat(rows, _KINDS, axis=0)
    probes[np.arange(len(probes)), np.repeat(feature, _KINDS)] = np.stack(edges, axis=1).ravel()
    return probes


def _edge_values(
    forest: Forest, random: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return, for each split, a value that only just goes left and one that just goes right."""
    left = forest.threshold.copy()
    with np.errstate(over="ignore"):
        right = np.where(np.isnan(left), 0, np.nextafter(left, np.float32(np.inf)))
    sets = np.flatnonzero(forest.is_categorical)
    starts = forest.category_starts
    left[sets] = forest.categories[random.integers(starts[sets], starts[sets + 1])]
    right[sets] = np.nan
    return left, right


def _steer(
    rows: NDArray[np.float32],
    nodes: NDArray[np.int64],
    forest: Forest,
    left: NDArray[np.float32],
    right: NDArray[np.float32],
) -> None:
    """Set each row's features so that it goes from the root to its node in `nodes`.

    It walks up from the node. The lowest split on a feature is the tightest, so a value that suits
    it suits those above it too.
    """
    splits = np.flatnonzero(~forest.is_leaf)
    parent = np.full(forest.nodes, -1)
    parent[splits + 1] = parent[forest.right_children[splits]] = splits
    settled = np.zeros(rows.shape, bool)
    row = np.arange(len(rows))
    while (below := parent[nodes] >= 0).any():
        row, child = row[below], nodes[below]
        nodes = parent[child]
        feature, went_left = forest.feature[nodes], child == nodes + 1
        free = ~settled[row, feature]
        rows[row[free], feature[free]] = np.where(went_left, left[nodes], right[nodes])[free]
        # Many values pass to the right of a set, or of "missing", so a higher split may choose.
        settled[row, feature] |= went_left | (left[nodes] < right[nodes])
