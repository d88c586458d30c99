"""The interface between training and the loss that it lowers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.errors import DataError
from treemill.train.links import Link
from treemill.train.objectives.metric_kinds import MetricKind
from treemill.train.sets.intercepts import fit_intercepts
from treemill.train.sets.labels import Classes, Labels, Outputs
from treemill.train.sets.scored import GradientPair, ScoredSet
from treemill.train.sets.worker import Worker

GradientFiller: TypeAlias = Callable[[], None]


@dataclass(frozen=True)
class LossFiller:
    """The filler of one of the backend's losses. Several models' tasks can share launches."""

    task: _cpu.GradientTask
    worker: Worker

    def __call__(self) -> None:
        self.worker.native.fill_gradients([self.task])


class Refit(NamedTuple):
    """Sets a tree's leaves in place of Newton steps, once the grower has placed every row."""

    leaf_of_row: NDArray[np.int32]
    values: NDArray[np.float64]
    fill: Callable[[int, int], None]
    """Takes a tree of the round and its number of leaves, and writes its outputs' lines of `values`
    from the line of `leaf_of_row` that the grower has just written. NaN leaves a Newton step."""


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
    is_censored: ClassVar[bool] = False
    """Whether two labels describe one time, which the usual metrics cannot judge."""
    takes_bounds: ClassVar[bool] = False
    """Whether a label may be infinite."""
    is_builtin: ClassVar[bool] = True
    """False if the gradients are a user's, which training takes as they are."""

    @classmethod
    def settings(cls) -> list[str]:
        """Return the names of the settings that it reads."""
        return [field.name for field in fields(cls)]

    @property
    def model_link(self) -> Link:
        """The link of its models, if that depends on its settings."""
        return self.link

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        """Return what a model of these labels scores. `known` are a continued model's classes."""
        return Outputs(len(labels.schema.labels))

    @classmethod
    def check_labels(cls, labels: Labels) -> None:
        """Refuse a set's labels, which are finite or missing, unless the loss is defined there."""

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        """Return the constant that best fits each output when it is added to the offsets.

        The rows' scores hold just their offsets, or zeros. This may change them.
        """
        scores = []
        for output, (total, weight) in enumerate(rows.label_sums):
            if weight == 0:
                raise nothing_to_learn(rows, output, "missing")
            scores.append(self.score_of_mean(total / weight))
        if rows.binned.offsets is None:
            return np.array(scores, np.float32)
        slopes = GradientPair(rows, rows.outputs.count)
        fill = self.gradient_filler(rows, slopes)
        return fit_intercepts(rows, scores, slopes, fill, self.constant_step)

    def constant_step(self, gradient: float, hessian: float) -> float:
        """Return how far to move all rows' scores, given their summed gradients and hessians.

        Under a link a Newton step grows exponentially with the distance, so its log is taken.
        """
        newton = -gradient / hessian
        if self.link == "identity":
            return newton
        return math.copysign(_cpu.exact_log(1 + abs(newton)), newton)

    @property
    def largest_leaf(self) -> float | None:
        """The most that one tree may move a score; None for no limit.

        Under a link, hessians vanish where scores are far off, and Newton steps explode. At the
        default learning rate, a step of 4 in a log is about where they begin to pass the loss's
        minimum. Odds get less, since a leaf with one row of a rare class would be sure of it.
        """
        return 4 if self.link == "exp" else 1 if self.link != "identity" or self.ranks else None

    def stall_remedy(self, step: float) -> str | None:
        """Say what keeps a long run from fitting, if anything does.

        `step` is the mean size of the last round's leaves, before the learning rate.
        """
        return None

    def score_of_mean(self, mean: float) -> float:
        """Return the raw score that predicts a mean label."""
        return mean

    def gradient_filler(self, rows: ScoredSet, out: GradientPair) -> GradientFiller:
        """Return the function that each round calls to write the gradients at the rows' scores."""
        assert self.loss is not None
        native = rows.worker.native
        loss = native.Loss(self.loss.name, self.link, self.loss_parameter())
        return LossFiller(native.GradientTask(loss, rows.native, out.native), rows.worker)

    def loss_parameter(self) -> float:
        """Return the one number that the backend's loss takes."""
        return getattr(self, self.loss.setting) if self.loss and self.loss.setting else 0.0

    def refit(self, rows: ScoredSet, leaves: int, trees: int) -> Refit | None:
        """Return what sets up to `leaves` leaves in each of a round's `trees`; None for Newton."""
        return None


def nothing_to_learn(rows: ScoredSet, output: int, value: str) -> DataError:
    """Return the error for a label that is `value` wherever it counts."""
    label = rows.source.schema.labels[0 if rows.outputs.score_per_class else output]
    return DataError(
        f"The label {label!r} is {value} in every training row that has any weight, so there is "
        "nothing to learn. Check the column, or leave it out."
    )
