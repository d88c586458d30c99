"""What is known of a built-in metric before there are rows, and how it is set up on some."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from treemill.errors import ConfigError
from treemill.train.model.engines import Link
from treemill.train.objectives.metrics import Auc, MeanLoss, Metric, Ndcg
from treemill.train.sets.queries import GradedSet
from treemill.train.sets.scored import ScoredSet

_ONE_SCORE_EACH: tuple[Link, ...] = ("identity", "sigmoid", "exp")


class MetricScope:
    """One validation set as its metrics are set up, with what they share."""

    def __init__(self, rows: ScoredSet, link: Link, settings: Mapping[str, Any]) -> None:
        self.rows, self.link, self.settings = rows, link, settings
        self.graded: GradedSet | None = None
        """Set by the first NDCG, which sorts the queries for those of every depth."""


def _mean_loss(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    parameter = scope.settings[kind.setting] if kind.setting else 0.0
    return MeanLoss(scope.rows, scope.rows.worker.native.Loss(name, scope.link, parameter))


def _rmse(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    return MeanLoss(scope.rows, scope.rows.worker.native.Loss("l2", scope.link, 0), root=True)


def _ndcg(kind: "MetricKind", name: str, scope: MetricScope) -> Metric:
    is_first = scope.graded is None
    scope.graded = scope.graded or GradedSet(scope.rows, name, scope.settings["label_gain"])
    return Ndcg(scope.graded, int(name.removeprefix("ndcg@")), sorts=is_first)


@dataclass(frozen=True)
class MetricKind:
    """A built-in metric. By default, the mean of the backend's loss of the same name."""

    name: str
    links: tuple[Link, ...] = _ONE_SCORE_EACH
    """The links of the objectives whose scores it can judge."""
    setting: str | None = None
    """The setting of `Train` that it reads."""
    check_setting: Callable[[Any], None] | None = None
    """Raises a `ValueError` for a value of that setting that `Train` allows for other uses."""
    other_names: tuple[str, ...] = ()
    """What other libraries call it, so that an error can name ours."""
    make: Callable[["MetricKind", str, MetricScope], Metric] = _mean_loss

    def build(self, name: str, scope: MetricScope) -> Metric:
        """Return the metric called `name`, which is of this kind, over one validation set."""
        needs_classes = self.links == ("softmax",)
        if needs_classes != scope.rows.outputs.score_per_class:
            fault = "needs num_class" if needs_classes else "cannot judge classes"
            raise ConfigError(f"The metric {name!r} {fault}; choose another, or write your own.")
        return self.make(self, name, scope)


NDCG = MetricKind("ndcg", setting="label_gain", other_names=("lambdarank",), make=_ndcg)
OTHER_METRICS = (
    MetricKind("rmse", other_names=("l2_root", "root_mean_squared_error"), make=_rmse),
    MetricKind("auc", make=lambda kind, name, scope: Auc(scope.rows)),
    MetricKind("binary_error", ("sigmoid",), other_names=("error",)),
    MetricKind("multi_error", ("softmax",), other_names=("merror",)),
)
"""The metrics that are no objective's loss."""
