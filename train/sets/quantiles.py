"""The constant scores that training starts from, and leaves that are quantiles."""

import numpy as np
from numpy.typing import NDArray

from treemill.device import Array, to_host
from treemill.errors import DataError
from treemill.train.sets.scored import ScoredSet

_LEAST_CHANCE = 1e-15
_DIGITS = 256


class Quantiles:
    """Finds each leaf's weighted quantile of label - score exactly, over all workers."""

    def __init__(self, rows: ScoredSet, leaves: int, leaf_of_row: Array | None = None) -> None:
        xp, settings = rows.worker.xp, rows.task.settings
        self._native, self._collective = rows.worker.native, rows.worker.collective
        copies = max(1, min(2048 // leaves, rows.rows // 16384, 64))
        self._counts = xp.zeros(copies * leaves * _DIGITS, np.int64)
        self.values = xp.zeros(leaves, np.float64)
        self._selection = self._native.QuantileSelection(
            rows.native,
            settings.alpha if settings.objective == "quantile" else 0.5,
            leaf_of_row,
            copies,
            self._counts,
            xp.zeros(leaves, np.uint32),
            xp.zeros(leaves, np.int64),
            self.values,
        )

    def select(self, leaves: int) -> None:
        """Fill the first `leaves` of `values`."""
        counts = self._counts[: leaves * _DIGITS]
        for byte in range(4):
            self._native.count_digits(self._selection, byte, leaves)
            self._collective.sum(counts)
            self._native.choose_digits(self._selection, byte, leaves)


def base_scores(rows: ScoredSet) -> NDArray[np.float32]:
    """Return the constant that fits each output's labels. The scores must still be zero."""
    task, settings = rows.task, rows.task.settings
    unanchored = settings.objective_name in ("lambdarank", "custom")
    if unanchored or not settings.boost_from_average or rows.binned.offsets is not None:
        return np.zeros(task.outputs, np.float32)
    if task.objective.refits:
        quantiles = Quantiles(rows, 1)
        quantiles.select(1)
        return to_host(quantiles.values).astype(np.float32)
    return np.array([_from_mean(rows, output) for output in range(task.outputs)], np.float32)


def _from_mean(rows: ScoredSet, output: int) -> float:
    total, weight = rows.label_sums[output]
    link, settings, log = rows.task.objective.link, rows.task.settings, rows.worker.native.exact_log
    if weight == 0 or (link == "exp" and total == 0):
        label = rows.source.schema.labels[0 if rows.task.score_per_class else output]
        raise DataError(
            f"The label {label!r} is {'0' if weight else 'missing'} in every training row that "
            "has any weight, so there is nothing to learn. Check the column, or leave it out."
        )
    mean = total / weight
    if link == "identity":
        return mean
    if link == "sigmoid":
        chance = min(max(mean, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
        return float(log(settings.scale_pos_weight * chance / (1 - chance)))
    return float(log(max(mean, _LEAST_CHANCE) if link == "softmax" else mean))
