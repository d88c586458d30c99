"""Each round's gradients: the values that set the leaves, and those that choose the splits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from treemill.train.boosting.problem import Problem
from treemill.train.sets.scored import GradientPair, ScoredSet
from treemill.train.sets.user_functions import by_row, returned_pair


class Gradients:
    """The arrays that the grower reads: `values` set the leaves, and `splits` choose the splits.

    `splits` is None where it would equal `values`.
    """

    def __init__(self, problem: Problem, rows: ScoredSet) -> None:
        settings, outputs, native = problem.settings, problem.outputs.count, rows.worker.native
        complete = rows.weights is None and not rows.source.value_range.missing
        unit = problem.objective.unit_hessian and complete
        self._rows, self._has_vector_leaves = rows, problem.leaf_width == outputs
        self.values = GradientPair(rows, outputs, unit_hessian=unit)
        self.splits: GradientPair | None = None
        self._fill_values = problem.objective.gradient_filler(rows, self.values)
        self._reduce = settings.split_gradients
        self._projection = None
        if (columns := settings.split_outputs) and columns < outputs:
            self.splits = GradientPair(rows, columns, unit_hessian=unit)
            padded = columns + -columns % native.Projection.BLOCK
            matrix = rows.worker.xp.empty(outputs * padded, np.float32)
            self._projection = native.Projection(
                rows.rows, settings.seed, self.values.native, self.splits.native, matrix
            )

    def fill(self, round: int) -> None:
        """Compute the gradients at the current scores. Only users' functions wait for the GPU."""
        self._fill_values()
        if self._projection:
            self._rows.worker.native.project_gradients(self._projection, round)
        elif self._reduce:
            self._call_split_gradients(self._reduce, round)

    def _call_split_gradients(self, reduce: Callable[..., Any], round: int) -> None:
        rows, gradient, hessian = self._rows, self.values.gradient, self.values.hessian
        if hessian is None:
            hessian = rows.worker.xp.broadcast_to(
                rows.worker.xp.ones(1, np.float32), gradient.shape
            )
        returned = reduce(by_row(gradient), by_row(hessian), round)
        pair = returned_pair(returned, "split_gradients", rows.worker.device, rows.rows)
        if self.splits is None:
            columns = len(pair[0]) if self._has_vector_leaves else rows.outputs.count
            self.splits = GradientPair(rows, columns)
        self.splits.assign(*pair, "split_gradients")
