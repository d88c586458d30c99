"""Checking a set's labels, and turning class labels into positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill.cached import cached_property
from treemill.device import Array, to_host
from treemill.errors import ConfigError, DataError
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.schema import Schema
from treemill.limits import MOST_OUTPUTS
from treemill.train.sets.worker import ValueRange, Worker

Classes: TypeAlias = tuple[str | int | float | bool, ...]

_LARGEST_CLASS = 2**24 - 1
"""Labels are float32, in which larger whole numbers run together."""


@dataclass(frozen=True)
class Outputs:
    """How many scores a model gives each row, and the classes that they are about, if any."""

    count: int
    classes: Classes | None = None

    @property
    def score_per_class(self) -> bool:
        """Whether a row has one label but several scores."""
        return self.classes is not None and self.count > 1


@dataclass(frozen=True)
class Labels:
    """One set's labels as they were read. Every worker must make the same calls."""

    valid_name: str | None
    """None for the training rows."""
    binned: BinnedRows
    schema: Schema
    worker: Worker
    title: str | None = None
    """What messages call rows that are none of training's sets."""

    @property
    def where(self) -> str:
        """The set, for a message."""
        if self.title:
            return self.title
        name = self.valid_name
        return "the training set" if name is None else f"the validation set {name!r}"

    @cached_property
    def value_range(self) -> ValueRange:
        """The labels' range over all workers."""
        return self.worker.value_range(self.binned.labels)

    def require_finite(self, *, unless_bounds: bool = False) -> None:
        """Refuse an empty set, infinities, and a missing label where there is only one target."""
        if not self.binned.total_rows:
            raise DataError(f"There are no rows in {self.where}. Check the source and any filter.")
        found, single = self.value_range, len(self.schema.labels) == 1
        if (np.isinf([found.lowest, found.highest]).any() and not unless_bounds) or (
            single and found.missing
        ):
            self._refuse(
                lambda y: np.isinf(y) | (np.isnan(y) & single),
                "Labels must be finite; correct such rows or filter them out.",
            )

    def require_one(self, user: str) -> None:
        """Refuse several labels a row, which `user` cannot take."""
        if len(self.schema.labels) > 1:
            raise ConfigError(
                f"{user} takes one label, and there are {len(self.schema.labels)}. Train a model "
                "for each, or choose 'regression' or 'binary'."
            )

    def require_pair(
        self, user: str, meanings: str, is_wrong: Callable[[Any, Any], Any], remedy: str
    ) -> None:
        """Refuse anything but two labels a row, of which `is_wrong` marks each one's bad values."""
        if len(self.schema.labels) != 2:
            raise ConfigError(f"{user!r} takes two labels. Give Read label=[{meanings}].")
        if any(self.worker.collective.gather(bool(np.any(is_wrong(*to_host(self.binned.labels)))))):
            self._refuse(lambda y: np.transpose(is_wrong(*y.T)), remedy)

    def require_share(self, user: str) -> None:
        """Refuse labels outside 0 to 1."""
        if self.value_range.lowest < 0 or self.value_range.highest > 1:
            self._refuse(
                lambda y: (y < 0) | (y > 1),
                f"{user!r} needs labels from 0 to 1; scale them, or choose another objective.",
            )

    def require_from_zero(self, user: str, *, strictly: bool) -> None:
        """Refuse negative labels, and zeros too if `strictly`."""
        if self.value_range.lowest < 0 or (strictly and self.value_range.lowest == 0):
            self._refuse(
                lambda y: (y < 0) | ((y == 0) & strictly),
                f"{user!r} needs labels {'above' if strictly else 'of at least'} 0; filter out "
                "such rows or choose another objective.",
            )

    def require_whole(self, lowest: int, highest: int, remedy: str) -> None:
        """Refuse anything but whole numbers from `lowest` to `highest`."""
        found = self.value_range
        if found.fractional or found.lowest < lowest or found.highest > highest:
            self._refuse(lambda y: (y % 1 > 0) | (y < lowest) | (y > highest), remedy)

    @cached_property
    def classes(self) -> dict[int, str | int | bool]:
        """Each stored label that occurs, in rising order, with the class that users know it as."""
        self.require_whole(
            -_LARGEST_CLASS,
            _LARGEST_CLASS,
            f"Classes must be text, booleans or whole numbers up to {_LARGEST_CLASS:,}; store "
            "them as text, or choose a regression objective.",
        )
        lowest, highest = int(self.value_range.lowest), int(self.value_range.highest)
        stored = [lowest, highest]
        if highest - lowest > 1:
            present = self.worker.xp.zeros(highest - lowest + 1, np.int32)
            self.worker.native.mark_values(self.binned.labels, lowest, present)
            self.worker.collective.max(present)
            stored = (np.flatnonzero(to_host(present)) + lowest).tolist()
        if len(stored) > MOST_OUTPUTS:
            raise DataError(
                f"The label {self.schema.labels[0]!r} has {len(stored):,} values in {self.where}, "
                f"and the limit is {MOST_OUTPUTS:,} classes. Merge classes, or choose a "
                "regression objective."
            )
        names = self.schema.label_values
        return {value: value if names is None else names[value] for value in stored}

    def positions_in(self, classes: Classes) -> Array:
        """Return each row's position in `classes`."""
        known = {name: position for position, name in enumerate(classes)}
        if unknown := [value for value, name in self.classes.items() if name not in known]:
            self._refuse(
                lambda y: np.isin(y, unknown),
                f"The model's classes are {listing(classes)}; every class must occur among the "
                "rows that a model is first trained on.",
            )
        positions = {value: known[name] for value, name in self.classes.items()}
        if all(value == position for value, position in positions.items()):
            return self.binned.labels
        lowest = min(positions)
        table = np.zeros(max(positions) - lowest + 1, np.float32)
        table[np.array(list(positions)) - lowest] = list(positions.values())
        recoded = self.worker.xp.empty(self.binned.labels.shape, np.float32)
        on_device = self.worker.device.put(table)
        self.worker.native.recode_values(self.binned.labels, lowest, on_device, recoded)
        return recoded

    def _refuse(self, is_wrong: Callable[[NDArray[Any]], NDArray[Any]], remedy: str) -> NoReturn:
        """Raise the same error on every worker, naming the first row whose label `is_wrong`."""
        labels = to_host(self.binned.labels)
        own = [
            (self.binned.first_row + int(row), int(target), float(labels[target, row]))
            for row, target in np.argwhere(is_wrong(labels.T))[:1]
        ]
        row, target, value = min(f for share in self.worker.collective.gather(own) for f in share)
        names = self.schema.label_values
        shown = repr(names[int(value)]) if names and np.isfinite(value) else f"{value:.9g}"
        raise DataError(
            f"The label {self.schema.labels[target]!r} is {shown} in row {row} of {self.where}. "
            + remedy
        )


def listing(values: Sequence[Any]) -> str:
    """Show the first few of `values`."""
    more = f" and {len(values) - 6:,} more" if len(values) > 6 else ""
    return ", ".join(f"{value!r:.40}" for value in values[:6]) + more
