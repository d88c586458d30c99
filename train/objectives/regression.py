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

_FAR = 10
"""How many times `alpha` an error must be for Huber's Newton steps to be given up."""


def _quantile_of_errors(rows: ScoredSet, quantile: float) -> NDArray[np.float32]:
    quantiles = Quantiles(rows, quantile, 1)
    quantiles.select(1)
    return to_host(quantiles.values).astype(np.float32)


def _quantile_leaves(rows: ScoredSet, quantile: float, leaves: int, least: float = 0) -> Refit:
    leaf_of_row = rows.worker.xp.empty(rows.rows, np.int32)
    quantiles = Quantiles(rows, quantile, leaves, leaf_of_row, least)
    return Refit(leaf_of_row, quantiles.values, quantiles.select)


def _check_quantile(alpha: float) -> None:
    if alpha >= 1:
        raise ValueError(f"alpha is {alpha}; a quantile lies between 0 and 1")


@dataclass(frozen=True, kw_only=True)
class SquaredError(Objective):
    """The mean."""

    name = lightgbm_name = "regression"
    loss = MetricKind(
        "l2", other_names=("mse", "mean_squared_error", "regression", "regression_l2")
    )
    other_names = (
        *("reg:squarederror", "reg:linear", "l2", "mse", "rmse", "regression_l2", "l2_root"),
        *("mean_squared_error", "root_mean_squared_error"),
    )
    unit_hessian = True


@dataclass(frozen=True, kw_only=True)
class Huber(Objective):
    """A mean on which errors beyond `alpha` pull no harder than that.

    A Newton step is never longer than `alpha`, which would take for ever over errors far larger.
    There the loss is the absolute error, so such a leaf takes its rows' median error.
    """

    name = lightgbm_name = "huber"
    loss = MetricKind("huber", setting="alpha")
    other_names = ("reg:pseudohubererror",)
    unit_hessian = True

    alpha: float

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        if not self._takes_medians(rows):
            return super().base_scores(rows)
        median = _quantile_of_errors(rows, 0.5)
        mean = super().base_scores(rows)
        return mean if abs(mean - median) < _FAR * self.alpha else median

    def refit(self, rows: ScoredSet, leaves: int) -> Refit | None:
        if not self._takes_medians(rows):
            return None
        return _quantile_leaves(rows, 0.5, leaves, least=_FAR * self.alpha)

    def stall_remedy(self, step: float) -> str | None:
        if not self.alpha / 2 < step <= self.alpha * 1.001:
            return None
        return (
            f"most errors are still beyond alpha, {self.alpha:g}, which is as far as a leaf moves. "
            "Raise alpha to the size of an ordinary error."
        )

    def _takes_medians(self, rows: ScoredSet) -> bool:
        labels = rows.source.value_range
        is_wide = labels.highest - labels.lowest >= _FAR * self.alpha
        return rows.outputs.count == 1 and (is_wide or rows.binned.offsets is not None)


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
        return _quantile_of_errors(rows, self.quantile)

    def refit(self, rows: ScoredSet, leaves: int) -> Refit:
        return _quantile_leaves(rows, self.quantile, leaves)


@dataclass(frozen=True, kw_only=True)
class AbsoluteError(_QuantileLeaves):
    """The median."""

    name = lightgbm_name = "regression_l1"
    loss = MetricKind("l1", other_names=("mae", "mean_absolute_error", "regression_l1"))
    other_names = ("reg:absoluteerror", "l1", "mae", "mean_absolute_error")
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
