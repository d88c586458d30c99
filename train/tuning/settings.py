"""The settings of `Tune`, and those of `Train` that a trial makes of them."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, WithJsonSchema, model_validator

from treemill.errors import ConfigError, suggestion
from treemill.train.foreign_names import ADVICE
from treemill.train.objectives.metric_kinds import STEADY_DEPTH
from treemill.train.settings import Positive, TrainSettings
from treemill.train.tuning.space import Range

_NOT_SEARCHED = (
    *("objective", "metric", "eval_at", "label_gain", "num_class", "alpha", "seed"),
    *("tweedie_variance_power", "monotone_constraints", "interaction_constraints"),
    *("positive_class", "num_outputs", "aft_loss_distribution", "aft_loss_distribution_scale"),
    *("split_gradients", "callbacks", "init_model"),
)
"""Trials must agree in these to be compared and blended."""
_SPACE: dict[str, Any] = {"type": "object", "additionalProperties": {"type": ["array", "object"]}}
_STOPS_EARLY: dict[str, Any] = {"early_stopping_round": 1}


class TuneSettings(TrainSettings):
    """The fields of `Tune`. Those of `Train` that are given are the same in every trial."""

    advice: ClassVar[Mapping[str, str]] = ADVICE | {
        **dict.fromkeys(
            ("timeout", "time_limit", "time_budget"), "Use trials, so that runs repeat."
        ),
        **dict.fromkeys(("n_trials", "n_iter"), "Use trials."),
        **dict.fromkeys(("folds", "nfold", "cv"), "Put Split(folds=...) before it."),
    }

    trials: Annotated[int, Field(ge=1, le=10_000)] = 12
    """How many sets of settings to try."""
    max_trees: Positive = 5000
    """The most trees in the model."""
    space: Annotated[Mapping[str, Range], WithJsonSchema(_SPACE)] = {}
    """Your own `[low, high]`, or list of choices, for some settings. Every trial keeps within
    them, and Optuna's sampler proposes half of the trials."""

    @property
    def fixed(self) -> dict[str, Any]:
        """The settings of `Train` that every trial has."""
        given = {
            name: getattr(self, name)
            for name in TrainSettings.model_fields
            if name in self.model_fields_set
        }
        if self.make_objective().ranks and self.metric is None and "eval_at" not in given:
            given["metric"] = f"ndcg@{STEADY_DEPTH}"
        return given

    def with_chosen(self, chosen: Mapping[str, Any]) -> TrainSettings:
        """Return the settings of a trial that chooses only these."""
        return TrainSettings(**dict(_STOPS_EARLY, **self.fixed) | dict(chosen))

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.callbacks or self.init_model is not None:
            raise ValueError("callbacks and init_model belong to one model; give them to Train")
        if not self.metrics:
            raise ValueError("trials need a metric to be compared by; set metric")
        for name, own in self.space.items():
            if name not in TrainSettings.model_fields:
                hint = ADVICE.get(name) or suggestion(name, TrainSettings.model_fields).strip()
                raise ValueError(
                    f"space names {name!r}, which is no setting of Train. {hint}".strip()
                )
            if name in _NOT_SEARCHED:
                raise ValueError(f"space names {name!r}, in which trials must agree; use a Branch")
            if name in self.model_fields_set:
                raise ValueError(f"{name} is both given and in space; choose one")
            for value in own.ends:
                try:
                    self.with_chosen({name: value})
                except ConfigError as error:
                    raise ValueError(f"in space, {str(error).partition(': ')[2]}") from None
        return self
