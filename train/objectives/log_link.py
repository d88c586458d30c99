"""Objectives for counts and amounts, whose raw score is the log of the mean."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.train.objectives.metric_kinds import MetricKind
from treemill.train.objectives.objective import Objective, nothing_to_learn
from treemill.train.sets.labels import Labels
from treemill.train.sets.scored import ScoredSet

_WIDEST_RATIO = 1e4


@dataclass(frozen=True, kw_only=True)
class LogLink(Objective):
    """The base of those that need labels of at least 0."""

    link = "exp"

    @classmethod
    def check_labels(cls, labels: Labels) -> None:
        labels.require_from_zero(cls.name, strictly=False)

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        for output, (total, weight) in enumerate(rows.label_sums):
            if total == 0:
                raise nothing_to_learn(rows, output, "0" if weight else "missing")
        return super().base_scores(rows)

    def score_of_mean(self, mean: float) -> float:
        return _cpu.exact_log(mean)

    @property
    def variance_power(self) -> float:
        """The power of the mean that the labels' variance grows with."""
        raise NotImplementedError

    def constant_step(self, gradient: float, hessian: float) -> float:
        # The gradient is a term that rises with the score less one that falls. The step that makes
        # them equal is exact, but where one dwarfs the other, float32 has lost the smaller.
        falling = hessian - (2 - self.variance_power) * gradient
        rising = falling + gradient
        least = max(falling, rising) / _WIDEST_RATIO
        return _cpu.exact_log(max(falling, least) / max(rising, least))


@dataclass(frozen=True, kw_only=True)
class Poisson(LogLink):
    """Counts."""

    name = lightgbm_name = "poisson"
    loss = MetricKind("poisson", ("exp",), setting="poisson_max_delta_step")
    other_names = ("count:poisson",)
    variance_power = 1

    poisson_max_delta_step: float

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        # The constant's steps are exact, which takes the true hessians.
        return LogLink.base_scores(replace(self, poisson_max_delta_step=0), rows)


@dataclass(frozen=True, kw_only=True)
class Gamma(LogLink):
    """Amounts above 0."""

    name = lightgbm_name = "gamma"
    loss = MetricKind("gamma", ("exp",))
    other_names = ("reg:gamma",)
    variance_power = 2

    @classmethod
    def check_labels(cls, labels: Labels) -> None:
        labels.require_from_zero(cls.name, strictly=True)


@dataclass(frozen=True, kw_only=True)
class Tweedie(LogLink):
    """Amounts that are often exactly 0."""

    name = lightgbm_name = "tweedie"
    loss = MetricKind("tweedie", ("exp",), setting="tweedie_variance_power")
    other_names = ("reg:tweedie",)

    tweedie_variance_power: float

    @property
    def variance_power(self) -> float:
        return self.tweedie_variance_power
