"""The interface between training and the loss that it lowers."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill.errors import DataError
from treemill.train.model.engines import Link
from treemill.train.objectives.metric_kinds import MetricKind
from treemill.train.sets.labels import Classes, Labels, Outputs
from treemill.train.sets.scored import GradientPair, ScoredSet

GradientFiller: TypeAlias = Callable[[], None]


class Refit(NamedTuple):
    """Sets a tree's leaves in place of Newton steps, once the grower has placed every row."""

    leaf_of_row: NDArray[np.int32]
    values: NDArray[np.float64]
    fill: Callable[[int], None]
    """Writes so many leaves' `values`, from the `leaf_of_row` that the grower has just written."""


@dataclass(frozen=True, kw_only=True)
class Objective:
    """All that training, `treemill check` and the exports know of one objective.

    A subclass's fields are the settings of `Train` that it reads, under the same names; `Train`
    refuses those that nothing reads. The methods suit a loss of one score and one label.
    """

    name: ClassVar[str]
    loss: ClassVar[MetricKind | None]
    """The metric that it lowers, and so the default one. The backend has a loss of that name."""
    link: ClassVar[Link] = "identity"
    other_names: ClassVar[tuple[str, ...]] = ()
    """What other libraries call it, so that an error can name ours."""
    lightgbm_name: ClassVar[str | None] = None
    """What model.txt calls it. With None, that is the plainest objective of the same link."""
    unit_hessian: ClassVar[bool] = False
    """Whether every unweighted row's hessian is 1, so that none need be stored."""
    takes_text: ClassVar[bool] = False
    """Whether the label may be text."""
    ranks: ClassVar[bool] = False
    """Whether it orders the rows of each query, and so needs queries."""

    @classmethod
    def settings(cls) -> list[str]:
        """Return the names of the settings that it reads."""
        return [field.name for field in fields(cls)]

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        """Return what a model of these labels scores. `known` are a continued model's classes."""
        return Outputs(len(labels.schema.labels))

    def check_labels(self, labels: Labels) -> None:
        """Refuse a set's labels, which are finite or missing, unless the loss is defined there."""

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        """Return the constant that fits each output's labels. The scores are still zero."""
        scores = []
        for output, (total, weight) in enumerate(rows.label_sums):
            if weight == 0:
                raise nothing_to_learn(rows, output, "missing")
            scores.append(self.score_of_mean(total / weight))
        return np.array(scores, np.float32)

    def score_of_mean(self, mean: float) -> float:
        """Return the raw score that predicts a mean label."""
        return mean

    def gradient_filler(self, rows: ScoredSet, out: GradientPair) -> GradientFiller:
        """Return the function that each round calls to write the gradients at the rows' scores."""
        assert self.loss is not None
        native = rows.worker.native
        loss = native.Loss(self.loss.name, self.link, self.loss_parameter())
        return partial(native.fill_gradients, loss, rows.native, out.native)

    def loss_parameter(self) -> float:
        """Return the one number that the backend's loss takes."""
        return getattr(self, self.loss.setting) if self.loss and self.loss.setting else 0.0

    def refit(self, rows: ScoredSet, leaves: int) -> Refit | None:
        """Return what sets up to `leaves` leaves, or None for Newton steps."""
        return None


def nothing_to_learn(rows: ScoredSet, output: int, value: str) -> DataError:
    """Return the error for a label that is `value` wherever it counts."""
    label = rows.source.schema.labels[0 if rows.outputs.score_per_class else output]
    return DataError(
        f"The label {label!r} is {value} in every training row that has any weight, so there is "
        "nothing to learn. Check the column, or leave it out."
    )
