"""Metrics over one validation set. Each adds up sums on the device, which are read later."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treemill import _cpu
from treemill.device import Array, to_host
from treemill.errors import ConfigError, DataError
from treemill.train.links import Link
from treemill.train.sets.queries import GradedSet
from treemill.train.sets.scored import ScoredSet
from treemill.train.sets.user_functions import (
    by_row,
    columns_for_users,
    function_name,
    rows_for_users,
)
from treemill.train.sets.worker import Ledger


class Metric(ABC):
    """One figure for each round, over all workers' rows."""

    slots = 1
    """How many of a ledger's sums a round takes."""
    higher_is_better = False

    def task(self, ledger: _cpu.Ledger) -> _cpu.LossTask | None:
        """Return what the backend needs to make its one sum beside those of other metrics."""
        return None

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        """If it has no task, queue the sums for the current scores, from `slot` on."""
        raise NotImplementedError

    @abstractmethod
    def value(self, sums: Sequence[float]) -> float:
        """Turn the earliest unread round's sums into the figure."""


class MeanLoss(Metric):
    """A loss's weighted mean over the labels that are present."""

    def __init__(self, rows: ScoredSet, loss: _cpu.Loss, *, root: bool = False) -> None:
        self._loss, self._root = loss, root
        self._rows, self._native = rows.native, rows.worker.native
        weights = [weight for _, weight in rows.label_sums]
        self._weight = weights[0] if rows.outputs.score_per_class else math.fsum(weights)
        if not self._weight:
            raise DataError(f"No row of {rows.source.where} has both a label and any weight.")

    def task(self, ledger: _cpu.Ledger) -> _cpu.LossTask:
        return self._native.LossTask(self._loss, self._rows, ledger)

    def value(self, sums: Sequence[float]) -> float:
        mean = sums[0] / self._weight
        return math.sqrt(mean) if self._root else mean


class QuantileLosses(Metric):
    """The mean of the losses of several outputs, each a quantile of the one label."""

    def __init__(self, rows: ScoredSet, quantiles: Sequence[float]) -> None:
        self._native, self._weight = rows.worker.native, rows.total_weight * len(quantiles)
        self._outputs = [
            (self._native.Loss("quantile", "identity", quantile), rows.alone(output))
            for output, quantile in enumerate(quantiles)
        ]

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        tasks = [self._native.LossTask(*own, ledger) for own in self._outputs]
        self._native.sum_losses(tasks, [slot] * len(tasks))

    def value(self, sums: Sequence[float]) -> float:
        return sums[0] / self._weight


class RSquared(Metric):
    """The share of the labels' variance that is explained; with several labels, its mean.

    A label that never varies counts as 1 if it is met exactly, and otherwise as 0.
    """

    higher_is_better = True

    def __init__(self, rows: ScoredSet, link: Link) -> None:
        self._rows, self._native = rows, rows.worker.native
        self._loss = self._native.Loss("l2", link, 0)
        self._outputs = [k for k, (_, weight) in enumerate(rows.label_sums) if weight]
        self.slots = len(self._outputs)
        if not self._outputs:
            raise DataError(f"No row of {rows.source.where} has both a label and any weight.")
        self._spreads = [self._spread(output) for output in self._outputs]

    def _spread(self, output: int) -> float:
        """Scores are float32, so the sum is taken about the nearest one to the mean, and moved."""
        total, weight = self._rows.label_sums[output]
        near, ledger = np.float32(total / weight), Ledger(self._rows.worker, 1)
        constant = self._rows.worker.xp.empty(self._rows.rows, np.float32)
        constant.fill(near)
        loss = self._native.Loss("l2", "identity", 0)
        task = self._native.LossTask(loss, self._rows.alone(output, constant), ledger.native)
        self._native.sum_losses([task], [0])
        return max(ledger.take()[0] - weight * (float(near) - total / weight) ** 2, 0.0)

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        tasks = [
            self._native.LossTask(self._loss, self._rows.alone(k), ledger) for k in self._outputs
        ]
        self._native.sum_losses(tasks, list(range(slot, slot + self.slots)))

    def value(self, sums: Sequence[float]) -> float:
        pairs = zip(sums, self._spreads, strict=True)
        explained = (1 - left / spread if spread else float(not left) for left, spread in pairs)
        return math.fsum(explained) / self.slots


class Ndcg(Metric):
    """The mean over queries, each weighing as its average row. One with nothing relevant is 1."""

    higher_is_better = True

    def __init__(self, graded: GradedSet, depth: int, *, sorts: bool) -> None:
        self._graded, self._sorts, self._native = graded, sorts, graded.worker.native
        self._ndcg = self._native.Ndcg(graded.native, depth, graded.inverse_ideal_dcg(depth))
        ledger = Ledger(graded.worker, 2)
        self._native.weigh_queries(self._ndcg, ledger.native)
        self._weight, self._irrelevant = ledger.take()

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        if self._sorts:
            self._native.sort_by_score(self._graded.native)
        self._native.sum_ndcg(self._ndcg, ledger, slot)

    def value(self, sums: Sequence[float]) -> float:
        return min((sums[0] + self._irrelevant) / self._weight, 1.0)


class CustomMetric(Metric):
    """A user's function. On a cluster, the first worker calls it on all the set's rows."""

    slots = 0

    def __init__(self, rows: ScoredSet, function: Callable[..., Any]) -> None:
        self.higher_is_better = bool(getattr(function, "higher_is_better", False))
        self._rows, self._function, self._values = rows, function, deque[float]()
        self._collective = rows.worker.collective
        starts, kept = rows.binned.query_starts, rows.binned.kept
        if starts is not None:
            ends = self._collective.gather(starts[1:] + rows.binned.first_row)
            starts = np.concatenate([[0], *ends])
        self._data = replace(
            rows_for_users(rows),
            labels=self._whole(rows.labels),
            weights=None if rows.weights is None else self._whole(rows.weights[None]),
            query_starts=starts,
            first_row=0,
            columns=columns_for_users(kept and kept.gathered(self._collective)),
        )

    def _whole(self, array: Array) -> Array:
        if self._collective.size > 1:
            shares = self._collective.gather(to_host(array))
            array = self._rows.worker.device.put(np.concatenate(shares, axis=1))
        return by_row(array)

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        scores = self._whole(self._rows.scores)
        found = self._function(scores, self._data) if self._collective.rank == 0 else 0
        try:
            number = float(found)
        except (TypeError, ValueError):
            raise ConfigError(
                f"The metric {function_name(self._function)!r} must return one number; it returned "
                f"{found!r:.80}."
            ) from None
        self._values.append(self._collective.gather(number)[0])

    def value(self, sums: Sequence[float]) -> float:
        return self._values.popleft()
