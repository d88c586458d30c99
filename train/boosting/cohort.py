"""Models that take the same number of rounds: one alone, or one for each fold."""

from dataclasses import replace

import numpy as np

from treemill.collective import Collective
from treemill.train.boosting.callbacks import Round
from treemill.train.boosting.course import Course
from treemill.train.boosting.history import EarlyStopping, mean
from treemill.train.model.model import Model


class Cohort:
    """Its courses have the same settings, and stop early on the mean of their first sets."""

    def __init__(
        self, courses: list[Course], *, rounds: int | None = None, calls_back: bool = True
    ) -> None:
        """With `rounds`, it takes exactly that many, those of any initial model included."""
        self.courses, settings, initial = courses, courses[0].settings, courses[0].initial
        self.first = initial.rounds if initial else 0
        self.last = self.first + settings.num_iterations if rounds is None else rounds
        self._callbacks = settings.callbacks if calls_back else ()
        self.status = ""
        """The watched metric's latest value, for a progress bar."""
        self._stopping, self._most_kept = None, self.last
        if rounds is None and (patience := settings.early_stopping_round):
            metric, delta = next(iter(settings.metrics)), settings.early_stopping_min_delta
            self._stopping = EarlyStopping(metric, patience, delta, self.first)

    @property
    def rounds(self) -> int:
        """How many rounds all its courses have."""
        return min(course.rounds for course in self.courses)

    @property
    def end(self) -> int:
        """How many rounds there will be if none of the unread or coming ones improves."""
        return min(self.last, self._stopping.deadline) if self._stopping else self.last

    @property
    def best(self) -> int:
        """How many rounds its models keep, once it is done."""
        return min(self._stopping.best if self._stopping else self.last, self._most_kept)

    @property
    def is_done(self) -> bool:
        """As of the last `settle`."""
        return all(course.has_begun for course in self.courses) and self.rounds >= self.end

    def keep(self, rounds: int) -> None:
        """Cut its models to at most so many rounds."""
        self._most_kept = rounds

    def settle(self) -> None:
        """Wait for the device, and take note of the new rounds' metrics."""
        begun = [course.settle() for course in self.courses if course.has_begun]
        if len(begun) < len(self.courses):
            return
        self.status = self._latest()
        if self._stopping:
            self._stopping.follow(self._watched(), self.courses[0].higher_is_better)

    def _latest(self) -> str:
        if not self.courses[0].curves:
            return ""
        (name, curves), *_ = self.courses[0].curves.items()
        if not (rounds := min(map(len, watched := self._watched()))):
            return ""
        value = mean([curve[rounds - 1] for curve in watched])
        return f"{name if len(watched) == 1 else 'cv'} {next(iter(curves))} {value:.5g}"

    def call_back(self, collective: Collective) -> None:
        """After a round, run the callbacks on the first worker. If one asks to stop, all do."""
        if not self._callbacks:
            return
        course, stop = self.courses[0], np.zeros(1, np.int32)
        if collective.rank == 0:
            ended = Round(course.rounds - 1, course.model, course.settle)
            answers = [callback(ended) for callback in self._callbacks]
            stop[0] = any(answer is True or answer is np.True_ for answer in answers)
        collective.max(stop)
        self.last = course.rounds if stop[0] else self.last

    def model(self, course: int = 0) -> Model:
        """Return one of its models, cut to the best round."""
        model = self.courses[course].model().first_rounds(self.best)
        history = {
            name: {metric: curve[: self.end] for metric, curve in curves.items()}
            for name, curves in model.history.items()
        }
        return replace(model, history=history)

    def _watched(self) -> list[list[float]]:
        return [next(iter(next(iter(course.curves.values())).values())) for course in self.courses]
