"""What `Split` has decided for each row."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Folds: TypeAlias = NDArray[np.int16]
"""Two lines: the fold that validates each row, counted from 1 or else 0; and how many of the first
folds do not train on it, since it comes too late for them. A hold-out is a single fold."""


def is_validated(folds: Folds, fold: int) -> NDArray[np.bool_]:
    """Say which rows a fold, counted from 0, is judged on."""
    return np.asarray(folds[0] == fold + 1)


def is_trained(folds: Folds, fold: int) -> NDArray[np.bool_]:
    """Say which rows a fold trains on."""
    return np.asarray((folds[0] != fold + 1) & (folds[1] <= fold))


@dataclass(frozen=True, eq=False)
class RowMarks:
    """The folds of a source's rows from `start` on. Any other row is only ever trained on."""

    count: int
    start: int
    folds: Folds

    def between(self, first: int, stop: int) -> Folds:
        """Return the folds of some rows."""
        found = np.zeros((2, stop - first), np.int16)
        low, high = max(first, self.start), min(stop, self.start + self.folds.shape[1])
        if low < high:
            found[:, low - first : high - first] = self.folds[
                :, low - self.start : high - self.start
            ]
        return found
