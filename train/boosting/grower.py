"""The backend's tree grower, set up from the settings, with its trees as a `Forest`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from treemill.errors import ConfigError, DataError, suggestion
from treemill.ingest.binning.binned import BinnedDataset, Cuts
from treemill.ingest.schema import Schema
from treemill.limits import MOST_LEAVES
from treemill.train.boosting.gradients import Gradients
from treemill.train.boosting.shape import Task
from treemill.train.model.forest import Forest
from treemill.train.sets.quantiles import Quantiles
from treemill.train.sets.queries import number_queries
from treemill.train.sets.scored import ScoredSet, joined_cuts

if TYPE_CHECKING:
    from treemill.train.stage import Train

_RULES = (
    *("num_leaves", "max_depth", "min_data_in_leaf", "min_sum_hessian_in_leaf", "learning_rate"),
    *("lambda_l1", "lambda_l2", "min_gain_to_split", "max_delta_step", "seed"),
    *("bagging_fraction", "feature_fraction", "feature_fraction_bynode"),
    *("max_cat_to_onehot", "max_cat_threshold", "min_data_per_group", "cat_smooth", "cat_l2"),
)
"""The settings that the backend's `GrowthRules` takes as they are."""


class Growth:
    """Grows rounds of trees, and keeps all sets' scores up to date."""

    def __init__(self, data: BinnedDataset, train: ScoredSet, valid: Sequence[ScoredSet]) -> None:
        self._train, self._valid = train, valid
        self._constraints = feature_constraints(train.task.settings, data.schema)
        self._thresholds = _thresholds_by_bin(data.cuts, self._constraints["categorical"])
        self._gradients = Gradients(train)
        self._grower: Any = None

    def grow(self, round: int) -> None:
        """Add a round. The GPU may finish it after this returns."""
        self._gradients.fill(round)
        # Only now is it known how many columns a user's split_gradients returns.
        self._grower = self._grower or self._make_grower()
        self._grower.grow(round)

    def take(self) -> Forest:
        """Wait, and return the trees grown since the last call."""
        width = self._train.task.leaf_width
        if self._grower is None:
            return Forest.empty(width)
        arrays = self._grower.take()
        if not np.isfinite(arrays["value"]).all():
            raise DataError(
                "A leaf's value is too large for float32. Check the scale of the labels and "
                "weights, or lower learning_rate."
            )
        thresholds, starts = self._thresholds
        arrays["threshold"] = thresholds.take(starts.take(arrays["feature"]) + arrays.pop("bin"))
        arrays["value"] = arrays["value"].reshape(-1, width)
        return Forest(**arrays)

    def _make_grower(self) -> Any:
        train, worker, settings = self._train, self._train.worker, self._train.task.settings
        binned, values, splits = train.binned, self._gradients.values, self._gradients.splits
        query_of_row = refit = None
        if binned.query_starts is not None and settings.bagging_fraction < 1:
            query_of_row = number_queries(worker, binned.query_starts, binned.first_query)
        if train.task.objective.refits:
            leaf_of_row = worker.xp.empty(train.rows, np.int32)
            quantiles = Quantiles(train, min(settings.num_leaves, MOST_LEAVES), leaf_of_row)
            refit = (leaf_of_row, quantiles.values, quantiles.select)
        return worker.native.Grower(
            _rules(train.task, worker.native),
            **self._constraints,
            train=(train.bins, train.scores),
            valid=[(rows.bins, rows.scores) for rows in self._valid],
            values=(values.gradient, values.hessian),
            splits=splits and (splits.gradient, splits.hessian),
            query_of_row=query_of_row,
            first_row=binned.first_row,
            total_rows=binned.total_rows,
            all_reduce=worker.reduce_in_place if worker.collective.size > 1 else None,
            refit=refit,
        )


def _thresholds_by_bin(
    cuts: Cuts, categorical: list[bool]
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the thresholds of all features' bins end to end, and where each feature's start.

    Bin 0 parts missing from present values. It is also the bin of a categorical split and of a
    leaf, which have no threshold; a leaf's feature, -1, finds the last entry.
    """
    joined, starts = joined_cuts(cuts)
    at_zero = np.where([*categorical, True], 0, np.nan)
    return np.insert(joined, starts, at_zero), starts + np.arange(len(starts))


def _rules(task: Task, native: Any) -> Any:
    rules, settings = native.GrowthRules(), task.settings
    for name in _RULES:
        setattr(rules, name, getattr(settings, name))
    rules.gradient_bits = 0 if settings.gradient_bits == "auto" else settings.gradient_bits
    rules.float32_gain = settings.gain_precision == "float32"
    rules.vector_leaves = task.leaf_width == task.outputs
    return rules


def feature_constraints(settings: "Train", schema: Schema) -> dict[str, Any]:
    """Return what the grower must know of each feature."""
    names = {name: position for position, name in enumerate(schema.names)}
    categorical = [feature.kind == "category" for feature in schema.features]

    def position(feature: str | int, setting: str) -> int:
        if isinstance(feature, str) and feature not in names:
            hint = suggestion(feature, names) or " Name one of the features."
            raise ConfigError(f"{setting} names {feature!r}, which is not a feature.{hint}")
        if isinstance(feature, int) and not 0 <= feature < len(names):
            raise ConfigError(f"{setting} has position {feature}; choose 0 to {len(names) - 1}.")
        return names[feature] if isinstance(feature, str) else feature

    given, monotone = settings.monotone_constraints or {}, [0] * len(names)
    if isinstance(given, tuple) and len(given) != len(names):
        raise ConfigError(
            f"monotone_constraints has {len(given)} entries for {len(names)} features. Give one "
            "for each, or a mapping from names."
        )
    for feature, direction in given.items() if isinstance(given, dict) else enumerate(given):
        index = position(feature, "monotone_constraints")
        if direction and categorical[index]:
            raise ConfigError(
                f"monotone_constraints orders {schema.names[index]!r}, but categories have no "
                "order. Leave that feature out."
            )
        monotone[index] = direction
    interactions = [
        [position(feature, "interaction_constraints") for feature in group]
        for group in settings.interaction_constraints or ()
    ]
    return {"categorical": categorical, "monotone": monotone, "interactions": interactions}
