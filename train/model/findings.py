"""What a model keeps of the rows that it was trained and evaluated on: totals, and never a row."""

import json
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from treemill.archive import Arrays

NOTABLE_PSI, LARGE_PSI = 0.1, 0.25
"""The customary marks of a shift worth a look, and of one that calls for action."""
_CHANCE_PSI = 40
"""Divided by the rows, what a chi-squared statistic of 20 groups seldom exceeds."""
_MOST_DRIFT_LISTED = 200


def shift_of(psi: float | None, rows: int) -> str:
    """Call a PSI 'large', 'notable' or nothing, allowing for chance in a sample of so many rows."""
    beyond = (psi or 0) - _CHANCE_PSI / max(rows, 1)
    return "large" if beyond >= LARGE_PSI else "notable" * (beyond >= NOTABLE_PSI)


class Finding(BaseModel):
    """Plain values that are stored with a model."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class SetFacts(Finding):
    """The size of one set of rows."""

    rows: int
    queries: int | None
    label_means: tuple[float, ...]
    """Unweighted, for each output. That of a class is its share of the rows."""


class Series(Finding):
    """One line of a plot, with a band around it if it has `low` and `high`."""

    name: str
    x: tuple[float, ...]
    y: tuple[float, ...]
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()


class Plot(Finding):
    """How predictions relate to labels."""

    kind: Literal["roc", "calibration", "residuals", "errors", "ranks", "coverage", "survival"]
    series: tuple[Series, ...]


class Effect(Finding):
    """One feature's mean SHAP value for one output, in groups of rows."""

    feature: str
    output: str
    groups: tuple[tuple[str, float, float], ...]
    """Each group's description, its share of the rows, and its mean."""


class Effects(Finding):
    """A summary of the SHAP values of some rows."""

    rows: int
    sizes: dict[str, float]
    """The leading features' mean absolute values, summed over the outputs."""
    leading: tuple[Effect, ...]


class ColumnDrift(Finding):
    """One feature in new rows and in training. What a model did not record is None."""

    column: str
    psi: float | None
    missing: float
    unseen: float
    training_missing: float | None
    training_unseen: float


class Drift(Finding):
    """The drift of the features that were read, in a sample of new rows, the largest first."""

    sampled_rows: int
    columns: tuple[ColumnDrift, ...]

    def plain(self) -> dict[str, Any]:
        """Return what records and manifests hold."""
        listed = [own.model_dump() for own in self.columns[:_MOST_DRIFT_LISTED]]
        return {"sampled_rows": self.sampled_rows, "columns": listed}


class GroupMetrics(Finding):
    """The rows with one value in the column `by`. A metric that they leave undefined is NaN."""

    value: bool | int | float | str | None
    rows: int
    metrics: dict[str, float]


class Verdict(Finding):
    """One condition of a gate."""

    text: str
    passed: bool


class Review(Finding):
    """All that an `Evaluation` holds."""

    source: str
    facts: SetFacts
    metrics: dict[str, float]
    by: str | None = None
    groups: tuple[GroupMetrics, ...] = ()
    drift: Drift
    baseline_fingerprint: str | None = None
    baseline: dict[str, float] | None = None
    verdicts: tuple[Verdict, ...] = ()
    plots: tuple[Plot, ...] = ()
    effects: Effects | None = None


class Evaluation(dict[str, float]):
    """Each metric's value on some labelled rows. The attributes say more about those."""

    def __init__(self, review: Review) -> None:
        super().__init__(review.metrics)
        self.review = review

    @property
    def rows(self) -> int:
        """How many rows were measured."""
        return self.review.facts.rows

    @property
    def baseline(self) -> dict[str, float] | None:
        """The baseline's metrics on the same rows, if there was one."""
        return self.review.baseline

    @property
    def groups(self) -> pa.Table | None:
        """With `by`: a row for each value, with its count of `rows` and its metrics."""
        if (by := self.review.by) is None:
            return None
        groups = self.review.groups
        columns = [[own.value for own in groups], [own.rows for own in groups]]
        columns += [[own.metrics[name] for own in groups] for name in self]
        return pa.table([pa.array(own) for own in columns], [by, "rows", *self])

    @property
    def drift(self) -> pa.Table:
        """A row for each feature that was read, the one that differs most from training first."""
        columns = self.review.drift.columns
        return pa.table({n: [getattr(own, n) for own in columns] for n in ColumnDrift.model_fields})

    def plain(self) -> dict[str, Any]:
        """Return what records and manifests hold, with None for numbers that JSON lacks."""
        document = self.review.model_dump(exclude={"facts", "drift", "plots", "effects"})
        document = {"rows": self.rows, **document, "drift": self.review.drift.plain()}
        return dict(json.loads(json.dumps(document), parse_constant=lambda _: None))


class TrainingFacts(Finding):
    """The plain values of a `Profile`."""

    train: SetFacts
    valid: dict[str, SetFacts]
    plots: tuple[Plot, ...] = ()
    plotted: str | None = None
    """The validation set that the plots show, or 'cv'."""


@dataclass(frozen=True, eq=False)
class Profile:
    """The rows that a model was trained and validated on."""

    facts: TrainingFacts
    counts: NDArray[np.int64]
    """The training rows in each bin, or a sample of them. The features' bins lie end to end."""
    sample: NDArray[np.float32] | None = None
    """The encoded features of a few rows, from which the report gets its SHAP values. They are
    the one exception: they stay in memory and in the cache, and no model's file has them."""

    def to_stored(self, *, with_sample: bool) -> tuple[dict[str, Any], Arrays]:
        """Return plain values and arrays."""
        arrays: dict[str, Any] = {"profile.counts": self.counts}
        if with_sample and self.sample is not None:
            arrays["profile.sample"] = self.sample
        return self.facts.model_dump(), arrays

    @classmethod
    def from_stored(cls, document: Any, arrays: Arrays) -> Self:
        """Rebuild what `to_stored` gave."""
        facts = TrainingFacts.model_validate(document)
        return cls(facts, arrays["profile.counts"], arrays.get("profile.sample"))
