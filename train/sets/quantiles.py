"""Exact weighted quantiles of the residuals, for the objectives whose leaves are those."""

import numpy as np

from treemill.device import Array
from treemill.train.sets.scored import ScoredSet

_DIGITS = 256


class Quantiles:
    """Finds each leaf's weighted quantile of label - score exactly, over all workers.

    One that is nearer to zero than `least` is given as NaN.
    """

    def __init__(
        self,
        rows: ScoredSet,
        alpha: float,
        leaves: int,
        leaf_of_row: Array | None = None,
        least: float = 0,
        output: int = 0,
        values: Array | None = None,
    ) -> None:
        """They go into `values`, if that is given."""
        xp = rows.worker.xp
        self._native, self._collective = rows.worker.native, rows.worker.collective
        copies = max(1, min(2048 // leaves, rows.rows // 16384, 64))
        self._counts = xp.zeros(copies * leaves * _DIGITS, np.int64)
        self.values = xp.zeros(leaves, np.float64) if values is None else values
        self._selection = self._native.QuantileSelection(
            rows.alone(output),
            alpha,
            least,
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
