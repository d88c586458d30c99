"""The state that training resumes from: the trees and the curves, which all workers share."""

import math
from dataclasses import replace
from typing import Any

from treemill.archive import Arrays, FileKind
from treemill.errors import DataError, warn
from treemill.train.model.forest import Forest, require
from treemill.train.model.model import Model

CHECKPOINT_FILE = FileKind("checkpoint", version=1)


def dumps(model: Model, start: Model) -> bytes:
    """Store `model`, which a run that began with `start` has reached."""
    document = {"run": _identity(start), "history": model.history}
    return CHECKPOINT_FILE.dumps(document, model.forest.to_arrays())


def loads(state: bytes, start: Model, last_round: int) -> Model | None:
    """Return the model that a run from `start` had reached, or warn and return None."""

    def build(document: Any, arrays: Arrays) -> Model:
        require(document["run"] == _identity(start), "it belongs to another run")
        history = {
            name: {metric: [*map(float, document["history"][name][metric])] for metric in curves}
            for name, curves in start.history.items()
        }
        model = replace(start, forest=Forest.from_arrays(arrays), history=history)
        model.validate()
        require(model.forest.width == start.forest.width, "its leaves have another width")
        require(start.rounds <= model.rounds <= last_round, "it has a wrong number of rounds")
        lengths = [len(curve) for curves in history.values() for curve in curves.values()]
        require(all(length == model.rounds for length in lengths), "its curves are incomplete")
        if start.parameters.get("early_stopping_round"):
            watched = next(curve for curves in history.values() for curve in curves.values())
            require(not any(map(math.isnan, watched[start.rounds :])), "its first metric is NaN")
        return model

    try:
        return CHECKPOINT_FILE.loads(state, "The checkpoint", build)
    except DataError as error:
        reason = str(error).split(". ")[0]
        warn(f"{reason}. Training starts afresh.")
        return None


def _identity(start: Model) -> list[Any]:
    return [start.fingerprint, start.parameters]
