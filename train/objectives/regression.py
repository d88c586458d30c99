"""Objectives whose raw score is the prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from treemill.device import to_host
from treemill.train.objectives.metric_kinds import MetricKind
from treemill.train.objectives.objective import Objective, Refit
from treemill.train.sets.labels import Classes, Labels, Outputs
from treemill.train.sets.quantiles import Quantiles
from treemill.train.sets.scored import ScoredSet


def _check_quantile(alpha: float) -> None:
    if alpha >= 1:
        raise ValueError(f"alpha is {alpha}; a quantile lies between 0 and 1")


@dataclass(frozen=True, kw_only=True)
class SquaredError(Objective):
    """The mean."""

    name = lightgbm_name = "regression"
    loss = MetricKind("l2", other_names=("mse",))
    other_names = ("reg:squarederror", "reg:linear", "l2", "mse", "rmse", "regression_l2")
    unit_hessian = True


@dataclass(frozen=True, kw_only=True)
class Huber(Objective):
    """A mean on which errors beyond `alpha` pull no harder than that."""

    name = lightgbm_name = "huber"
    loss = MetricKind("huber", setting="alpha")
    other_names = ("reg:pseudohubererror",)
    unit_hessian = True

    alpha: float


@dataclass(frozen=True, kw_only=True)
class _QuantileLeaves(Objective):
    """Gradients only choose the splits. A leaf is an exact quantile of its rows' residuals."""

    unit_hessian = True

    @property
    def quantile(self) -> float:
        raise NotImplementedError

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        labels.require_one(repr(self.name))
        return Outputs(1)

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        quantiles = Quantiles(rows, self.quantile, 1)
        quantiles.select(1)
        return to_host(quantiles.values).astype(np.float32)

    def refit(self, rows: ScoredSet, leaves: int) -> Refit:
        leaf_of_row = rows.worker.xp.empty(rows.rows, np.int32)
        quantiles = Quantiles(rows, self.quantile, leaves, leaf_of_row)
        return Refit(leaf_of_row, quantiles.values, quantiles.select)


@dataclass(frozen=True, kw_only=True)
class AbsoluteError(_QuantileLeaves):
    """The median."""

    name = lightgbm_name = "regression_l1"
    loss = MetricKind("l1", other_names=("mae",))
    other_names = ("reg:absoluteerror", "l1", "mae")
    quantile = 0.5


@dataclass(frozen=True, kw_only=True)
class Quantile(_QuantileLeaves):
    """The quantile `alpha`."""

    name = lightgbm_name = "quantile"
    loss = MetricKind("quantile", setting="alpha", check_setting=_check_quantile)
    other_names = ("reg:quantileerror",)

    alpha: float

    @property
    def quantile(self) -> float:
        return self.alpha
