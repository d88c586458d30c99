"""One model in training: all that it needs on the device."""

from dataclasses import replace

from treemill.collective import Collective
from treemill.train.boosting.columns import TrainedColumns
from treemill.train.boosting.grower import Grower
from treemill.train.boosting.history import History
from treemill.train.boosting.problem import Problem, check_continuation
from treemill.train.boosting.replay import Replay
from treemill.train.model.forest import Forest
from treemill.train.model.model import Model
from treemill.train.sets.labels import Classes, Labels
from treemill.train.sets.worker import Worker
from treemill.train.settings import TrainSettings


class Booster:
    """One worker's part of one model's training. Its models are of `columns.data`'s features."""

    def __init__(
        self,
        settings: TrainSettings,
        columns: TrainedColumns,
        initial: Model | None,
        classes: Classes | None,
        collective: Collective,
        *,
        is_fold: bool,
    ) -> None:
        """A fold scores its validation rows even if it has no metric."""
        self.columns, data = columns, columns.data
        self._worker = worker = Worker(data.device, collective)
        valid = data.valid if settings.metrics or is_fold else {}
        sets = [(None, data.train), *valid.items()]
        labels = [Labels(name, rows, data.schema, worker) for name, rows in sets]
        for each in labels:
            each.require_finite(unless_bounds=settings.make_objective().takes_bounds)
        problem = Problem.pose(settings, labels[0], initial, classes)
        if initial:
            check_continuation(initial, problem, data)
        if is_fold or columns.statistics:  # These bins are a copy, for which no room was made.
            data.make_room(problem.outputs.count)
        self._train, *scored = map(problem.scored, labels)
        self.valid = dict(zip(valid, scored, strict=True))
        judged = self.valid if settings.metrics else {}
        self.history = History(
            {name: problem.metrics(rows) for name, rows in judged.items()}, worker
        )
        self.grower = Grower(problem, data.binning, columns.rules, self._train, scored)
        self.start = Model(
            schema=data.schema,
            cuts=data.cuts,
            forest=initial.forest if initial else Forest.empty(problem.leaf_width),
            base_scores=initial.base_scores if initial else problem.base_scores(self._train),
            objective=settings.objective_name,
            link=problem.objective.model_link,
            classes=problem.outputs.classes,
            parameters=settings.plain_values(),
            history={name: {metric: [] for metric in settings.metrics} for name in judged},
        )
        self._forest = self.start.forest
        self.is_behind = True

    def resume(self, reached: Model | None) -> None:
        """Take up the trees and curves of a model that was reached before, or else `start`'s."""
        self._forest = (reached or self.start).forest
        if reached:
            self.history.restore(reached.history)
        elif self._forest.trees:
            # The initial model may have been validated on other rows, so its curves are drawn anew.
            replay = self._replay()
            for rows in self.valid.values():
                rows.start_from(self.start.base_scores)
            for round in range(replay.rounds):
                for rows in self.valid.values():
                    replay.add(round, round + 1, rows)
                self.history.measure()
            self.history.settle()

    def model(self) -> Model:
        """Wait for the device, and return the model so far."""
        grown = self.grower.take()
        self._forest = Forest.concatenate([self._forest, grown]) if self._forest.trees else grown
        history = {
            name: {metric: list(curve) for metric, curve in curves.items()}
            for name, curves in self.history.settle().items()
        }
        return replace(self.start, forest=self._forest, history=history)

    def catch_up(self) -> None:
        """Before the first new round, bring the scores up to the trees so far."""
        if not self.is_behind:
            return
        self.is_behind, sets = False, (self._train, *self.valid.values())
        for rows in sets:
            rows.start_from(self.start.base_scores)
        self.grower.gradients.choose_scale()
        if self._forest.trees:
            replay = self._replay()
            for rows in sets:
                replay.add(0, replay.rounds, rows)

    def _replay(self) -> Replay:
        return Replay(self._forest, self.start.binning, self.start.outputs, self._worker)
