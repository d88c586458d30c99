"""The boosting loop, which takes as many models through their rounds at once as memory holds.

A round only queues work on the GPU. The host waits when it needs a number: a few times a second
for the progress bar, and when early stopping could end a cohort. No result depends on which models
grow together, or on how far past its end a cohort has run.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from treemill.context import Context
from treemill.device import CPU, thread_limit
from treemill.ingest.binning.binned import BinnedDataset
from treemill.train.boosting.checkpoint import Journal
from treemill.train.boosting.cohort import Cohort
from treemill.train.boosting.course import Course
from treemill.train.boosting.side_by_side import SideBySide

_SECONDS_BETWEEN_READINGS = 0.2
_MOST_AT_ONCE = 256
_MODELS_A_THREAD = 4
"""On the CPU, enough to keep the threads busy. More would only push each other out of the cache."""
_LEAST_TURN = 64
"""The fewest rounds for which a course is opened, if its cohort must take turns."""
_ROUNDS_BETWEEN_STOPS = {"cpu": 4, "cuda": 16}
"""With several cohorts. Each stop empties the GPU's queue, and makes the rest regroup."""


class BoostingLoop:
    """Trains one stage's models. Every worker must make the same calls."""

    def __init__(self, data: BinnedDataset, context: Context, room: int) -> None:
        """The open courses may take `room` bytes."""
        device = data.device
        self._device, self._collective = device, context.collective
        if spilled := sum(self._collective.gather(data.spilled_bytes)):
            context.notice(
                f"{spilled / 2**20:,.1f} MiB of bins do not fit on the GPU. They stay in host "
                "memory and stream to it, which is slower and gives the same model."
            )
        self._journal, self._turn_end = Journal(context), 0
        self._room = room
        threads = min(self._collective.gather(thread_limit() or 1))
        self._enough = _MODELS_A_THREAD * threads if device == CPU else _MOST_AT_ONCE

    def run(self, cohorts: Sequence[Cohort], moved: Callable[[], None]) -> None:
        """Take the cohorts to their ends, and call `moved` whenever they have come further."""
        while waiting := [cohort for cohort in cohorts if not cohort.is_done]:
            admitted = self._admit(waiting)
            for cohort, courses in admitted.items():
                for course in courses:
                    course.open(
                        self._collective, partial(self._journal.reached, last_round=cohort.last)
                    )
                cohort.settle()
            moved()
            # After a checkpoint they may be at different rounds.
            while admitted := self._still_going(admitted):
                self._grow(admitted, moved)
        moved()

    def _admit(self, waiting: Sequence[Cohort]) -> dict[Cohort, list[Course]]:
        """Choose whole cohorts that fit in memory, or else those courses of one that lag."""
        admitted: dict[Cohort, list[Course]] = {}
        room, count = self._room, 0
        for cohort in waiting:
            room -= sum(course.size for course in cohort.courses)
            count += len(cohort.courses)
            if room < 0 or count > _MOST_AT_ONCE:
                break
            admitted[cohort] = cohort.courses
            if count >= self._enough:
                break
        if admitted:
            return admitted
        cohort = waiting[0]
        lagging = [c for c in cohort.courses if not c.has_begun]
        lagging = lagging or [c for c in cohort.courses if c.rounds == cohort.rounds]
        self._turn_end = min(cohort.last, max(cohort.end, 2 * cohort.rounds, _LEAST_TURN))
        return {cohort: lagging[: min(max(self._room // lagging[0].size, 1), _MOST_AT_ONCE)]}

    def _goal(self, cohort: Cohort, courses: list[Course]) -> int:
        """Return the round up to which some open courses go, as far as is known."""
        return cohort.end if len(courses) == len(cohort.courses) else self._turn_end

    def _still_going(self, admitted: dict[Cohort, list[Course]]) -> dict[Cohort, list[Course]]:
        """Close the courses that have reached their goals, and return the others."""
        going = {}
        for cohort, courses in admitted.items():
            if (rounds := min(course.rounds for course in courses)) >= cohort.end:
                cohort.settle()
            if rounds < self._goal(cohort, courses):
                going[cohort] = courses
                continue
            for course in courses:
                course.close()
        return going

    def _grow(self, admitted: dict[Cohort, list[Course]], moved: Callable[[], None]) -> None:
        """Add rounds to the courses that have the fewest, until some course is at its goal."""
        every = [course for courses in admitted.values() for course in courses]
        round = min(course.rounds for course in every)
        growing = [
            (course, course.booster)
            for course in every
            if course.rounds == round and course.booster
        ]
        others_at = {course.rounds for course in every} - {round}
        interval = _ROUNDS_BETWEEN_STOPS[self._device.kind] if len(admitted) > 1 else 1
        together = SideBySide([booster for _, booster in growing], self._device)
        next_reading = 0.0
        while True:
            together.grow(round)
            round += 1
            for course, _ in growing:
                course.rounds = round
            # Workers read together, so the clock cannot decide for them.
            if self._collective.size > 1:
                for cohort in admitted:
                    cohort.settle()
            elif time.monotonic() >= next_reading:
                next(iter(admitted)).settle()
                next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS
            moved()
            is_over = round in others_at
            for cohort, courses in admitted.items():
                cohort.call_back(self._collective)
                may_stop = round % interval == 0 or round >= cohort.last
                if may_stop and round >= self._goal(cohort, courses):
                    cohort.settle()
                    is_over |= round >= self._goal(cohort, courses)
            if is_over:
                return
            self._journal.save_if_due()
