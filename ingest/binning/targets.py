"""Collecting one set's labels, weights, offsets and queries, and checking them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.device import Array, Device, copy_into, device_of, to_host
from treemill.errors import DataError
from treemill.ingest.binning.kept import KeptColumns, plain_values
from treemill.ingest.dataset.marks import Folds
from treemill.ingest.dataset.queries import Runs, group
from treemill.ingest.dataset.stream import TRAINING, Batch, RowStream, SetName
from treemill.ingest.encoding.column_views import view_matrix
from treemill.ingest.encoding.values import text_dictionary
from treemill.ingest.schema import Category
from treemill.ingest.tables.arrow_types import TEXT, convert, family
from treemill.ingest.tables.buffers import arrow_numbers, numpy_numbers
from treemill.ingest.tables.frames import Column, to_arrow
from treemill.limits import MOST_OUTPUTS

_FIRST_LOOK = 1 << 12


@dataclass(frozen=True, kw_only=True)
class Targets:
    """This worker's labels, weights, offsets and queries of one set, as in `BinnedRows`."""

    rows: int
    order: NDArray[np.int64] | None
    """The order of the rows read in which queries are contiguous. The arrays are already in it."""
    labels: Array
    weights: Array | None
    offsets: Array | None
    folds: Folds | None
    source_rows: NDArray[np.int64] | None
    kept: KeptColumns | None
    query_starts: NDArray[np.int64] | None
    first_row: int
    first_query: int
    total_rows: int

    def fields(self) -> dict[str, Any]:
        """Return what `BinnedRows` takes besides the bins."""
        return {item.name: getattr(self, item.name) for item in fields(self)[2:]}


class BatchTargets(NamedTuple):
    """One batch's part of a set. Each array is shaped (columns, rows)."""

    labels: Array
    weights: Array | None
    offsets: Array | None
    runs: Runs | None
    folds: Folds | None
    source_rows: NDArray[np.int64] | None
    kept: list[pa.Array]


