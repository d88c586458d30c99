"""A sample of new rows, taken as they are encoded. No batch size or cluster changes it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.device import Array, device_of, to_host
from treemill.ingest.dataset.stream import Batch
from treemill.ingest.encoding.column_views import ColumnViews, view_matrix
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.encoding.presence import Presence, spread_rows
from treemill.ingest.schema import Schema
from treemill.ingest.tables.arrow_types import convert, value_type
from treemill.ingest.tables.buffers import null_flags
from treemill.ingest.tables.frames import Column

_CELLS, _FEWEST_ROWS, _MOST_ROWS = 1 << 20, 2048, 1 << 15
_MOST_CELLS = 1 << 26


class SampledPart(NamedTuple):
    """The sampled rows of one batch."""

    numbers: NDArray[np.int64]
    values: NDArray[np.float32]
    unseen: NDArray[np.int64]


@dataclass(frozen=True)
class RowSample:
    """Some rows' encoded features, in the source's order."""

    values: NDArray[np.float32]
    unseen: NDArray[np.int64]
    """For each feature, how many of its NaNs stand for a category that the model lacks."""

    def presence(self, schema: Schema) -> Presence:
        """Return how often each feature has a value."""
        presence, rows = Presence(schema.features), len(self.values)
        presence.add(np.count_nonzero(self.values == self.values, axis=0), rows, rows)
        return presence


class RowSampler:
    """Chooses rows by their numbers in a source of `rows` rows. Threads may share it."""

    def __init__(self, schema: Schema, rows: int) -> None:
        self._features = schema.features
        self._coded = np.array([bool(feature.categories) for feature in schema.features])
        wanted = min(max(_CELLS // len(schema.features), _FEWEST_ROWS), _MOST_ROWS)
        wanted = min(wanted, _MOST_CELLS // len(schema.features))
        self._numbers = spread_rows(rows, wanted)

    def watch(self, batch: Batch, mask: Array | None = None) -> "BatchSampler":
        """Return what the encoder must be given with the batch. `mask` says which rows count."""
        first, last = self._numbers.searchsorted([batch.first_row, batch.stop])
        rows = self._numbers[first:last] - batch.first_row
        return BatchSampler(rows if mask is None else rows[to_host(mask)[rows]])

    def part(self, batch: Batch, watcher: "BatchSampler") -> SampledPart:
        """Return what `watcher` has seen, once the batch is encoded."""
        values = np.concatenate([np.zeros((0, len(self._coded)), np.float32), *watcher.pieces])
        unseen = np.count_nonzero(values != values, axis=0) * self._coded
        for position in np.flatnonzero(unseen).tolist():
            column = batch.frame.column(self._features[position].name)
            unseen[position] -= _count_missing(column, watcher.rows)
        return SampledPart(watcher.rows + batch.first_row, values, unseen)

    def joined(self, parts: list[SampledPart], collective: Collective) -> RowSample:
        """Return all workers' parts as one."""
        width = len(self._coded)
        none = SampledPart(np.zeros(0, int), np.zeros((0, width), "f4"), np.zeros(width, int))
        whole = _as_one(collective.gather(_as_one([none, *parts])))
        return RowSample(whole.values[np.argsort(whole.numbers)], whole.unseen)


class BatchSampler:
    """Keeps the encoded features at some of a batch's rows."""

    def __init__(self, rows: NDArray[np.int64]) -> None:
        self.rows, self._seen = rows, 0
        self.pieces: list[NDArray[np.float32]] = []

    def add_columns(self, columns: ColumnViews) -> None:
        """Take note of the batch's next rows."""
        first, self._seen = self._seen, self._seen + columns.span
        if len(own := self.rows[(self.rows >= first) & (self.rows < self._seen)] - first):
            self.pieces.append(to_host(to_floats(columns.keep(own), columns.device)))

    def add_encoded(self, matrix: Array) -> None:
        """Likewise, if they are encoded already."""
        self.add_columns(view_matrix(matrix))


def _as_one(parts: list[SampledPart]) -> SampledPart:
    numbers, values, unseen = zip(*parts, strict=True)
    return SampledPart(np.concatenate(numbers), np.concatenate(values), np.sum(unseen, axis=0))


def _count_missing(column: Column, rows: NDArray[np.int64]) -> int:
    if not isinstance(column, pa.Array):
        values = to_floats(view_matrix(column).keep(rows), device_of(column))
        return int(np.isnan(to_host(values)).sum())
    # Each of Arrow's functions would have to win the GIL back from the other readers.
    kind = value_type(column.type)
    if pa.types.is_floating(kind):
        return int(np.isnan(convert(column, pa.float64()).to_numpy(False)[rows]).sum())
    is_coded = pa.types.is_dictionary(column.type) and not column.dictionary.null_count
    return int(null_flags(column if is_coded else convert(column, kind))[rows].sum())
