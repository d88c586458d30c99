"""The settings of `Train`, and the checks of them that need no data."""

import os
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    InstanceOf,
    StrictBool,
    Tag,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from treemill.limits import MOST_OUTPUTS
from treemill.stage import Stage, one_of
from treemill.train.foreign_names import ADVICE
from treemill.train.model.model import Model, load
from treemill.train.objectives.custom import CustomObjective
from treemill.train.objectives.metric_kinds import (
    DEFAULT_ALPHA,
    DEFAULT_DEPTHS,
    DEFAULT_POWER,
    NDCG,
)
from treemill.train.objectives.objective import Objective
from treemill.train.objectives.table import (
    METRICS,
    OBJECTIVES,
    fitting_kinds,
    metric_kind,
    named_metrics,
    nearest_name,
    objective_named,
)
from treemill.train.sets.user_functions import function_name


def _listed(value: Any) -> Any:
    """Let one item stand for a list of one."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if value is None or isinstance(value, list | tuple | range) else (value,)


def _unlisted(value: Any) -> Any:
    """Let a list of one stand for its item."""
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(items, list | tuple) and not items:
        raise ValueError("give at least one")
    return items[0] if isinstance(items, list | tuple) and len(items) == 1 else items


Function = Callable[..., Any]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[int, Field(ge=1, lt=2**31)]
Amount = Annotated[float, Field(ge=0, le=1e30, allow_inf_nan=False)]
Factor = Annotated[float, Field(gt=0, le=1e30, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, le=1, allow_inf_nan=False)]
Direction = Annotated[int, Field(ge=-1, le=1)]
Directions = Annotated[
    Annotated[tuple[Direction, ...], Tag("list")]
    | Annotated[dict[str | int, Direction], Tag("mapping")],
    Discriminator(lambda value: "mapping" if isinstance(value, Mapping) else "list"),
]
ObjectiveName = Annotated[str, one_of(OBJECTIVES)]
Sources = str | Annotated[tuple[str, ...], Field(min_length=2, max_length=2)]
OneOrMore = BeforeValidator(_listed)


class TrainSettings(Stage):
    """The fields of `Train`, which adds the training. The boosting loop needs only these."""

    advice: ClassVar[Mapping[str, str]] = ADVICE

    objective: ObjectiveName | Function = "regression"
    """The loss to lower, or your own `objective(scores, data) -> (gradient, hessian)`."""
    num_iterations: Positive = 100
    """How many rounds to add."""
    learning_rate: Factor = 0.1
    """What every leaf is multiplied by."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    """Decides all sampling and rounding."""

    num_leaves: Annotated[int, Field(ge=2, lt=2**31)] = 31
    """The most leaves in a tree. The leaf that gains most is split first."""
    max_depth: Annotated[int, Field(ge=-1, lt=2**31)] = -1
    """The most splits above a leaf; -1 or 0 sets no limit."""
    min_data_in_leaf: Count = 20
    """The fewest rows in a leaf, counted exactly."""
    min_sum_hessian_in_leaf: Amount = 1e-3
    """The least sum of hessians in a leaf; for a vector leaf, their mean over the outputs."""
    lambda_l1: Amount = 0.0
    """The L1 penalty on leaf values."""
    lambda_l2: Amount = 0.0
    """The L2 penalty on leaf values."""
    min_gain_to_split: Amount = 0.0
    """A split must gain more than this."""
    path_smooth: Amount = 0.0
    """Draws each node's value towards its parent's, which weighs as much as this many rows."""
    max_delta_step: Amount = 0.0
    """The largest size of a leaf before the learning rate. With 0, only the safeguard applies."""

    bagging_fraction: Fraction = 1.0
    """The share of rows, or of queries if there are any, that each round samples afresh."""
    data_sample_strategy: Literal["bagging", "goss"] = "bagging"
    """'goss' keeps the rows with the largest gradients, and draws among the others."""
    top_rate: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """For 'goss', the share of all rows that are kept for their gradients."""
    other_rate: Annotated[float, Field(ge=1e-6, le=1)] = 0.1
    """For 'goss', the share of all rows that are drawn from the rest."""
    feature_fraction: Fraction = 1.0
    """The share of features that each tree samples."""
    feature_fraction_bynode: Fraction = 1.0
    """The share of the tree's features that each node samples."""
    extra_trees: bool = False
    """Weigh only one random split of each feature at each node."""

    max_cat_to_onehot: Positive = 4
    """A feature with at most this many categories splits one against the rest."""
    max_cat_threshold: Positive = 32
    """The most categories that a split sends left."""
    min_data_per_group: Positive = 100
    """The fewest rows by which two candidate sets of categories differ."""
    cat_smooth: Amount = 10.0
    """Damps the order of categories. Those with fewer rows than this in a node go right."""
    cat_l2: Amount = 10.0
    """Added to `lambda_l2` when a split between sets of categories is judged."""
    category_statistics: StrictBool | Literal["pairs"] | tuple[Sources, ...] = False
    """True gives features of more than `max_cat_to_onehot` categories each category's mean label
    and count in their place. 'pairs' adds those of pairs of features. Or list names and pairs."""
    statistics_smoothing: Factor = 10.0
    """How many rows of the overall mean label are mixed into each category's."""

    monotone_constraints: Directions | None = None
    """1 (rising), -1 (falling) or 0 for every feature in order, or by name or position."""
    interaction_constraints: tuple[tuple[str | int, ...], ...] | None = None
    """Groups of features, by name or position. The splits above a leaf all lie in one group."""

    gradient_bits: Literal[4, 8, 16, 32, "auto"] = "auto"
    """The width of gradients in histograms. 'auto' is 16, and 32 for a tree with outliers."""
    gain_precision: Literal["float64", "float32"] = "float64"
    """The arithmetic of the split search. 'float32' is faster on cards with slow doubles."""

    multi_strategy: Literal["auto", "one_output_per_tree", "multi_output_tree"] = "auto"
    """'auto' gives several labels one tree with vector leaves, and classes a tree each."""
    split_outputs: Positive | None = None
    """Search for splits on this many random mixtures of the outputs, redrawn every round."""
    split_gradients: Function | None = None
    """Your own `split_gradients(gradient, hessian, round) -> (gradient, hessian)` to search on."""

    boost_from_average: bool = True
    """Start from a constant fitted to the labels, which is added to any offsets."""
    alpha: Annotated[Factor | tuple[Factor, ...], BeforeValidator(_unlisted)] = DEFAULT_ALPHA
    """The quantile for 'quantile', or several; for 'huber', where the loss turns linear."""
    tweedie_variance_power: Annotated[float, Field(ge=1, lt=2)] = DEFAULT_POWER
    """From 1, which is Poisson, towards 2, which is gamma."""
    poisson_max_delta_step: Annotated[float, Field(ge=0, le=20)] = 0.7
    """Damps the steps of 'poisson', whose hessians grow by the exponential of this."""
    scale_pos_weight: Factor = 1.0
    """Multiplies the weights of the positive rows in 'binary'."""
    positive_class: StrictBool | int | float | str | None = None
    """The class whose chance 'binary' predicts. By default the later in sorted order."""
    class_weight: Literal["balanced"] | dict[StrictBool | int | float | str, Amount] | None = None
    """Multiplies the training rows' weights by class. 'balanced' gives all classes as many rows."""
    aft_loss_distribution: Literal["normal", "logistic", "extreme"] = "normal"
    """For 'aft', how the log of the time varies about the score."""
    aft_loss_distribution_scale: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0
    """For 'aft', how widely."""
    num_outputs: Annotated[int, Field(ge=1, le=MOST_OUTPUTS)] | None = None
    """How many scores your own objective gives a row, if not one for each label."""
    num_class: Annotated[int, Field(ge=2)] | None = None
    """Gives your own objective a score for each class. 'multiclass' counts them itself."""
    lambdarank_truncation_level: Positive = 30
    """A pair counts if one of its rows is among this many at the top of its query."""
    lambdarank_norm: bool = True
    """Even out the pull of large and small queries."""
    label_gain: Annotated[tuple[Amount, ...] | None, OneOrMore] = None
    """The gain of each grade from 0 up. By default 2 ** grade - 1, for grades up to 30."""

    metric: Annotated[tuple[str | Function, ...] | None, OneOrMore] = None
    """Names, or your own `metric(scores, data) -> float`. By default the objective's loss."""
    eval_at: Annotated[tuple[Positive, ...], OneOrMore, Field(min_length=1)] = DEFAULT_DEPTHS
    """The depths that the metric 'ndcg' stands for."""
    early_stopping_round: Count | None = None
    """Keep the best round, and stop when this many after it have not improved the first metric."""
    early_stopping_min_delta: Amount = 0.0
    """The least change that counts as an improvement."""
    callbacks: Annotated[tuple[Function, ...], OneOrMore] = ()
    """Each is called with a `Round` after every round, and stops training by returning True."""
    init_model: SkipJsonSchema[InstanceOf[Model]] | str | Path | None = None
    """A model, or its path, to add rounds to. Bin the data with `Bin(like=model)`."""

    @property
    def objective_name(self) -> str:
        """A built-in objective's name, or 'custom'."""
        return self.objective if isinstance(self.objective, str) else CustomObjective.name

    def make_objective(self) -> Objective:
        """Return the objective, with the settings that it reads."""
        kind = objective_named(self.objective_name)
        return kind(**{name: getattr(self, name) for name in kind.settings()})

    @property
    def metrics(self) -> dict[str, str | Function]:
        """The metrics to compute, by the names that the model's history gives them."""
        return named_metrics(self.metric, objective_named(self.objective_name), self.eval_at)

    def initial_model(self) -> Model | None:
        """Return the model to continue, reading it if `init_model` is a path."""
        given = self.init_model
        return given if given is None or isinstance(given, Model) else load(given)

    def plain_values(self) -> dict[str, Any]:
        """Return every setting in a form that JSON holds, with functions and models by name."""

        def plain(value: Any) -> Any:
            match value:
                case tuple():
                    return [plain(item) for item in value]
                case dict():
                    return {str(key): plain(item) for key, item in value.items()}
                case BaseModel():
                    return plain(value.model_dump(exclude_unset=True))
                case Model():
                    return value.fingerprint
                case Path():
                    return os.fspath(value)
            return function_name(value) if callable(value) else value

        return {name: plain(value) for name, value in self}

    @field_validator("objective", mode="before")
    @classmethod
    def _check_objective(cls, objective: Any) -> Any:
        names = tuple(OBJECTIVES)
        if not callable(objective) and objective not in names:
            hint = nearest_name(str(objective), OBJECTIVES.values())
            raise ValueError(
                f"there is no such objective.{hint} Choose among "
                f"{', '.join(names)} and your own function"
            )
        return objective

    @field_validator("metric")
    @classmethod
    def _check_metric_names(cls, metrics: Any) -> Any:
        for metric in metrics or ():
            if isinstance(metric, str):
                metric_kind(metric)
        return metrics

    @field_validator("label_gain")
    @classmethod
    def _check_label_gain(cls, gains: Any) -> Any:
        if gains is None:
            return None
        if len(gains) < 2 or any(b < a for a, b in pairwise(gains)) or gains[0] == gains[-1]:
            raise ValueError("give a gain for each grade from 0 up, rising and never falling")
        if any(0 < gain < 1e-30 for gain in gains):
            raise ValueError("a gain other than 0 must be at least 1e-30")
        return gains

    @model_validator(mode="after")
    def _check_against_objective(self) -> Self:
        objective = objective_named(self.objective_name)
        kinds = fitting_kinds(self.metrics, objective.name, self.make_objective().model_link)
        read = {"objective", *objective.settings(), *(kind.setting for kind in kinds)}
        for name, readers in optional_settings().items():
            if name not in read and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(
                    f"{name} would have no effect, since only {' and '.join(readers)} can use it; "
                    + ("XGBoost's alpha is lambda_l1 here" if name == "alpha" else "leave it out")
                )
        bare_ndcg = objective.loss is NDCG if self.metric is None else "ndcg" in self.metric
        if self.eval_at != DEFAULT_DEPTHS and not bare_ndcg:
            raise ValueError("eval_at would have no effect without the metric 'ndcg'; leave it out")
        for used in (*kinds, objective.loss):
            if used and used.setting and used.check_setting:
                used.check_setting(getattr(self, used.setting))
        return self

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        fields = type(self).model_fields
        if self.data_sample_strategy == "goss":
            if self.bagging_fraction < 1:
                raise ValueError("'goss' samples the rows itself; leave bagging_fraction out")
            if self.top_rate + self.other_rate > 1:
                raise ValueError("top_rate and other_rate are shares of all rows; keep to 1 in all")
        elif any(
            getattr(self, name) != fields[name].default for name in ("top_rate", "other_rate")
        ):
            raise ValueError("top_rate and other_rate need data_sample_strategy='goss'; set that")
        return self

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.early_stopping_round and not self.metrics:
            raise ValueError("early_stopping_round needs a metric to watch; set metric")
        if self.early_stopping_min_delta and not self.early_stopping_round:
            raise ValueError("early_stopping_min_delta needs early_stopping_round; set that too")
        if self.category_statistics and self.init_model is not None:
            raise ValueError("a model cannot be continued with category_statistics; train anew")
        if self.num_class and self.num_outputs:
            raise ValueError("num_class and num_outputs exclude each other; choose one")
        if self.split_outputs and self.split_gradients:
            raise ValueError("split_outputs and split_gradients exclude each other; choose one")
        if self.split_outputs and self.multi_strategy == "one_output_per_tree":
            raise ValueError("split_outputs needs vector leaves; leave multi_strategy out")
        return self


def optional_settings() -> dict[str, dict[str, None]]:
    """Return the settings that only some objectives or metrics read, with the names of those."""
    objectives: list[type[Objective]] = [*OBJECTIVES.values(), CustomObjective]
    uses = [(s, kind.name) for kind in objectives for s in kind.settings()]
    uses += [(kind.setting, kind.name) for kind in METRICS.values() if kind.setting]
    readers: dict[str, dict[str, None]] = {}
    for setting, reader in uses:
        readers.setdefault(setting, {})[reader] = None
    return readers
