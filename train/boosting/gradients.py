"""Each round's gradients: the values that set the leaves, and those that choose the splits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treemill import _cpu
from treemill.train.boosting.problem import Problem
from treemill.train.boosting.sampling import GradientSampler
from treemill.train.objectives.objective import LossFiller
from treemill.train.sets.scored import GradientPair, ScoredSet
from treemill.train.sets.user_functions import by_row, returned_pair

_LEAST_TOTAL_HESSIAN = 0.1
_LEAST_MEAN_HESSIAN = 5e-5
"""Below this, a leaf of the default fewest rows has less than the default least sum."""
_LARGEST_EXPONENT = 120


class Gradients:
    """The arrays that the grower reads: `values` set the leaves, and `splits` choose the splits.

    `splits` is None where it would equal `values`.
    """

    def __init__(self, problem: Problem, rows: ScoredSet) -> None:
        settings, outputs, native = problem.settings, problem.outputs.count, rows.worker.native
        complete = rows.weights is None and not rows.source.value_range.missing
        samples = settings.data_sample_strategy == "goss"
        unit = problem.objective.unit_hessian and complete and not samples
        self._rows, self._has_vector_leaves = rows, problem.leaf_width == outputs
        self.values = GradientPair(rows, outputs, unit_hessian=unit)
        self.splits: GradientPair | None = None
        self.sampler = GradientSampler(settings, rows, self.values) if samples else None
        self._fill_values = problem.objective.gradient_filler(rows, self.values)
        self._reduce = settings.split_gradients
        self._projection = None
        self._may_scale = problem.objective.is_builtin
        self.scale = 1.0
        """The power of two by which all gradients and hessians are multiplied."""
        if (columns := settings.split_outputs) and columns < outputs:
            self.splits = GradientPair(rows, columns, unit_hessian=unit)
            padded = columns + -columns % native.Projection.BLOCK
            matrix = rows.worker.xp.empty(outputs * padded, np.float32)
            self._projection = native.Projection(
                rows.rows, settings.seed, self.values.native, self.splits.native, matrix
            )

    def choose_scale(self) -> None:
        """Scale up hessians that are all tiny at the present scores, to about 1 a row.

        Tiny weights, tiny labels and very rare classes give such hessians, and small leaves would
        not reach the default least sum. Call this while the rows hold their base scores, so that
        a resumed run chooses alike.
        """
        hessian, rows = self.values.hessian, self._rows
        labels = rows.source.value_range
        if hessian is None or not self._may_scale or labels.lowest == labels.highest:
            return
        self._fill_values()
        total = rows.worker.totals([hessian])[0] / len(hessian)
        if 0 < total < max(_LEAST_TOTAL_HESSIAN, _LEAST_MEAN_HESSIAN * rows.binned.total_rows):
            exponent = math.frexp(rows.binned.total_rows / total)[1]
            self.scale = math.ldexp(1, min(exponent, _LARGEST_EXPONENT))

    @property
    def task(self) -> _cpu.GradientTask | None:
        """What the backend needs to fill `values`, if it can do so by itself."""
        return self._fill_values.task if isinstance(self._fill_values, LossFiller) else None

    def fill(self, round: int, *, task_is_queued: bool = False) -> None:
        """Compute the gradients at the current scores. Only users' functions wait for the GPU."""
        if not task_is_queued:
            self._fill_values()
        if self.sampler:
            self.sampler.sample(round)
        if self._projection:
            self._rows.worker.native.project_gradients(self._projection, round)
        elif self._reduce:
            self._call_split_gradients(self._reduce, round)
        for pair in (self.values, self.splits) if self.scale != 1 else ():
            if pair:
                self._rows.worker.native.scale_gradients(pair.native, self.scale)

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
