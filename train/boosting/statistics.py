"""Working out one category statistic from the training rows, and binning every set by it.

A training row gets the mean label of its category's rows in the other inner folds, so it never
sees its own label. Every other row gets the mean over all training rows, as it will when served.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import Array, to_host
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.encoding.column_views import view_matrix
from treemill.ingest.encoding.statistics import Statistic
from treemill.ingest.schema import Schema
from treemill.train.sets.queries import number_queries
from treemill.train.sets.scored import ScoredSet

INNER_FOLDS = 5
MOST_TARGETS = 16
"""With more, only the first labels or the most frequent classes get a mean."""
_BINS = 31
"""A mean of few rows is noisy, and finer bins would only fit the noise."""
_MOST_SORTED = 1 << 16
_NO_KEYS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class FittedStatistic:
    """A statistic, with the bins of its columns, shaped (lines, columns)."""

    statistic: Statistic
    training_bins: NDArray[np.uint8]
    """A line for each entry and inner fold."""
    bins: NDArray[np.uint8]
    """A line for each entry."""


class StatisticFitter:
    """Fits statistics to one set of training rows. Every worker must make the same calls."""

    def __init__(self, rows: ScoredSet, smoothing: float) -> None:
        self._rows, self._schema, self._worker = rows.binned, rows.source.schema, rows.worker
        binned, worker = rows.binned, rows.worker
        self.device = worker.device
        self._query_of_row = None
        if binned.query_starts is not None:
            self._query_of_row = number_queries(worker, binned.query_starts, binned.first_query)
        labels, names = _targets(rows)
        self._names, self._by_class = names, rows.outputs.score_per_class
        heaviest = 1.0 if rows.weights is None else worker.value_range(rows.weights).highest
        found = worker.value_range(labels)
        largest = max(1e-30, abs(found.lowest), abs(found.highest))
        weight_scale = _scale(heaviest * binned.total_rows)
        label_scale = _scale(heaviest * largest * binned.total_rows)
        self._targets = len(names) + 1 if self._by_class else len(names)
        self._units, self._smoothing = weight_scale / label_scale, smoothing
        self._tally = worker.native.LabelTally(
            labels, rows.weights, self._targets, self._by_class, weight_scale, label_scale
        )

    def recurring_pairs(self, sources: tuple[int, ...]) -> tuple[NDArray[np.int64], int]:
        """Return the keys of the pairs that several training rows hold, and those rows' number."""
        worker = self._worker
        keys = worker.xp.empty(self._rows.bins.rows, np.int64)
        first, second = (self._codes_of(self._rows, source) for source in sources)
        worker.native.write_pair_keys(first, second, keys)
        own = view_matrix(keys).count_values(0) if len(keys) else (_NO_KEYS, _NO_KEYS)
        values, counts = map(np.concatenate, zip(*worker.collective.gather(own), strict=True))
        distinct, places = np.unique(values, return_inverse=True)
        counts = np.bincount(places, counts).astype(np.int64)
        return distinct[counts > 1], int(counts[counts > 1].sum())

    def fit(self, sources: tuple[int, ...], keys: NDArray[np.int64] = _NO_KEYS) -> FittedStatistic:
        """Return the statistic of one feature, or of two features' pairs that have `keys`."""
        worker, is_pair = self._worker, len(sources) == 2
        entries = 1 + len(keys if is_pair else self._schema.features[sources[0]].categories)
        width = 1 + self._targets * (1 if self._by_class else 2)
        on_device = worker.xp.zeros((entries, INNER_FOLDS, width), np.int64)
        worker.native.sum_by_line(self._keyed(self._rows, sources, keys), self._tally, on_device)
        worker.collective.sum(on_device)
        sums = to_host(on_device)
        rows, whole = sums[..., 0], sums.sum(axis=1, keepdims=True)
        # The last inner fold stands for the rows that are not trained on.
        seen = np.concatenate([whole - sums, whole], axis=1)
        overall = seen.sum(axis=0)
        if is_pair:  # The rows of unlisted pairs have nothing in common.
            seen[-1] = 0
        counts = np.broadcast_to(seen[:, -1:, :1], (entries, INNER_FOLDS + 1, 1))
        table = np.concatenate([self._means(seen, overall), counts], axis=2).astype(np.float32)
        columns = np.moveaxis(table, 2, 0)
        cuts = tuple(_cuts(column[:, :-1].ravel(), rows.ravel()) for column in columns)
        bins = np.stack([own.searchsorted(c) + 1 for own, c in zip(cuts, columns, strict=True)], -1)
        statistic = Statistic(sources, (*self._names, "count"), keys, table[:, -1].copy(), cuts)
        return FittedStatistic(
            statistic, bins[:, :-1].astype(np.uint8), bins[:, -1].astype(np.uint8)
        )

    def write_bins(self, fitted: FittedStatistic, rows: BinnedRows, out: Array) -> None:
        """Write a set's bins, a byte a row, in columns that fill `out`."""
        own, table = fitted.statistic, fitted.training_bins if rows is self._rows else fitted.bins
        keyed, device = self._keyed(rows, own.sources, own.keys), self._worker.device
        device.native.write_line_bins(keyed, device.send(table), len(own.columns), out)

    def _means(self, sums: NDArray[np.int64], overall: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return each target's mean, shrunk towards that of the same inner folds' rows."""

        def parts(of: NDArray[np.int64]) -> tuple[Array, Array]:
            if self._by_class:
                return of[..., 1:].sum(axis=-1, keepdims=True).astype(float), of[..., 1:-1] * 1.0
            return of[..., 1::2].astype(float), of[..., 2::2] * self._units

        (weight, total), (all_weight, all_total) = parts(sums), parts(overall)
        prior = all_total / all_weight.clip(1)
        strength = self._smoothing * all_weight.clip(1) / overall[:, :1].clip(1)
        return np.asarray((total + strength * prior) / (weight + strength))

    def _keyed(
        self, rows: BinnedRows, sources: tuple[int, ...], keys: NDArray[np.int64]
    ) -> _cpu.KeyedRows:
        first, second = (*(self._codes_of(rows, source) for source in sources), None)[:2]
        is_training, worker = rows is self._rows, self._worker
        return worker.native.KeyedRows(
            first,
            second,
            worker.device.send(keys) if len(keys) else None,
            INNER_FOLDS if is_training else 1,
            rows.first_row,
            self._query_of_row if is_training else None,
        )

    def _codes_of(self, rows: BinnedRows, feature: int) -> Array:
        if rows.codes is not None and self._schema.features[feature].binned:
            return rows.codes[self._schema.partly_binned.index(feature)]  # type: ignore[no-any-return]
        codes = self._worker.xp.empty(rows.bins.rows, np.float32)
        self._worker.native.read_codes(rows.bins.native(), feature, codes)
        return codes


def _targets(rows: ScoredSet) -> tuple[Array, list[str]]:
    """Return the labels to average, and the means' names. The rarest classes count as one more."""
    schema: Schema = rows.source.schema
    if not rows.outputs.score_per_class:
        # An upper bound that may be infinite has no mean.
        count = 1 if rows.source.value_range.highest == math.inf else MOST_TARGETS
        names = [f"mean {name}" for name in schema.labels[:count]]
        return rows.labels[:count], names if len(names) > 1 else ["mean"]
    classes, worker = rows.outputs.classes or (), rows.worker
    weights = np.array([total for total, _ in rows.label_sums])
    kept = np.sort(np.argsort(-weights, kind="stable")[:MOST_TARGETS])
    table = np.full(len(classes), len(kept), np.float32)
    table[kept] = range(len(kept))
    labels = worker.xp.empty(rows.labels.shape, np.float32)
    worker.native.recode_values(rows.labels, 0, worker.device.send(table), labels)
    return labels, [f"share of {classes[position]}" for position in kept.tolist()]


def _scale(most: float) -> float:
    """Return a power of two that keeps `most` below 2 ** 61."""
    return math.ldexp(1, 61 - math.frexp(most)[1])


def _cuts(values: NDArray[np.float32], rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return cuts between the values, at quantiles of the rows that hold them."""
    held = np.flatnonzero(rows)
    if len(held) > _MOST_SORTED:  # Evenly spaced rows stand for all.
        ends = np.cumsum(rows)
        held = ends.searchsorted(np.arange(_MOST_SORTED) * ends[-1] // _MOST_SORTED, "right")
        rows = np.ones_like(rows)
    distinct, places = np.unique(values[held], return_inverse=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > _BINS:
        ends = np.cumsum(np.bincount(places, rows[held]))
        below = np.unique(
            ends.searchsorted(np.arange(1, _BINS) * ends[-1] / _BINS).clip(max=below[-1])
        )
    middles = distinct[below] / 2 + distinct[below + 1] / 2
    return np.asarray(np.where(middles < distinct[below + 1], middles, distinct[below]), np.float32)
