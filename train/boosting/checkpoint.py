"""The state that training resumes from: the trees and the curves, which all workers share."""

import math
from dataclasses import replace
from typing import Any

from treemill.archive import Arrays, FileKind
from treemill.context import Context
from treemill.errors import DataError, TreemillError, warn
from treemill.train.boosting.course import Course
from treemill.train.model.forest import Forest, require
from treemill.train.model.model import Model

CHECKPOINT_FILE = FileKind("checkpoint", version=2)

_Entry = tuple[Any, Arrays]


class Journal:
    """Saves and restores all the courses of one stage. Every worker must make one."""

    def __init__(self, context: Context) -> None:
        self._saving = context.checkpoints if context.collective.rank == 0 else None
        self._courses: dict[str, Course] = {}
        self._saved: dict[str, _Entry] = {}
        if context.checkpoints and (state := context.checkpoints.load()) is not None:
            try:
                self._saved = CHECKPOINT_FILE.loads(state, "The checkpoint", _entries)
            except DataError as error:
                _start_afresh(str(error).split(". ")[0])

    def reached(self, course: Course, last_round: int) -> Model | None:
        """Return what an earlier run made of a course, which is saved from now on."""
        if self._saving:
            self._courses[course.name] = course
        if (entry := self._saved.pop(course.name, None)) is None:
            return None
        try:
            return _restored(*entry, course.start, last_round)
        except (LookupError, TreemillError, TypeError, ValueError) as error:
            self._saved.clear()
            _start_afresh(f"The checkpoint is damaged ({error!r:.200})")
            return None

    def save_if_due(self) -> None:
        """Save every course that has begun, and those of the last run that have not."""
        if not (self._saving and self._saving.due()):
            return
        entries = dict(self._saved)
        for name, course in self._courses.items():
            model = course.reached()
            document = {"run": _identity(course.start), "history": model.history}
            entries[name] = document, model.forest.to_arrays()
        arrays = {
            f"{name}/{key}": array
            for name, (_, own) in entries.items()
            for key, array in own.items()
        }
        self._saving.save(
            CHECKPOINT_FILE.dumps({n: entry[0] for n, entry in entries.items()}, arrays)
        )


def _entries(document: Any, arrays: Arrays) -> dict[str, _Entry]:
    by_course: dict[str, dict[str, Any]] = {name: {} for name in document}
    for key, array in arrays.items():
        name, _, field = key.rpartition("/")
        by_course[name][field] = array
    return {name: (document[name], own) for name, own in by_course.items()}


def _restored(document: Any, arrays: Arrays, start: Model, last_round: int) -> Model:
    require(document["run"] == _identity(start), "it belongs to another run")
    history = {
        name: {metric: [*map(float, document["history"][name][metric])] for metric in curves}
        for name, curves in start.history.items()
    }
    model = replace(start, forest=Forest.from_arrays(arrays), history=history)
    model.validate()
    require(model.forest.width == start.forest.width, "its leaves have another width")
    require(start.rounds <= model.rounds <= last_round, "it has a wrong number of rounds")
    curves = [curve for own in history.values() for curve in own.values()]
    require(all(len(curve) == model.rounds for curve in curves), "its curves are incomplete")
    if curves and start.parameters.get("early_stopping_round"):
        require(not any(map(math.isnan, curves[0][start.rounds :])), "its first metric is NaN")
    return model


def _identity(start: Model) -> list[Any]:
    return [start.fingerprint, start.parameters]


def _start_afresh(reason: str) -> None:
    warn(f"{reason}. Training starts afresh.")
