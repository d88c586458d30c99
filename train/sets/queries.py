"""Rows in queries, laid out for the backend's LambdaRank and NDCG."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import Array
from treemill.errors import ConfigError
from treemill.train.sets.scored import ScoredSet
from treemill.train.sets.worker import Worker

_DEFAULT_GAINS = tuple(2.0**grade - 1 for grade in range(31))


def number_queries(worker: Worker, starts: NDArray[np.int64], first: int = 0) -> Array:
    """Return each row's query, counted from `first`."""
    query_of_row = worker.xp.empty(int(starts[-1]), np.int32)
    worker.native.number_rows(worker.device.put(starts, np.int32), first, query_of_row)
    return query_of_row


def sortable_queries(worker: Worker, starts: NDArray[np.int64]) -> _cpu.Queries:
    """Return the backend's `Queries`, with room to sort each one's rows."""
    rows, queries = int(starts[-1]), len(starts) - 1
    return worker.native.Queries(
        worker.device.put(starts, np.int32),
        number_queries(worker, starts) if queries > 1 else None,
        int(np.diff(starts).max(initial=0)),
        worker.xp.empty(rows, np.uint64),
        worker.xp.empty(worker.native.spare_keys(rows, queries), np.uint64),
    )


class GradedSet:
    """A set whose labels grade the rows of each query."""

    def __init__(self, rows: ScoredSet, user: str, label_gain: Sequence[float] | None) -> None:
        worker, starts = rows.worker, rows.binned.query_starts
        if starts is None:
            raise ConfigError(
                f"{user!r} needs queries, and {rows.source.where} has none. Name their column "
                "in query."
            )
        if rows.outputs.count > 1:
            raise ConfigError(f"{user!r} needs one score a row; choose another metric.")
        gains = label_gain or _DEFAULT_GAINS
        rows.source.require_whole(
            0,
            len(gains) - 1,
            f"{user!r} needs whole grades from 0 to {len(gains) - 1}; regrade the rows, or give "
            "label_gain a gain for every grade.",
        )
        self.worker, self.sizes = worker, np.diff(starts)
        self.native = worker.native.GradedRows(
            rows.native,
            sortable_queries(worker, starts),
            worker.device.put(np.array(gains, np.float32)),
            worker.device.put(worker.native.cumulative_discounts(int(self.sizes.max(initial=0)))),
        )

    def inverse_ideal_dcg(self, depth: int) -> Array:
        """Return 1 over each query's best DCG at `depth`, or 0 where nothing is relevant."""
        inverses = self.worker.xp.empty(len(self.sizes), np.float64)
        self.worker.native.invert_ideal_dcg(self.native, depth, inverses)
        return inverses
