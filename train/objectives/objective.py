"""The built-in objectives and metrics, by LightGBM's names."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from treemill.errors import suggestion
from treemill.train.model.engines import Link

ObjectiveName: TypeAlias = Literal[
    "regression",
    "regression_l1",
    "quantile",
    "huber",
    "poisson",
    "gamma",
    "tweedie",
    "binary",
    "multiclass",
    "lambdarank",
]


@dataclass(frozen=True)
class Objective:
    """What training needs to know of an objective, apart from its arithmetic."""

    loss: str | None
    """The metric that it optimises. The backend's `LossKind` has the same names."""
    link: Link = "identity"
    unit_hessian: bool = False
    """Whether every unweighted row's hessian is 1."""
    refits: bool = False
    """Whether a leaf takes a quantile of its residuals in place of a Newton step."""


OBJECTIVES = {
    "regression": Objective("l2", unit_hessian=True),
    "regression_l1": Objective("l1", unit_hessian=True, refits=True),
    "quantile": Objective("quantile", unit_hessian=True, refits=True),
    "huber": Objective("huber", unit_hessian=True),
    "poisson": Objective("poisson", "exp"),
    "gamma": Objective("gamma", "exp"),
    "tweedie": Objective("tweedie", "exp"),
    "binary": Objective("binary_logloss", "sigmoid"),
    "multiclass": Objective("multi_logloss", "softmax"),
    "lambdarank": Objective("ndcg"),
    "custom": Objective(None),
}

_ONE_SCORE_EACH: tuple[Link, ...] = ("identity", "sigmoid", "exp")
METRIC_LINKS: dict[str, tuple[Link, ...]] = {
    **dict.fromkeys(("l2", "rmse", "l1", "quantile", "huber", "auc", "ndcg"), _ONE_SCORE_EACH),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("exp",)),
    **dict.fromkeys(("binary_logloss", "binary_error"), ("sigmoid",)),
    **dict.fromkeys(("multi_logloss", "multi_error"), ("softmax",)),
}
"""For each metric, the links of the objectives whose scores it can judge."""

_NDCG_AT = re.compile(r"ndcg@[1-9][0-9]{0,8}")
_OTHER_NAMES = {
    "mae": "l1",
    "mse": "l2",
    "logloss": "binary_logloss",
    "error": "binary_error",
    "mlogloss": "multi_logloss",
    "merror": "multi_error",
}


def metric_kind(name: str) -> str:
    """Return a metric's name without its depth. A `ValueError` lists the choices."""
    if _NDCG_AT.fullmatch(name):
        return "ndcg"
    if name not in METRIC_LINKS:
        hint = suggestion(_OTHER_NAMES.get(name, name), METRIC_LINKS)
        raise ValueError(
            f"there is no metric {name!r}.{hint} Choose among {', '.join(METRIC_LINKS)}, "
            "ndcg@k and your own functions"
        )
    return name
