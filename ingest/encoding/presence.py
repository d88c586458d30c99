"""Noticing columns that new rows fill far less often than the training rows did."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from treemill.device import Array, to_host
from treemill.ingest.encoding.column_views import ColumnViews, view_matrix
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.schema import Category, Feature

FEWEST_JUDGED_ROWS = 20
_SAMPLED_FROM_A_PIECE = 128
_WORTH_TELLING = {"category": 0.25}
"""The share of its values that a column must have lost, by kind. For other kinds it is half."""
_BEYOND_CHANCE = 4
"""How many standard errors the loss must be, so that small healthy batches stay quiet."""
_MOST_LISTED = 10


def spread_rows(rows: int, wanted: int) -> NDArray[np.int64]:
    """Return up to `wanted` ascending rows, one from each equal range, in step with no period."""
    count = min(rows, wanted)
    edges = np.arange(count + 1) * rows // max(count, 1)
    places = np.arange(count) * (math.sqrt(5) - 1) / 2
    places -= np.floor(places)
    return np.asarray(edges[:-1] + np.diff(edges) * places, np.int64)


class Onlooker(Protocol):
    """Is shown a frame's rows, in order, as they are encoded: either all at once, or in pieces."""

    def add_columns(self, columns: ColumnViews) -> None: ...
    def add_encoded(self, matrix: Array) -> None: ...


class Presence:
    """Estimates the share of rows in which each feature has a value that the model knows."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._present, self._rows, self._sampled = np.zeros(len(features)), 0, 0

    @staticmethod
    def can_judge(rows: int) -> bool:
        """Say whether so many rows could ever be found wanting."""
        return rows >= FEWEST_JUDGED_ROWS

    def add_columns(self, columns: ColumnViews) -> None:
        """Take note of a sample of the features' columns, on the device that holds them."""
        rows = spread_rows(columns.span, _SAMPLED_FROM_A_PIECE)
        sample = to_host(to_floats(columns.keep(rows), columns.device))
        self.add(np.count_nonzero(sample == sample, axis=0), len(sample), columns.span)

    def add_encoded(self, matrix: Array) -> None:
        """Take note of a sample of encoded rows, on either device."""
        self.add_columns(view_matrix(matrix))

    def include(self, other: "Presence") -> None:
        """Take note of the rows that another has seen."""
        self._present += other._present
        self._rows, self._sampled = self._rows + other._rows, self._sampled + other._sampled

    def add(self, counts: NDArray[np.int64], sampled: int, rows: int) -> None:
        """Take note of `rows` rows, in `sampled` of which the features have `counts` values."""
        self._present += counts * (rows / max(sampled, 1))
        self._rows, self._sampled = self._rows + rows, self._sampled + sampled

    @property
    def shares(self) -> list[float]:
        """Each feature's share of rows with a value."""
        return list((self._present / max(self._rows, 1)).clip(0, 1).tolist())

    @property
    def lacking(self) -> list[int]:
        """The positions of the features whose share is below 1 by more than a rounding."""
        return list(np.flatnonzero(self._present < max(self._rows, 1) * (1 - 1e-9)).tolist())

    def loss(
        self, where: str, unseen: Callable[[Feature], Iterable[Category]] = lambda feature: ()
    ) -> str | None:
        """Return a warning if columns have lost their meaning. `unseen` finds values to show."""
        if not self.can_judge(self._sampled):
            return None
        shares = self.shares
        pairs = ((self._features[position], shares[position]) for position in self.lacking)
        lost = [(f, share) for f, share in pairs if _has_lost(f, share, self._sampled)]
        if not lost:
            return None
        listed = [_describe(f, share, unseen(f)) for f, share in lost[:_MOST_LISTED]]
        more = f"; and {len(lost) - len(listed):,} more columns" * (len(lost) > len(listed))
        return (
            f"Values are missing or unseen far more often in {where} than in training, and the "
            f"model treats both as missing: {'; '.join(listed)}{more}. Check the columns' "
            "spelling, spaces and sources, or train on rows like these."
        )


def _has_lost(feature: Feature, share: float, sampled: int) -> bool:
    before = feature.present
    if before is None:  # A model of format 1 only shows that its categories did occur.
        return share == 0 and bool(feature.categories)
    if share >= before * (1 - _WORTH_TELLING.get(feature.kind, 0.5)):
        return False
    middle = (before + share) / 2
    return before - share > _BEYOND_CHANCE * math.sqrt(middle * (1 - middle) / sampled)


def _describe(feature: Feature, share: float, unseen: Iterable[Category]) -> str:
    details = [] if feature.present is None else [f"{1 - feature.present:.0%} in training"]
    details += [f"{value!r:.40} is unseen" for value in unseen][:1]
    aside = f" ({', '.join(details)})" * bool(details)
    return f"{feature.name!r} in {1 - share:.0%} of the rows{aside}"
