"""One model's training, which can be put away to make room, and taken up again."""

from collections.abc import Callable
from dataclasses import dataclass, field

from treemill.collective import Collective
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.rows import BinnedRows
from treemill.train.boosting.booster import Booster
from treemill.train.boosting.columns import TrainedColumns
from treemill.train.boosting.history import Curves
from treemill.train.model.model import Model
from treemill.train.sets.labels import Classes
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
    size: int
    """About how many bytes it takes when it is open."""

    booster: Booster | None = None
    rounds: int = 0
    start: Model = field(init=False)
    higher_is_better: bool = field(init=False)
    valid: dict[str, BinnedRows] = field(init=False)
    binning: Binning = field(init=False)
    """That of `valid`, and of the trees in `reached`."""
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
        booster = Booster(self.settings, columns, self.initial, self.classes, collective)
        self.start, self.higher_is_better = booster.start, booster.history.higher_is_better
        self.valid, self.binning = columns.data.valid, columns.data.binning
        self._presented = columns.presenter
        reached = self._reached or saved(self)
        booster.resume(reached)
        self.booster, self.rounds = booster, (reached or self.start).rounds

    def close(self) -> None:
        """Keep the trees and the curves, and let the rest go."""
        self._reached, self.booster = self.reached(), None

    def settle(self) -> Curves:
        """Wait for the device, and bring the curves up to date."""
        return self.booster.history.settle() if self.booster else self.curves

    def reached(self) -> Model:
        """Return the model so far, in terms of the columns that it was trained on."""
        model = self.booster.model() if self.booster else self._reached
        assert model is not None
        return model

    def model(self) -> Model:
        """Return the model so far, as users get it."""
        return self._presented(self.reached())
