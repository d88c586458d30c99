"""What `Tune` does: screen the trials, run the best again slowly, and blend those."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treemill.context import Context
from treemill.errors import ConfigError, warn
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.dataset.marks import is_trained
from treemill.train.boosting.cohort import Cohort
from treemill.train.boosting.diagnosis import diagnose_constant
from treemill.train.boosting.gradients import Gradients
from treemill.train.boosting.history import mean
from treemill.train.boosting.loop import BoostingLoop
from treemill.train.boosting.problem import wants_vector_leaves
from treemill.train.crossing.plan import FoldPlan
from treemill.train.crossing.scores import (
    FoldJudge,
    cross_validation,
    validation_scores,
    with_profile,
)
from treemill.train.model.cross_validation import CROSS_VALIDATED
from treemill.train.model.model import Model
from treemill.train.model.tuning import TrialRecord, Tuning
from treemill.train.sets.labels import Labels
from treemill.train.settings import TrainSettings
from treemill.train.tuning.blending import blended
from treemill.train.tuning.portfolio import portfolio_settings
from treemill.train.tuning.selection import choose_weights, mixed, weighted_sum
from treemill.train.tuning.settings import TuneSettings
from treemill.train.tuning.space import Sampler
from treemill.train.tuning.trial import Trial

_FINALISTS = 4
_SAMPLED_AT_ONCE = 4
_MOST_GROWTH = 1.25
_BALANCED_HESSIAN = 0.25
"""Of a row whose class is a toss-up. A rare class's rows have more once the model finds them."""


class Search:
    """One run of `Tune`, on bins that have folds or a hold-out. Every worker must take part."""

    def __init__(self, settings: TuneSettings, data: BinnedDataset, context: Context) -> None:
        self._settings, self._context = settings, context
        self._plan = FoldPlan(settings.with_chosen({}), data, context.collective)
        self._loop = BoostingLoop(data, context, self._plan.room)
        self._hessian, self._growth = _typical_hessian(self._plan), _growth(self._plan)
        self._trials: list[Trial] = []
        self._judge: FoldJudge | None = None

    def run(self) -> Model:
        """Return the blend."""
        settings = self._settings
        sampled = settings.trials // 2 if settings.space else 0
        self._screen([self._from_portfolio(n) for n in range(settings.trials - sampled)])
        if sampled:
            self._sample(sampled)
        assert self._judge is not None
        losses = self._judge.losses
        finalists = list(choose_weights(self._trials, losses, lambda own: len(own) <= _FINALISTS))
        self._train("Refining", [trial for trial in finalists if trial.pace_final()])
        weights = choose_weights(finalists, losses, lambda own: _trees(own) <= settings.max_trees)
        model = self._blend(weights)
        if fault := diagnose_constant(model):
            warn(fault)
        return model

    def _from_portfolio(self, number: int) -> dict[str, Any]:
        settings, plan = self._settings, self._plan
        has_categories = bool(plan.data.schema.category_counts)
        chosen = portfolio_settings(number, self._hessian, has_categories)
        is_bound = (
            settings.monotone_constraints or settings.split_outputs or settings.split_gradients
        )
        if is_bound or "split_outputs" in settings.space or plan.problem.outputs.count == 1:
            del chosen["multi_strategy"]
        if settings.data_sample_strategy == "goss" or "data_sample_strategy" in settings.space:
            del chosen["bagging_fraction"]
        for name, own in settings.space.items():
            chosen[name] = own.nearest(chosen.get(name, TrainSettings.model_fields[name].default))
        return {name: value for name, value in chosen.items() if name not in settings.fixed}

    def _sample(self, count: int) -> None:
        """Vary the best trial so far in the user's own settings."""
        settings, gather = self._settings, self._context.collective.gather
        assert self._judge is not None
        sign = self._judge.sign
        base = min(self._trials, key=lambda trial: sign * trial.metric).chosen
        whole = {
            name
            for name in settings.space
            if isinstance(getattr(self._trials[0].settings, name), int)
        }
        sampler = Sampler(settings.space, whole, settings.seed)
        for done in range(0, count, _SAMPLED_AT_ONCE):
            proposals = gather(sampler.ask(min(_SAMPLED_AT_ONCE, count - done)))[0]
            trials = self._screen([base | proposal for proposal in proposals])
            sampler.tell([sign * trial.metric for trial in trials])

    def _screen(self, choices: Sequence[dict[str, Any]]) -> list[Trial]:
        settings, outputs, trials = self._settings, self._plan.problem.outputs, []
        for number, own in enumerate(choices, len(self._trials)):
            chosen = own | {"seed": (settings.seed + number) % 2**64}
            trial = Trial(number, chosen, settings.fixed, 1, settings.max_trees, self._growth)
            trial.pace_screening()
            if not wants_vector_leaves(trial.settings, outputs.score_per_class, None):
                trial.trees_per_round = outputs.count
            if trial.trees_per_round > settings.max_trees and "multi_strategy" in own:
                trial.chosen["multi_strategy"], trial.trees_per_round = "multi_output_tree", 1
            if trial.trees_per_round > settings.max_trees:
                raise ConfigError(
                    f"max_trees is {settings.max_trees}, but one round takes {outputs.count} "
                    "trees. Raise it."
                )
            trial.pace_screening()
            trials.append(trial)
        self._trials += trials
        self._train("Screening", trials)
        return trials

    def _train(self, title: str, trials: Sequence[Trial]) -> None:
        """Run the trials at their present pace, and measure them."""
        plan = self._plan
        make = plan.on_folds if plan.data.folds else plan.on_all_rows
        for trial in trials:
            trial.cohort = make(f"{title} {trial.number}", trial.settings)
        self._grow(title, [trial.cohort for trial in trials])
        for trial in trials:
            self._judge = self._judge or FoldJudge(plan, trial.cohort, watched=True)
            trial.scores = validation_scores(trial.cohort)
            trial.metric = self._judge.sign * self._judge.losses([trial.scores])[0]

    def _grow(self, title: str, cohorts: Sequence[Cohort]) -> None:
        """A cohort that stops early counts on the bar as if it had taken all its rounds."""
        with self._context.progress(title, sum(cohort.last for cohort in cohorts)) as advance:
            shown = calls = 0

            def moved() -> None:
                nonlocal shown, calls
                if (calls := calls + 1) % 8 == 1:
                    ended = [cohort.is_done for cohort in cohorts]
                    rounds = sum(
                        c.last if done else c.rounds for c, done in zip(cohorts, ended, strict=True)
                    )
                    advance(max(rounds - shown, 0), f"{sum(ended)} of {len(ended)} trials done")
                    shown = max(shown, rounds)

            self._loop.run(cohorts, moved)

    def _blend(self, weights: dict[Trial, float]) -> Model:
        """With folds, the members are first trained again on all rows."""
        plan, cv = self._plan, None
        metrics = FoldJudge(plan, next(iter(weights)).cohort).metrics(scores := mixed(weights))
        members = {trial: trial.cohort for trial in weights}
        if plan.data.folds:
            cv = cross_validation(plan, scores, metrics)
            metrics = {
                CROSS_VALIDATED: {name: mean(own.tolist()) for name, own in cv.metrics.items()}
            }
            members = {
                t: plan.on_all_rows(f"Final {t.number}", t.settings, t.rounds) for t in weights
            }
            self._grow("Training", list(members.values()))
        if plan.data.folds and plan.data.valid:
            terms = [(validation_scores(members[t]), weight) for t, weight in weights.items()]
            metrics |= FoldJudge(plan, next(iter(members.values()))).metrics(weighted_sum(terms))
        model = blended(
            {f"trial {trial.number}": cohort.model() for trial, cohort in members.items()},
            {f"trial {trial.number}": weight for trial, weight in weights.items()},
        )
        tuning = Tuning(
            trials=tuple(_record(t, weights.get(t, 0.0)) for t in self._trials), metrics=metrics
        )
        fixed = self._settings.fixed.keys() | {"objective", "trials", "max_trees", "space"}
        parameters = {k: v for k, v in self._settings.plain_values().items() if k in fixed}
        model = replace(model, cv=cv, tuning=tuning, parameters=parameters)
        return with_profile(model, plan, next(iter(weights)).cohort, scores)


