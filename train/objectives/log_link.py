"""Objectives for counts and amounts, whose raw score is the log of the mean."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.train.objectives.metric_kinds import MetricKind
from treemill.train.objectives.objective import Objective, nothing_to_learn
from treemill.train.sets.labels import Labels
from treemill.train.sets.scored import ScoredSet


@dataclass(frozen=True, kw_only=True)
class LogLink(Objective):
    """The base of those that need labels of at least 0."""

    link = "exp"

    def check_labels(self, labels: Labels) -> None:
        labels.require_from_zero(self.name, strictly=False)

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        for output, (total, weight) in enumerate(rows.label_sums):
            if total == 0:
                raise nothing_to_learn(rows, output, "0" if weight else "missing")
        return super().base_scores(rows)

    def score_of_mean(self, mean: float) -> float:
        return _cpu.exact_log(mean)


@dataclass(frozen=True, kw_only=True)
class Poisson(LogLink):
    """Counts."""

    name = lightgbm_name = "poisson"
    loss = MetricKind("poisson", ("exp",), setting="poisson_max_delta_step")
    other_names = ("count:poisson",)

    poisson_max_delta_step: float


@dataclass(frozen=True, kw_only=True)
class Gamma(LogLink):
    """Amounts above 0."""

    name = lightgbm_name = "gamma"
    loss = MetricKind("gamma", ("exp",))
    other_names = ("reg:gamma",)

    def check_labels(self, labels: Labels) -> None:
        labels.require_from_zero(self.name, strictly=True)


@dataclass(frozen=True, kw_only=True)
class Tweedie(LogLink):
    """Amounts that are often exactly 0."""

    name = lightgbm_name = "tweedie"
    loss = MetricKind("tweedie", ("exp",), setting="tweedie_variance_power")
    other_names = ("reg:tweedie",)

    tweedie_variance_power: float
