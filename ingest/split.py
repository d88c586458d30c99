"""The Split stage."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from treemill.collective import Collective
from treemill.context import Context
from treemill.errors import ConfigError, DataError
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.expression_text import words
from treemill.ingest.dataset.expressions import define_among
from treemill.ingest.dataset.marks import Folds, RowMarks, is_trained, is_validated
from treemill.ingest.dataset.stream import HELD_OUT, RowStream
from treemill.ingest.splitting.columns import SplitColumns, with_columns
from treemill.ingest.splitting.drawing import drawn_folds
from treemill.ingest.splitting.numbering import Numbered, Numbers, classes_of
from treemill.ingest.splitting.times import Timeline, check_gap, seconds_in
from treemill.ingest.tables.arrow_types import family, require_columns, value_type
from treemill.limits import MOST_FOLDS
from treemill.stage import Stage
from treemill.version import __version__

_CONDITION = "treemill condition {}"


class Split(Stage):
    """Hold out the validation set 'valid', or divide the training rows into folds."""

    takes: ClassVar[type] = Dataset
    gives: ClassVar[type] = Dataset
    code_version: ClassVar[str] = __version__
    name_settings: ClassVar[tuple[str, ...]] = ("by", "time")
    advice: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("n_splits", "nfold", "cv"), "Use folds."),
        **dict.fromkeys(("test_size", "valid"), "Use fraction."),
        **dict.fromkeys(("groups", "group"), "Use by."),
        **dict.fromkeys(("stratify", "stratified"), "Classes are always stratified."),
        "random_state": "Use seed.",
    }

    where: str | Annotated[tuple[str, ...], Field(min_length=2, max_length=MOST_FOLDS)] | None = (
        None
    )
    """A Polars SQL condition that is true of the rows to hold out; or a list, one for each fold."""
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of rows to hold out. With `folds` and `time`, the share in all the windows."""
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | None = None
    """How many folds to make."""
    by: str | None = None
    """A column whose groups stay whole. Queries always do."""
    time: str | None = None
    """A column of times or numbers. Rows are then validated only on later ones."""
    gap: Annotated[float, Field(ge=0, allow_inf_nan=False)] | str = 0
    """How long before a window training ends: a duration such as '7 days', or a number of the
    column's units."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    """Decides which rows or groups are drawn."""

    @field_validator("where", mode="before")
    @classmethod
    def _several(cls, where: Any) -> Any:
        if isinstance(where, list | tuple) and not 2 <= len(where) <= MOST_FOLDS:
            raise ValueError(
                f"a list has the conditions of 2 to {MOST_FOLDS:,} folds. For a hold-out, give one "
                "condition without a list"
            )
        return where

    @field_validator("gap", mode="before")
    @classmethod
    def _duration(cls, gap: Any) -> Any:
        gap = gap.astype("m8[us]").item() if isinstance(gap, np.timedelta64) else gap
        if isinstance(gap, timedelta):
            gap = f"{gap.total_seconds():f}".rstrip("0").rstrip(".") + " seconds"
        if isinstance(gap, str):
            seconds_in(gap)
        return gap

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.where is None and self.fraction is None and self.folds is None:
            raise ValueError("give where, fraction or folds")
        if self.where is not None and (self.fraction or self.folds or self.by is not None):
            raise ValueError("where chooses the rows itself; leave out fraction, folds and by")
        if self.time is None and self.fraction and self.folds:
            raise ValueError("give fraction or folds; for both, use two Splits")
        if self.time is None and self.gap:
            raise ValueError("gap needs time; name the column that it is measured in")
        if self.seed and (self.time is not None or self.where is not None):
            raise ValueError("seed would have no effect, since nothing is drawn; leave it out")
        return self

    @property
    def _conditions(self) -> tuple[str, ...]:
        return (self.where,) if isinstance(self.where, str) else self.where or ()

    @property
    def _count(self) -> int:
        return self.folds or len(self._conditions) or 1

    def apply(self, value: Dataset, context: Context) -> Dataset:
        """Read the few columns that the split depends on, and decide for every row."""
        read = SplitColumns.read(*self._columns(value), context)
        folds = self._divide(read, context.collective)
        self._check_sizes(folds, context.collective)
        return self._marked(value, read.marks(folds, self._count))

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        if dataset is None:
            return None
        self._columns(dataset)
        return self._marked(dataset, RowMarks(self._count, 0, np.zeros((2, 0), np.int16)))

    def _marked(self, dataset: Dataset, marks: RowMarks) -> Dataset:
        training, *others = dataset.streams
        if marks.count > 1:
            return replace(dataset, streams=(replace(training, folds=marks), *others))
        streams = (replace(training, held_out=marks), *others)
        return replace(dataset, streams=streams, valid=(HELD_OUT, *dataset.valid), is_split=True)

    def _columns(self, dataset: Dataset) -> tuple[RowStream, dict[str, pa.DataType]]:
        """Return the stream to read and its columns' types, having checked all but their values."""
        if self._count > 1 and dataset.folds:
            raise ConfigError("The rows have folds already. Keep one Split with folds.")
        if self._count == 1 and HELD_OUT in dataset.valid:
            raise ConfigError(
                f"There is a validation set {HELD_OUT!r} already. Leave it out of Read, or give it "
                "another name there, as in valid={'test': ...}."
            )
        named = [name for name in (self.by, self.time) if name is not None]
        mentioned = [word for condition in self._conditions for word in words(condition)]
        stream = with_columns(dataset.streams[0], named + mentioned)
        known, where = stream.types | dict(dataset.derived_types), stream.source.name
        require_columns(named, known, "In Split,", where)
        for name in named:
            if family(known[name]) == "other":
                raise DataError(
                    f"Split cannot use {name!r}, which is a {known[name]!s:.80}. Name a column of "
                    "numbers, text or times."
                )
        if self.time is not None:
            check_gap(self.time, value_type(known[self.time]), self.gap)
        roles = stream.roles
        is_drawn = self.time is None and self.where is None
        named += (
            [roles.query] if roles.query else roles.labels * (is_drawn and len(roles.labels) == 1)
        )
        types = {name: known[name] for name in named}
        for index, condition in enumerate(self._conditions):
            step, dtype = define_among(_CONDITION.format(index), condition, known, where)
            if dtype != pa.bool_():
                raise ConfigError(f"where {condition!r} gives {dtype}. Write a condition.")
            stream, types[step.name] = replace(stream, steps=(*stream.steps, step)), dtype
        return stream, types

    def _divide(self, read: SplitColumns, collective: Collective) -> Folds:
        query, groups = read.stream.roles.query, None
        queries = None if query is None else Numbered.of(read.complete("query", query), collective)
        if self.by is not None:
            groups = Numbered.of(read.complete("by", self.by), collective)
        windows = self._windows(read) if self.where is not None else None
        if queries and (groups or windows is not None):
            _check_queries(read, queries, groups.numbers if groups else windows, collective)
        groups = groups or queries
        if self.time is not None:
            line = Timeline.of(
                self.time, read.complete("time", self.time), self.gap, groups, collective
            )
            if windows is None:
                share = self.fraction or self._count / (self._count + 1)
                windows = line.even_windows(self._count, share, collective)
            self._check_sizes(np.array([windows, 0 * windows], np.int16), collective)
            return line.folds(windows, self._count, collective)
        if windows is not None:
            return np.array([windows, 0 * windows], np.int16)
        size = self.folds or self.fraction
        assert size is not None
        return drawn_folds(
            len(read.rows), _classes(read, collective), groups, size, self.seed, collective
        )

    def _windows(self, read: SplitColumns) -> Numbers:
        """Return which of the conditions, counted from 1, each row meets."""
        windows = np.zeros(len(read.rows), np.int64)
        for index, condition in enumerate(self._conditions):
            meets = np.asarray(read.columns[_CONDITION.format(index)].fill_null(False), np.bool_)
            read.refuse(
                read.rows[meets & (windows > 0)],
                f"Both {condition!r} and an earlier condition are true of",
                "Make the conditions exclude each other.",
            )
            windows[meets] = index + 1
        return windows

    def _check_sizes(self, folds: Folds, collective: Collective) -> None:
        for fold in range(self._count):
            sizes = np.array([chosen(folds, fold).sum() for chosen in (is_validated, is_trained)])
            collective.sum(sizes)
            if sizes.all():
                continue
            which = f"Fold {fold} of Split" if self._count > 1 else "Split"
            remedy = "There are too few rows or groups for that many folds or that fraction."
            if self.where is not None:
                remedy = f"Check the condition {self._conditions[fold]!r}."
            if sizes[0] and self.time is not None and (self.gap or self.by is not None):
                remedy = "No row or group ends early enough; shorten the gap, or begin later."
            raise DataError(
                f"{which} has no rows to {'train' if sizes[0] else 'validate'} on. {remedy}"
            )


def _classes(read: SplitColumns, collective: Collective) -> Numbered | None:
    """The objective is not known yet. Stratifying what only looks like classes does no harm."""
    labels = read.stream.roles.labels
    if len(labels) != 1 or read.stream.roles.query is not None:
        return None
    column = read.columns[labels[0]]
    if family(column.type) == "text":
        values = Numbered.of(column.fill_null(""), collective).numbers
    else:
        values = column.cast(pa.float64(), safe=False).to_numpy()
    with np.errstate(over="ignore"):
        return classes_of(values.astype(np.float32), collective)


def _check_queries(
    read: SplitColumns, queries: Numbered, parts: Any, collective: Collective
) -> None:
    is_divided = queries.lowest(parts, collective) != queries.highest(parts, collective)
    read.refuse(
        read.rows[is_divided[queries.numbers]],
        "Split would divide the query of",
        "Split on a column that is the same in all of a query's rows.",
    )
