"""Making the cohorts that train on a data set's folds, or on all of its rows."""

from collections.abc import MutableMapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from treemill.collective import Collective
from treemill.device import free_bytes
from treemill.errors import ConfigError
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.dataset.stream import HELD_OUT
from treemill.train.boosting.cohort import Cohort
from treemill.train.boosting.columns import TrainedColumns
from treemill.train.boosting.course import Course
from treemill.train.boosting.problem import Problem
from treemill.train.boosting.statistics import MOST_TARGETS
from treemill.train.model.cross_validation import CROSS_VALIDATED
from treemill.train.sets.labels import Labels
from treemill.train.sets.worker import Worker
from treemill.train.settings import TrainSettings

_STATISTIC_CELLS = 40
_PAIRS = 15


class FoldPlan:
    """Cohorts that need the same columns of the same rows share them."""

    def __init__(
        self, settings: TrainSettings, data: BinnedDataset, collective: Collective
    ) -> None:
        """All cohorts have the objective, the constraints and the initial model of `settings`."""
        if data.folds and CROSS_VALIDATED in data.valid:
            raise ConfigError(
                f"{CROSS_VALIDATED!r} names the folds' mean. Rename that validation set."
            )
        self.data, self.collective = data, collective
        self.worker, self.initial = Worker(data.device, collective), settings.initial_model()
        labels = Labels(None, data.train, data.schema, self.worker)
        labels.require_finite(unless_bounds=settings.make_objective().takes_bounds)
        self.problem = Problem.pose(settings, labels, self.initial)
        self.problem.objective.check_labels(labels)
        data.make_room(self.problem.outputs.count, beside_a_copy=data.folds > 0)
        self.room = min(collective.gather(free_bytes(data.device))) * 2 // 3
        """How many bytes the open courses may take."""
        self._rows, self._bytes = map(
            max, zip(*collective.gather((data.train.bins.rows, data.nbytes)), strict=True)
        )
        # Few rows are worth keeping for later cohorts. Many go with the last course that uses them.
        is_small = 64 * self._bytes * (data.folds + 1) < self.room
        kind = dict if is_small else WeakValueDictionary
        self._folds: MutableMapping[int, BinnedDataset] = kind()
        self._columns: MutableMapping[Any, TrainedColumns] = kind()

    def on_folds(self, name: str, settings: TrainSettings) -> Cohort:
        """Return a cohort with a course for each fold."""
        courses = [self._course(f"{name} {k}", settings, k) for k in range(self.data.folds)]
        return Cohort(courses, calls_back=False)

    def on_all_rows(self, name: str, settings: TrainSettings, rounds: int | None = None) -> Cohort:
        """Return a cohort of one course, which has the data set's own validation sets."""
        return Cohort([self._course(name, settings, None)], rounds=rounds)

    def _course(self, name: str, settings: TrainSettings, fold: int | None) -> Course:
        columns, classes = partial(self._columns_of, settings, fold), self.problem.outputs.classes
        return Course(
            name, settings, columns, self.initial, classes, fold is not None, self._size(settings)
        )

    def _columns_of(self, settings: TrainSettings, fold: int | None) -> TrainedColumns:
        key = (fold, TrainedColumns.variant(settings))
        if (columns := self._columns.get(key)) is None:
            data = self.data if fold is None else self._fold(fold)
            columns = TrainedColumns.of(
                settings, data, self.initial, self.problem.outputs.classes, self.collective
            )
            self._columns[key] = columns
        return columns

    def _fold(self, number: int) -> BinnedDataset:
        if (data := self._folds.get(number)) is None:
            data = self.data.fold(number, collective=self.collective)
            data = self._folds[number] = replace(
                data, valid={f"fold {number}": data.valid[HELD_OUT]}
            )
        return data

    def _size(self, settings: TrainSettings) -> int:
        """Estimate a course's memory: its bins by column and by row, its rows, its histograms."""
        outputs, features = self.problem.outputs.count, self.data.schema.features
        tables = len(self.data.schema.category_counts) + _PAIRS
        added = tables * (min(outputs, MOST_TARGETS) + 1) * bool(settings.category_statistics)
        # The histograms of lists take no more than a few times their entries.
        packed = self.data.train.bins.features[~self.data.train.bins.is_listed]
        cells = int(packed[:, 1].sum()) + added * _STATISTIC_CELLS
        leaves = min(settings.num_leaves, self.data.train.total_rows)
        copies = 1 if len(packed) == len(features) else 2 * outputs + 3
        rows = copies * self._bytes + self._rows * (len(packed) + 2 * added + 12 * outputs + 32)
        return int(rows) + leaves * cells * 8 * (2 * outputs + 1)
