"""One model's training, which can be put away to make room, and taken up again."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.device import to_host
from treemill.train.boosting.booster import Booster
from treemill.train.boosting.columns import TrainedColumns
from treemill.train.boosting.history import Curves
from treemill.train.boosting.replay import Replay
from treemill.train.model.model import Model
from treemill.train.sets.labels import Classes
from treemill.train.sets.scored import ScoredSet
from treemill.train.settings import TrainSettings


@dataclass(eq=False)
class Course:
    """It is open while it has a booster. Only then does it hold any training rows."""

    name: str
    """Tells it from the stage's other courses, in a checkpoint."""
    settings: TrainSettings
    columns: Callable[[], TrainedColumns]
    initial: Model | None
    classes: Classes | None
    is_fold: bool
    size: int
    """About how many bytes it takes when it is open."""

    booster: Booster | None = None
    rounds: int = 0
    start: Model = field(init=False)
    higher_is_better: bool = field(init=False)
    valid: dict[str, ScoredSet] = field(init=False)
    _scored_rounds: int | None = None
    """How many rounds the scores in `valid` hold, if that is known."""
    _presented: Callable[[Model], Model] = field(init=False)
    _reached: Model | None = None

    @property
    def has_begun(self) -> bool:
        """Whether it has ever been open, and so has the fields that no one gave it."""
        return bool(self.booster or self._reached)

    @property
    def curves(self) -> Curves:
        """Complete up to the last `settle`."""
        return self.booster.history.curves if self.booster else self.reached().history

    def open(self, collective: Collective, saved: Callable[["Course"], Model | None]) -> None:
        """Make it ready to grow. The first time, `saved` may give a model to go on from."""
        columns = self.columns()
        booster = Booster(
            self.settings, columns, self.initial, self.classes, collective, is_fold=self.is_fold
        )
        self.start, self.higher_is_better = booster.start, booster.history.higher_is_better
        self.valid, self._scored_rounds = booster.valid, None
        self._presented = columns.presenter
        reached = self._reached or saved(self)
        booster.resume(reached)
        self.booster, self.rounds = booster, (reached or self.start).rounds

    def close(self) -> None:
        """Keep the trees and the curves, and let the rest go."""
        if self.booster and not self.booster.is_behind:
            self._scored_rounds = self.rounds
        self._reached, self.booster = self.reached(), None

    def settle(self) -> Curves:
        """Wait for the device, and bring the curves up to date."""
        return self.booster.history.settle() if self.booster else self.curves

    def reached(self) -> Model:
        """Return the model so far, in terms of the columns that it was trained on."""
        model = self.booster.model() if self.booster else self._reached
        assert model is not None
        return model

    def scores(self, rounds: int) -> dict[str, NDArray[np.float32]]:
        """Return a closed course's raw scores on each validation set, after so many rounds."""
        if self.valid and rounds != self._scored_rounds:
            model, worker = (
                self.reached().first_rounds(rounds),
                next(iter(self.valid.values())).worker,
            )
            replay = Replay(model.forest, model.binning, model.outputs, worker)
            for rows in self.valid.values():
                rows.start_from(model.base_scores)
                replay.add(0, rounds, rows)
            self._scored_rounds = rounds
        return {name: to_host(rows.scores).copy() for name, rows in self.valid.items()}

    def model(self) -> Model:
        """Return the model so far, as users get it."""
        return self._presented(self.reached())
