"""The built-in objectives and metrics, by LightGBM's names."""

import re
from collections.abc import Collection
from types import MappingProxyType

from treemill.errors import suggestion
from treemill.train.objectives import classification, log_link, ranking, regression
from treemill.train.objectives.custom import CustomObjective
from treemill.train.objectives.metric_kinds import NDCG, OTHER_METRICS, MetricKind
from treemill.train.objectives.objective import Objective

_OBJECTIVES: tuple[type[Objective], ...] = (
    regression.SquaredError,
    regression.AbsoluteError,
    regression.Quantile,
    regression.Huber,
    log_link.Poisson,
    log_link.Gamma,
    log_link.Tweedie,
    classification.Binary,
    classification.Multiclass,
    ranking.LambdaRank,
)
OBJECTIVES = MappingProxyType({kind.name: kind for kind in _OBJECTIVES})
METRICS = MappingProxyType(
    {kind.name: kind for kind in (*(o.loss for o in _OBJECTIVES if o.loss), *OTHER_METRICS)}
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


def nearest_name(name: str, kinds: Collection[type[Objective] | MetricKind]) -> str:
    """Suggest the one of `kinds` that another library calls `name`, or whose name is near it."""
    return suggestion(our_name(name, kinds), [kind.name for kind in kinds])


def our_name(name: str, kinds: Collection[type[Objective] | MetricKind]) -> str:
    """Return the name of the one of `kinds` that another library calls `name`, or else `name`."""
    return next((kind.name for kind in kinds if name in kind.other_names), name)
