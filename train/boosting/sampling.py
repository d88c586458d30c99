"""Choosing each round's rows by the size of their gradients; see gradient_sample.hpp."""

import math
from copy import copy

import numpy as np

from treemill.train.sets.queries import sortable_queries
from treemill.train.sets.scored import GradientPair, ScoredSet
from treemill.train.settings import TrainSettings

_PROBES = 4096
"""So many rows find the top fifth to within about 3% of itself."""


class GradientSampler:
    """Fills `chosen`, which the grower takes for its bag. Every worker must make the same calls."""

    def __init__(self, settings: TrainSettings, rows: ScoredSet, gradients: GradientPair) -> None:
        self._worker = worker = rows.worker
        probes = min(rows.binned.total_rows, _PROBES)
        self._sizes = worker.xp.empty(probes, np.float32)
        self.chosen = worker.xp.empty(rows.rows, np.uint8)
        self.chosen.fill(1)
        self.weighted = weighted = copy(rows)
        """The same rows and scores, with the weights that the latest round gave them."""
        weighted.weights = worker.xp.empty(rows.rows, np.float32)
        weighted.weights[...] = 1 if rows.weights is None else rows.weights
        heaviest = max((1 - settings.top_rate) / settings.other_rate, 1)
        weighted.weight_scale = math.ldexp(rows.finest_scale, -math.frexp(heaviest)[1])
        # Until the scores have moved, the gradients say little about which rows are hard.
        self._first_round = int(1 / max(settings.learning_rate, 2**-31))
        self._task = worker.native.GradientSample(
            rows=rows.rows,
            first_row=rows.binned.first_row,
            total_rows=rows.binned.total_rows,
            seed=settings.seed,
            top_rate=settings.top_rate,
            other_rate=settings.other_rate,
            gradients=gradients.native,
            sizes=self._sizes,
            sorted=sortable_queries(worker, np.array([0, probes])),
            chosen=self.chosen,
            weights=rows.weights,
            sampled_weights=weighted.weights,
        )

    def sample(self, round: int) -> None:
        """Queue the choice, which also changes the gradients that have just been computed."""
        if round >= self._first_round:
            self._worker.native.probe_sizes(self._task, round)
            self._worker.collective.sum(self._sizes.view(np.int32))
            self._worker.native.sample_by_size(self._task, round)
