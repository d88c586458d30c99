"""The built-in objectives and metrics, by LightGBM's names."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from treemill.errors import suggestion
from treemill.train.links import Link
from treemill.train.objectives import classification, log_link, ranking, regression, survival
from treemill.train.objectives.custom import CustomObjective
from treemill.train.objectives.metric_kinds import NDCG, OTHER_METRICS, MetricKind, MetricScope
from treemill.train.objectives.metrics import CustomMetric, Metric
from treemill.train.objectives.objective import Objective
from treemill.train.sets.user_functions import function_name

MetricChoice: TypeAlias = str | Callable[..., Any]
"""A built-in metric's name, or a user's function."""

_OBJECTIVES: tuple[type[Objective], ...] = (
    regression.SquaredError,
    regression.AbsoluteError,
    regression.Quantile,
    regression.Huber,
    log_link.Poisson,
    log_link.Gamma,
    log_link.Tweedie,
    classification.Binary,
    classification.CrossEntropy,
    classification.Multiclass,
    ranking.LambdaRank,
    survival.Cox,
    survival.FailureTime,
)
OBJECTIVES = MappingProxyType({kind.name: kind for kind in _OBJECTIVES})
METRICS = MappingProxyType(
    {
        kind.name: kind
        for kind in (*(o.loss for o in _OBJECTIVES if o.loss), *OTHER_METRICS, survival.CONCORDANCE)
    }
)

_NDCG_AT = re.compile(r"ndcg@[1-9][0-9]{0,8}")


def objective_named(name: str) -> type[Objective]:
    """Return the objective that a model names. One that is not built in counts as custom."""
    return OBJECTIVES.get(name, CustomObjective)


def metric_kind(name: str) -> MetricKind:
    """Return the kind of a metric such as 'auc' or 'ndcg@5'. A `ValueError` lists the choices."""
    if _NDCG_AT.fullmatch(name):
        return NDCG
    if name not in METRICS:
        raise ValueError(
            f"there is no metric {name!r}.{nearest_name(name, METRICS.values())} Choose among "
            f"{', '.join(METRICS)}, ndcg@k and your own functions"
        )
    return METRICS[name]


def named_metrics(
    given: Sequence[MetricChoice] | None, objective: type[Objective], depths: Sequence[int]
) -> dict[str, MetricChoice]:
    """Return the `given` metrics, or else the objective's loss, by name. 'ndcg' has `depths`."""
    listed: list[MetricChoice] = []
    for metric in given if given is not None else [objective.loss.name] if objective.loss else []:
        listed += [f"ndcg@{k}" for k in depths] if metric == "ndcg" else [metric]
    named: dict[str, MetricChoice] = {}
    for metric in listed:
        name = metric if isinstance(metric, str) else function_name(metric)
        if named.setdefault(name, metric) != metric:
            raise ValueError(f"two metrics are called {name!r}; rename your function")
    return named


def can_judge(kind: MetricKind, objective: str, link: Link) -> bool:
    """Say whether a metric suits a model. Of a user's own raw scores, the user must know."""
    if kind.objectives or objective_named(objective).is_censored:
        return objective in kind.objectives
    return link in kind.links or (objective, link) == (CustomObjective.name, "identity")


def fitting_kinds(
    metrics: Mapping[str, MetricChoice], objective: str, link: Link
) -> list[MetricKind]:
    """Return the built-in metrics' kinds. A `ValueError` says which cannot judge such a model."""
    kinds = {metric_kind(name) for name in metrics.values() if isinstance(name, str)}
    for kind in (ordered := sorted(kinds, key=lambda kind: kind.name)):
        if not can_judge(kind, objective, link):
            fitting = ", ".join(k.name for k in METRICS.values() if can_judge(k, objective, link))
            raise ValueError(f"{kind.name!r} cannot judge {objective!r}; choose among {fitting}")
    return ordered


def built_metrics(metrics: Mapping[str, MetricChoice], scope: MetricScope) -> dict[str, Metric]:
    """Return the metrics over one set of rows, to be measured in this order."""
    return {
        name: CustomMetric(scope.rows, own)
        if callable(own)
        else metric_kind(name).build(name, scope)
        for name, own in metrics.items()
    }


def nearest_name(name: str, kinds: Collection[type[Objective] | MetricKind]) -> str:
    """Suggest the one of `kinds` that another library calls `name`, or whose name is near it."""
    return suggestion(our_name(name, kinds), [kind.name for kind in kinds])


def our_name(name: str, kinds: Collection[type[Objective] | MetricKind]) -> str:
    """Return the name of the one of `kinds` that another library calls `name`, or else `name`."""
    return next((kind.name for kind in kinds if name in kind.other_names), name)
