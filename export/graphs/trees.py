"""A forest as ONNX's `TreeEnsembleRegressor`, in which every test is `x <= threshold`.

That operator has vector leaves but no sets of categories. Its successor has sets, which
onnxruntime turns into one long chain of tests that overflows its stack. So here a set becomes a
search among its runs of consecutive codes, whose nodes share the split's two children.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from treemill.export.graphs.tensors import Tensor, apply
from treemill.train.model.forest import Forest
from treemill.train.model.model import Model

_MOST_IN_A_CHAIN = 8
_NODE = np.dtype(
    [
        ("treeids", "i8"),
        ("featureids", "i8"),  # -1 at a leaf.
        ("values", "f4"),
        ("truenodeids", "i8"),
        ("falsenodeids", "i8"),
        ("missing_value_tracks_true", "i8"),
    ]
)
_Node = tuple[int, int, float, int, int, int]


def raw_scores(model: Model, encoded: Tensor) -> Tensor:
    """Return the sums of the leaves and the base scores, shaped (n, outputs)."""
    forest = model.forest.with_base_scores(model.base_scores)
    nodes = _nodes(forest)
    trees, is_leaf = nodes["treeids"], nodes["featureids"] < 0
    # A tree's nodes must be listed together, and are numbered within it.
    order = np.argsort(trees, kind="stable")
    numbers = np.empty(len(nodes), np.int64)
    numbers[order] = np.arange(len(nodes)) - np.searchsorted(trees[order], trees[order])
    for children in ("truenodeids", "falsenodeids"):
        nodes[children] = numbers[np.where(is_leaf, 0, nodes[children])]
    nodes["featureids"][is_leaf] = 0
    leaves = np.repeat(np.flatnonzero(forest.is_leaf), forest.width)
    places = trees[leaves] * forest.width + np.arange(len(leaves)) % forest.width
    return apply(
        "TreeEnsembleRegressor",
        encoded,
        n_targets=model.outputs,
        nodes_nodeids=numbers[order],
        nodes_modes=np.array(["BRANCH_LEQ", "LEAF"], object)[is_leaf[order].astype(int)],
        **{f"nodes_{name}": nodes[name][order] for name in _NODE.names or ()},
        target_treeids=trees[leaves],
        target_nodeids=numbers[leaves],
        target_ids=places % model.outputs,
        target_weights=forest.value[forest.is_leaf].ravel(),
    )


def _nodes(forest: Forest) -> NDArray[np.void]:
    """Return the forest's own nodes, and after them those that search its sets."""
    nodes = np.zeros(forest.nodes, _NODE)
    nodes["treeids"], nodes["featureids"] = forest.tree_of_node, forest.feature
    # Nothing is at most NaN, so such a threshold sends only missing values left.
    nodes["values"], nodes["missing_value_tracks_true"] = forest.threshold, forest.missing_left
    nodes["truenodeids"], nodes["falsenodeids"] = np.arange(forest.nodes) + 1, forest.right_children
    pieces, count = [nodes], forest.nodes
    for node in np.flatnonzero(forest.is_categorical).tolist():
        codes = forest.categories[slice(*forest.category_starts[node : node + 2])]
        # The last code before each run, and the last code in it. Neighbours cancel out.
        ends = np.setxor1d(codes - 1, codes, assume_unique=True).tolist()
        tree, feature, _, left, right, _ = nodes[node].item()
        search = _SetSearch(tree, feature, (right, left), ends, count)
        search.build(0, len(ends) + 1)
        nodes[node] = search.nodes.pop()
        pieces.append(np.array(search.nodes, _NODE))
        count += len(search.nodes)
    return np.concatenate(pieces)


@dataclass
class _SetSearch:
    """The nodes that stand for one split on a set.

    Range `k` of codes ends at `ends[k]`, and goes to the child `sides[k % 2]`. The last range is
    open, and takes NaN too. onnxruntime lets nodes share a child only as their true side, so a
    range is always left by a test that holds, but for the last.
    """

    tree: int
    feature: int
    sides: tuple[int, int]
    ends: list[int]
    first: int
    """The position in the forest that the first of `nodes` will have."""
    nodes: list[_Node] = field(default_factory=list)

    def build(self, start: int, stop: int) -> int:
        """Add the nodes that tell ranges `start` to `stop` apart. Return the last, their root."""
        if stop - start > _MOST_IN_A_CHAIN:
            middle = (start + stop) // 2
            return self._test(middle - 1, self.build(start, middle), self.build(middle, stop))
        # No code gets past the last test of a closed chain, to its empty leaf.
        rest = self.sides[0] if stop > len(self.ends) else self._add((self.tree, -1, 0, 0, 0, 0))
        for k in reversed(range(start, min(stop, len(self.ends)))):
            rest = self._test(k, self.sides[k % 2], rest)
        return rest

    def _test(self, k: int, within: int, beyond: int) -> int:
        return self._add((self.tree, self.feature, self.ends[k], within, beyond, 0))

    def _add(self, node: _Node) -> int:
        self.nodes.append(node)
        return self.first + len(self.nodes) - 1
