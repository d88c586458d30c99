"""What the settings and the labels together make of a model: its outputs and its leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from treemill.errors import ConfigError, warn
from treemill.ingest.binning.binned import BinnedDataset
from treemill.train.model.model import Model
from treemill.train.objectives.metric_kinds import MetricScope
from treemill.train.objectives.metrics import Metric
from treemill.train.objectives.objective import Objective
from treemill.train.objectives.table import built_metrics
from treemill.train.sets.class_weights import class_weighted
from treemill.train.sets.labels import Classes, Labels, Outputs, listing
from treemill.train.sets.scored import ScoredSet
from treemill.train.settings import TrainSettings


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What one training run learns."""

    settings: TrainSettings
    objective: Objective
    outputs: Outputs
    leaf_width: int
    """How many values a leaf holds: one, or with vector leaves one for each output."""

    @classmethod
    def pose(
        cls,
        settings: TrainSettings,
        labels: Labels,
        start: Model | None = None,
        classes: Classes | None = None,
    ) -> Self:
        """Work it out from the training labels, and from the model to continue if there is one.

        A fold is given the `classes` of all rows, of which it may lack some.
        """
        objective, values = settings.make_objective(), labels.schema.label_values
        if values and isinstance(values[0], str) and not objective.takes_text:
            raise ConfigError(
                f"The label {labels.schema.labels[0]!r} holds text ({listing(values)}), and "
                f"{objective.name!r} needs numbers. Choose 'binary' or 'multiclass', or convert "
                "the label."
            )
        outputs = objective.outputs(labels, start.classes if start else classes)
        vector = outputs.count > 1 and wants_vector_leaves(settings, outputs.score_per_class, start)
        if settings.split_outputs and not vector:
            raise ConfigError(
                "split_outputs needs several outputs in one tree. Leave it out, or train several "
                "labels or classes without monotone_constraints."
            )
        width = outputs.count if vector else 1
        return cls(settings=settings, objective=objective, outputs=outputs, leaf_width=width)

    def scored(self, labels: Labels) -> ScoredSet:
        """Check one set's labels against the objective, and give its rows scores of zero."""
        self.objective.check_labels(labels)
        if self.settings.class_weight and labels.valid_name is None:
            labels = class_weighted(labels, self.outputs.classes, self.settings.class_weight)
        return ScoredSet(labels, self.outputs)

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        """Return the scores that a new model starts from, given the training rows."""
        zeros = np.zeros(self.outputs.count, np.float32)
        if not self.settings.boost_from_average:
            return zeros
        if rows.binned.offsets is not None:
            rows.start_from(zeros)
        return self.objective.base_scores(rows)

    def metrics(self, rows: ScoredSet, only: Sequence[str] | None = None) -> dict[str, Metric]:
        """Return the settings' metrics over one validation set, to be measured in this order."""
        scope = MetricScope(rows, self.objective.link, dict(self.settings))
        chosen = {n: own for n, own in self.settings.metrics.items() if only is None or n in only}
        return built_metrics(chosen, scope)


def wants_vector_leaves(settings: TrainSettings, by_class: bool, start: Model | None) -> bool:
    """Say whether several outputs share a tree. `by_class` says that they are classes."""
    if settings.multi_strategy != "auto":
        return settings.multi_strategy == "multi_output_tree"
    if start:
        return start.forest.width > 1
    directions = settings.monotone_constraints or ()
    if any(directions.values() if isinstance(directions, dict) else directions):
        return False
    return not by_class or bool(settings.split_outputs or settings.split_gradients)


def check_continuation(start: Model, problem: Problem, data: BinnedDataset) -> None:
    """Refuse to add rounds to a model of other bins or another shape."""
    if start.statistics:
        raise ConfigError(
            "init_model has category statistics, which would show its own training rows their "
            "labels. Train anew, or continue a model that has none."
        )
    if not start.binning.bins_like(data.binning):
        raise ConfigError(
            "init_model was trained on other features, cuts or categories than these bins have. "
            "Bin the data with Bin(like=model)."
        )
    if (start.link, start.outputs) != (problem.objective.model_link, problem.outputs.count):
        raise ConfigError(
            f"init_model has {start.outputs} output(s) of the objective {start.objective!r}, which "
            f"{problem.outputs.count} of {problem.objective.name!r} cannot continue. Use the same "
            "objective and labels."
        )
    if start.link == "sort" and tuple(start.metric_settings["alpha"]) != problem.settings.alpha:
        raise ConfigError(
            f"init_model has the quantiles {start.metric_settings['alpha']}. Give alpha those."
        )
    before, now = start.schema.labels, data.schema.labels
    if any(old != new and new in before for old, new in zip(before, now, strict=False)):
        raise ConfigError(
            f"init_model learned the labels {listing(before)}, and these are {listing(now)}. "
            "Give Read the labels in the model's order."
        )
    if start.schema.offsets and not data.schema.offsets:
        warn(
            f"init_model was trained with the offset {listing(start.schema.offsets)}, and these "
            "rows have none, so the new trees will make up for it. Give Read the offset."
        )
    if start.forest.width != problem.leaf_width:
        raise ConfigError(
            "multi_strategy differs from that of init_model, and a model has one kind of leaf. "
            "Leave multi_strategy out."
        )
