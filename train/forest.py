"""Trees as flat arrays on the host."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True, eq=False)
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
    """Each node's first entry in `categories`, then their number. Only categorical nodes have any."""
    categories: NDArray[np.int32]
    """The ascending codes that go left. Other codes and missing values go right."""
    value: NDArray[np.float32]
    """Shaped (nodes, 1), or (nodes, outputs) for vector leaves. Includes the learning rate."""
    count: NDArray[np.int64]
    """The training rows, of those sampled for the tree, that reached the node."""
    hessian: NDArray[np.float64]
    """Their hessians' sum, averaged over the outputs of a vector leaf."""
    gain: NDArray[np.float64]
