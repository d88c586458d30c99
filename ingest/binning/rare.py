"""Binning features that are nearly always zero, at the cost of their other values."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.collective import Collective
from treemill.device import CPU, to_host
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.cuts import Cuts, JoinedCuts
from treemill.ingest.binning.packing import with_lists
from treemill.ingest.binning.rows import BinMatrix
from treemill.ingest.binning.survey import Survey
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.stream import TRAINING, Batch, RowStream, SetName
from treemill.ingest.encoding.column_views import view_matrix
from treemill.ingest.encoding.features import FeatureViewer
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.numbered_features import NumberedFeatures, singled_out, with_changes
from treemill.ingest.schema import Feature, Schema
from treemill.ingest.sources.compressed import CompressedLines, by_column

ENTRY_BYTES = 8
_ROWS_AN_ENTRY = 32
"""A column with fewer stored entries than one in so many rows is quicker as a list."""
_TRAINED, _SAMPLED = 1, 2  # The backend's RowUse.

Positions = NDArray[np.int64]
T = TypeVar("T")


def rare_among(counts: Positions, rows: int) -> NDArray[np.bool_]:
    """Say which of the numeric columns with so many entries get lists."""
    is_rare = counts * _ROWS_AN_ENTRY < rows
    # The passes over dense rows need a column, and take the labels along with it.
    is_rare[counts.argmax() if len(counts) else slice(0)] = False
    return is_rare


class RareFeatures:
    """The features of sparse matrices that get lists, and are never made dense.

    Their cuts and bins are those that the dense matrix gets. There are none unless every set is a
    sparse matrix. The host bins them, and each worker of a cluster has such a matrix whole.
    """

    def __init__(self, dataset: Dataset, collective: Collective) -> None:
        self._dataset, self._collective = dataset, collective
        sources = [stream.source.compressed() for stream in dataset.streams]
        self._sources = (
            {}
            if None in sources
            else dict(zip(dataset.streams, filter(None, sources), strict=True))
        )
        self._entries: dict[RowStream, _cpu.StoredEntries] = {}
        self._unbinned = {TRAINING, *dataset.valid}
        self.is_rare = np.zeros(len(dataset.schema.features), bool)
        if self._sources:
            self._choose()
        self.count = int(self.is_rare.sum())

    def _choose(self) -> None:
        schema, streams = self._dataset.schema, self._dataset.streams
        derived = {column.name for column in schema.derived}
        is_number = np.ones(len(schema.features), bool)
        for position, own in singled_out(schema.features):
            if own.kind != "number" or own.dtype == "null" or own.name in derived:
                is_number[position] = False
        places = {stream: self._places(stream, is_number) for stream in self._sources}
        columns = {stream: by_column(own.matrix) for stream, own in self._sources.items()}
        counts = np.diff(columns[streams[0]].starts)[places[streams[0]]]
        is_rare = rare_among(counts, streams[0].source.rows)
        self.is_rare[is_number] = is_rare
        if is_rare.any():
            self._entries = {s: _stored(own, places[s][is_rare]) for s, own in columns.items()}

    def _places(self, stream: RowStream, chosen: NDArray[np.bool_]) -> Positions:
        """Return where a set's matrix has some of the features."""
        schema, positions = self._dataset.schema, self._sources[stream].positions
        if isinstance(schema.features, NumberedFeatures) and not stream.source.named:
            return np.flatnonzero(chosen)
        return np.fromiter(map(positions.__getitem__, compress(schema.names, chosen)), np.int64)

    def others(self, values: Sequence[T]) -> tuple[T, ...]:
        """Of a value for each feature, return those of the features that are not rare."""
        return tuple(values[position] for position in np.flatnonzero(~self.is_rare).tolist())

    def without(self) -> Dataset:
        """Return the data set of the other features."""
        schema = self._dataset.schema
        return replace(self._dataset, schema=replace(schema, features=self.others(schema.features)))

    def among(self, others: Schema) -> Schema:
        """Return a schema of the other features with the rare ones in their places."""
        changes = dict(zip(np.flatnonzero(~self.is_rare).tolist(), others.features, strict=True))
        return replace(others, features=with_changes(self._dataset.schema.features, changes))

    def cuts(self, others: Cuts, survey: Survey) -> tuple[Cuts, list[int]]:
        """Return all features' cuts, and the rare ones that lost bins by rounding to float32."""
        if not self.count:
            return others, []
        stream = self._dataset.streams[0]
        uses = np.zeros(stream.source.rows, np.uint8)
        for rows in self._collective.gather(self._rows(stream, TRAINING)):
            uses[rows] = _TRAINED
        uses[survey.sampled_rows(self._collective)] *= _SAMPLED
        joined, counts, merged = self._entries[stream].cuts(uses, survey.max_bin)
        cuts = JoinedCuts(joined, counts).among(others, self.is_rare)
        return cuts, np.flatnonzero(self.is_rare)[merged > 0].tolist()

    def bins(self, others: BinMatrix, name: SetName, binning: Binning) -> BinMatrix:
        """Return all features' bins in one set, whose rows are in the source's order."""
        if not self.count:
            return others
        stream = next(own for own in self._dataset.streams if name in own.sets)
        places, rows = np.full(stream.source.rows, -1, np.int32), self._rows(stream, name)
        places[rows] = np.arange(len(rows))
        cuts = binning.joined_cuts().chosen(self.is_rare)
        below_zero = np.diff(np.flatnonzero(cuts.values < 0).searchsorted(cuts.starts))
        features = np.empty((len(self.is_rare), 4), np.int64)
        features[~self.is_rare] = others.features
        codings = ~np.arange(self.count), cuts.counts + 2, 0, 1 + below_zero
        features[self.is_rare] = np.column_stack(np.broadcast_arrays(*codings))
        lists = self._entries[stream].lists(places, cuts.values, cuts.starts)
        self._unbinned.remove(name)
        if self._unbinned.isdisjoint(stream.sets):
            del self._entries[stream]
        return with_lists(others, features, *lists)

    def _rows(self, stream: RowStream, name: SetName) -> Positions:
        """Return the numbers of this worker's rows of a set."""

        def numbers(batch: Batch) -> Positions:
            rows, mask = np.arange(batch.first_row, batch.stop), batch.masks[name]
            return rows if mask is None else rows[to_host(mask)]

        pieces = stream.map_share(numbers, [], self._collective, lambda _: 0)
        return np.concatenate([np.zeros(0, np.int64), *pieces])


def _stored(columns: CompressedLines, chosen: Positions) -> _cpu.StoredEntries:
    with view_matrix(columns.values).described() as batch:
        return CPU.native.StoredEntries(batch, *columns, chosen)


def thin_cuts(
    stream: RowStream, features: Sequence[Feature], max_bin: int, collective: Collective
) -> list[NDArray[np.float32]]:
    """Read again the dense columns whose sample was nearly all zeros, and cut all their values."""
    viewer = FeatureViewer(features)

    def others(batch: Batch) -> list[NDArray[np.float32]]:
        columns, kept = viewer.view(batch.frame), batch.kept(TRAINING)
        columns = columns if kept is None else columns.keep(kept)
        lines = (
            to_host(to_floats(columns.select([i]), columns.device)) for i in range(columns.width)
        )
        return [line[abs(line) > 0] for line in lines]

    own = list(stream.map_share(others, viewer.names, collective, lambda _: 0))
    batches = [batch for worker in collective.gather(own) for batch in worker]
    return [CPU.native.rare_cuts(np.concatenate(v), max_bin) for v in zip(*batches, strict=True)]
