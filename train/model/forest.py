"""Trees as flat arrays on the host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_NODE_TYPES: dict[str, Any] = {
    "feature": np.int32,
    "right": np.int32,
    "threshold": np.float32,
    "missing_left": np.bool_,
    "value": np.float32,
    "count": np.int64,
    "hessian": np.float64,
    "gain": np.float64,
}
_TYPES = dict(tree_starts=np.int64, category_starts=np.int64, categories=np.int32, **_NODE_TYPES)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forest:
    """Trees by round and then by output; each tree's nodes depth first, left before right.

    A node's left child is therefore the next node. With one tree per output, tree `t` feeds
    output `t % outputs`. Fields that do not apply to a node hold zero.
    """

    tree_starts: NDArray[np.int64]
    """Each tree's first node, then the number of nodes."""
    feature: NDArray[np.int32]
    """-1 at a leaf."""
    right: NDArray[np.int32]
    """The right child, counted from the tree's first node."""
    threshold: NDArray[np.float32]
    """`x <= threshold` goes left. NaN, with `missing_left`, parts missing from present values."""
    missing_left: NDArray[np.bool_]
    category_starts: NDArray[np.int64]
    """Each node's first entry in `categories`, then their number. Numeric nodes have none."""
    categories: NDArray[np.int32]
    """The ascending codes that go left. Other codes and missing values go right."""
    value: NDArray[np.float32]
    """Shaped (nodes, 1), or (nodes, outputs) for vector leaves. Includes the learning rate."""
    count: NDArray[np.int64]
    """The training rows, of those sampled for the tree, that reached the node."""
    hessian: NDArray[np.float64]
    """Their hessians' sum, averaged over the outputs of a vector leaf."""
    gain: NDArray[np.float64]

    def __repr__(self) -> str:
        return f"Forest({self.trees:,} trees, {self.nodes:,} nodes)"

    @property
    def trees(self) -> int:
        """How many trees there are."""
        return len(self.tree_starts) - 1

    @property
    def nodes(self) -> int:
        """How many splits and leaves there are."""
        return len(self.feature)

    @property
    def width(self) -> int:
        """How many values a leaf holds."""
        return int(self.value.shape[1])

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        """For each node, whether it is a leaf."""
        return self.feature < 0

    @property
    def is_categorical(self) -> NDArray[np.bool_]:
        """For each node, whether it splits on a set of categories."""
        return np.diff(self.category_starts) > 0

    @property
    def tree_of_node(self) -> NDArray[np.int64]:
        """For each node, the number of its tree."""
        return np.repeat(np.arange(self.trees), np.diff(self.tree_starts))

    @property
    def right_children(self) -> NDArray[np.int64]:
        """For each split, its right child, counted from the forest's first node."""
        return self.right + self.tree_starts[self.tree_of_node]

    def number_within_trees(self, chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
        """For each node, count the `chosen` nodes that come before it in its tree."""
        before: NDArray[np.int64] = np.cumsum(chosen) - chosen
        return before - before[self.tree_starts[:-1]][self.tree_of_node]

    def slice(self, start: int, stop: int) -> Self:
        """Return the trees from `start` up to `stop`, sharing their memory."""
        first, last = self.tree_starts[[start, stop]]
        category_starts = self.category_starts[first : last + 1]
        return type(self)(
            tree_starts=self.tree_starts[start : stop + 1] - first,
            category_starts=category_starts - category_starts[0],
            categories=self.categories[category_starts[0] : category_starts[-1]],
            **{name: getattr(self, name)[first:last] for name in _NODE_TYPES},
        )

    def with_base_scores(self, base_scores: NDArray[np.float32]) -> Self:
        """Return at least one round of trees, the first of which has the base scores added in.

        LightGBM has no base score, older FIL refuses unequal ones, and nvForest refuses no trees.
        Adding in float32 is the first step of our own sum, so no bit changes.
        """
        first_round = base_scores.reshape(-1, self.width)
        forest = self if self.trees else self.of_leaves(np.zeros_like(first_round))
        sizes = np.diff(forest.tree_starts[: len(first_round) + 1])
        value = forest.value.copy()
        value[: sizes.sum()] += np.repeat(first_round, sizes, axis=0)
        return replace(forest, value=value)

    @classmethod
    def empty(cls, width: int = 1) -> Self:
        """Return no trees, with leaves of `width` values."""
        return cls.of_leaves(np.zeros((0, width), np.float32))

    @classmethod
    def of_leaves(cls, values: NDArray[np.float32]) -> Self:
        """Return a tree of one leaf for each row of `values`."""
        trees = len(values)
        arrays: dict[str, Any] = {name: np.zeros(trees, t) for name, t in _NODE_TYPES.items()}
        arrays.update(feature=np.full(trees, -1, np.int32), value=values)
        return cls(
            tree_starts=np.arange(trees + 1),
            category_starts=np.zeros(trees + 1, np.int64),
            categories=np.zeros(0, np.int32),
            **arrays,
        )

    @classmethod
    def concatenate(cls, forests: Sequence["Forest"]) -> Self:
        """Return the trees of one or more forests, in order."""

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([getattr(forest, name) for forest in forests])

        def starts(name: str) -> NDArray[np.int64]:
            sizes = [np.diff(getattr(forest, name)) for forest in forests]
            return np.cumsum(np.concatenate([[0], *sizes]), dtype=np.int64)

        return cls(
            tree_starts=starts("tree_starts"),
            category_starts=starts("category_starts"),
            **{name: joined(name) for name in ("categories", *_NODE_TYPES)},
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by name, for storing."""
        return {name: np.asarray(getattr(self, name), dtype) for name, dtype in _TYPES.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Rebuild a stored forest, ignoring other arrays. A `ValueError` says what is malformed."""
        for name, dtype in _TYPES.items():
            array, dimensions = arrays[name], 2 if name == "value" else 1
            require(array.dtype == dtype and array.ndim == dimensions, f"{name} has another type")
        forest = cls(**{name: arrays[name] for name in _TYPES})
        forest.validate()
        return forest

    def validate(self) -> None:
        """Raise a `ValueError` unless the arrays hold whole trees in the canonical order."""
        for name in _NODE_TYPES:
            require(len(getattr(self, name)) == self.nodes, f"{name} has the wrong length")
        require(len(self.category_starts) == self.nodes + 1, "category_starts has the wrong length")
        require(_divides(self.tree_starts, self.nodes, 1), "tree_starts is out of order")
        require(_divides(self.category_starts, len(self.categories), 0), "categories are misplaced")
        require(self.width > 0 and np.isfinite(self.value).all(), "a leaf is not finite")
        require(self.missing_left.view(np.uint8) <= 1, "missing_left is not boolean")
        require(self.feature >= -1, "a feature is negative")
        require(self.count >= 0, "a count is negative")
        require(self.missing_left[np.isnan(self.threshold)], "a split sends every row right")
        require(self.threshold != np.inf, "a split sends every present value left")
        categorical = self.is_categorical
        require(~(self.is_leaf | self.missing_left)[categorical], "a category list is misplaced")
        ascending = np.diff(self.categories, prepend=-1) > 0
        ascending[self.category_starts[:-1][categorical]] = True
        require(ascending & (self.categories >= 0), "a category list is out of order")
        self._validate_shape()

    def _validate_shape(self) -> None:
        # Depth first, a split adds one to the subtrees still owed and a leaf takes one away.
        steps = np.where(self.is_leaf, -1, 1)
        tree = self.tree_of_node
        owed = np.cumsum(steps) - steps + tree
        first, last = self.tree_starts[:-1], self.tree_starts[1:] - 1
        whole = (owed >= 0).all() and not owed[first].any() and not owed[last].any()
        require(whole and self.is_leaf[last].all(), "a tree is incomplete")
        require(~self.is_leaf[owed == 0] | np.isin(np.flatnonzero(owed == 0), last), "stray nodes")
        # A right child is the next node at which as many are owed as at its parent.
        order = np.argsort(owed, kind="stable")
        right = np.zeros(self.nodes, np.int64)
        right[order[:-1]] = order[1:]
        expected = np.where(self.is_leaf, 0, right - first[tree])
        require(self.right == expected, "the nodes are not in depth-first order")


def require(condition: Any, problem: str) -> None:
    """Raise `ValueError(problem)` unless all of `condition` holds."""
    if not np.all(condition):
        raise ValueError(problem)


def _divides(starts: NDArray[np.int64], total: int, least: int) -> bool:
    """Say whether `starts` cuts `total` items into runs of at least `least`."""
    within = len(starts) > 0 and starts.min() == starts[0] == 0 and starts[-1] == total
    return bool(within and (np.diff(starts) >= least).all())