class TargetCollector:
    """Keeps what belongs to one of a stream's sets."""

    def __init__(self, stream: RowStream, name: SetName, device: Device) -> None:
        self.stream, self.name, self.device, self.rows = stream, name, device, 0
        self.is_text = family(stream.types[stream.roles.labels[0]]) == "text"
        self._codes: dict[str, int] = {}
        self._coding = threading.Lock()
        self._labels: list[Array] = []
        self._weights: list[Array] = []
        self._offsets: list[Array] = []
        self._runs: list[Runs] = []
        self._folds = [np.zeros((2, 0), np.int16)]
        self._source_rows = [np.zeros(0, np.int64)]
        self._kept = [[plain_values(n, pa.nulls(0, stream.types[n])) for n in stream.roles.kept]]
        self._marks = stream.folds if name is TRAINING else None

    def read(self, batch: Batch, kept: Array | None) -> BatchTargets:
        """Check and return the rows at the positions in `kept`, or else all, on any thread."""
        roles, runs = self.stream.roles, None
        labels = self._read("label", roles.labels, batch, kept)
        weights = (
            None if roles.weight is None else self._read("weight", [roles.weight], batch, kept)
        )
        offsets = self._read("offset", roles.offsets, batch, kept) if roles.offsets else None
        if batch.runs is not None and self.stream.queries is not None:
            runs = batch.runs if kept is None else batch.runs.keep(to_host(kept))
            if len(missing := np.flatnonzero(runs.queries == self.stream.queries.missing)):
                where = self._locate(batch, kept, int(runs.edges[missing[0]]))
                raise _refusal("query", str(roles.query), "missing", where)
        folds = source_rows = None
        if self._marks or runs is not None:
            own = np.arange(batch.frame.num_rows) if kept is None else to_host(kept)
            folds = (
                self._marks.between(batch.first_row, batch.stop)[:, own] if self._marks else None
            )
            source_rows = None if runs is None else own + batch.first_row
        columns = [to_arrow(batch.column(name)) for name in roles.kept]
        columns = list(map(plain_values, roles.kept, columns))
        if kept is not None:
            columns = [column.take(arrow_numbers(to_host(kept))) for column in columns]
        return BatchTargets(labels, weights, offsets, runs, folds, source_rows, columns)

    def add(self, targets: BatchTargets) -> None:
        """Keep what `read` made of the next batch."""
        self.rows += targets.labels.shape[1]
        self._labels.append(targets.labels)
        self._kept.append(targets.kept)
        if targets.weights is not None:
            self._weights.append(targets.weights)
        if targets.offsets is not None:
            self._offsets.append(targets.offsets)
        if targets.runs is not None:
            self._runs.append(targets.runs)
        if targets.folds is not None:
            self._folds.append(targets.folds)
        if targets.source_rows is not None:
            self._source_rows.append(targets.source_rows)

    def text_counts(self) -> pa.Table:
        """Return how many rows hold each text label."""
        counts = np.zeros(len(self._codes), np.int64)
        for piece in self._labels:
            counts += np.bincount(to_host(piece[0]).astype(np.int64), minlength=len(counts))
        table = pa.table({"value": pa.array(self._codes, TEXT), "count": counts})
        return table.filter(counts > 0)

    def classes(self) -> set[Category] | None:
        """Return the values of a single label; None if they cannot be classes."""
        if self.is_text:
            return set(self.text_counts()["value"].to_pylist())
        values = np.zeros(0)
        for piece in self._labels:
            # A short look first, since counting millions of distinct values is slow.
            for labels in (piece[0, :_FIRST_LOOK], piece[0]):
                values = np.union1d(values, view_matrix(labels).count_values(0)[0])
                if len(values) > MOST_OUTPUTS or (values % 1).any():
                    return None
        return set(values.tolist())

    def finish(self, label_values: Sequence[Any] | None, collective: Collective) -> Targets:
        """Return the arrays. A text label becomes its position in `label_values`."""
        device, roles = self.device, self.stream.roles
        labels = self._joined(self._labels, len(roles.labels))
        if self.is_text:
            positions = {value: position for position, value in enumerate(label_values or ())}
            recoded = np.array([positions.get(value, -1) for value in self._codes], np.float32)
            labels = device.put(recoded)[labels.astype(np.int32)]
        weights = self._joined(self._weights, 1) if roles.weight is not None else None
        offsets = self._joined(self._offsets, len(roles.offsets)) if roles.offsets else None
        order, starts = group(self._runs) if roles.query is not None else (None, None)
        folds = np.concatenate(self._folds, axis=1) if self._marks else None
        is_reordered = order is not None or (starts is not None and collective.size > 1)
        source_rows = np.concatenate(self._source_rows) if is_reordered else None
        columns = dict(zip(roles.kept, zip(*self._kept, strict=True), strict=True))
        kept = KeptColumns.of(columns, collective) if columns else None
        if order is not None:
            kept = kept and kept.take(order)
            folds = None if folds is None else folds.take(order, axis=1)
            source_rows = None if source_rows is None else source_rows[order]
            at = device.put(order)
            labels = device.put(labels[:, at])
            weights, offsets = (
                a if a is None else device.put(a[:, at]) for a in (weights, offsets)
            )
        sizes = np.array(
            collective.gather((labels.shape[1], 0 if starts is None else len(starts) - 1))
        )
        first_row, first_query = sizes[: collective.rank].sum(axis=0).tolist()
        return Targets(
            rows=labels.shape[1],
            order=order,
            labels=labels,
            weights=None if weights is None else weights[0],
            offsets=offsets,
            folds=folds,
            source_rows=source_rows,
            kept=kept,
            query_starts=starts,
            first_row=first_row,
            first_query=first_query,
            total_rows=int(sizes[:, 0].sum()),
        )

    def _read(self, role: str, names: Sequence[str], batch: Batch, kept: Array | None) -> Array:
        columns = [batch.column(name) for name in names]
        if role == "label" and self.is_text:
            columns = [self._code(names[0], to_arrow(columns[0]))]
        # Values stay where they are until the end, as each trip to a GPU waits for it.
        place = device_of(columns[0])
        xp, rows = place.xp, None if kept is None else place.put(kept)
        values = xp.empty(
            (len(names), batch.frame.num_rows if rows is None else len(rows)), np.float32
        )
        with np.errstate(over="ignore"):
            for row, column in zip(values, map(_numbers, columns), strict=True):
                row[:] = column if rows is None else column[rows]
        wrong = xp.isinf(values) if role == "label" and len(names) > 1 else ~xp.isfinite(values)
        if role == "label" and len(names) == 2:  # It may be a time's open upper bound.
            wrong[1] &= values[1] < 0
        if role == "weight":
            wrong |= values < 0
        if wrong.any():
            position, index = divmod(int(wrong.T.argmax()), len(names))
            value = float(values[index, position])
            problem = "missing or NaN" if np.isnan(value) else f"negative ({value:g})"
            problem = "infinite or beyond float32" if np.isinf(value) else problem
            raise _refusal(role, names[index], problem, self._locate(batch, kept, position))
        return values

    def _code(self, name: str, column: pa.Array) -> Array:
        indices, values = text_dictionary(name, column)
        known, texts = self._codes, values.to_pylist()
        with self._coding:
            codes = [None if v is None else known.setdefault(v, len(known)) for v in texts]
        return _numbers(pa.array(codes, pa.float32()).take(indices))

    def _locate(self, batch: Batch, kept: Array | None, position: int) -> str:
        row = batch.first_row + (position if kept is None else int(kept[position]))
        where = self.stream.source.locate(row)
        return where if self.stream.name is None else f"{where}, in the set {self.stream.name!r}"

    def _joined(self, pieces: list[Array], height: int) -> Array:
        if height == 1 < len(pieces):  # Each piece goes straight to its place.
            whole, done = self.device.xp.empty((1, self.rows), np.float32), 0
            for (piece,) in pieces:
                copy_into(whole[0, done : (done := done + len(piece))], piece)
        else:
            xp = device_of(pieces[0]).xp if pieces else np
            empty = xp.empty((height, 0), np.float32)
            whole = pieces[0] if len(pieces) == 1 else xp.concatenate([empty, *pieces], axis=1)
        pieces.clear()
        return self.device.put(whole)


def _numbers(column: Column) -> Array:
    """Return a column as a NumPy or CuPy array, with NaN for nulls."""
    if not isinstance(column, pa.Array):
        return column
    if column.null_count or not (pa.types.is_integer(column.type) or column.type == pa.float32()):
        column = convert(column, pa.float64())
    return column.to_numpy(zero_copy_only=False) if column.null_count else numpy_numbers(column)


def _refusal(role: str, name: str, problem: str, where: str) -> DataError:
    return DataError(
        f"The {role} {name!r} is {problem} in {where}. Correct such rows, or drop them with "
        "Transform(filter=...)."
    )
