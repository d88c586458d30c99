"""Objectives for the time until an event, which for some rows has not happened yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import Array, to_host
from treemill.errors import DataError
from treemill.ingest.splitting.numbering import Numbered
from treemill.train.objectives.concordance import concordance
from treemill.train.objectives.metric_kinds import MetricKind, MetricScope
from treemill.train.objectives.metrics import CustomMetric, Metric
from treemill.train.objectives.objective import GradientFiller, Objective
from treemill.train.sets.intercepts import fit_intercepts
from treemill.train.sets.labels import Classes, Labels, Outputs
from treemill.train.sets.scored import GradientPair, ScoredSet
from treemill.train.sets.user_functions import Rows


def bounds_of(objective: str, labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the earliest and the latest that each row's event can be, given the two labels."""
    first, second = labels
    if objective == Cox.name:
        return first, np.where(second > 0, first, np.inf)
    return np.nan_to_num(first), np.where(np.isnan(second), np.inf, second)


class _Likelihood(Metric):
    """The sum that `add` queues, over a weight."""

    def __init__(self, add: Callable[[_cpu.Ledger, int], None], weight: float) -> None:
        self._add, self._weight = add, weight

    def measure(self, ledger: _cpu.Ledger, slot: int) -> None:
        self._add(ledger, slot)

    def value(self, sums: Sequence[float]) -> float:
        return sums[0] / self._weight


class _RiskSets:
    """Who is still at risk at each distinct time, over all workers; see survival.hpp."""

    def __init__(self, rows: ScoredSet) -> None:
        self._worker = worker = rows.worker
        (times, events), weights = to_host(rows.labels), rows.integer_weights()
        numbered = Numbered.of(-times, worker.collective)
        count, ended = len(numbered.values), events > 0
        by_time = np.zeros(count, np.int64)
        np.add.at(by_time, numbered.numbers[ended], 1 if weights is None else weights[ended])
        worker.collective.sum(by_time)
        self.events = int(by_time.sum()) / rows.weight_scale
        if not self.events:
            raise _no_event(rows)
        self._highest = worker.xp.empty(1, np.int64)
        self._risks, self._at_risk = worker.xp.empty((2, count), np.int64)
        self._task = worker.native.RiskSets(
            rows=rows.native,
            time_of_row=worker.device.put(numbered.numbers, np.int32),
            events=worker.device.put(by_time / rows.weight_scale),
            scale=rows.finest_scale,
            highest=self._highest,
            risks=self._risks,
            at_risk=self._at_risk,
            hazards=worker.xp.empty(
                2 * (count + count // worker.native.RiskSets.CHUNK + 1), np.float64
            ),
        )

    def fill(self, out: GradientPair) -> None:
        self._worker.native.fill_cox_gradients(self._current(), out.native)

    def add_loss(self, ledger: _cpu.Ledger, slot: int) -> None:
        self._worker.native.sum_cox_losses(self._current(), ledger, slot)

    def _current(self) -> _cpu.RiskSets:
        worker = self._worker
        worker.native.find_highest_score(self._task)
        worker.collective.max(self._highest)
        worker.native.sum_risks(self._task)
        worker.collective.sum(self._risks)
        worker.xp.cumsum(self._risks, out=self._at_risk)
        return self._task


def _no_event(rows: ScoredSet) -> DataError:
    return DataError(
        f"Every time in {rows.source.where} that has any weight is censored. Check the labels' "
        "order, or give it more rows."
    )


def _partial_likelihood(kind: MetricKind, name: str, scope: MetricScope) -> Metric:
    sets = _RiskSets(scope.rows)
    return _Likelihood(sets.add_loss, sets.events)


def _lifetime_likelihood(kind: MetricKind, name: str, scope: MetricScope) -> Metric:
    rows, native = scope.rows, scope.rows.worker.native
    model = native.Lifetimes(*(scope.settings[own] for own in FailureTime.settings()))
    return _Likelihood(partial(native.sum_lifetime_losses, model, rows.native), rows.total_weight)


def _concordance(kind: MetricKind, name: str, scope: MetricScope) -> Metric:
    objective = scope.settings["objective"]

    def index(scores: Array, data: Rows) -> float:
        later = to_host(scores) * (-1 if objective == Cox.name else 1)
        weights = None if data.weights is None else to_host(data.weights)
        return concordance(*bounds_of(objective, to_host(data.labels).T), later, weights)

    metric = CustomMetric(scope.rows, index)
    metric.higher_is_better = True
    return metric


_kind = partial(MetricKind, links=("exp",), needs_tied_labels=False)
CONCORDANCE = _kind(
    "concordance", objectives=("cox", "aft"), other_names=("c_index", "cindex"), make=_concordance
)


@dataclass(frozen=True, kw_only=True)
class _Survival(Objective):
    link = "exp"
    is_censored = True

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        return Outputs(1)


@dataclass(frozen=True, kw_only=True)
class Cox(_Survival):
    """A row's hazard relative to the others', from label=[time, event]."""

    name = "cox"
    loss = _kind("cox", objectives=("cox",), other_names=("cox-nloglik",), make=_partial_likelihood)
    other_names = ("survival:cox",)

    @classmethod
    def check_labels(cls, labels: Labels) -> None:
        labels.require_pair(
            cls.name,
            "time, event",
            lambda time, event: (~(time >= 0), (event != 0) & (event != 1)),
            "'cox' needs a time of at least 0, and then an event of 1, or of 0 if it is censored.",
        )

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        return np.zeros(1, np.float32)  # A constant cancels out.

    def gradient_filler(self, rows: ScoredSet, out: GradientPair) -> GradientFiller:
        return partial(_RiskSets(rows).fill, out)


@dataclass(frozen=True, kw_only=True)
class FailureTime(_Survival):
    """A row's typical time, from label=[lower, upper]."""

    name = "aft"
    loss = _kind(
        "aft", objectives=("aft",), other_names=("aft-nloglik",), make=_lifetime_likelihood
    )
    other_names = ("survival:aft",)
    takes_bounds = True

    aft_loss_distribution: str
    aft_loss_distribution_scale: float

    @classmethod
    def check_labels(cls, labels: Labels) -> None:
        labels.require_pair(
            cls.name,
            "lower, upper",
            lambda lower, upper: (lower < 0, (upper <= 0) | (upper < lower)),
            "'aft' needs a lower bound of at least 0, and then an upper bound that is no less and "
            "above 0. If the event has not happened yet, that is infinite or null.",
        )

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        has_ended = np.isfinite(to_host(rows.labels)[1]).any()
        if not any(rows.worker.collective.gather(bool(has_ended))):
            raise _no_event(rows)
        slopes = GradientPair(rows, 1)
        fill = self.gradient_filler(rows, slopes)
        return fit_intercepts(rows, [0.0], slopes, fill, self.constant_step)

    def gradient_filler(self, rows: ScoredSet, out: GradientPair) -> GradientFiller:
        native = rows.worker.native
        model = native.Lifetimes(self.aft_loss_distribution, self.aft_loss_distribution_scale)
        return partial(native.fill_lifetime_gradients, model, rows.native, out.native)
