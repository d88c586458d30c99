"""Each round's gradients: the values that set the leaves, and those that choose the splits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from treemill.device import Array
from treemill.errors import ConfigError
from treemill.train.boosting.callbacks import by_row, returned_pair
from treemill.train.sets.queries import lambdarank
from treemill.train.sets.scored import ScoredSet


class Pair:
    """Gradients and hessians, shaped (columns, rows). No hessians means that all are 1."""

    def __init__(self, rows: ScoredSet, columns: int, *, unit_hessian: bool = False) -> None:
        xp, shape = rows.worker.xp, (columns, rows.rows)
        self.gradient: Array = xp.empty(shape, np.float32)
        self.hessian: Array = None if unit_hessian else xp.empty(shape, np.float32)
        self.native = rows.worker.native.GradientArrays(columns, self.gradient, self.hessian)

    def assign(self, gradient: Array, hessian: Array, who: str) -> None:
        """Take over what a user's function returned."""
        if len(gradient) != len(self.gradient):
            raise ConfigError(
                f"{who} returned {len(gradient)} column(s) of gradients; return "
                f"{len(self.gradient)} in every round."
            )
        self.gradient[...], self.hessian[...] = gradient, hessian


class Gradients:
    """The arrays that the grower reads. `splits` is None where it would equal `values`."""

    def __init__(self, rows: ScoredSet) -> None:
        task, native = rows.task, rows.worker.native
        complete = rows.weights is None and not rows.source.survey.missing
        unit = task.objective.unit_hessian and complete
        self._rows = rows
        self.values = Pair(rows, task.outputs, unit_hessian=unit)
        self.splits: Pair | None = None
        self._fill_values = _value_filler(rows, self.values)
        self._reduce = task.settings.split_gradients
        self._projection = None
        if (columns := task.settings.split_outputs) and columns < task.outputs:
            self.splits = Pair(rows, columns, unit_hessian=unit)
            padded = columns + -columns % native.Projection.BLOCK
            matrix = rows.worker.xp.empty(task.outputs * padded, np.float32)
            self._projection = native.Projection(
                rows.rows, task.settings.seed, self.values.native, self.splits.native, matrix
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
            free = rows.task.leaf_width == rows.task.outputs
            self.splits = Pair(rows, len(pair[0]) if free else rows.task.outputs)
        self.splits.assign(*pair, "split_gradients")


def _value_filler(rows: ScoredSet, out: Pair) -> Callable[[], None]:
    objective, native = rows.task.settings.objective, rows.worker.native
    if objective == "lambdarank":
        return partial(native.fill_lambdas, lambdarank(rows, out.native))
    if not callable(objective):
        loss = rows.task.loss(str(rows.task.objective.loss), native)
        return partial(native.fill_gradients, loss, rows.native, out.native)
    scores, data, who = by_row(rows.scores), rows.for_users(), "The objective"
    return lambda: out.assign(
        *returned_pair(objective(scores, data), who, rows.worker.device, rows.rows), who
    )
