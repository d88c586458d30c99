"""Noticing, from its trees alone, a model that has not learned what it could."""

import numpy as np
from numpy.typing import NDArray

from treemill.train.model.model import Model
from treemill.train.settings import TrainSettings

_LONG_RUN = 5
"""Rounds times the learning rate by which squared error's steps have shrunk over a hundredfold."""


def diagnose_constant(model: Model) -> str | None:
    """Return the warning for a model that has no split; None for any other."""
    if model.forest.nodes > model.forest.trees:
        return None
    return (
        "No tree has a split, so the model is a constant. Check the labels and features, or "
        "lower min_data_in_leaf, min_sum_hessian_in_leaf or min_gain_to_split."
    )


def diagnose(model: Model, settings: TrainSettings) -> str | None:
    """Say what went wrong in training, with the remedy; None if nothing did."""
    if fault := diagnose_constant(model):
        return fault
    # Later leaves are smaller than the first round's, and one below half a rounding adds nothing.
    roundings = np.spacing(abs(model.base_scores))
    if model.link in ("identity", "sort") and (_mean_leaves(model, 0) < 8 * roundings).any():
        return (
            "The trees' steps are too small beside the labels' mean for float32 scores to hold "
            "them, so the model fits poorly. Subtract a constant from the labels, or raise "
            "learning_rate."
        )
    if model.rounds * settings.learning_rate >= _LONG_RUN:
        steps = _mean_leaves(model, model.rounds - 1) / settings.learning_rate
        for remedy in filter(None, map(settings.make_objective().stall_remedy, steps.tolist())):
            return f"The model fits poorly: after {model.rounds} rounds, {remedy}"
    return None


def _mean_leaves(model: Model, round: int) -> NDArray[np.float64]:
    """Return how far a round moves the rows that it moves, by output; NaN where it has no split."""
    each = model.trees_per_round
    trees = model.forest.slice(round * each, (round + 1) * each)
    starts, moved = trees.tree_starts[:-1], trees.count[:, None] * (trees.value != 0)
    steps = np.add.reduceat(moved * abs(trees.value), starts).ravel()
    rows = np.add.reduceat(moved, starts).ravel()
    is_split = np.diff(trees.tree_starts) > 1
    return np.where(is_split & (rows > 0), steps / rows.clip(1), np.nan)
