"""The two passes that `Bin` makes over a data set, and what the first learns of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from treemill.context import Advance, Context
from treemill.device import Array, to_host
from treemill.errors import ConfigError, DataError
from treemill.ingest.binning.categories import (
    ValueCounts,
    codes_in_order,
    merge_counts,
    most_frequent,
)
from treemill.ingest.binning.early_packing import EarlyPacking
from treemill.ingest.binning.losses import dropped_categories
from treemill.ingest.binning.rare_classes import held_out_classes, rows_to_spare
from treemill.ingest.binning.targets import TargetCollector, Targets
from treemill.ingest.binning.text_checks import check_text
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.stream import TRAINING, Batch, RowStream, SetName
from treemill.ingest.encoding.column_views import ColumnViews
from treemill.ingest.encoding.features import TICKS_PER_SECOND, FeatureViewer, time_ticks
from treemill.ingest.schema import Feature, Schema
from treemill.ingest.sources.source import own_rows
from treemill.ingest.tables.arrow_types import value_type
from treemill.ingest.tables.frames import to_arrow
from treemill.limits import MOST_ROWS

_ORIGIN_SAMPLE = 1024
"""A time's origin is the median of this many first values, so it is part of the fingerprint."""


class ClassesHeldOut(Exception):
    """The first pass must be made again, with these rows or queries spared from the fractions."""

    def __init__(self, spared: tuple[int, ...]) -> None:
        self.spared = spared


class Passes:
    """Reads a data set for `Bin`: once to learn its columns and labels, and once to pack it.

    Every worker makes the same calls. With `like`, the features are already known, and the first
    pass reads only the labels and the other roles.
    """

    def __init__(
        self, dataset: Dataset, context: Context, *, max_categories: int, like: Schema | None = None
    ) -> None:
        if not dataset.schema.labels:
            raise ConfigError("There is no label to learn. Name one with Read(..., label=...).")
        self._dataset = dataset if like is None else dataset.like(like)
        self._context, self._max_categories, self._like = context, max_categories, like
        self._features = list(self._dataset.schema.features)
        self.numeric = [i for i, f in enumerate(self._features) if f.kind != "category"]
        """The positions of the features that get cuts."""
        self.row_numbers = self._dataset.streams[0].source.rows
        """How many rows the training source has, before any is filtered or held out."""
        for stream in self._dataset.streams:
            if not stream.is_filtered:
                _check_rows(int(stream.source.rows * (1 - sum(stream.fractions.values()))))

    def first_pass(
        self, survey: Callable[[ColumnViews, int], None] | None, early: EarlyPacking | None = None
    ) -> tuple[Schema, dict[SetName, Targets]]:
        """Give `survey` the training rows' numeric features, with each batch's first row number.

        `early` then gets the batch, if that saves decoding it again. Returns the finished schema
        and each set's targets.
        """
        dataset, learning = self._dataset, self._like is None
        counts = {}
        if learning:
            self._choose_origins()
            counts = {
                i: ValueCounts(f.name, checked=f.name not in dataset.declared)
                for i, f in enumerate(self._features)
                if f.kind == "category"
            }
        viewer = FeatureViewer([self._features[i] for i in self.numeric])
        collectors: dict[SetName, TargetCollector] = {}
        early = early if self._can_pack_early() else None
        with self._progress("Survey") as advance:
            for stream in dataset.streams:
                collectors |= {
                    n: TargetCollector(stream, n, self._context.device) for n in stream.sets
                }
                features = dataset.schema.names if learning and stream.name is TRAINING else []
                for batch in self._batches(stream, features + stream.roles.names, advance):
                    kept = {name: batch.kept(name) for name in stream.sets}
                    for name, rows in kept.items():
                        collectors[name].add(batch, rows)
                        _check_rows(collectors[name].rows)
                    if not features:
                        continue
                    for count in counts.values():
                        count.add(batch.column(count.name), kept[TRAINING])
                    if survey is None or not self.numeric:
                        continue
                    columns = viewer.view(batch.frame)
                    training = _keeping(columns, kept.pop(TRAINING))
                    survey(training, batch.first_row)
                    if early and early.active:
                        valid = {name: _keeping(columns, rows) for name, rows in kept.items()}
                        early.add({TRAINING: training, **valid}, batch.first_row)
        stream, collective = dataset.streams[0], self._context.collective
        lost = [] if stream.spared else held_out_classes(stream, collectors, collective)
        if lost and (spared := rows_to_spare(stream, lost, collective)):
            raise ClassesHeldOut(spared)
        losses = self._choose_categories(counts, sum(collective.gather(collectors[TRAINING].rows)))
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

    def second_pass(self, packed_from: int | None) -> Iterator[tuple[SetName, ColumnViews]]:
        """Yield every set's rows in order, with all features and with categories as codes.

        The training source's rows from `packed_from` on are left out.
        """
        viewer = FeatureViewer(self._features)
        with self._progress("Bin") as advance:
            for stream in self._dataset.streams:
                stop = packed_from if stream.name is TRAINING else None
                for batch in self._batches(stream, viewer.names, advance, stop):
                    columns = viewer.view(batch.frame)
                    for name in stream.sets:
                        own = _keeping(columns, batch.kept(name))
                        yield name, own if stop is None else own.slice(0, stop - batch.first_row)

    def count_rows(self) -> dict[SetName, int]:
        """Count this worker's rows in each set that the training source gives."""
        stream = self._dataset.streams[0]
        rows = dict.fromkeys(stream.sets, 0)
        for batch in stream.share([], self._context.collective):
            for name, mask in batch.masks.items():
                rows[name] += batch.frame.num_rows if mask is None else int(mask.sum())
        return rows

    def _can_pack_early(self) -> bool:
        """Say whether rows can be packed in the first pass.

        They cannot with categories, whose codes are known only after it, or with a filter, which
        leaves their number unknown until then. Data in memory is cheap to read again.
        """
        stream = self._dataset.streams[0]
        is_numeric = len(self.numeric) == len(self._features)
        return is_numeric and bool(stream.source.paths) and not stream.is_filtered

    def _progress(self, title: str) -> AbstractContextManager[Advance]:
        shares = [stream.own_span(self._context.collective) for stream in self._dataset.streams]
        return self._context.progress(title, sum(stop - start for start, stop in shares))

    def _batches(
        self, stream: RowStream, columns: Sequence[str], advance: Advance, stop: int | None = None
    ) -> Iterator[Batch]:
        """Yield this worker's batches that begin before row `stop`."""
        collective = self._context.collective
        reached, end = stream.own_span(collective)
        batches = stream.share(columns, collective)
        while (stop is None or reached < stop) and (batch := next(batches, None)):
            yield batch
            reached += batch.frame.num_rows
            advance(batch.frame.num_rows, "")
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

    def _choose_categories(self, counts: dict[int, ValueCounts], rows: int) -> tuple[str, ...]:
        """Give the features their categories, and return the warnings of those dropped."""
        losses = []
        for position, count in counts.items():
            tables, orders = zip(
                *self._context.collective.gather((count.table(), count.orders)), strict=True
            )
            if (total := merge_counts(tables)) is None:
                continue
            if count.checked:
                check_text(count.name, total)
            categories = most_frequent(total, self._max_categories)
            order = codes_in_order(categories, set().union(*orders))
            feature = self._features[position]
            self._features[position] = replace(feature, categories=categories, order=order)
            losses.append(dropped_categories(count.name, total, self._max_categories, rows))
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
