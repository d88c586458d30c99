"""Objectives whose raw score is the prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill.device import to_host
from treemill.errors import ConfigError
from treemill.train.links import Link
from treemill.train.objectives.metric_kinds import ONE_SCORE_EACH, MetricKind, MetricScope
from treemill.train.objectives.metrics import MeanLoss, Metric, QuantileLosses
from treemill.train.objectives.objective import GradientFiller, Objective, Refit
from treemill.train.sets.labels import Classes, Labels, Outputs
from treemill.train.sets.quantiles import Quantiles
from treemill.train.sets.scored import GradientPair, ScoredSet

Alpha: TypeAlias = float | Sequence[float]

_FAR = 10
"""How many times `alpha` an error must be for Huber's Newton steps to be given up."""


def _quantiles_of_errors(rows: ScoredSet, quantiles: Sequence[float]) -> NDArray[np.float32]:
    found = [Quantiles(rows, own, 1, output=output) for output, own in enumerate(quantiles)]
    for own in found:
        own.select(1)
    return np.concatenate([to_host(own.values) for own in found], dtype=np.float32)


def _quantile_leaves(
    rows: ScoredSet, quantiles: Sequence[float], leaves: int, trees: int, least: float = 0
) -> Refit:
    leaf_of_row = rows.worker.xp.empty((trees, rows.rows), np.int32)
    values = rows.worker.xp.zeros((len(quantiles), leaves), np.float64)
    outputs = [
        Quantiles(rows, own, leaves, leaf_of_row[output % trees], least, output, values[output])
        for output, own in enumerate(quantiles)
    ]

    def fill(tree: int, count: int) -> None:
        for own in outputs[tree::trees]:
            own.select(count)

    return Refit(leaf_of_row, values, fill)


def _listed(alpha: Alpha) -> tuple[float, ...]:
    return tuple(alpha) if isinstance(alpha, Sequence) else (alpha,)


def _check_quantiles(alpha: Alpha) -> None:
    if max(_listed(alpha)) >= 1:
        raise ValueError(f"alpha is {alpha}; a quantile lies between 0 and 1")
    if any(low >= high for low, high in pairwise(_listed(alpha))):
        raise ValueError(f"alpha is {alpha}; list each quantile once, in rising order")


def _check_bend(alpha: Alpha) -> None:
    if isinstance(alpha, Sequence):
        raise ValueError("alpha is a list, which only 'quantile' takes; give 'huber' one number")


def _pinball(kind: MetricKind, name: str, scope: MetricScope) -> Metric:
    rows, quantiles = scope.rows, _listed(scope.settings["alpha"])
    if len(quantiles) == 1 and rows.is_tied:
        return MeanLoss(rows, rows.worker.native.Loss(name, scope.link, quantiles[0]))
    if len(rows.labels) > 1 or len(quantiles) != rows.outputs.count:
        raise ConfigError(
            f"alpha lists {len(quantiles)} quantile(s), and the model has {rows.outputs.count} "
            f"output(s) of {len(rows.labels)} label(s). Give one label, and a quantile for each "
            "output."
        )
    return QuantileLosses(rows, quantiles)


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
    loss = MetricKind("huber", setting="alpha", check_setting=_check_bend)
    other_names = ("reg:pseudohubererror",)
    unit_hessian = True

    alpha: float

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        if not self._takes_medians(rows):
            return super().base_scores(rows)
        median = _quantiles_of_errors(rows, [0.5])
        mean = super().base_scores(rows)
        return mean if abs(mean - median) < _FAR * self.alpha else median

    def refit(self, rows: ScoredSet, leaves: int, trees: int) -> Refit | None:
        if not self._takes_medians(rows):
            return None
        return _quantile_leaves(rows, [0.5], leaves, trees, least=_FAR * self.alpha)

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
    def quantiles(self) -> tuple[float, ...]:
        raise NotImplementedError

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        labels.require_one(repr(self.name))
        return Outputs(len(self.quantiles))

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        return _quantiles_of_errors(rows, self.quantiles)

    def refit(self, rows: ScoredSet, leaves: int, trees: int) -> Refit:
        return _quantile_leaves(rows, self.quantiles, leaves, trees)


@dataclass(frozen=True, kw_only=True)
class AbsoluteError(_QuantileLeaves):
    """The median."""

    name = lightgbm_name = "regression_l1"
    loss = MetricKind("l1", other_names=("mae", "mean_absolute_error", "regression_l1"))
    other_names = ("reg:absoluteerror", "l1", "mae", "mean_absolute_error")
    quantiles = (0.5,)


@dataclass(frozen=True, kw_only=True)
class Quantile(_QuantileLeaves):
    """The quantile `alpha`, or an output for each of several, which predictions keep in order."""

    name = lightgbm_name = "quantile"
    loss = MetricKind(
        "quantile",
        (*ONE_SCORE_EACH, "sort"),
        setting="alpha",
        check_setting=_check_quantiles,
        needs_tied_labels=False,
        make=_pinball,
    )
    other_names = ("reg:quantileerror",)

    alpha: Alpha

    @property
    def quantiles(self) -> tuple[float, ...]:
        return _listed(self.alpha)

    @property
    def model_link(self) -> Link:
        return "sort" if len(self.quantiles) > 1 else "identity"

    def loss_parameter(self) -> float:
        return self.quantiles[0]

    def gradient_filler(self, rows: ScoredSet, out: GradientPair) -> GradientFiller:
        if len(self.quantiles) == 1:
            return super().gradient_filler(rows, out)
        native, tasks = rows.worker.native, []
        for output, quantile in enumerate(self.quantiles):
            hessian = None if out.hessian is None else out.hessian[output]
            arrays = native.GradientArrays(1, out.gradient[output], hessian)
            loss = native.Loss(self.name, self.link, quantile)
            tasks.append(native.GradientTask(loss, rows.alone(output), arrays))
        return partial(native.fill_gradients, tasks)