def _trees(trials: set[Trial]) -> int:
    return sum(trial.rounds * trial.trees_per_round for trial in trials)


def _record(trial: Trial, weight: float) -> TrialRecord:
    shown = {"learning_rate": None, **trial.chosen, **trial.given}.keys() - {"objective", "metric"}
    settings = {
        name: value for name, value in trial.settings.plain_values().items() if name in shown
    }
    return TrialRecord(
        settings=settings,
        rounds=trial.rounds,
        metric=trial.metric,
        dropped=not trial.is_finalist,
        weight=weight,
    )


def _typical_hessian(plan: FoldPlan) -> float:
    """Return a row's mean hessian at the start, in which unit the portfolio's penalties are."""
    problem, train = plan.problem, plan.data.train
    rows = problem.scored(Labels(None, train, plan.data.schema, plan.worker))
    if problem.objective.link in ("sigmoid", "softmax"):
        return _BALANCED_HESSIAN * max(weight for _, weight in rows.label_sums) / train.total_rows
    rows.start_from(problem.base_scores(rows))
    gradients = Gradients(problem, rows)
    gradients.fill(0)
    if (hessian := gradients.values.hessian) is None:
        return 1.0
    typical = plan.worker.totals([hessian])[0] / len(hessian) / train.total_rows
    return typical if 0 < typical < math.inf else 1.0


def _growth(plan: FoldPlan) -> float:
    """More rows bear more rounds: about as the root of their number."""
    data = plan.data
    if data.train.folds is None:
        return 1.0
    trained = np.array([sum(is_trained(data.train.folds, k).sum() for k in range(data.folds))])
    plan.collective.sum(trained)
    return min(math.sqrt(data.folds * data.train.total_rows / int(trained[0])), _MOST_GROWTH)
