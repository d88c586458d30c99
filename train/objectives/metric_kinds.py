"""What is known of a built-in metric before there are rows, and how it is set up on some."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from treemill.device import to_host
from treemill.errors import ConfigError, warn
from treemill.train.links import Link
from treemill.train.objectives.metrics import MeanLoss, Metric, Ndcg, RSquared
from treemill.train.objectives.separation import Auc, AveragePrecision, KolmogorovSmirnov
from treemill.train.sets.queries import GradedSet
from treemill.train.sets.scored import ScoredSet

ONE_SCORE_EACH: tuple[Link, ...] = ("identity", "sigmoid", "exp")
DEFAULT_ALPHA, DEFAULT_POWER, DEFAULT_DEPTHS = 0.9, 1.5, (1, 2, 3, 4, 5)
STEADY_DEPTH = 10
"""Models are compared by NDCG at this depth, since at the first default one it is too noisy."""
DEFAULT_SETTINGS: Mapping[str, Any] = MappingProxyType(
    {
        "alpha": DEFAULT_ALPHA,
        "tweedie_variance_power": DEFAULT_POWER,
        "label_gain": None,
        "eval_at": DEFAULT_DEPTHS,
        "aft_loss_distribution": "normal",
        "aft_loss_distribution_scale": 1.0,
    }
)
"""The settings of `Train` on which a metric's value depends."""


class MetricScope:
    """One validation set as its metrics are set up, with what they share."""

    def __init__(self, rows: ScoredSet, link: Link, settings: Mapping[str, Any]) -> None:
        self.rows, self.link, self.settings = rows, link, settings
        self.graded: GradedSet | None = None
        """Set by the first NDCG, which sorts the queries for those of every depth."""


def _mean_loss(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    parameter = scope.settings.get(kind.setting or "", 0.0)
    return MeanLoss(scope.rows, scope.rows.worker.native.Loss(name, scope.link, parameter))


def _rmse(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    return MeanLoss(scope.rows, scope.rows.worker.native.Loss("l2", scope.link, 0), root=True)


def _brier(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    loss = "multi_brier" if scope.rows.outputs.score_per_class else "l2"
    return MeanLoss(scope.rows, scope.rows.worker.native.Loss(loss, "sigmoid", 0))


def _mape(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    rows, collective = scope.rows, scope.rows.worker.collective
    if any(collective.gather(bool((to_host(rows.labels) == 0).any()))) and collective.rank == 0:
        warn("'mape' divides by labels that are 0, whose rows drown all others. Choose 'l1'.")
    return _mean_loss(kind, name, scope)


def _ndcg(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    is_first = scope.graded is None
    scope.graded = scope.graded or GradedSet(scope.rows, name, scope.settings["label_gain"])
    return Ndcg(scope.graded, int(name.removeprefix("ndcg@")), sorts=is_first)


@dataclass(frozen=True)
class MetricKind:
    """A built-in metric. By default, the mean of the backend's loss of the same name."""

    name: str
    links: tuple[Link, ...] = ONE_SCORE_EACH
    """The links of the objectives whose scores it can judge."""
    setting: str | None = None
    """The setting of `Train` that it reads."""
    check_setting: Callable[[Any], None] | None = None
    """Raises a `ValueError` for a value of that setting that `Train` allows for other uses."""
    other_names: tuple[str, ...] = ()
    """What other libraries call it, so that an error can name ours."""
    objectives: tuple[str, ...] = ()
    """The only objectives that it can judge, if it reads a censored time."""
    needs_tied_labels: bool = True
    """Whether it compares each output with a label of its own."""
    make: Callable[["MetricKind", str, MetricScope], Metric] = _mean_loss

    def build(self, name: str, scope: MetricScope) -> Metric:
        """Return the metric called `name`, which is of this kind, over one validation set."""
        by_class = scope.rows.outputs.score_per_class
        if not any((link == "softmax") == by_class for link in self.links):
            fault = "cannot judge classes" if by_class else "needs num_class"
            raise ConfigError(f"The metric {name!r} {fault}; choose another, or write your own.")
        if self.needs_tied_labels and not scope.rows.is_tied:
            raise ConfigError(
                f"The metric {name!r} needs a label for each output; choose another, or write "
                "your own."
            )
        return self.make(self, name, scope)


NDCG = MetricKind("ndcg", setting="label_gain", other_names=("lambdarank",), make=_ndcg)
OTHER_METRICS = (
    MetricKind("rmse", other_names=("l2_root", "root_mean_squared_error"), make=_rmse),
    MetricKind("mape", other_names=("mean_absolute_percentage_error",), make=_mape),
    MetricKind("r2", make=lambda _, name, scope: RSquared(scope.rows, scope.link)),
    MetricKind("auc", other_names=("roc_auc",), make=lambda _, name, scope: Auc(name, scope.rows)),
    MetricKind(
        "average_precision",
        other_names=("aucpr", "pr_auc", "ap"),
        make=lambda _, name, scope: AveragePrecision(name, scope.rows),
    ),
    MetricKind("ks", make=lambda _, name, scope: KolmogorovSmirnov(name, scope.rows)),
    MetricKind("brier", ("sigmoid", "softmax"), other_names=("brier_score",), make=_brier),
    MetricKind("binary_error", ("sigmoid",), other_names=("error",)),
    MetricKind("multi_error", ("softmax",), other_names=("merror",)),
)
"""The metrics that are no objective's loss."""
