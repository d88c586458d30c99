"""The metrics of how well scores part the positive rows, those above 0, from the others."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.cached import cached_property
from treemill.device import Array, to_host
from treemill.errors import DataError
from treemill.train.objectives.metrics import Metric
from treemill.train.sets.queries import sortable_queries
from treemill.train.sets.scored import ScoredSet


class _SortedClass:
    """One class's scores of one output, which every worker sorts; see separation.hpp."""

    def __init__(
        self,
        rows: ScoredSet,
        output: int,
        labels: NDArray[Any],
        weights: NDArray[np.int64] | None,
        must_be_positive: bool,
    ) -> None:
        """It is the rarer class, unless it must be the positive one."""
        self.worker = worker = rows.worker
        sides = [np.flatnonzero(labels <= 0), np.flatnonzero(labels > 0)]
        own = [[len(s), len(s) if weights is None else int(weights[s].sum())] for s in sides]
        counts, totals = np.array(worker.collective.gather(own)).transpose(2, 1, 0)
        self.positives = float(totals[1].sum())
        self.pairs = float(totals[0].sum()) * self.positives
        self.is_positive = must_be_positive or bool(counts[1].sum() <= counts[0].sum())
        chosen, shares = sides[self.is_positive], counts[int(self.is_positive)]
        size = int(shares.sum())
        self._scores = worker.xp.empty(size, np.float32)
        self._sorted = self._running = all_weights = None
        if weights is not None:
            gathered = worker.collective.gather(weights[chosen])
            all_weights = worker.device.put(np.concatenate(gathered))
            self._sorted, self._running = worker.xp.empty((2, size), np.int64)
        self.native = worker.native.SortedClass(
            rows=rows.native,
            output=output,
            is_positive=self.is_positive,
            own_rows=worker.device.put(chosen, np.int32),
            first=int(shares[: worker.collective.rank].sum()),
            scores=self._scores,
            sorted=sortable_queries(worker, np.array([0, size])),
            weights=all_weights,
            sorted_weights=self._sorted,
            running_weights=self._running,
        )

    def sort(self) -> None:
        """Queue the sorting of the current scores."""
        worker = self.worker
        worker.native.collect_class_scores(self.native)
        worker.collective.sum(self._scores.view(np.int32))
        worker.native.sort_class_scores(self.native)
        if self._sorted is not None:
            worker.xp.cumsum(self._sorted, out=self._running)

    def others_above(self) -> Array:
        """Return the other class's weight at or above each rank, and then strictly above."""
        worker, (placed, running) = self.worker, self._others
        placed.fill(0)
        worker.native.place_other_class(self.native, placed)
        worker.collective.sum(placed)
        for line in range(2):
            worker.xp.cumsum(placed[line], out=running[line])
        return cast(Array, running)

    @cached_property
    def _others(self) -> Array:
        return self.worker.xp.empty((2, 2, len(self._scores) + 1), np.int64)


class Separation(Metric):
    """With several labels, the mean over those that have both classes."""

    higher_is_better = True
    sorts_positives: ClassVar[bool] = False

    def __init__(self, name: str, rows: ScoredSet) -> None:
        self._worker, weights = rows.worker, rows.integer_weights()
        outputs = (
            _SortedClass(rows, output, labels, weights, self.sorts_positives)
            for output, labels in enumerate(to_host(rows.labels))
        )
        self._outputs = [own for own in outputs if own.pairs]
        self.slots = len(self._outputs)
        if not self._outputs:
            raise DataError(
                f"{name!r} needs both positive and negative rows in {rows.source.where}. Validate "
                "on more rows, or choose another metric."
            )

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        for index, own in enumerate(self._outputs):
            own.sort()
            self._add(own, ledger, slot + index)

    def value(self, sums: Sequence[float]) -> float:
        return min(max(math.fsum(map(self._share, self._outputs, sums)) / self.slots, 0.0), 1.0)

    @abstractmethod
    def _add(self, own: _SortedClass, ledger: _cpu.Ledger, slot: int) -> None:
        """Queue one output's sum."""

    @abstractmethod
    def _share(self, own: _SortedClass, total: float) -> float:
        """Turn that sum into the output's figure."""


class Auc(Separation):
    """The area under the ROC curve."""

    def _add(self, own: _SortedClass, ledger: _cpu.Ledger, slot: int) -> None:
        self._worker.native.sum_outscoring(own.native, ledger, slot)

    def _share(self, own: _SortedClass, total: float) -> float:
        return (total if own.is_positive else own.pairs - total) / own.pairs


class AveragePrecision(Separation):
    """The mean, over the positive rows, of the precision among all that score at least as high."""

    sorts_positives = True

    def _add(self, own: _SortedClass, ledger: _cpu.Ledger, slot: int) -> None:
        others = own.others_above()
        if self._worker.collective.rank == 0:
            self._worker.native.sum_precisions(own.native, others, ledger, slot)

    def _share(self, own: _SortedClass, total: float) -> float:
        return total / own.positives


class KolmogorovSmirnov(Separation):
    """The widest gap, either way, between the two classes' distributions of scores."""

    def _add(self, own: _SortedClass, ledger: _cpu.Ledger, slot: int) -> None:
        others, worker = own.others_above(), self._worker
        if worker.collective.rank == 0:
            scratch = worker.xp.zeros(1, np.int64)
            worker.native.add_widest_gap(own.native, others, scratch, ledger, slot)

    def _share(self, own: _SortedClass, total: float) -> float:
        return total
