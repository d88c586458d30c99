"""Metrics over one validation set. Each adds up sums on the device, which are read later."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import Array, to_host
from treemill.errors import ConfigError, DataError
from treemill.train.sets.queries import GradedSet, sortable_queries
from treemill.train.sets.scored import ScoredSet
from treemill.train.sets.user_functions import by_row, function_name, rows_for_users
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


class _RocArea:
    """Counts the pairs of a positive and a negative row that one output's scores order rightly.

    Only the rarer class is sorted, on every worker; each row of the other class then finds its rank
    there.
    """

    def __init__(
        self, rows: ScoredSet, output: int, labels: NDArray[Any], weights: NDArray[np.int64] | None
    ) -> None:
        self._worker = worker = rows.worker
        sides = [np.flatnonzero(labels <= 0), np.flatnonzero(labels > 0)]
        own = [[len(s), len(s) if weights is None else int(weights[s].sum())] for s in sides]
        counts, totals = np.array(worker.collective.gather(own)).transpose(2, 1, 0)
        self.pairs = float(totals[0].sum()) * float(totals[1].sum())
        self.rare_is_positive = bool(counts[1].sum() <= counts[0].sum())
        rare, shares = sides[self.rare_is_positive], counts[int(self.rare_is_positive)]
        size = int(shares.sum())
        self._scores = worker.xp.empty(size, np.float32)
        self._sorted = self._running = rare_weights = None
        if weights is not None:
            rare_weights = worker.device.put(
                np.concatenate(worker.collective.gather(weights[rare]))
            )
            self._sorted, self._running = worker.xp.empty((2, size), np.int64)
        self._native = worker.native.RocArea(
            rows=rows.native,
            output=output,
            rare_is_positive=self.rare_is_positive,
            rare_rows=worker.device.put(rare, np.int32),
            first=int(shares[: worker.collective.rank].sum()),
            rare_scores=self._scores,
            rare=sortable_queries(worker, np.array([0, size])),
            rare_weights=rare_weights,
            sorted_weights=self._sorted,
            running_weights=self._running,
        )

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        worker = self._worker
        worker.native.collect_rare_scores(self._native)
        worker.collective.sum(self._scores.view(np.int32))
        worker.native.sort_rare_scores(self._native)
        if self._sorted is not None:
            worker.xp.cumsum(self._sorted, out=self._running)
        worker.native.sum_outscoring(self._native, ledger, slot)


class Auc(Metric):
    """The area under the ROC curve; with several labels, the mean over those with both classes."""

    higher_is_better = True

    def __init__(self, rows: ScoredSet) -> None:
        weights = rows.weights
        if weights is not None:
            weights = (to_host(weights).astype(float) * rows.weight_scale + 0.5).astype(np.int64)
        areas = (_RocArea(rows, k, y, weights) for k, y in enumerate(to_host(rows.labels)))
        self._areas = [area for area in areas if area.pairs]
        self.slots = len(self._areas)
        if not self._areas:
            raise DataError(
                f"'auc' needs both positive and negative rows in {rows.source.where}. Validate on "
                "more rows, or choose another metric."
            )

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        for index, area in enumerate(self._areas):
            area.measure(ledger, slot + index)

    def value(self, sums: Sequence[float]) -> float:
        shares = (
            (outscoring if area.rare_is_positive else area.pairs - outscoring) / area.pairs
            for area, outscoring in zip(self._areas, sums, strict=True)
        )
        return min(max(math.fsum(shares) / self.slots, 0.0), 1.0)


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
        starts = rows.binned.query_starts
        if starts is not None:
            ends = self._collective.gather(starts[1:] + rows.binned.first_row)
            starts = np.concatenate([[0], *ends])
        self._data = replace(
            rows_for_users(rows),
            labels=self._whole(rows.labels),
            weights=None if rows.weights is None else self._whole(rows.weights[None]),
            query_starts=starts,
            first_row=0,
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
