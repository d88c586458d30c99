"""The backend's tree grower, set up from the settings, with its trees as a `Forest`."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import CPU, Array, Device, free_bytes
from treemill.errors import DataError
from treemill.ingest.binning.binning import Binning
from treemill.limits import MOST_LEAVES
from treemill.train.boosting.constraints import FeatureRules
from treemill.train.boosting.gradients import Gradients
from treemill.train.boosting.problem import Problem
from treemill.train.model.forest import Forest
from treemill.train.sets.queries import number_queries
from treemill.train.sets.scored import ScoredSet
from treemill.train.sets.worker import Worker

_RULES = (
    *("num_leaves", "max_depth", "min_data_in_leaf", "min_sum_hessian_in_leaf", "learning_rate"),
    *("lambda_l1", "lambda_l2", "min_gain_to_split", "max_delta_step", "path_smooth", "seed"),
    *("bagging_fraction", "feature_fraction", "feature_fraction_bynode", "extra_trees"),
    *("max_cat_to_onehot", "max_cat_threshold", "min_data_per_group", "cat_smooth", "cat_l2"),
)
"""The settings that the backend's `GrowthRules` takes as they are."""
_NONE, _MISSING = np.zeros(1, np.float32), np.full(1, np.nan, np.float32)
_MOST_LEFT = 1 << 30
_HEALTHY_STEP = 4
"""Newton steps up to this size are left alone at any learning rate."""
_IN_HESSIAN_UNITS = (
    "min_sum_hessian_in_leaf",
    "lambda_l1",
    "lambda_l2",
    "min_gain_to_split",
    "cat_l2",
)


class Grower:
    """Grows rounds of trees, and keeps all sets' scores up to date."""

    def __init__(
        self,
        problem: Problem,
        binning: Binning,
        features: FeatureRules,
        train: ScoredSet,
        valid: Sequence[ScoredSet],
    ) -> None:
        self._problem, self._train, self._valid = problem, train, valid
        self._features = features
        self._cuts = binning.cuts
        self.gradients = Gradients(problem, train)
        self._grower: _cpu.Grower | None = None

    def native(self) -> _cpu.Grower:
        """Return what a `Crew` takes. The first round's gradients must have been filled."""
        # Only then is it known how many columns a user's split_gradients returns.
        self._grower = self._grower or self._make_grower()
        return self._grower

    def take(self) -> Forest:
        """Wait, and return the trees grown since the last call."""
        width = self._problem.leaf_width
        if self._grower is None:
            return Forest.empty(width)
        arrays = self._grower.take()
        if not np.isfinite(arrays["value"]).all():
            raise DataError(
                "A leaf's value is too large for float32. Check the scale of the labels and "
                "weights, or lower learning_rate."
            )
        arrays["threshold"] = self._thresholds(arrays["feature"], arrays.pop("bin"))
        arrays["value"] = arrays["value"].reshape(-1, width)
        for name in ("gain", "hessian"):
            arrays[name] /= self.gradients.scale
        return Forest(**arrays)

    def _thresholds(self, features: Array, bins: Array) -> NDArray[np.float32]:
        """Bin 0 parts missing from present values. A categorical split and a leaf have it too."""
        is_used = np.zeros(len(self._cuts) + 1, bool)  # A leaf's feature, -1, finds the last.
        is_used[features] = True
        *used, _ = np.flatnonzero(is_used).tolist() or [0]
        is_categorical = self._features.categorical
        lines = [(_NONE if is_categorical[i] else _MISSING, self._cuts[i]) for i in used]
        starts = np.zeros(len(is_used), np.int64)
        starts[[*used, -1]] = np.cumsum([0, *(1 + len(cuts) for _, cuts in lines)])
        return np.concatenate([*chain(*lines), _NONE]).take(starts.take(features) + bins)

    def _make_grower(self) -> _cpu.Grower:
        train, worker, settings = self._train, self._train.worker, self._problem.settings
        binned, values, splits = train.binned, self.gradients.values, self.gradients.splits
        sampler, query_of_row = self.gradients.sampler, None
        trees = train.outputs.count // self._problem.leaf_width
        if binned.query_starts is not None and settings.bagging_fraction < 1:
            query_of_row = number_queries(worker, binned.query_starts, binned.first_query)
        return worker.native.Grower(
            _rules(self._problem, worker, self.gradients.scale),
            categorical=self._features.categorical,
            monotone=self._features.monotone,
            interactions=self._features.interactions,
            train=(train.bins, train.scores),
            valid=[(rows.bins, rows.scores) for rows in self._valid],
            values=(values.gradient, values.hessian),
            splits=(splits.gradient, splits.hessian) if splits else None,
            query_of_row=query_of_row,
            chosen_rows=sampler.chosen if sampler else None,
            first_row=binned.first_row,
            total_rows=binned.total_rows,
            all_reduce=worker.reduce_in_place if worker.collective.size > 1 else None,
            refit=self._problem.objective.refit(
                sampler.weighted if sampler else train, min(settings.num_leaves, MOST_LEAVES), trees
            ),
            room=_room(worker.device),
        )


def _room(device: Device) -> int | None:
    """Return what a GPU's grower may take. The rest is for whatever a round itself allocates."""
    if device == CPU:
        return None
    free = free_bytes(device)
    return free - min(free // 16, _MOST_LEFT)


def _rules(problem: Problem, worker: Worker, scale: float) -> _cpu.GrowthRules:
    rules, settings = worker.native.GrowthRules(), problem.settings
    for name in _RULES:
        setattr(rules, name, getattr(settings, name))
    # The defaults suit hessians of about 1. A user's own values are in the units of their data.
    for name in _IN_HESSIAN_UNITS:
        if getattr(settings, name) != type(settings).model_fields[name].default:
            setattr(rules, name, getattr(settings, name) * scale)
    if settings.data_sample_strategy == "goss":
        rules.bagging_fraction = 0
    rules.gradient_bits = 0 if settings.gradient_bits == "auto" else settings.gradient_bits
    rules.float32_gain = settings.gain_precision == "float32"
    rules.vector_leaves = problem.leaf_width == problem.outputs.count
    if (largest := problem.objective.largest_leaf) and not settings.max_delta_step:
        rules.largest_leaf = max(largest, _HEALTHY_STEP * settings.learning_rate)
    return rules
