"""An objective for test_objective.py to add: the Fair loss, a smooth stand-in for the L1."""

from dataclasses import dataclass

from treemill.train.objectives.metric_kinds import MetricKind
from treemill.train.objectives.objective import Objective


@dataclass(frozen=True, kw_only=True)
class Fair(Objective):
    name = "fair"
    loss = MetricKind("fair", setting="alpha")
    other_names = ("reg:fair",)

    alpha: float
