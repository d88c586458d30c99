"""One set of settings on its way through the search."""

import math
from dataclasses import dataclass, field
from typing import Any

from treemill.train.boosting.cohort import Cohort
from treemill.train.crossing.scores import SetScores
from treemill.train.settings import TrainSettings

_SCREENING_RATE, _SCREENING_ROUNDS, _SCREENING_PATIENCE = 0.15, 300, 20
_FINAL_ROUNDS, _FINAL_PATIENCE = 500, 60
"""A finalist's learning rate is lowered so that it takes about this many rounds."""
_LEAST_RATE, _GREATEST_RATE = 0.01, 0.5
_FULL_MEMBERS = 3
"""A trial may take so few rounds that this many fit in the model."""


@dataclass(eq=False)
class Trial:
    """It is screened at a high learning rate. A finalist then runs again at a low one."""

    number: int
    chosen: dict[str, Any]
    """The settings that were not given to `Tune`, but for its pace."""
    given: dict[str, Any]
    trees_per_round: int
    max_trees: int
    growth: float
    """How many more rounds suit all rows than the folds' share of them."""

    pace: dict[str, Any] = field(default_factory=dict)
    is_finalist: bool = False
    cohort: Cohort = field(init=False)
    scores: SetScores = field(init=False)
    metric: float = math.nan

    @property
    def settings(self) -> TrainSettings:
        """Those of its latest run."""
        return TrainSettings(**self.given | self.chosen | self.pace)

    @property
    def most_rounds(self) -> int:
        """On all rows."""
        room = self.max_trees // self.trees_per_round
        wanted: int = (self.given | self.chosen).get(
            "num_iterations", max(room // _FULL_MEMBERS, 1)
        )
        return min(wanted, room)

    @property
    def rounds(self) -> int:
        """How many rounds it takes on all rows."""
        return min(round(self.cohort.best * self.growth), self.most_rounds)

    def pace_screening(self) -> None:
        """Choose the learning rate and the rounds of its first run."""
        rounds = min(self.most_rounds, _SCREENING_ROUNDS)
        rate = min(_SCREENING_RATE * math.sqrt(_SCREENING_ROUNDS / rounds), _GREATEST_RATE)
        self._set_pace(rate, rounds, _SCREENING_PATIENCE)

    def pace_final(self) -> bool:
        """Choose them for its second run, and say whether that could differ from the first."""
        self.is_finalist, before, cohort = True, self.settings, self.cohort
        was_cut_short = cohort.end == cohort.last
        needed = cohort.best * (2 if was_cut_short else 1)
        rate = before.learning_rate * min(needed / min(_FINAL_ROUNDS, self.most_rounds / 2), 1)
        self._set_pace(max(rate, _LEAST_RATE), self.most_rounds, _FINAL_PATIENCE)
        is_longer = was_cut_short and self.most_rounds > cohort.last
        return is_longer or self.settings.learning_rate != before.learning_rate

    def _set_pace(self, rate: float, rounds: int, patience: int) -> None:
        held = self.given | self.chosen
        if "learning_rate" in held:  # A slow trial improves in smaller steps.
            patience = _FINAL_PATIENCE
        pace = {"learning_rate": float(f"{rate:.2g}"), "early_stopping_round": patience}
        self.pace = {name: value for name, value in pace.items() if name not in held}
        self.pace["num_iterations"] = rounds
