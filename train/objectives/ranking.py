"""LambdaRank, which orders the rows of each query."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from treemill.train.objectives.metric_kinds import NDCG
from treemill.train.objectives.objective import GradientFiller, Objective
from treemill.train.sets.labels import Classes, Labels, Outputs
from treemill.train.sets.queries import GradedSet
from treemill.train.sets.scored import GradientPair, ScoredSet


@dataclass(frozen=True, kw_only=True)
class LambdaRank(Objective):
    """Pulls each pair of a query's rows apart by what swapping them would do to the NDCG."""

    name = lightgbm_name = "lambdarank"
    loss = NDCG
    other_names = ("rank:ndcg", "rank:pairwise")
    ranks = True

    lambdarank_truncation_level: int
    lambdarank_norm: bool
    label_gain: tuple[float, ...] | None

    def outputs(self, labels: Labels, known: Classes | None) -> Outputs:
        labels.require_one(repr(self.name))
        return Outputs(1)

    def base_scores(self, rows: ScoredSet) -> NDArray[np.float32]:
        return np.zeros(1, np.float32)

    def gradient_filler(self, rows: ScoredSet, out: GradientPair) -> GradientFiller:
        worker, truncation = rows.worker, self.lambdarank_truncation_level
        graded = GradedSet(rows, self.name, self.label_gain)
        # The backend takes a query's ranks in chunks, so that a long query is shared out.
        chunk = worker.native.LambdaRank.CHUNK
        chunks = -(-graded.sizes // chunk)
        chunk_query = np.repeat(np.arange(len(chunks)), chunks)
        place = np.arange(len(chunk_query)) - (np.cumsum(chunks) - chunks)[chunk_query]
        sums = 1 + 2 * np.minimum(graded.sizes, truncation)
        ranking = worker.native.LambdaRank(
            graded=graded.native,
            out=out.native,
            truncation=truncation,
            normalise=self.lambdarank_norm,
            inverse_ideal_dcg=graded.inverse_ideal_dcg(truncation),
            chunk_query=worker.device.put(chunk_query, np.int32),
            chunk_rank=worker.device.put(place * chunk, np.int32),
            sum_starts=worker.device.put(np.cumsum(sums) - sums, np.int64),
            sums=worker.xp.empty(int(sums.sum()), np.int64),
            factors=worker.xp.empty(len(sums), np.float32),
        )
        return partial(worker.native.fill_lambdas, ranking)
