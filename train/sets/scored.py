"""A set's rows with their running scores, and the gradients at those scores."""

import math

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.cached import cached_property
from treemill.device import Array, to_host
from treemill.errors import ConfigError, DataError
from treemill.train.sets.labels import Labels, Outputs
from treemill.train.sets.worker import Ledger, Worker


class ScoredSet:
    """This worker's share of the training rows or of a validation set. Scores start at zero."""

    def __init__(self, source: Labels, outputs: Outputs) -> None:
        self.source, self.outputs = source, outputs
        self.worker, self.binned = source.worker, source.binned
        self.rows, self.weights = self.binned.bins.rows, self.binned.weights
        self.labels = (
            source.positions_in(outputs.classes) if outputs.classes else self.binned.labels
        )
        self.scores = self.worker.xp.zeros((outputs.count, self.rows), np.float32)
        self.bins = self.binned.bins.native()
        self.weight_scale = self._weight_scale()
        self.native = self.worker.native.LabelledRows(
            self.rows, outputs.count, self.scores, self.labels, self.weights, self.weight_scale
        )

    @property
    def is_tied(self) -> bool:
        """Whether each output has its own label, or else stands for a class of the one label."""
        return self.outputs.score_per_class or len(self.labels) == self.outputs.count

    def alone(self, output: int, scores: Array | None = None) -> _cpu.LabelledRows:
        """Return one output with its label, or with the only one. `scores` replace its own."""
        own = self.scores[output] if scores is None else scores
        labels = self.labels[output if self.is_tied else 0]
        return self.worker.native.LabelledRows(
            self.rows, 1, own, labels, self.weights, self.weight_scale
        )

    def integer_weights(self) -> NDArray[np.int64] | None:
        """Return the weights on the host, times `weight_scale`, as the backend rounds them."""
        if self.weights is None:
            return None
        return np.array(to_host(self.weights).astype(float) * self.weight_scale + 0.5, np.int64)

    @property
    def finest_scale(self) -> float:
        """`weight_scale`, or what it would be if weights of 1 had been given."""
        if self.weights is None:
            return math.ldexp(1, 61 - self.binned.total_rows.bit_length())
        return self.weight_scale

    @cached_property
    def total_weight(self) -> float:
        """Of all workers' rows."""
        if self.weights is None:
            return self.binned.total_rows
        return self.worker.totals([self.weights])[0]

    def start_from(self, base_scores: NDArray[np.float32]) -> None:
        """Set every row's scores to the base scores plus its offsets."""
        offsets = self.binned.offsets
        if offsets is not None and len(offsets) not in (1, len(base_scores)):
            raise DataError(
                f"There are {len(offsets)} offsets a row in {self.source.where}, and the model has "
                f"{len(base_scores)} output(s). Give one offset, or one for each output."
            )
        self.worker.native.start_scores(self.worker.device.send(base_scores), offsets, self.scores)

    @cached_property
    def label_sums(self) -> list[tuple[float, float]]:
        """For each output, the sums over all workers of the weighted labels and of the weights."""
        assert self.is_tied
        return sum_labels(self.native, self.outputs, self.worker)

    def _weight_scale(self) -> float:
        """A power of two that turns weights into integers whose total is below 2 ** 61."""
        if self.weights is None:
            return 1.0
        heaviest = self.worker.value_range(self.weights).highest
        if not heaviest > 0:
            raise DataError(
                f"Every weight in {self.source.where} is 0. Give some rows a weight above zero."
            )
        return math.ldexp(1, 61 - math.frexp(heaviest * self.binned.total_rows)[1])


def sum_labels(
    rows: _cpu.LabelledRows, outputs: Outputs, worker: Worker
) -> list[tuple[float, float]]:
    """Return what `ScoredSet.label_sums` does."""
    ledger = Ledger(worker, 2 * outputs.count)
    worker.native.sum_labels(rows, outputs.count, outputs.score_per_class, ledger.native)
    sums = ledger.take()
    return list(zip(sums[::2], sums[1::2], strict=True))


class GradientPair:
    """Gradients and hessians, shaped (columns, rows). No hessians means that all are 1."""

    def __init__(self, rows: ScoredSet, columns: int, *, unit_hessian: bool = False) -> None:
        xp, shape = rows.worker.xp, (columns, rows.rows)
        self.gradient = xp.empty(shape, np.float32)
        self.hessian = None if unit_hessian else xp.empty(shape, np.float32)
        self.native = rows.worker.native.GradientArrays(columns, self.gradient, self.hessian)

    def assign(self, gradient: Array, hessian: Array, who: str) -> None:
        """Take over what a user's function returned."""
        if len(gradient) != len(self.gradient):
            raise ConfigError(
                f"{who} returned {len(gradient)} column(s) of gradients; return "
                f"{len(self.gradient)} in every round."
            )
        assert self.hessian is not None
        self.gradient[...], self.hessian[...] = gradient, hessian
