"""What `Train` does: one model, for as many rounds as its validation set or its folds choose."""

from collections.abc import Sequence
from dataclasses import replace

from treemill.context import Context
from treemill.errors import warn
from treemill.ingest.binning.binned import BinnedDataset
from treemill.train.boosting.cohort import Cohort
from treemill.train.boosting.diagnosis import diagnose
from treemill.train.boosting.history import mean_curves
from treemill.train.boosting.loop import BoostingLoop
from treemill.train.crossing.plan import FoldPlan
from treemill.train.crossing.rehearsal import check_settings
from treemill.train.crossing.scores import cross_validation, validation_scores, with_profile
from treemill.train.model.cross_validation import CROSS_VALIDATED
from treemill.train.model.model import Model
from treemill.train.settings import TrainSettings


def fit(settings: TrainSettings, data: BinnedDataset, context: Context) -> Model:
    """Train a model on the device that holds `data`. Every worker returns the same one."""
    check_settings(settings, data.schema, validated=bool(data.valid or data.folds))
    plan = FoldPlan(settings, data, context.collective)
    loop = BoostingLoop(data, context, plan.room)
    if not data.folds:
        final = plan.on_all_rows("model", settings)
        _show_rounds(loop, "Training", [final], context)
        model = with_profile(final.model(), plan, final, validation_scores(final))
    else:
        folds = plan.on_folds("fold", settings)
        if settings.early_stopping_round:
            _show_rounds(loop, "Cross-validating", [folds], context)
        final = plan.on_all_rows("model", settings, folds.best if folds.is_done else folds.last)
        _show_rounds(
            loop, "Training", [cohort for cohort in (folds, final) if not cohort.is_done], context
        )
        # A callback may have stopped the model sooner than its folds.
        folds.keep(final.best)
        model = _with_folds(final.model(), plan, folds)
    if fault := diagnose(model, settings):
        warn(fault)
    return model


def _show_rounds(
    loop: BoostingLoop, title: str, cohorts: Sequence[Cohort], context: Context
) -> None:
    shown = cohorts[0]
    with context.progress(title, shown.last - shown.first) as advance:
        reached = shown.first

        def moved() -> None:
            nonlocal reached
            rounds = max(min(cohort.rounds for cohort in cohorts), reached)
            advance(rounds - reached, shown.status)
            reached = rounds

        loop.run(cohorts, moved)


def _with_folds(model: Model, plan: FoldPlan, folds: Cohort) -> Model:
    runs = [folds.model(fold) for fold in range(len(folds.courses))]
    metrics = {f"fold {k}": run.metrics.get(f"fold {k}", {}) for k, run in enumerate(runs)}
    curves = mean_curves([run.history for run in runs])
    history = ({CROSS_VALIDATED: curves} if curves else {}) | model.history
    scores = validation_scores(folds)
    model = replace(model, history=history, cv=cross_validation(plan, scores, metrics))
    return with_profile(model, plan, folds, scores)
