"""The validation metrics by round, and the round at which to stop."""

import math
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

    def measure(self) -> None:
        """Queue every metric at the current scores, as the next round's."""
        for metric, _ in self._columns:
            metric.measure(self._ledger.native, self._slot)
            self._slot += metric.slots
        self._unread += 1
        if self._unread == self._capacity:
            self.settle()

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

    def status(self) -> str:
        """The watched metric's latest value, for a progress bar."""
        for set_name, own in self.curves.items():
            for name, curve in own.items():
                return f"{set_name} {name} {curve[-1]:.5g}" if curve else ""
        return ""

    def watched(self) -> tuple[str, list[float], bool]:
        """The first metric's name, its curve on the first set, and whether higher is better."""
        metric, curve = self._columns[0]
        return next(iter(next(iter(self.curves.values())))), curve, metric.higher_is_better


class EarlyStopping:
    """Follows the best round. It is a function of the curve, so a checkpoint need not store it."""

    def __init__(self, history: History, patience: int, min_delta: float, kept: int) -> None:
        """The first `kept` rounds stay whatever follows, and the last of them is to be beaten."""
        self._name, self._curve, higher_is_better = history.watched()
        self._sign = 1 if higher_is_better else -1
        self._patience, self._min_delta = patience, min_delta
        self._best_value, self._seen = -math.inf, max(kept - 1, 0)
        self._best = self._seen + 1

    def best(self) -> int:
        """How many rounds the best model so far has."""
        for value in self._curve[self._seen :]:
            if math.isnan(value):
                raise DataError(
                    f"The metric {self._name!r} is NaN in round {self._seen}, so early stopping "
                    "cannot compare rounds. Make it return a number, or list another metric first."
                )
            self._seen += 1
            if self._sign * value > self._best_value + self._min_delta:
                self._best, self._best_value = self._seen, self._sign * value
        return self._best

    def deadline(self) -> int:
        """How many rounds there will be if none of the unread or coming ones improves."""
        return self.best() + self._patience
