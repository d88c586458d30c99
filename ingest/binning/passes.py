"""The two passes that `Bin` makes over a data set, and what the first learns of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from treemill.context import Advance, Context
from treemill.device import Array, to_host
from treemill.errors import DataError
from treemill.ingest.binning.categories import (
    ValueCounter,
    ValueCounts,
    codes_in_order,
    merge_counts,
    most_frequent,
)
from treemill.ingest.binning.holding import HeldBatch, Holding, room_for_rows
from treemill.ingest.binning.losses import dropped_categories, share_beyond
from treemill.ingest.binning.rare_classes import held_out_classes, rows_to_spare
from treemill.ingest.binning.targets import BatchTargets, TargetCollector, Targets
from treemill.ingest.binning.text_checks import check_text
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.stream import TRAINING, Batch, RowStream, SetName, positions_of
from treemill.ingest.encoding.column_views import ColumnViews, Lookups, join
from treemill.ingest.encoding.features import FeatureViewer
from treemill.ingest.encoding.upload import row_size
from treemill.ingest.encoding.values import TICKS_PER_SECOND, time_ticks
from treemill.ingest.schema import Feature, Schema
from treemill.ingest.sources.source import own_rows
from treemill.ingest.tables.arrow_types import value_type
from treemill.ingest.tables.frames import to_arrow
from treemill.limits import MOST_CATEGORIES, MOST_ROWS

_ORIGIN_SAMPLE = 1024
"""A time's origin is the median of this many first values, so it is part of the fingerprint."""

Surveyor = Callable[[ColumnViews, int], None]
"""Takes the training rows' numeric features, with their batch's first row number, on any thread."""


class _Learned(NamedTuple):
    """What the first pass keeps of a batch."""

    stop: int
    targets: dict[SetName, BatchTargets]
    held: HeldBatch | None


B = TypeVar("B", _Learned, HeldBatch)


class ClassesHeldOut(Exception):
    """The first pass must be made again, with these rows or queries spared from the fractions."""

    def __init__(self, spared: tuple[int, ...]) -> None:
        self.spared = spared


