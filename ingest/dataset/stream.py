"""Reading one source of a data set in batches, with each row assigned to its set."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from treemill.cached import cached_property
from treemill.collective import Collective
from treemill.device import CPU, Array, device_of
from treemill.ingest.dataset.expressions import evaluate
from treemill.ingest.dataset.holdouts import held_out
from treemill.ingest.dataset.marks import RowMarks, is_trained, is_validated
from treemill.ingest.dataset.queries import Queries, Runs
from treemill.ingest.dataset.roles import Roles
from treemill.ingest.dataset.skipping import possible_rows
from treemill.ingest.dataset.unnesting import Unnester
from treemill.ingest.schema import Derived, Feature
from treemill.ingest.sources.lanes import in_order
from treemill.ingest.sources.source import Part, Parts, Source, own_rows
from treemill.ingest.tables.arrow_types import require_columns, select
from treemill.ingest.tables.frames import (
    Column,
    Matrix,
    Piece,
    WholeColumn,
    held_bytes,
    pieces,
    shortened,
    to_arrow,
    to_batch,
    with_column,
)

SetName: TypeAlias = str | None
"""A validation set's name, or `TRAINING`."""
TRAINING = None
HELD_OUT = "valid"
"""The set that `Split` makes."""
R = TypeVar("R")


class Filter(Derived):
    """A condition that rows must meet."""


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a source."""

    first_row: int
    frame: Piece
    arrays: Mapping[str, WholeColumn]
    masks: Mapping[SetName, Array | None]
    """Which rows belong to each set; None for all. A mask is on the frame's device."""
    runs: Runs | None = None
    stored: Piece | None = None
    """The frame as the source gave it, before derived columns took their namesakes' places."""
    computed: Mapping[str, Column] = field(default_factory=dict)
    """Derived columns that stay beside a frame as it was stored."""

    @property
    def stop(self) -> int:
        """The number of the row after the last."""
        return self.first_row + int(self.frame.num_rows)

    def as_stored(self, but: Iterable[str] = ()) -> "Batch":
        """Return the same rows without their derived columns, apart from those named."""
        if self.stored is None:
            return self
        return replace(self, frame=self.stored, computed={name: self.column(name) for name in but})

    def column(self, name: str) -> Column:
        """Return a column of the frame, or the same rows of an array that came beside it."""
        if name in self.computed:
            return self.computed[name]
        if name not in self.arrays:
            return self.frame.column(name)
        rows = self.arrays[name][self.first_row : self.first_row + self.frame.num_rows]
        return to_arrow(rows) if isinstance(rows, pa.ChunkedArray) else rows

    def kept(self, name: SetName) -> Array | None:
        """Return the positions of a set's rows; None for all."""
        return positions_of(self.masks[name])


