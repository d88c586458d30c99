"""Objectives whose predictions are the chances of classes."""

from dataclasses import dataclass
from typing import Any

from treemill import _cpu
from treemill.errors import ConfigError, DataError
from treemill.train.objectives.metric_kinds import MetricKind
from treemill.train.objectives.objective import Objective
from treemill.train.sets.class_weights import position_of
from treemill.train.sets.labels import Classes, Labels, Outputs, listing

_LEAST_CHANCE = 1e-15


@dataclass(frozen=True, kw_only=True)
class Binary(Objective):
    """The chance of the second of two classes; with several labels, of a 1 in each."""

    name = "binary"
    loss = MetricKind("binary_logloss", ("sigmoid",), other_names=("logloss", "binary"))
    link = "sigmoid"
    other_names = ("binary:logistic", "binary:logitraw")
    takes_text = True

    scale_pos_weight: float
    positive_class: Any
    class_weight: Any

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        targets = len(labels.schema.labels)
        if self.positive_class is None:
            return Outputs(targets, None if targets > 1 else known or _two_classes(labels))
        labels.require_one("positive_class")
        classes = known or _two_classes(labels)
        is_second = position_of(self.positive_class, classes, "positive_class")
        if known and not is_second:
            raise ConfigError(
                f"init_model's positive class is {known[1]!r}. Leave positive_class out."
            )
        return Outputs(1, classes if is_second else classes[::-1])

    @classmethod
    def check_labels(cls, labels: Labels) -> None:
        if len(labels.schema.labels) > 1:
            labels.require_whole(0, 1, "With several labels, 'binary' needs 0, 1 or a null.")

    def score_of_mean(self, mean: float) -> float:
        return _log_odds(mean, self.scale_pos_weight)

    def loss_parameter(self) -> float:
        return self.scale_pos_weight


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Objective):
    """The mean of labels that lie from 0 to 1, such as rates or another model's chances."""

    name = "cross_entropy"
    loss = MetricKind("cross_entropy", ("sigmoid",), other_names=("xentropy",))
    link = "sigmoid"
    other_names = ("xentropy", "reg:logistic")

    @classmethod
    def check_labels(cls, labels: Labels) -> None:
        labels.require_share(cls.name)

    def score_of_mean(self, mean: float) -> float:
        return _log_odds(mean)


@dataclass(frozen=True, kw_only=True)
class Multiclass(Objective):
    """A chance for each class."""

    name = "multiclass"
    loss = MetricKind(
        "multi_logloss", ("softmax",), other_names=("mlogloss", "multiclass", "softmax")
    )
    link = "softmax"
    other_names = ("multi:softprob", "multi:softmax", "softmax")
    takes_text = True

    num_class: int | None
    class_weight: Any

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        labels.require_one(repr(self.name))
        return class_outputs(labels, known, self.num_class)

    def score_of_mean(self, mean: float) -> float:
        return _cpu.exact_log(max(mean, _LEAST_CHANCE))


def _log_odds(mean: float, factor: float = 1) -> float:
    chance = min(max(mean, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
    return _cpu.exact_log(factor * chance / (1 - chance))


def class_outputs(labels: Labels, known: Classes | None, num_class: int | None) -> Outputs:
    """Return a score for each of the `known` classes, or else for each among the labels."""
    classes = known or _several_classes(labels)
    if not known and num_class not in (None, len(classes)):
        raise ConfigError(
            f"{_holding(labels)}, but num_class is {num_class}. Set it to {len(classes)}."
        )
    return Outputs(len(classes), classes)


def _two_classes(labels: Labels) -> Classes:
    found = tuple(labels.classes.values())
    if found in ((0,), (1,)):
        return (False, True) if isinstance(found[0], bool) else (0, 1)
    if len(found) > 2:
        raise DataError(f"{_holding(labels)}, and 'binary' needs two classes. Choose 'multiclass'.")
    return _several_classes(labels)


def _several_classes(labels: Labels) -> Classes:
    if len(labels.classes) < 2:
        raise DataError(f"{_holding(labels)} and nothing else. Give rows of at least two classes.")
    return tuple(labels.classes.values())


def _holding(labels: Labels) -> str:
    found = listing(list(labels.classes.values()))
    return f"The label {labels.schema.labels[0]!r} holds {found} in the training set"
