"""The boosting loop.

A round only queues work on the GPU. The host waits when it needs a number: a few times a second
for the progress bar, and at the first round in which early stopping could end the run.
"""

import math
import time
from dataclasses import replace

import numpy as np

from treemill.context import Advance, Context
from treemill.errors import ConfigError, warn
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.dataset.roles import array_names
from treemill.ingest.schema import Schema
from treemill.train.boosting import checkpoint
from treemill.train.boosting.callbacks import Round
from treemill.train.boosting.constraints import feature_rules
from treemill.train.boosting.diagnosis import diagnose
from treemill.train.boosting.grower import Grower
from treemill.train.boosting.history import EarlyStopping, History
from treemill.train.boosting.ordinals import with_ordinals
from treemill.train.boosting.problem import Problem, check_continuation
from treemill.train.boosting.replay import Replay
from treemill.train.model.forest import Forest
from treemill.train.model.model import Model
from treemill.train.sets.labels import Labels
from treemill.train.sets.worker import Worker
from treemill.train.settings import TrainSettings

_SECONDS_BETWEEN_READINGS = 0.2


def check_settings(settings: TrainSettings, schema: Schema, *, validated: bool) -> None:
    """Refuse settings that do not fit the columns, or that need a validation set."""
    feature_rules(settings, schema, None)
    if settings.early_stopping_round and not validated:
        raise ConfigError("early_stopping_round needs a validation set; give Read valid=0.1, say.")
    if settings.metric and not validated:
        warn("No metric is computed without a validation set; give Read valid=0.1, say.")


def boost(settings: TrainSettings, data: BinnedDataset, context: Context) -> Model:
    """Train a model on the device that holds `data`. Every worker returns the same one."""
    check_settings(settings, data.schema, validated=bool(data.valid))
    booster = Booster(settings, data, context)
    with context.progress("Training", settings.num_iterations) as advance:
        model = booster.run(advance)
    if fault := diagnose(model, settings):
        warn(fault)
    return model


def _as_trained_on(
    data: BinnedDataset, settings: TrainSettings, initial: Model | None
) -> BinnedDataset:
    """Recode the ordered categories that need it, and name offsets that older bins left unnamed."""
    ordinals = np.flatnonzero(feature_rules(settings, data.schema, data.cuts).monotone).tolist()
    if initial and len(initial.cuts) == len(data.cuts):
        ordinals += [position for position, cuts in enumerate(initial.cuts) if len(cuts)]
    data, offsets = with_ordinals(data, ordinals), data.train.offsets
    if offsets is None or data.schema.offsets:
        return data
    names = tuple(array_names("offset", len(offsets)))
    return replace(data, schema=replace(data.schema, offsets=names))


class Booster:
    """One worker's part of one training run."""

    def __init__(self, settings: TrainSettings, data: BinnedDataset, context: Context) -> None:
        self._settings, self._checkpoints = settings, context.checkpoints
        self._worker = worker = Worker(data.device, context.collective)
        initial = settings.initial_model()
        data = _as_trained_on(data, settings, initial)

        valid = data.valid if settings.metrics else {}
        sets = [(None, data.train), *valid.items()]
        labels = [Labels(name, rows, data.schema, worker) for name, rows in sets]
        for each in labels:
            each.require_finite()
        problem = Problem.pose(settings, labels[0], initial)
        if initial:
            check_continuation(initial, problem, data)
        self._train, *self._valid = map(problem.scored, labels)
        self._history = History(
            dict(zip(valid, map(problem.metrics, self._valid), strict=True)), worker
        )
        self._grower = Grower(problem, data.binning, self._train, self._valid)

        self._start = Model(
            schema=data.schema,
            cuts=data.cuts,
            forest=initial.forest if initial else Forest.empty(problem.leaf_width),
            base_scores=initial.base_scores if initial else problem.base_scores(self._train),
            objective=settings.objective_name,
            link=problem.objective.link,
            classes=problem.outputs.classes,
            parameters=settings.plain_values(),
            history=self._history.curves,
        )
        self._last = self._start.rounds + settings.num_iterations
        self._forest = self._start.forest
        self._stopping = None
        if patience := settings.early_stopping_round:
            delta = settings.early_stopping_min_delta
            self._stopping = EarlyStopping(self._history, patience, delta, self._start.rounds)

    def run(self, advance: Advance) -> Model:
        """Boost to the last round, or until early stopping or a callback ends the run."""
        history, stopping, collective = self._history, self._stopping, self._worker.collective
        first = self._catch_up()
        advance(first - self._start.rounds, history.status())
        deadline = stopping.deadline() if stopping else math.inf
        saving = self._checkpoints if collective.rank == 0 else None
        next_reading, status = 0.0, ""
        for round in range(first, self._last):
            self._grower.grow(round)
            history.measure()
            # Workers read together, so the clock cannot decide for them.
            if collective.size > 1 or round + 1 >= deadline or time.monotonic() >= next_reading:
                history.settle()
                deadline = stopping.deadline() if stopping else deadline
                next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS
                status = history.status()
            advance(1, status)
            called_off = bool(self._settings.callbacks) and self._call_back(round)
            if called_off or round + 1 >= min(deadline, self._last):
                break
            if saving and saving.due():
                saving.save(checkpoint.dumps(self._model(), self._start))
        model = self._model()
        advance(0, history.status())
        return model.first_rounds(stopping.best()) if stopping else model

    def _catch_up(self) -> int:
        """Bring the scores and curves up to the checkpoint, or else to the initial model.

        Returns the number of rounds that are thereby done.
        """
        start, train = self._start, self._train
        for rows in (train, *self._valid):
            rows.start_from(start.base_scores)
        self._grower.choose_scale()
        state = self._checkpoints.load() if self._checkpoints else None
        resumed = None if state is None else checkpoint.loads(state, start, self._last)
        if resumed:
            self._forest = resumed.forest
            self._history.restore(resumed.history)
        if not self._forest.trees:
            return 0
        replay = Replay(self._forest, start.binning, start.outputs, self._worker)
        for rows in (train, *self._valid) if resumed else (train,):
            replay.add(0, replay.rounds, rows)
        # The initial model may have been validated on other rows, so its curves are drawn anew.
        for round in range(0 if resumed else replay.rounds):
            for rows in self._valid:
                replay.add(round, round + 1, rows)
            self._history.measure()
        self._history.settle()
        return replay.rounds

    def _model(self) -> Model:
        grown = self._grower.take()
        self._forest = Forest.concatenate([self._forest, grown]) if self._forest.trees else grown
        history = {
            name: {metric: list(curve) for metric, curve in curves.items()}
            for name, curves in self._history.settle().items()
        }
        return replace(self._start, forest=self._forest, history=history)

    def _call_back(self, round: int) -> bool:
        """Run the callbacks on the first worker, and tell all whether one asks to stop."""
        collective, stop = self._worker.collective, np.zeros(1, np.int32)
        if collective.rank == 0:
            ended = Round(round, self._model, self._history.settle)
            answers = [callback(ended) for callback in self._settings.callbacks]
            stop[0] = any(answer is True or answer is np.True_ for answer in answers)
        collective.max(stop)
        return bool(stop[0])
