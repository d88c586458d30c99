"""What the settings and the labels together make of a model: its outputs, classes and leaves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from treemill.device import Array
from treemill.errors import ConfigError, DataError
from treemill.ingest.binning.binned import BinnedDataset
from treemill.train.model.model import Model
from treemill.train.objectives.objective import OBJECTIVES, Objective
from treemill.train.sets.labels import Classes, Labels, listing

if TYPE_CHECKING:
    from treemill.train.stage import Train

TAKE_TEXT = ("binary", "multiclass", "custom")
"""The objectives whose label may be text."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """The shape of what is learned."""

    settings: Train
    outputs: int
    classes: Classes | None
    vector_leaves: bool

    @property
    def objective(self) -> Objective:
        """What is known of the objective."""
        return OBJECTIVES[self.settings.objective_name]

    @property
    def score_per_class(self) -> bool:
        """Whether a row has one label but several scores."""
        return self.classes is not None and self.outputs > 1

    @property
    def leaf_width(self) -> int:
        """How many values a leaf holds."""
        return self.outputs if self.vector_leaves else 1

    def loss(self, kind: str, native: Any) -> Any:
        """Return the backend's description of a loss."""
        settings = self.settings
        parameter = {
            "tweedie": settings.tweedie_variance_power,
            "poisson": settings.poisson_max_delta_step,
            "binary_logloss": settings.scale_pos_weight,
        }.get(kind, settings.alpha)
        return native.Loss(kind, self.objective.link, parameter)

    def encode(self, labels: Labels) -> Array:
        """Check one set's labels against the objective, and return them as it reads them."""
        name = self.settings.objective_name
        if self.classes is not None:
            return labels.positions_in(self.classes)
        if name == "binary":
            labels.require_whole(0, 1, "With several labels, 'binary' needs 0, 1 or a null.")
        if self.objective.link == "exp":
            labels.require_from_zero(name, strictly=name == "gamma")
        return labels.binned.labels


def infer_task(settings: Train, labels: Labels, start: Model | None) -> Task:
    """Work out the task from the training labels, and from the model to continue if any."""
    name, targets = settings.objective_name, labels.schema.labels
    by_class = name == "multiclass" or settings.num_class is not None
    if len(targets) > 1 and (by_class or name == "lambdarank" or OBJECTIVES[name].refits):
        raise ConfigError(
            f"{'num_class' if name == 'custom' else repr(name)} takes one label, and there are "
            f"{len(targets)}. Train a model for each, or choose 'regression' or 'binary'."
        )
    values = labels.schema.label_values
    if values and isinstance(values[0], str) and name not in TAKE_TEXT:
        raise ConfigError(
            f"The label {targets[0]!r} holds text ({listing(values)}), and {name!r} needs "
            "numbers. Choose 'binary' or 'multiclass', or convert the label."
        )
    classes = None
    if by_class or (name == "binary" and len(targets) == 1):
        inherited = start.classes if start else None
        classes = inherited or _find_classes(settings, labels, by_class)
    outputs = len(classes) if classes and by_class else len(targets)
    vector = outputs > 1 and _wants_vector_leaves(settings, by_class, start)
    if settings.split_outputs and not vector:
        raise ConfigError(
            "split_outputs needs several outputs in one tree. Leave it out, or train several "
            "labels or classes without monotone_constraints."
        )
    return Task(settings=settings, outputs=outputs, classes=classes, vector_leaves=vector)


def _find_classes(settings: Train, labels: Labels, by_class: bool) -> Classes:
    found: Classes = tuple(labels.classes.values())
    holds = f"The label {labels.schema.labels[0]!r} holds {listing(found)} in the training set"
    if not by_class and found in ((0,), (1,)):
        return (False, True) if isinstance(found[0], bool) else (0, 1)
    if len(found) < 2:
        raise DataError(f"{holds} and nothing else. Give rows of at least two classes.")
    if not by_class and len(found) > 2:
        raise DataError(f"{holds}, and 'binary' needs two classes. Choose 'multiclass'.")
    if settings.num_class not in (None, len(found)):
        raise ConfigError(
            f"{holds}, but num_class is {settings.num_class}. Set it to {len(found)}."
        )
    return found


def _wants_vector_leaves(settings: Train, by_class: bool, start: Model | None) -> bool:
    if settings.multi_strategy != "auto":
        return settings.multi_strategy == "multi_output_tree"
    if start:
        return start.forest.width > 1
    directions = settings.monotone_constraints or ()
    if any(directions.values() if isinstance(directions, dict) else directions):
        return False
    return not by_class or bool(settings.split_outputs or settings.split_gradients)


def check_continuation(start: Model, task: Task, data: BinnedDataset) -> None:
    """Refuse to add rounds to a model of other bins or another shape."""
    same_features = start.schema.identity() == data.schema.identity()
    if not same_features or not all(map(np.array_equal, start.cuts, data.cuts)):
        raise ConfigError(
            "init_model was trained on other features, cuts or categories than these bins have. "
            "Bin the data with Bin(like=model)."
        )
    if (start.link, start.outputs) != (task.objective.link, task.outputs):
        raise ConfigError(
            f"init_model has {start.outputs} output(s) of the objective {start.objective!r}, which "
            f"{task.outputs} of {task.settings.objective_name!r} cannot continue. Use the same "
            "objective and labels."
        )
    before, now = start.schema.labels, data.schema.labels
    if any(old != new and new in before for old, new in zip(before, now, strict=False)):
        raise ConfigError(
            f"init_model learned the labels {listing(before)}, and these are {listing(now)}. "
            "Give Read the labels in the model's order."
        )
    if start.forest.width != task.leaf_width:
        raise ConfigError(
            "multi_strategy differs from that of init_model, and a model has one kind of leaf. "
            "Leave multi_strategy out."
        )
