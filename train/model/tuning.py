"""What a model keeps of the search that chose it."""

import json
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict


class TrialRecord(BaseModel):
    """One trial's outcome."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    settings: dict[str, Any]
    """Those of `Train` that the trial chose."""
    rounds: int
    metric: float
    """The first metric's mean over the folds."""
    dropped: bool
    """Whether it ended with the screening."""
    weight: float


class Tuning(BaseModel):
    """The trials, and the metrics of their blend by set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    trials: tuple[TrialRecord, ...]
    metrics: dict[str, dict[str, float]]

    def table(self) -> pa.Table:
        """Return a row for each trial, with a column for each setting that any trial chose."""
        columns: dict[str, Any] = {"trial": list(range(len(self.trials)))}
        for name in ("metric", "rounds", "weight", "dropped"):
            columns[name] = [getattr(trial, name) for trial in self.trials]
        for name in dict.fromkeys(name for trial in self.trials for name in trial.settings):
            columns[name] = _of_one_type([trial.settings.get(name) for trial in self.trials])
        return pa.table(columns)


def _of_one_type(values: list[Any]) -> list[Any]:
    """A setting such as category_statistics takes several types, which are then shown as text."""
    types = {float if type(value) is int else type(value) for value in values if value is not None}
    if len(types) <= 1 and types <= {float, bool, str}:
        return values
    return [value if isinstance(value, str | None) else json.dumps(value) for value in values]