@dataclass(frozen=True, eq=False)
class RowStream:
    """A source with all that is done to its rows on the way: derived columns, filters, hold-outs.

    The training source's stream also feeds the validation sets that are fractions of it.
    """

    source: Source
    name: SetName = TRAINING
    roles: Roles = field(default_factory=Roles)
    arrays: Mapping[str, WholeColumn] = field(default_factory=dict)
    """The roles' columns that were given beside the source."""
    fractions: Mapping[str, float] = field(default_factory=dict)
    """The validation sets that are drawn from these rows."""
    steps: tuple[Derived, ...] = ()
    queries: Queries | None = None
    spared: tuple[int, ...] = ()
    """The numbers of the rows, or else of the queries, that no fraction may take."""
    held_out: RowMarks | None = None
    """Which rows go to `HELD_OUT`, and which to no set."""
    folds: RowMarks | None = None
    nested: tuple[Feature, ...] = ()
    """The features that lie in structs or lists, unless the source has them as columns."""
    keeps_lists: bool = True
    """Whether a list's numbers stay in one column, as `Unnester` describes."""
    role_types: Mapping[str, pa.DataType] = field(default_factory=dict)
    """The types of the labels and the weight that steps compute."""

    @property
    def sets(self) -> list[SetName]:
        """The sets that the rows go to."""
        return [self.name, *[HELD_OUT] * bool(self.held_out), *self.fractions]

    @property
    def is_filtered(self) -> bool:
        """Whether the number of training rows is unknown until they are read."""
        return bool(self.held_out) or any(isinstance(step, Filter) for step in self.steps)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """The types of the source's columns, of the arrays and of the computed roles."""
        given = {
            name: c.type if isinstance(c, pa.ChunkedArray) else pa.from_numpy_dtype(c.dtype)
            for name, c in self.arrays.items()
        }
        return self.source.types | given | dict(self.role_types)

    def require_inputs(self, steps: Iterable[Derived], derived: Iterable[str] = ()) -> None:
        """Refuse further steps that read what is not there, or among the `derived` columns."""
        known = {*derived, *self.arrays, *self.role_types}
        for step in steps:
            stored = [name for name, _ in step.inputs if name not in known]
            require_columns(stored, self.types, f"In {step.expression!r},", self.source.name)
            select(self.source.schema, stored)
            known.add(step.name)

    def own_span(self, collective: Collective) -> tuple[int, int]:
        """Return where the rows that this worker reads start and stop."""
        return own_rows(self.source, collective) if self.queries is None else self.queries.share[1:]

    def share(self, columns: Sequence[str], collective: Collective) -> Iterator[Batch]:
        """Yield this worker's rows: a range of them, or when ranking a range of whole queries."""
        return self.map_share(lambda batch: batch, columns, collective, batch_bytes)

    def batches(self, columns: Sequence[str], start: int, stop: int) -> Iterator[Batch]:
        """Yield the rows from `start` to `stop`, with at least the named columns."""
        return self.map(lambda batch: batch, columns, range(start, stop), batch_bytes)

    def map_share(
        self,
        work: Callable[[Batch], R],
        columns: Sequence[str],
        collective: Collective,
        size: Callable[[R], int],
    ) -> Generator[R, None, None]:
        """Do as `map` does for this worker's rows."""
        queries = self.queries.share[0] if self.queries and collective.size > 1 else None
        return self.map(work, columns, range(*self.own_span(collective)), size, queries=queries)

    def map(
        self,
        work: Callable[[Batch], R],
        columns: Sequence[str],
        rows: range,
        size: Callable[[R], int],
        *,
        stored: Sequence[str] = (),
        queries: range | None = None,
        most_rows: int | None = None,
    ) -> Generator[R, None, None]:
        """Yield in order what `work` makes of each batch, on the thread that decoded it.

        Batches have at least `columns`, and `stored` in `as_stored()`. Rows that a filter rules
        out unread are in none. `size` says how much memory a result holds while it waits.
        Results that are far wider than their rows need `most_rows`, which caps a batch.
        """
        steps, needed = self._plan(columns)
        wanted = set(needed).difference(self.types) if self.nested else set()
        inner = {feature.name: feature for feature in self.nested if feature.name in wanted}
        unnester = Unnester(inner.values(), keeps_lists=self.keeps_lists)
        needed = [name for name in needed if name not in inner]
        needed = list(dict.fromkeys([*needed, *unnester.columns, *stored]))
        runs = None if self.queries is None else self.queries.runs(rows.start, rows.stop)
        copied = len(steps) + max((len(step.inputs) for step in steps), default=0)
        copied += unnester.cells

        def numbered(part: Part) -> Iterator[tuple[int, Piece]]:
            first = part.first_row
            for frame in shortened(pieces(part.read(), copied=copied), most_rows):
                yield first, frame
                first += frame.num_rows

        def finish(item: tuple[int, Piece]) -> R:
            (first, frame), mask = item, None
            own = runs and runs.slice(first - rows.start, first - rows.start + frame.num_rows)
            if own is not None and queries is not None:
                mine = (own.queries >= queries.start) & (own.queries < queries.stop)
                mask = None if mine.all() else own.per_row(mine)
            if inner:
                frame = unnester.apply(
                    to_batch(frame, needed), lambda row: self.source.locate(first + row)
                )
            for step in steps:
                frame, mask = self._apply(step, Batch(first, frame, self.arrays, {}), mask, needed)
            masks = self._masks(frame, first, own, mask)
            return work(Batch(first, frame, self.arrays, masks, own, item[1]))

        parts, threads, most_open = self._parts(self.unskipped(rows), needed)
        return in_order(map(numbered, parts), finish, size, threads, most_open)

    def unskipped(self, rows: range) -> list[range]:
        """Return the runs of `rows` that no filter rules out unread."""
        clipped = (range(max(r.start, rows.start), min(r.stop, rows.stop)) for r in self._possible)
        return list(filter(None, clipped))

    @cached_property
    def _possible(self) -> list[range]:
        conditions, changed = [], set(self.arrays)
        for step in self.steps:
            if isinstance(step, Filter):
                conditions.append((step, frozenset(changed)))
            changed.add(step.name)
        return possible_rows(self.source, conditions)

    def _plan(self, columns: Iterable[str]) -> tuple[list[Derived], list[str]]:
        """Return the steps that `columns` and the choice of rows need, and the columns to read."""
        steps: list[Derived] = []
        needed = dict.fromkeys(columns)
        for step in reversed(self.steps):
            if isinstance(step, Filter) or needed.pop(step.name, False) is None:
                steps.insert(0, step)
                needed |= dict.fromkeys(name for name, _ in step.inputs)
        for name in self.arrays:
            needed.pop(name, None)
        return steps, list(needed)

    def _parts(self, ranges: Sequence[range], columns: Sequence[str]) -> Parts:
        if columns and ranges:
            return self.source.parts(ranges, columns)
        return Parts([Part(rows.start, partial(_bare_rows, len(rows))) for rows in ranges])

    def _apply(
        self, step: Derived, batch: Batch, mask: Array | None, read: Sequence[str]
    ) -> tuple[Piece, Array | None]:
        """Derive a column or apply a filter; return the new frame and the mask of its live rows.

        An expression never sees rows that an earlier filter dropped, on which it might fail.
        """
        inputs = {name: to_arrow(batch.column(name)) for name, _ in step.inputs}
        if mask is None:
            values = evaluate(step, inputs, batch.frame.num_rows)
        else:
            inputs = {name: column.filter(mask) for name, column in inputs.items()}
            values = evaluate(step, inputs, int(mask.sum()))
            values = values.take(pa.array(mask.cumsum() - 1, mask=~mask))
        if isinstance(step, Filter):
            return batch.frame, values.fill_null(False).to_numpy(zero_copy_only=False)
        return with_column(to_batch(batch.frame, read), step.name, values), mask

    def _masks(
        self, frame: Piece, first: int, runs: Runs | None, mask: Array | None
    ) -> dict[SetName, Array | None]:
        device = device_of(frame.values) if isinstance(frame, Matrix) else CPU
        rest = None if mask is None else device.put(mask)
        masks: dict[SetName, Array | None] = {}
        if self.held_out:
            marks = self.held_out.between(first, first + frame.num_rows)
            taken, left = device.put(is_validated(marks, 0)), device.put(is_trained(marks, 0))
            masks[HELD_OUT], rest = (taken, left) if rest is None else (rest & taken, rest & left)
        total = 0.0
        for name, fraction in self.fractions.items():
            total += fraction
            if runs is None:
                numbers = range(first, first + frame.num_rows)
                drawn = held_out(device, numbers, total)
                for number in filter(numbers.__contains__, self.spared):
                    drawn[number - first] = False
            else:
                taken = held_out(CPU, runs.queries, total) & ~np.isin(runs.queries, self.spared)
                drawn = device.put(runs.per_row(taken))
            masks[name], rest = (drawn, ~drawn) if rest is None else (rest & drawn, rest & ~drawn)
        return {self.name: rest} | masks


def positions_of(mask: Array | None) -> Array | None:
    """Return the positions of a mask's rows; None for all."""
    return None if mask is None else device_of(mask).xp.flatnonzero(mask)


def batch_bytes(batch: Batch) -> int:
    """Return the memory that a batch keeps."""
    return held_bytes(batch.frame)


def _bare_rows(count: int) -> list[pa.Table]:
    return [pa.table({"": pa.nulls(count)})]
