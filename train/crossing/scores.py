"""The scores that models give their validation rows, and the metrics of any such scores."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill.device import copy_into, to_host
from treemill.ingest.binning.subsets import source_order
from treemill.ingest.dataset.marks import is_validated
from treemill.train.boosting.cohort import Cohort
from treemill.train.boosting.history import History
from treemill.train.boosting.replay import Replay
from treemill.train.crossing.plan import FoldPlan
from treemill.train.model.cross_validation import CrossValidation
from treemill.train.model.engines import apply_link
from treemill.train.sets.labels import Labels
from treemill.train.sets.scored import ScoredSet

SetScores: TypeAlias = dict[str, NDArray[np.float32]]
"""This worker's raw scores, shaped (outputs, rows) and with offsets, by validation set or fold."""


def validation_scores(plan: FoldPlan, cohort: Cohort) -> SetScores:
    """Return the scores of a finished cohort's validation sets at its best round."""
    scores = {}
    for course in cohort.courses:
        model = course.reached().first_rounds(cohort.best)
        replay = Replay(model.forest, course.binning, model.outputs, plan.worker)
        for name, binned in course.valid.items():
            rows = plan.problem.scored(Labels(name, binned, course.binning.schema, plan.worker))
            rows.start_from(model.base_scores)
            replay.add(0, cohort.best, rows)
            scores[name] = to_host(rows.scores)
    return scores


class Judge:
    """Measures scores on a finished cohort's validation sets. Every worker must take part."""

    def __init__(
        self, plan: FoldPlan, cohort: Cohort, metrics: Sequence[str] | None = None
    ) -> None:
        """By default it has all the metrics of the plan's settings."""
        self._sets: dict[str, ScoredSet] = {
            name: plan.problem.scored(Labels(name, binned, course.binning.schema, plan.worker))
            for course in cohort.courses
            for name, binned in course.valid.items()
        }
        built = {name: plan.problem.metrics(rows, metrics) for name, rows in self._sets.items()}
        self._history = History(built, plan.worker)

    def measure(self, candidates: Sequence[SetScores]) -> dict[str, dict[str, list[float]]]:
        """Return each set's metrics, with a value for each candidate."""
        for scores in candidates:
            for name, rows in self._sets.items():
                copy_into(rows.scores, scores[name])
            self._history.measure()
        return {
            name: {metric: curve[-len(candidates) :] for metric, curve in curves.items()}
            for name, curves in self._history.settle().items()
        }


def cross_validation(
    plan: FoldPlan, scores: SetScores, metrics: dict[str, dict[str, float]]
) -> CrossValidation:
    """Gather the folds' scores, in the source's order, with each fold's `metrics`."""
    rows, gather = plan.data.train, plan.collective.gather
    assert rows.folds is not None
    own = np.full((rows.bins.rows, plan.problem.outputs.count), np.nan, np.float32)
    for fold, raw in enumerate(scores.values()):
        linked = apply_link(plan.problem.objective.link, np.array(raw.T, order="C"))
        own[is_validated(rows.folds, fold)] = linked
    predictions, folds = np.concatenate(gather(own)), np.concatenate(gather(rows.folds[0] - 1))
    if (order := source_order(rows, plan.collective)) is not None:
        predictions, folds = predictions[order], folds[order]
    by_metric = {
        name: np.array([fold[name] for fold in metrics.values()])
        for name in plan.problem.settings.metrics
    }
    return CrossValidation(
        by_metric, predictions[:, 0] if own.shape[1] == 1 else predictions, folds
    )
