"""The scores that models give their validation rows, and the metrics of any such scores."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill.device import copy_into
from treemill.ingest.binning.subsets import source_order
from treemill.ingest.dataset.marks import is_validated
from treemill.train.boosting.cohort import Cohort
from treemill.train.boosting.history import Curves, History, mean
from treemill.train.crossing.plan import FoldPlan
from treemill.train.links import apply_link
from treemill.train.model.cross_validation import CROSS_VALIDATED, CrossValidation
from treemill.train.model.model import Model
from treemill.train.model.review.profile import profile_of
from treemill.train.sets.scored import ScoredSet

SetScores: TypeAlias = dict[str, NDArray[np.float32]]
"""This worker's raw scores, shaped (outputs, rows) and with offsets, by validation set or fold."""


def validation_scores(cohort: Cohort) -> SetScores:
    """Return the scores of a finished cohort's validation sets at its best round."""
    return {
        name: own for course in cohort.courses for name, own in course.scores(cohort.best).items()
    }


class FoldJudge:
    """Measures scores on a finished cohort's validation sets. Every worker must take part."""

    def __init__(self, plan: FoldPlan, cohort: Cohort, *, watched: bool = False) -> None:
        """With `watched`, it has only the first metric on each course's first set."""
        self._sets: dict[str, ScoredSet] = {
            name: plan.problem.scored(rows.source)
            for course in cohort.courses
            for name, rows in list(course.valid.items())[: 1 if watched else None]
        }
        only = list(plan.problem.settings.metrics)[:1] if watched else None
        built = {name: plan.problem.metrics(rows, only) for name, rows in self._sets.items()}
        self._history = History(built, plan.worker)

    def metrics(self, scores: SetScores) -> dict[str, dict[str, float]]:
        """Return each set's metrics."""
        curves = self._measure([scores])
        return {name: {metric: own[0] for metric, own in curves[name].items()} for name in curves}

    def losses(self, candidates: Iterable[SetScores]) -> list[float]:
        """Return each candidate's first metric, as a mean over the sets that is best when least."""
        firsts = (next(iter(own.values())) for own in self._measure(candidates).values())
        means = (self.sign * mean(values) for values in zip(*firsts, strict=True))
        return [math.inf if math.isnan(value) else value for value in means]

    @property
    def sign(self) -> int:
        """What turns the first metric into a loss, and back."""
        return -1 if self._history.higher_is_better else 1

    def _measure(self, candidates: Iterable[SetScores]) -> Curves:
        count = 0
        for scores in candidates:
            for name, rows in self._sets.items():
                copy_into(rows.scores, scores[name])
            self._history.measure()
            count += 1
        return {
            name: {metric: curve[-count:] for metric, curve in curves.items()}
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
        linked = apply_link(plan.problem.objective.model_link, np.array(raw.T, order="C"))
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


def with_profile(model: Model, plan: FoldPlan, cohort: Cohort, scores: SetScores) -> Model:
    """Return `model` with its profile, which plots `scores` on each course's first set."""
    firsts = [own for course in cohort.courses for own in list(course.valid.items())[:1]]
    plotted = CROSS_VALIDATED if plan.data.folds else next(iter(plan.data.valid), None)
    scored = [(rows, scores[name]) for name, rows in firsts]
    return replace(model, profile=profile_of(model, plan.data, plan.worker, plotted, scored))
