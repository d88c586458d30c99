"""What a model holds, and all that follows from that without any rows."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.cached import cached_property
from treemill.errors import ConfigError
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.cuts import Cuts
from treemill.ingest.encoding.statistics import Statistic
from treemill.ingest.schema import Feature, Schema
from treemill.train.links import Link
from treemill.train.model.cross_validation import CrossValidation
from treemill.train.model.findings import Evaluation, Profile
from treemill.train.model.forest import Forest, require
from treemill.train.model.tuning import Tuning
from treemill.train.objectives.metric_kinds import DEFAULT_SETTINGS

Rounds: TypeAlias = int | tuple[int, int] | range | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelContents:
    """The fields of `Model`, which adds prediction, storage and display to them."""

    schema: Schema
    cuts: Cuts
    forest: Forest
    base_scores: NDArray[np.float32]
    """One for each output."""
    objective: str
    """A built-in objective's name, or 'custom'."""
    link: Link
    """What turns raw scores into predictions."""
    classes: tuple[str | int | float | bool, ...] | None = None
    """For `multiclass`, each output's class; for one-label `binary`, the negative and positive."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The settings of `Train`, as plain values."""
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Each validation set's metrics by round, rounds after the best one included."""
    statistics: tuple[Statistic, ...] = ()
    """The category statistics, whose columns follow the features in an encoded row."""
    cv: CrossValidation | None = None
    """With folds, their metrics and their predictions."""
    tuning: Tuning | None = None
    """What `Tune` found. `trials` and `metrics` show it."""
    profile: Profile | None = None
    """The sizes of the training and validation sets, and the features' distributions."""
    evaluation: Evaluation | None = None
    """What the `Evaluate` stage found."""

    @property
    def columns(self) -> Sequence[Feature]:
        """The columns of an encoded row: the features, then the statistics as numbers."""
        names = (name for own in self.statistics for name in own.names(self.schema))
        features = self.schema.features
        return (*features, *map(Feature, names)) if self.statistics else features

    @property
    def column_cuts(self) -> Cuts:
        """The cuts of each of `columns`."""
        derived = [cuts for own in self.statistics for cuts in own.cuts]
        return (*self.cuts, *derived) if derived else self.cuts

    @property
    def column_owners(self) -> tuple[tuple[int, ...], ...]:
        """For each of `columns`, the positions of the one or two features that it comes from."""
        derived = (own.sources for own in self.statistics for _ in own.columns)
        return (*((position,) for position in range(len(self.cuts))), *derived)

    @property
    def trials(self) -> pa.Table | None:
        """After `Tune`: each trial's settings, rounds, metric and weight in the model."""
        return self.tuning.table() if self.tuning else None

    @property
    def metric_settings(self) -> dict[str, Any]:
        """Those of its settings that metrics read. A blend has its heaviest member's."""
        own = self.parameters
        while "members" in own:
            own = own["members"][max(own["weights"], key=own["weights"].get)]
        return {name: own.get(name, default) for name, default in DEFAULT_SETTINGS.items()}

    @property
    def binning(self) -> Binning:
        """The schema and the cuts together."""
        return Binning(self.schema, self.cuts)

    @property
    def distributions(self) -> list[NDArray[np.int64] | None]:
        """Each feature's training rows by bin, the missing first; None if they were not kept."""
        if not self.profile:
            return [None] * len(self.cuts)
        return list(np.split(self.profile.counts, self.binning.bin_counts.cumsum()[:-1]))

    @property
    def outputs(self) -> int:
        """How many scores a row gets."""
        return len(self.base_scores)

    @property
    def trees_per_round(self) -> int:
        """One with vector leaves, otherwise one for each output."""
        return self.outputs // self.forest.width

    @property
    def rounds(self) -> int:
        """How many rounds of boosting the model holds."""
        return self.forest.trees // self.trees_per_round

    @property
    def output_names(self) -> tuple[str, ...]:
        """Each output's class, quantile or label, or else its number."""
        quantiles = self.metric_settings["alpha"] if self.link == "sort" else ()
        for names in (self.classes or (), quantiles, self.schema.labels):
            if len(set(map(str, names))) == self.outputs:
                return tuple(map(str, names))
        return tuple(map(str, range(self.outputs)))

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """Each validation set's metrics at the model's last round, and the folds' as 'cv'."""
        if self.tuning:
            return self.tuning.metrics
        return {
            name: {metric: v[: self.rounds][-1] for metric, v in curves.items() if v[: self.rounds]}
            for name, curves in self.history.items()
        }

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of what decides a prediction: never column names or storage types."""
        forest = self.forest
        numeric = ~forest.is_leaf & ~forest.is_categorical
        thresholds = forest.threshold[numeric]
        sizes = [forest.trees, *forest.value.shape, len(forest.categories), self.outputs]
        meaning = [self.objective, self.link, self.classes, self.schema.identity(), sizes]
        digest = hashlib.sha256(json.dumps(meaning).encode())
        # Depth-first features fix the trees' shapes. NaN has many bit patterns, so one is chosen.
        for array, dtype in (
            (self.base_scores, "<f4"),
            (forest.feature, "<i4"),
            (np.where(np.isnan(thresholds), np.nan, thresholds), "<f4"),
            (forest.missing_left[numeric], "u1"),
            (forest.category_starts, "<i8"),
            (forest.categories, "<i4"),
            (forest.value[forest.is_leaf], "<f4"),
        ):
            digest.update(np.asarray(array, dtype).tobytes())
        for statistic in self.statistics:
            digest.update(statistic.digest)
        return digest.hexdigest()

    def feature_importance(self, kind: Literal["gain", "split"] = "gain") -> dict[str, float]:
        """Return each feature's total gain, or its number of splits, in the features' order.

        A statistic counts towards its feature, and that of a pair half towards each.
        """
        if kind not in ("gain", "split"):
            raise ConfigError(f"kind is {kind!r}; choose 'gain' or 'split'.")
        splits = ~self.forest.is_leaf
        weights = self.forest.gain[splits] if kind == "gain" else None
        by_column = np.bincount(self.forest.feature[splits], weights, len(self.column_cuts))
        first = len(self.cuts)
        totals = by_column[:first].astype(float if self.statistics else by_column.dtype)
        for own in self.statistics:
            columns = by_column[first : (first := first + len(own.columns))]
            totals[list(own.sources)] += columns.sum() / len(own.sources)
        return dict(zip(self.schema.names, totals.tolist(), strict=True))

    def first_rounds(self, rounds: int) -> Self:
        """Return the model as it was after `rounds` rounds, with the whole history."""
        trees = self._choose_rounds((0, rounds)).stop * self.trees_per_round
        forest, profile = self.forest.slice(0, trees), self.profile
        if trees == self.forest.trees:
            return replace(self, forest=forest)
        if profile:  # Its plots, like the evaluation, are about all the rounds.
            profile = replace(profile, facts=profile.facts.model_copy(update={"plots": ()}))
        return replace(self, forest=forest, profile=profile, evaluation=None)

    def validate(self) -> None:
        """Raise a `ValueError` unless the trees, the schema and the outputs fit together."""
        forest, features = self.forest, self.schema.features
        forest.validate()
        require(0 < len(features) == len(self.cuts), "features and cuts differ in number")
        for statistic in self.statistics:
            statistic.validate(self.schema)
        if self.profile:
            counts, bins = self.profile.counts, self.binning.bin_counts.sum()
            require(counts.dtype == np.int64 and counts.shape == (bins,), "the profile is wrong")
            require(counts >= 0, "the profile has a negative count")
        features = self.columns
        require(forest.feature < len(features), "a split has no feature")
        require(self.outputs > 0 and np.isfinite(self.base_scores).all(), "a base score is wrong")
        require(forest.width in (1, self.outputs), "leaves and outputs differ in number")
        require(forest.trees % self.trees_per_round == 0, "a round is incomplete")
        known = np.zeros(len(features), np.int64)
        for position, categories in self.schema.category_counts.items():
            known[position] = categories
        owners = np.repeat(forest.feature, np.diff(forest.category_starts))
        require(forest.categories < known[owners], "a split lists an unknown category")

    def _choose_rounds(self, rounds: Any) -> range:
        if rounds is None:
            return range(self.rounds)
        ends = (0, rounds)
        if isinstance(rounds, range) and rounds.step == 1:
            ends = (rounds.start, rounds.stop)
        elif isinstance(rounds, tuple | list) and len(rounds) == 2:
            ends = (rounds[0], rounds[1])
        whole = all(isinstance(end, Integral) and not isinstance(end, bool) for end in ends)
        if not whole or not 0 <= ends[0] <= ends[1] <= self.rounds:
            raise ConfigError(
                f"rounds is {rounds!r}, and the model has {self.rounds} rounds; give a count, or "
                f"(start, stop), within 0 to {self.rounds}."
            )
        return range(*ends)
