"""The validation metrics by round, and the round at which to stop."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import TypeAlias

from treemill.errors import DataError
from treemill.train.objectives.metrics import Metric
from treemill.train.sets.worker import Ledger, Worker

Curves: TypeAlias = dict[str, dict[str, list[float]]]

_LEDGER_SLOTS = 4096


class History:
    """Measures rounds without waiting for the device, and reads many rounds' sums at once."""

    def __init__(self, metrics: dict[str, dict[str, Metric]], worker: Worker) -> None:
        """`metrics` holds each validation set's metrics by name."""
        self.curves: Curves = {name: {m: [] for m in own} for name, own in metrics.items()}
        """Complete up to the last call of `settle`."""
        self._columns = [
            (metric, self.curves[set_name][name])
            for set_name, own in metrics.items()
            for name, metric in own.items()
        ]
        slots = sum(metric.slots for metric, _ in self._columns)
        self._capacity = max(1, _LEDGER_SLOTS // max(slots, 1))
        self._ledger = Ledger(worker, self._capacity * slots)
        self._unread = self._slot = 0
        self._native = worker.native
        self._tasks = [metric.task(self._ledger.native) for metric, _ in self._columns]

    def measure(self) -> None:
        """Queue every metric at the current scores, as the next round's."""
        measure_together([self])

    def settle(self) -> Curves:
        """Bring the curves up to date. If any round is unread, all workers must call this."""
        sums, slot = self._ledger.take(self._slot), 0
        for _ in range(self._unread):
            for metric, curve in self._columns:
                curve.append(metric.value(sums[slot : slot + metric.slots]))
                slot += metric.slots
        self._unread = self._slot = 0
        return self.curves

    def restore(self, curves: Curves) -> None:
        """Begin with an earlier run's curves."""
        for set_name, own in self.curves.items():
            for name, curve in own.items():
                curve[:] = curves[set_name][name]

    @property
    def higher_is_better(self) -> bool:
        """Of the first metric."""
        return bool(self._columns) and self._columns[0][0].higher_is_better


def measure_together(histories: Sequence[History]) -> None:
    """Do as `History.measure` does for each, with all their mean losses in shared launches."""
    tasks, slots = [], []
    for history in histories:
        if history._unread == history._capacity:
            history.settle()
        for (metric, _), task in zip(history._columns, history._tasks, strict=True):
            if task:
                tasks.append(task)
                slots.append(history._slot)
            else:
                metric.measure(history._ledger.native, history._slot)
            history._slot += metric.slots
        history._unread += 1
    if tasks:
        histories[0]._native.sum_losses(tasks, slots)


def mean_curves(runs: Sequence[Curves]) -> dict[str, list[float]]:
    """Return each metric's mean over the runs' first sets, for the rounds that all have."""
    sets = [next(iter(curves.values()), {}) for curves in runs]
    return {name: [*map(mean, zip(*(own[name] for own in sets), strict=False))] for name in sets[0]}


def mean(values: Sequence[float]) -> float:
    """Return the folds' mean. They always come in the same order."""
    return reduce(add, values) / len(values)


class EarlyStopping:
    """Follows the best round. It is a function of the curve, so a checkpoint need not store it."""

    def __init__(self, metric: str, patience: int, min_delta: float, kept: int) -> None:
        """The first `kept` rounds stay whatever follows, and the last of them is to be beaten."""
        self._metric, self._patience, self._min_delta = metric, patience, min_delta
        self._best_value, self._seen = -math.inf, max(kept - 1, 0)
        self.best = self._seen + 1
        """How many rounds the best model so far has."""

    @property
    def deadline(self) -> int:
        """How many rounds there will be if none of the unread or coming ones improves."""
        return self.best + self._patience

    def follow(self, curves: Sequence[list[float]], higher_is_better: bool) -> None:
        """Read the new rounds of the curves' mean. Any past the deadline count for nothing."""
        sign = 1 if higher_is_better else -1
        for values in zip(*(curve[self._seen :] for curve in curves), strict=False):
            if self._seen >= self.deadline:
                return
            if math.isnan(value := mean(values)):
                raise DataError(
                    f"The metric {self._metric!r} is NaN in round {self._seen}, so early stopping "
                    "cannot compare rounds. Make it return a number, or list another metric first."
                )
            self._seen += 1
            if sign * value > self._best_value + self._min_delta:
                self.best, self._best_value = self._seen, sign * value
