"""A user's function as the objective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.train.objectives.classification import class_outputs
from treemill.train.objectives.objective import GradientFiller, Objective
from treemill.train.sets.labels import Classes, Labels, Outputs
from treemill.train.sets.scored import GradientPair, ScoredSet
from treemill.train.sets.user_functions import by_row, returned_pair, rows_for_users


@dataclass(frozen=True, kw_only=True)
class CustomObjective(Objective):
    """Starts from zero and predicts raw scores, by default one for each label."""

    name = "custom"
    loss = None
    takes_text = True
    is_builtin = False

    objective: Callable[..., Any]
    num_class: int | None
    num_outputs: int | None

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        if self.num_class is None:
            return Outputs(self.num_outputs or len(labels.schema.labels))
        labels.require_one("num_class")
        return class_outputs(labels, known, self.num_class)

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        return np.zeros(rows.outputs.count, np.float32)

    def gradient_filler(self, rows: ScoredSet, out: GradientPair) -> GradientFiller:
        scores, data, who = by_row(rows.scores), rows_for_users(rows), "The objective"

        def fill() -> None:
            returned = self.objective(scores, data)
            out.assign(*returned_pair(returned, who, rows.worker.device, rows.rows), who)

        return fill
