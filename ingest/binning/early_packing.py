"""Packing rows in the first pass, so that files of few-valued columns are decoded only once.

While no column has more values than bins, the cuts change only when a new value appears. The rows
from the last such batch on are packed as they pass, and the second pass reads those before it.
"""

from collections.abc import Callable, Mapping

import numpy as np

from treemill.device import Device
from treemill.ingest.binning.binning import Cuts
from treemill.ingest.binning.packing import Packer
from treemill.ingest.binning.survey import Survey
from treemill.ingest.dataset.stream import SetName
from treemill.ingest.encoding.column_views import ColumnViews

_MOST_STARTS = 16
"""Values that keep appearing would cost more in fresh starts than the last one saves."""


class EarlyPacking:
    """Packs each batch by the survey's present cuts, and starts again whenever those change.

    The survey must cover all features. `count_rows` says how many rows each set will have.
    """

    def __init__(
        self, survey: Survey, count_rows: Callable[[], dict[SetName, int]], device: Device
    ) -> None:
        self._survey, self._count_rows, self._device = survey, count_rows, device
        self._starts, self._values, self._since = 0, -1, 0
        self._cuts: Cuts = ()
        self._rows: dict[SetName, int] = {}
        self._passed: dict[SetName, int] = {}
        self._packers: dict[SetName, Packer] = {}

    @property
    def active(self) -> bool:
        """Whether it still wants batches."""
        return self._starts <= _MOST_STARTS

    def add(self, sets: Mapping[SetName, ColumnViews], first_row: int) -> None:
        """Pack the next batch, which the survey has just seen."""
        values = self._survey.count_values()
        if values != self._values:
            self._packers.clear()
            self._starts += 1 if values is not None else _MOST_STARTS + 1
            if values is None or not self.active:
                return
            self._start(values, first_row)
        for name, columns in sets.items():
            self._packers[name].add(columns, at=self._passed[name])
            self._passed[name] += columns.rows

    def take(self, cuts: Cuts) -> tuple[dict[SetName, Packer], int | None]:
        """Hand over the packers and the source's row at which they began, if `cuts` are theirs.

        They are of no use, and none is returned, if another worker saw a value that moved the cuts.
        """
        packers, self._packers = self._packers, {}
        if packers and all(map(np.array_equal, cuts, self._cuts)):
            return packers, self._since
        return {}, None

    def _start(self, values: int, first_row: int) -> None:
        if not self._rows:
            self._rows = self._count_rows()
            self._passed = dict.fromkeys(self._rows, 0)
        self._values, self._since, self._cuts = values, first_row, self._survey.cuts_so_far()
        for name, rows in self._rows.items():
            self._packers[name] = Packer(self._cuts, {}, rows, self._device)