class Passes:
    """Reads a data set for `Bin`: once to learn its columns and labels, and once to pack it.

    The second pass decodes no file again if the first could hold its rows. Every worker makes the
    same calls. With `like`, the data set has that schema's features, and the first pass reads only
    the labels and the other roles.
    """

    def __init__(
        self,
        dataset: Dataset,
        context: Context,
        *,
        max_categories: int,
        all_categories: bool = False,
        like: Schema | None = None,
    ) -> None:
        self._dataset, self._context = dataset, context
        self._max_categories, self._like = max_categories, like
        self._most_kept = MOST_CATEGORIES if all_categories else max_categories
        self._features = list(self._dataset.schema.features)
        self.numeric = [i for i, f in enumerate(self._features) if f.kind != "category"]
        """The positions of the features that get cuts."""
        self.row_numbers = self._dataset.streams[0].source.rows
        """How many rows the training source has, before any is filtered or held out."""
        for stream in self._dataset.streams:
            if not stream.is_filtered:
                _check_rows(int(stream.source.rows * (1 - sum(stream.fractions.values()))))
        self._counts: dict[int, ValueCounts] = {}
        self._holding: Holding | None = None

    def first_pass(self, survey: Surveyor | None) -> tuple[Schema, dict[SetName, Targets]]:
        """Return the finished schema and each set's targets. Unless `like` is given, survey."""
        dataset = self._dataset
        if survey:
            self._choose_origins()
            self._counts = {
                i: ValueCounts(f.name, checked=f.name not in dataset.declared)
                for i, f in enumerate(self._features)
                if f.kind == "category"
            }
        collectors: dict[SetName, TargetCollector] = {}
        with self._progress("Survey") as advance:
            for stream in dataset.streams:
                own = {n: TargetCollector(stream, n, self._context.device) for n in stream.sets}
                self._learn(stream, own, survey if stream.name is TRAINING else None, advance)
                collectors |= own
        stream, collective = dataset.streams[0], self._context.collective
        lost = [] if stream.spared else held_out_classes(stream, collectors, collective)
        if lost and (spared := rows_to_spare(stream, lost, collective)):
            raise ClassesHeldOut(spared)
        losses = self._choose_categories(sum(collective.gather(collectors[TRAINING].rows)))
        label_values = self._label_values(collectors)
        targets = {
            name: collectors[name].finish(label_values, self._context.collective)
            for name in (TRAINING, *dataset.valid)
        }
        for name, found in targets.items():
            _check_rows(found.total_rows)
            if not found.total_rows:
                which = "to train on" if name is TRAINING else f"in the validation set {name!r}"
                raise DataError(
                    f"There are no rows {which}. Check the filter, valid and the source; a stream "
                    "can be read only once."
                )
        schema = replace(
            dataset.schema, features=tuple(self._features), label_values=label_values, losses=losses
        )
        return schema, targets

    def second_pass(self) -> Iterator[tuple[SetName, ColumnViews]]:
        """Yield every set's rows in order, with all features and with categories as codes.

        A category that has no bin reads as missing. Such features then come again, with all codes.
        """
        again = [i for i, feature in enumerate(self._features) if feature.binned]
        binned = [
            replace(f, categories=f.binned_categories) if f.binned else f for f in self._features
        ]
        viewer, whole = FeatureViewer(binned), FeatureViewer([self._features[i] for i in again])
        places, features = (
            [*range(len(binned)), *again],
            binned + [self._features[i] for i in again],
        )

        def view(batch: Batch) -> HeldBatch:
            columns = viewer.view(batch.frame)
            columns = join([columns, whole.view(batch.frame)]) if again else columns
            return HeldBatch(batch.stop, columns, batch.masks)

        with self._progress("Bin") as advance:
            for stream in self._dataset.streams:
                if stream.name is TRAINING and self._holding and self._holding.is_whole:
                    codes = {
                        column: self._counts[place].codes(features[column])
                        for column, place in enumerate(places)
                        if place in self._counts
                    }
                    batches = self._holding.release(places, Lookups(codes))
                else:
                    batches = stream.map_share(view, viewer.names, self._context.collective, _bytes)
                for _, columns, masks in self._counted(stream, batches, advance):
                    for name, mask in masks.items():
                        yield name, _keeping(columns, positions_of(mask))

    def _learn(
        self,
        stream: RowStream,
        collectors: Mapping[SetName, TargetCollector],
        survey: Surveyor | None,
        advance: Advance,
    ) -> None:
        """Collect a stream's targets. With `survey`, also count, survey and hold its features."""
        viewer = FeatureViewer([self._features[i] for i in self.numeric])
        counter = ValueCounter(list(self._counts.values()))
        order = np.argsort([*self.numeric, *self._counts])
        holding = self._start_holding(stream) if survey else None

        def learn(batch: Batch) -> _Learned:
            kept = {name: batch.kept(name) for name in collectors}
            targets = {name: own.read(batch, kept[name]) for name, own in collectors.items()}
            if not survey:
                return _Learned(batch.stop, targets, None)
            ids = counter.add(batch.frame, kept[TRAINING]) if self._counts else None
            columns = viewer.view(batch.frame)
            if self.numeric:
                survey(_keeping(columns, kept[TRAINING]), batch.first_row)
            if not (holding and holding.is_whole):
                return _Learned(batch.stop, targets, None)
            columns = join([columns, ids]).select(order) if ids else columns
            return _Learned(batch.stop, targets, holding.copy(batch, columns))

        names = (self._dataset.schema.names if survey else []) + stream.roles.names
        # All of a result is kept anyway, so it may as well wait.
        results = stream.map_share(learn, names, self._context.collective, lambda _: 0)
        with closing(results):
            for learned in self._counted(stream, results, advance):
                for name, targets in learned.targets.items():
                    collectors[name].add(targets)
                    _check_rows(collectors[name].rows)
                for counts in self._counts.values() if survey else ():
                    counts.check_size(stream)
                if holding:
                    holding.keep(learned.held)

    def _start_holding(self, stream: RowStream) -> Holding | None:
        """Only files are worth it: rows in memory are as quick to read again as to copy."""
        if stream.source.paths:
            device, span = self._context.device, range(*stream.own_span(self._context.collective))
            rows = sum(map(len, stream.unskipped(span)))
            self._holding = Holding(device, rows, room_for_rows(device, rows, len(self._features)))
        return self._holding

    def _progress(self, title: str) -> AbstractContextManager[Advance]:
        shares = [stream.own_span(self._context.collective) for stream in self._dataset.streams]
        return self._context.progress(title, sum(stop - start for start, stop in shares))

    def _counted(self, stream: RowStream, batches: Iterable[B], advance: Advance) -> Iterator[B]:
        """Show the progress through this worker's rows, skipped ones too."""
        reached, end = stream.own_span(self._context.collective)
        for batch in batches:
            yield batch
            advance(batch.stop - reached, "")
            reached = batch.stop
        advance(end - reached, "")

    def _choose_origins(self) -> None:
        """Put each time's zero among its values, where float32 is finest."""
        stream, collective = self._dataset.streams[0], self._context.collective
        for position, feature in enumerate(self._features):
            if feature.kind == "time":
                own = _first_seconds(stream, feature, *own_rows(stream.source, collective))
                first = np.sort(np.concatenate(collective.gather(own))[:_ORIGIN_SAMPLE])
                origin = int(first[len(first) // 2]) if len(first) else 0
                self._features[position] = replace(feature, origin=origin)

    def _choose_categories(self, rows: int) -> tuple[str, ...]:
        """Give the features their categories, and return the warnings of those dropped."""
        losses = []
        for position, count in self._counts.items():
            tables, orders = zip(
                *self._context.collective.gather((count.table(), count.orders)), strict=True
            )
            if (total := merge_counts(tables)) is None:
                continue
            if count.checked:
                check_text(count.name, total)
            categories = most_frequent(total, self._most_kept)
            binned = self._max_categories if len(categories) > self._max_categories else None
            order = () if binned else codes_in_order(categories, set().union(*orders))
            self._features[position] = replace(
                self._features[position],
                categories=categories,
                order=order,
                binned=binned,
                dropped=(dropped := share_beyond(total, self._max_categories, rows)),
                present=share_beyond(total, 0, rows) - dropped if dropped else None,
            )
            losses.append(dropped_categories(count.name, total, self._most_kept, rows))
        return tuple(filter(None, losses))

    def _label_values(self, collectors: dict[SetName, TargetCollector]) -> tuple[Any, ...] | None:
        training, (label, *others) = collectors[TRAINING], self._dataset.schema.labels
        if not training.is_text:
            is_bool = not others and value_type(training.stream.types[label]) == pa.bool_()
            return (False, True) if is_bool else None
        gather = self._context.collective.gather
        counts = {name: merge_counts(gather(c.text_counts())) for name, c in collectors.items()}
        seen = {name: set(c["value"].to_pylist() if c else ()) for name, c in counts.items()}
        if (trained := counts[TRAINING]) is not None and label not in self._dataset.declared:
            check_text(label, trained, is_label=True)
        known = seen[TRAINING]
        if self._like is not None and known.issubset(self._like.label_values or ()):
            known = set(self._like.label_values or ())
        for name, values in seen.items():
            if known and (unknown := values - known):
                raise DataError(
                    f"The label {label!r} is {min(unknown)!r:.80} in the validation set {name!r}, "
                    "but in no training row. Add such rows to training, or filter them out."
                )
        return tuple(sorted(known))


def _check_rows(rows: int) -> None:
    if rows > MOST_ROWS:
        raise DataError(
            f"There are {rows:,} rows or more, and training takes {MOST_ROWS:,}. Read fewer "
            "files, or keep fewer rows with Transform(filter=...)."
        )


def _bytes(batch: HeldBatch) -> int:
    # The decoded columns are still there beside their codes.
    return 2 * batch.columns.span * row_size(batch.columns)


def _keeping(columns: ColumnViews, kept: Array | None) -> ColumnViews:
    return columns if kept is None else columns.keep(kept)


def _first_seconds(stream: RowStream, feature: Feature, start: int, stop: int) -> Array:
    """Return the whole seconds of the first training rows that have a time."""
    seconds = np.zeros(0, np.int64)
    for batch in stream.batches([feature.name], start, stop):
        times, kept = time_ticks(to_arrow(batch.column(feature.name))), batch.kept(TRAINING)
        times = (times if kept is None else times.take(to_host(kept))).drop_null()
        ticks = times[:_ORIGIN_SAMPLE].cast(pa.int64()).to_numpy()
        seconds = np.append(seconds, ticks // TICKS_PER_SECOND[times.type.unit])
        if len(seconds) >= _ORIGIN_SAMPLE:
            break
    return seconds
