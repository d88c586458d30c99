"""A set's rows with their running scores, and the scores that training starts from."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.cached import cached_property
from treemill.errors import DataError
from treemill.ingest.binning.binned import Cuts
from treemill.train.boosting.callbacks import Rows, by_row
from treemill.train.boosting.shape import Task
from treemill.train.model.forest import Forest
from treemill.train.sets.labels import Labels
from treemill.train.sets.worker import Ledger, Worker


class ScoredSet:
    """This worker's share of the training rows or of a validation set. Scores start at zero."""

    def __init__(self, source: Labels, task: Task) -> None:
        self.source, self.task = source, task
        self.worker, self.binned = source.worker, source.binned
        self.rows, self.weights = self.binned.bins.rows, self.binned.weights
        self.labels = task.encode(source)
        self.scores = self.worker.xp.zeros((task.outputs, self.rows), np.float32)
        self.bins = self.binned.bins.native()
        self.weight_scale = self._weight_scale()
        self.native = self.worker.native.LabelledRows(
            self.rows, task.outputs, self.scores, self.labels, self.weights, self.weight_scale
        )

    def start_from(self, base_scores: NDArray[np.float32]) -> None:
        """Set every row's scores to the base scores plus its offsets."""
        offsets = self.binned.offsets
        if offsets is not None and len(offsets) not in (1, len(base_scores)):
            raise DataError(
                f"There are {len(offsets)} offsets a row in {self.source.where}, and the model has "
                f"{len(base_scores)} output(s). Give one offset, or one for each output."
            )
        self.worker.native.start_scores(self.worker.device.put(base_scores), offsets, self.scores)

    @cached_property
    def label_sums(self) -> list[tuple[float, float]]:
        """For each output, the sums over all workers of the weighted labels and of the weights."""
        outputs, by_class = self.task.outputs, self.task.score_per_class
        ledger = Ledger(self.worker, 2 * outputs)
        self.worker.native.sum_labels(self.native, outputs, by_class, ledger.native)
        sums = ledger.take()
        return list(zip(sums[::2], sums[1::2], strict=True))

    def for_users(self) -> Rows:
        """Return the `data` of a custom function."""
        return Rows(
            name=self.source.valid_name or "train",
            labels=by_row(self.labels),
            weights=None if self.weights is None else by_row(self.weights[None]),
            query_starts=self.binned.query_starts,
            first_row=self.binned.first_row,
        )

    def _weight_scale(self) -> float:
        """A power of two that turns weights into integers whose total is below 2 ** 61."""
        if self.weights is None:
            return 1.0
        heaviest = self.worker.survey(self.weights).highest
        if not heaviest > 0:
            raise DataError(
                f"Every weight in {self.source.where} is 0. Give some rows a weight above zero."
            )
        return math.ldexp(1, 61 - math.frexp(heaviest * self.binned.total_rows)[1])


class Replay:
    """Adds stored trees to scores exactly as growing them did."""

    def __init__(self, forest: Forest, cuts: Cuts, task: Task, worker: Worker) -> None:
        arrays = (
            *(forest.tree_starts, forest.category_starts, forest.feature, forest.right),
            *(forest.categories, forest.missing_left.view(np.uint8), forest.threshold),
            *(forest.value, *joined_cuts(cuts)),
        )
        self._native, self._per_round = worker.native, task.outputs // forest.width
        self._trees: Any = worker.native.StoredTrees(
            *map(worker.device.put, arrays), task.outputs, forest.width
        )
        self.rounds = forest.trees // self._per_round

    def add(self, start: int, stop: int, rows: ScoredSet) -> None:
        """Add the rounds from `start` up to `stop`."""
        each = self._per_round
        self._native.add_trees(self._trees, start * each, stop * each, rows.bins, rows.scores)


def joined_cuts(cuts: Cuts) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return all features' cuts end to end, and where each feature's start, then their number."""
    starts = np.cumsum([0, *map(len, cuts)], dtype=np.int64)
    return np.concatenate(cuts, dtype=np.float32), starts
