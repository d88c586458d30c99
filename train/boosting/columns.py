"""The bins as the grower gets them, and the way back from its trees to the model's columns.

Ordered categories may be recoded, and statistics may take the place of others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.collective import Collective
from treemill.device import CUDA, copy_into
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.packing import without_lists
from treemill.ingest.binning.placement import zero_bins
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.dataset.roles import array_names
from treemill.ingest.encoding.statistics import Statistic
from treemill.ingest.schema import Feature
from treemill.train.boosting.constraints import FeatureRules, feature_rules
from treemill.train.boosting.ordinals import with_ordinals
from treemill.train.boosting.problem import Problem
from treemill.train.boosting.statistic_choice import fitted_statistics, statistic_sources
from treemill.train.boosting.statistics import FittedStatistic, StatisticFitter
from treemill.train.model.model import Model
from treemill.train.sets.labels import Classes, Labels
from treemill.train.sets.worker import Worker
from treemill.train.settings import TrainSettings


@dataclass(frozen=True, eq=False)
class TrainedColumns:
    """`data` has the features that trees may split, then the statistics' columns as numbers."""

    data: BinnedDataset
    rules: FeatureRules
    binning: Binning
    """The model's own."""
    statistics: tuple[Statistic, ...] = ()
    places: NDArray[np.int32] | None = None
    """With statistics, where each of `data`'s features stands among the model's columns."""

    @staticmethod
    def variant(settings: TrainSettings) -> tuple[Any, ...]:
        """Return what tells apart the columns of trials that have the same constraints."""
        wanted = settings.category_statistics
        return (wanted, settings.statistics_smoothing, settings.max_cat_to_onehot) if wanted else ()

    @classmethod
    def of(
        cls,
        settings: TrainSettings,
        data: BinnedDataset,
        initial: Model | None,
        classes: Classes | None,
        collective: Collective,
    ) -> Self:
        """Make them from the training rows alone. Every worker must call this."""
        if data.device == CUDA and collective.size > 1:
            # The GPU keeps no histograms of lists, which workers would have to add up.
            data = replace(data, train=replace(data.train, bins=without_lists(data.train.bins)))
        data = _with_offset_names(with_ordinals(data, _ordinals(settings, data, initial)))
        rules = feature_rules(settings, data.schema, data.cuts)
        if not (sources := statistic_sources(settings, data.schema, rules)):
            return cls(data, rules, data.binning)
        labels = Labels(None, data.train, data.schema, Worker(data.device, collective))
        labels.require_finite(unless_bounds=settings.make_objective().takes_bounds)
        rows = Problem.pose(settings, labels, None, classes).scored(labels)
        fitter = StatisticFitter(rows, settings.statistics_smoothing)
        sifts = settings.category_statistics == "pairs"
        fitted = list(fitted_statistics(fitter, sources, data.train.total_rows, sifts=sifts))
        statistics = tuple(own.statistic for own in fitted)
        if not statistics:
            return cls(data, rules, data.binning)

        kept = [i for i in range(len(data.cuts)) if (i,) not in sources]
        names = [name for own in statistics for name in own.names(data.schema)]
        features = (*(data.schema.features[i] for i in kept), *map(Feature, names))
        cuts = (*(data.cuts[i] for i in kept), *(c for own in statistics for c in own.cuts))
        sets = {name: _widened(rows, kept, fitted, fitter) for name, rows in data.sets.items()}
        wider = BinnedDataset.of_sets(Binning(replace(data.schema, features=features), cuts), sets)
        places = np.array([*kept, *range(len(data.cuts), len(data.cuts) + len(names))], np.int32)
        return cls(wider, _widened_rules(rules, kept, statistics), data.binning, statistics, places)

    @property
    def presenter(self) -> Callable[[Model], Model]:
        """Turns a model of `data`'s features into one of the user's. It keeps no rows alive."""
        return partial(_presented, self.binning, self.statistics, self.places)


def _presented(
    binning: Binning,
    statistics: tuple[Statistic, ...],
    places: NDArray[np.int32] | None,
    model: Model,
) -> Model:
    if places is None:
        return model
    forest = replace(model.forest, feature=np.append(places, np.int32(-1))[model.forest.feature])
    return replace(
        model, schema=binning.schema, cuts=binning.cuts, statistics=statistics, forest=forest
    )


def _ordinals(settings: TrainSettings, data: BinnedDataset, initial: Model | None) -> list[int]:
    """Return the features that are split as numbers even if they are categories."""
    ordinals = np.flatnonzero(feature_rules(settings, data.schema, data.cuts).monotone).tolist()
    if initial and len(initial.cuts) == len(data.cuts):
        ordinals += [position for position, cuts in enumerate(initial.cuts) if len(cuts)]
    return list(ordinals)


def _with_offset_names(data: BinnedDataset) -> BinnedDataset:
    """Name the offsets that bins of format 1 left unnamed."""
    if (offsets := data.train.offsets) is None or data.schema.offsets:
        return data
    names = tuple(array_names("offset", len(offsets)))
    return replace(data, schema=replace(data.schema, offsets=names))


def _widened(
    rows: BinnedRows, kept: list[int], fitted: Sequence[FittedStatistic], fitter: StatisticFitter
) -> BinnedRows:
    """Return a set with the `kept` features, and then the statistics in a byte a row each."""
    old, counts = rows.bins, [len(cuts) + 2 for own in fitted for cuts in own.statistic.cuts]
    stride = -(-old.rows // _cpu.ROW_PADDING) * _cpu.ROW_PADDING
    data = zero_bins(fitter.device, len(old.data) + stride * len(counts), old.rows)
    copy_into(data[: len(old.data)], old.data)
    start = len(old.data)
    for own in fitted:
        out = data[start : (start := start + stride * len(own.statistic.columns))]
        fitter.write_bins(own, rows, out)
    added = np.arange(len(counts))
    columns = np.column_stack(np.broadcast_arrays(len(old.data) + stride * added, 8, counts))
    features = np.column_stack(np.broadcast_arrays(len(old.columns) + added, counts, 0, -1))
    columns, features = np.vstack([old.columns, columns]), np.vstack([old.features[kept], features])
    bins = replace(old, data=data, columns=columns, features=features)
    return replace(rows, bins=bins, codes=None)


def _widened_rules(
    rules: FeatureRules, kept: list[int], statistics: Sequence[Statistic]
) -> FeatureRules:
    """A statistic belongs to the interaction groups that hold all its features."""
    sources = [(i,) for i in kept] + [own.sources for own in statistics for _ in own.columns]
    added = len(sources) - len(kept)
    return FeatureRules(
        [rules.categorical[i] for i in kept] + [False] * added,
        [rules.monotone[i] for i in kept] + [0] * added,
        [
            [place for place, own in enumerate(sources) if group.issuperset(own)]
            for group in map(set, rules.interactions)
        ],
    )
