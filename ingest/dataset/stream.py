"""Reading one source of a data set in batches, with each row assigned to its set."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from treemill.cached import cached_property
from treemill.collective import Collective
from treemill.device import CPU, Array, device_of
from treemill.ingest.dataset.expressions import evaluate
from treemill.ingest.dataset.holdouts import held_out
from treemill.ingest.dataset.queries import Queries, Runs
from treemill.ingest.dataset.roles import Roles
from treemill.ingest.schema import Derived
from treemill.ingest.sources.source import Source, own_rows
from treemill.ingest.tables.frames import (
    Column,
    Frame,
    Matrix,
    Piece,
    WholeColumn,
    pieces,
    to_arrow,
    to_batch,
    with_column,
)

SetName: TypeAlias = str | None
"""A validation set's name, or `TRAINING`."""
TRAINING = None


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

    def column(self, name: str) -> Column:
        """Return a column of the frame, or the same rows of an array that came beside it."""
        if name not in self.arrays:
            return self.frame.column(name)
        rows = self.arrays[name][self.first_row : self.first_row + self.frame.num_rows]
        return to_arrow(rows) if isinstance(rows, pa.ChunkedArray) else rows

    def kept(self, name: SetName) -> Array | None:
        """Return the positions of a set's rows; None for all."""
        mask = self.masks[name]
        return None if mask is None else device_of(mask).xp.flatnonzero(mask)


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

    @property
    def sets(self) -> list[SetName]:
        """The sets that the rows go to."""
        return [self.name, *self.fractions]

    @property
    def is_filtered(self) -> bool:
        """Whether some rows may go to no set."""
        return any(isinstance(step, Filter) for step in self.steps)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """The types of the source's columns and of the arrays."""
        given = {
            name: c.type if isinstance(c, pa.ChunkedArray) else pa.from_numpy_dtype(c.dtype)
            for name, c in self.arrays.items()
        }
        return self.source.types | given

    def own_span(self, collective: Collective) -> tuple[int, int]:
        """Return where the rows that this worker reads start and stop."""
        return own_rows(self.source, collective) if self.queries is None else self.queries.share[1:]

    def share(self, columns: Sequence[str], collective: Collective) -> Iterator[Batch]:
        """Yield this worker's rows: a range of them, or when ranking a range of whole queries."""
        queries = self.queries.share[0] if self.queries and collective.size > 1 else None
        return self.batches(columns, *self.own_span(collective), queries)

    def batches(
        self, columns: Sequence[str], start: int, stop: int, queries: range | None = None
    ) -> Iterator[Batch]:
        """Yield the rows from `start` to `stop`, with at least the named columns."""
        steps, needed = self._plan(columns)
        runs = None if self.queries is None else self.queries.runs(start, stop)
        first = start
        for frame in pieces(self._frames(start, stop, needed), converted=bool(steps)):
            own = runs and runs.slice(first - start, first - start + frame.num_rows)
            mask = None
            if own is not None and queries is not None:
                mine = (own.queries >= queries.start) & (own.queries < queries.stop)
                mask = None if mine.all() else own.per_row(mine)
            for step in steps:
                batch = Batch(first, frame, self.arrays, {})
                frame, mask = self._apply(step, batch, mask, needed)
            yield Batch(first, frame, self.arrays, self._masks(frame, first, own, mask), own)
            first += frame.num_rows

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

    def _frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterable[Frame]:
        if start == stop:
            return ()
        if columns:
            return self.source.frames(start, stop, columns)
        return [pa.table({"": pa.nulls(stop - start)})]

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
