"""Bringing scores up to a model that was trained earlier."""

import numpy as np

from treemill.ingest.binning.binning import Binning
from treemill.train.model.forest import Forest
from treemill.train.sets.scored import ScoredSet
from treemill.train.sets.worker import Worker


class Replay:
    """Adds stored trees to scores exactly as growing them did."""

    def __init__(self, forest: Forest, binning: Binning, outputs: int, worker: Worker) -> None:
        put, cuts = worker.device.send, binning.joined_cuts()
        self._native, self._per_round = worker.native, outputs // forest.width
        self._trees = worker.native.StoredTrees(
            tree_starts=put(forest.tree_starts),
            category_starts=put(forest.category_starts),
            feature=put(forest.feature),
            right=put(forest.right),
            categories=put(forest.categories),
            missing_left=put(forest.missing_left.view(np.uint8)),
            threshold=put(forest.threshold),
            value=put(forest.value),
            cuts=put(cuts.values),
            cut_starts=put(cuts.starts),
            outputs=outputs,
            leaf_width=forest.width,
        )
        self.rounds = forest.trees // self._per_round

    def add(self, start: int, stop: int, rows: ScoredSet) -> None:
        """Add the rounds from `start` up to `stop`."""
        each = self._per_round
        self._native.add_trees(self._trees, start * each, stop * each, rows.bins, rows.scores)
