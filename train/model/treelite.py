"""Treelite's version 4 checkpoint, packed from arrays: its builder takes a call for each node.

It is how trees reach nvForest, so the FIL engine needs it as well as the exports.
"""

import struct
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treemill.train.links import Link
from treemill.train.model.forest import Forest

_VERSION = (4, 0, 0)  # The oldest with this layout: no Treelite 4 warns about it.
_FLOAT32 = 2
_LEAF, _NUMERIC, _CATEGORICAL = 0, 1, 2
_LESS, _AT_MOST = 2, 3


class TreeliteTask(IntEnum):
    """Treelite's kinds of model. nvForest's `predict` gives labels for the two classifiers."""

    BINARY = 0
    REGRESSION = 1
    MULTICLASS = 2
    RANKING = 3


def load_checkpoint(data: bytes) -> Any:
    """Return the `treelite.Model` in a checkpoint."""
    import treelite

    return treelite.Model.deserialize_bytes(data)


def pack_checkpoint(
    forest: Forest,
    base_scores: NDArray[np.float32],
    features: int,
    link: Link = "identity",
    task: TreeliteTask = TreeliteTask.REGRESSION,
) -> bytes:
    """Return the checkpoint of some trees. Its node numbers are the forest's."""
    forest, outputs = forest.with_base_scores(base_scores), len(base_scores)
    postprocessor = {
        "identity": b"identity",
        "sigmoid": b"sigmoid" if outputs == 1 else b"multiclass_ova",
        "softmax": b"softmax",
        "exp": b"exponential",
    }[link]
    class_of_tree = (
        np.arange(forest.trees) % outputs if forest.width == 1 else np.full(forest.trees, -1)
    )
    parts: list[bytes | memoryview] = [
        struct.pack(
            "<3i2BQiB?i", *_VERSION, _FLOAT32, _FLOAT32, forest.trees, features, task, 0, 1
        ),
        _counted([outputs], "<i4"),
        _counted([1, forest.width], "<i4"),
        _counted(np.zeros(forest.trees), "<i4"),
        _counted(class_of_tree, "<i4"),
        _counted(list(postprocessor), "u1"),
        struct.pack("<2f", 1, 1),
        _counted(np.zeros(outputs), "<f8"),
        _counted(list(b"{}"), "u1"),
        struct.pack("<i", 0),
    ]
    fields = _fields(forest)
    sizes = np.diff(forest.tree_starts).tolist()
    categorical = (np.diff(forest.category_starts[forest.tree_starts]) > 0).tolist()
    for tree in range(forest.trees):
        parts.append(struct.pack("<i?", sizes[tree], categorical[tree]))
        for values, starts in fields:
            start, stop = starts[tree], starts[tree + 1]
            parts += struct.pack("<Q", stop - start), values[start:stop]
        parts.append(struct.pack("<2i", 0, 0))
    return b"".join(parts)


def _counted(values: Any, dtype: str) -> bytes:
    return struct.pack("<Q", len(values)) + np.asarray(values, dtype).tobytes()


class _Field(NamedTuple):
    """One of a tree's arrays, for all the trees."""

    values: memoryview
    starts: list[int]


def _fields(forest: Forest) -> list[_Field]:
    """Return a tree's arrays in the checkpoint's order."""
    leaf, categorical, tree = forest.is_leaf, forest.is_categorical, forest.tree_of_node
    numeric = ~leaf & ~categorical
    node_starts = forest.tree_starts.tolist()

    def field(values: Any, dtype: str, starts: NDArray[np.int64] | None = None) -> _Field:
        packed = np.ascontiguousarray(values, dtype).reshape(-1).data
        return _Field(packed, node_starts if starts is None else starts.tolist())

    def pool(values: Any, dtype: str, starts: NDArray[np.int64]) -> list[_Field]:
        by_tree = starts[forest.tree_starts]
        begin, end = starts[:-1] - by_tree[tree], starts[1:] - by_tree[tree]
        return [field(values, dtype, by_tree), field(begin, "<u8"), field(end, "<u8")]

    # nvForest misroutes +inf at `<= inf`, so missing parts from present at `< -inf`.
    only_missing = np.isnan(forest.threshold)
    vector = leaf & (forest.width > 1)
    everywhere = field(np.ones(forest.nodes), "?")
    return [
        field(np.select([leaf, numeric], [_LEAF, _NUMERIC], _CATEGORICAL), "i1"),
        field(np.where(leaf, -1, np.arange(forest.nodes) - forest.tree_starts[tree] + 1), "<i4"),
        field(np.where(leaf, -1, forest.right), "<i4"),
        field(forest.feature, "<i4"),
        field(forest.missing_left, "?"),
        field(np.where(leaf & ~vector, forest.value[:, 0], 0), "<f4"),
        field(np.where(only_missing, -np.inf, forest.threshold), "<f4"),
        field(np.where(only_missing, _LESS, _AT_MOST) * numeric, "i1"),
        field(np.zeros(forest.nodes), "?"),
        *pool(forest.value[vector], "<f4", np.append(0, np.cumsum(vector) * forest.width)),
        *pool(forest.categories, "<u4", forest.category_starts),
        field(forest.count, "<u8"),
        everywhere,
        field(forest.hessian, "<f8"),
        everywhere,
        field(forest.gain, "<f8"),
        field(~leaf, "?"),
    ]
