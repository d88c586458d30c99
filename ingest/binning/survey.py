"""The first pass over the rows, which chooses each numeric column's cuts.

A column with at most `max_bin` distinct values gets a bin for each. Any other is cut at the
quantiles of a sample that row numbers alone choose, unless that holds hardly anything but zeros.
"""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.collective import Collective
from treemill.device import CPU, Array, Device, free_bytes, to_host
from treemill.errors import DataError
from treemill.ingest.dataset.holdouts import held_out
from treemill.ingest.encoding.allocation import moved, zeros
from treemill.ingest.encoding.column_views import ColumnViews, view_matrix
from treemill.ingest.encoding.floats import to_floats

# These decide the sample, so they are part of every fingerprint.
_SAMPLE_CELLS = 3 << 24
_FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 13, 1 << 18
_RESERVE_ROWS, _RESERVE_SEED = _FEWEST_SAMPLED // 2, 1
_MOST_SORTING_BYTES = 64 << 20
_ZERO_KEY = 1 << 31


class Survey:
    """Collects numeric columns' distinct values and a sample of rows, from which cuts follow.

    It takes this worker's batches in any order, from any threads. `rows` is the source's length
    over all workers, and `others` counts the numeric columns that share its sample from elsewhere.
    """

    def __init__(
        self, width: int, max_bin: int, device: Device, rows: int, others: int = 0
    ) -> None:
        self._width, self._rows, self._device = width, rows, device
        self.max_bin = max(min(max_bin, rows), 1)
        self.thin: list[int] = []
        """After `finish`, the columns whose sample holds hardly anything but zeros."""
        wanted = max(_SAMPLE_CELLS // max(width + others, 1), _FEWEST_SAMPLED, 4 * max_bin)
        self._step = max(-(-rows // min(wanted, _MOST_SAMPLED)), 1)
        self._slots = -(-rows // self._step)
        # Each batch is surveyed where it lies: reading host memory is faster than sending it.
        self._distinct: dict[Device, _cpu.DistinctValues] = {}
        self._samples: dict[Device, Array] = {}
        self._reserve, self._lock = _Reserve(width, self._step), threading.Lock()

    def add(self, columns: ColumnViews, first_row: int) -> None:
        """Survey the kept rows of a span whose first row has the number `first_row`."""
        if first_row + columns.span > self._rows:
            raise DataError("The source changed while it was being read. Read it again.")
        place = columns.device
        with self._lock:
            if place not in self._distinct:
                self._distinct[place] = place.native.DistinctValues(self._width, self.max_bin)
                self._samples[place] = self._empty_sample(place)
            self._reserve.add(columns, first_row)
        with columns.described() as batch:
            self._distinct[place].add(batch)
            sample = self._samples[place]
            place.native.fill_sample(batch, sample, self._slots, self._step, first_row)

    def finish(self, collective: Collective) -> tuple[list[NDArray[np.float32]], list[int]]:
        """Return every column's cuts, and the columns that lost bins by rounding to float32."""
        findings = [finding for worker in collective.gather(self._found()) for finding in worker]
        self._distinct.clear()
        keys, sizes, overflowed, merged = self._unite(findings)
        cuts = _cuts_between(keys, sizes)
        crowded = np.flatnonzero(overflowed)
        if len(crowded):
            quantiles = self._quantiles(crowded, collective)
            counts = np.count_nonzero(quantiles == quantiles, axis=1)
            for column, row, count in zip(crowded.tolist(), quantiles, counts, strict=True):
                cuts[column] = row[:count]
        self._samples.clear()
        return cuts, np.flatnonzero(merged & ~overflowed & (sizes < self.max_bin)).tolist()

    def sampled_rows(self, collective: Collective) -> NDArray[np.int64]:
        """Return the numbers of the rows that are in the sample if they are trained on."""
        if (reserve := self._reserve.gather(collective)) is not None:
            return reserve.numbers
        rows = CPU.native.sampled_rows(self._slots, self._step)
        return rows[rows < self._rows]

    def _found(self) -> list[tuple[NDArray[np.uint32], NDArray[np.uint32]]]:
        return [(values.status(), values.entries()) for values in self._distinct.values()]

    def _unite(
        self, findings: list[tuple[NDArray[np.uint32], NDArray[np.uint32]]]
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64], NDArray[np.bool_], NDArray[np.bool_]]:
        """Join the distinct values that devices and workers found.

        Returns them sorted by column, as sortable keys; each column's count; whether it has more
        values than bins; and whether two of its values are one float32.
        """
        status = np.zeros((self._width, 2), np.int64)
        for sets, _ in findings:
            np.maximum(status, sets.reshape(-1, 2), out=status)
        entries = np.concatenate([np.zeros(0, np.uint32), *(listed for _, listed in findings)])
        column, key, remainder = entries.reshape(-1, 3).T
        order = np.argsort(column.astype(np.int64) << 32 | key)
        column, key, remainder = column[order], key[order], remainder[order]
        repeat = np.flatnonzero((column[1:] == column[:-1]) & (key[1:] == key[:-1])) + 1
        status[column[repeat[remainder[repeat] != remainder[repeat - 1]]], 1] = 1
        column, key = np.delete(column, repeat), np.delete(key, repeat)
        sizes = np.bincount(column, minlength=self._width)
        return key, sizes, np.maximum(sizes, status[:, 0]) > self.max_bin, status[:, 1] > 0

    def _quantiles(self, columns: NDArray[np.int64], collective: Collective) -> NDArray[np.float32]:
        """Return a row of cuts for each column, padded with NaN."""
        if (reserve := self._reserve.gather(collective)) is not None:
            slots = len(reserve.values)
            keys = zeros(CPU, (slots * self._width,), np.uint32)
            with view_matrix(reserve.values).described() as batch:
                CPU.native.fill_sample(batch, keys, slots, 1, 0)
            return self._divide(CPU, keys, slots, columns)
        # The host sorts the sample if some GPU lacks the room.
        size = 4 * self._width * self._slots
        size += min(5 * size, _MOST_SORTING_BYTES)
        fits = self._device == CPU or all(collective.gather(free_bytes(self._device) > size))
        device = self._device if fits else CPU
        sample = self._samples.pop(device, None)
        if sample is None:
            seen = self._samples.popitem()[1] if self._samples else None
            sample = self._empty_sample(device) if seen is None else moved(seen, device)
        # A slot is zero except where its row was seen, so adding samples unites them.
        for other in self._samples.values():
            sample += device.put(other)
        collective.sum(sample.view(np.int32))
        return self._divide(device, sample, self._slots, columns)

    def _divide(
        self, device: Device, sample: Array, slots: int, columns: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        found = device.native.quantile_cuts(sample, slots, columns, self.max_bin)
        cuts = np.reshape(found, (len(columns), self.max_bin - 1))
        has_few = np.isnan(cuts[:, : _cpu.FEWEST_SAMPLED]).any(axis=1)
        for column in columns[has_few].tolist():
            keys = to_host(sample[column * slots : (column + 1) * slots])
            zeros = np.count_nonzero(keys == _ZERO_KEY)
            if zeros and np.count_nonzero(keys) - zeros < _cpu.FEWEST_SAMPLED:
                self.thin.append(column)
        return cuts

    def _empty_sample(self, device: Device) -> Array:
        return zeros(device, (self._width * self._slots,), np.uint32)


def _cuts_between(keys: NDArray[np.uint32], sizes: NDArray[np.int64]) -> list[NDArray[np.float32]]:
    between, ends = CPU.native.cuts_between(keys), sizes.cumsum()
    bounds = zip((ends - sizes).tolist(), ends.tolist(), strict=True)
    return [between[start : max(start, end - 1)] for start, end in bounds]


class _ReservedRows(NamedTuple):
    numbers: NDArray[np.int64]
    values: NDArray[np.float32]


class _Reserve:
    """A second sample, for when a filter keeps too few rows to fill the first.

    It takes the kept rows whose numbers draw below a fraction that halves as more are counted, so
    neither batches nor workers change it.
    """

    def __init__(self, width: int, step: int) -> None:
        self._limit = _RESERVE_ROWS * step if step > 1 else 0
        self._count, self._fraction = 0, 1.0
        self._numbers, self._values = [np.zeros(0, np.int64)], [np.zeros((0, width), np.float32)]

    def add(self, columns: ColumnViews, first_row: int) -> None:
        self._count += columns.rows
        # Only a filter can leave the count under the limit, and it marks the rows of every batch.
        if self._count >= self._limit or columns.kept is None or not columns.rows:
            return
        self._thin(self._count)
        place = columns.device
        drawn = held_out(place, columns.kept + first_row, self._fraction, _RESERVE_SEED)
        rows = columns.kept[drawn]
        if len(rows):
            self._numbers.append(to_host(rows) + first_row)
            self._values.append(to_host(to_floats(columns.keep(rows), place)))

    def gather(self, collective: Collective) -> _ReservedRows | None:
        """Return every worker's rows, or None if the first sample has enough."""
        total = sum(collective.gather(self._count))
        if total >= self._limit:
            return None
        self._thin(total)
        own = np.concatenate(self._numbers), np.concatenate(self._values)
        return _ReservedRows(*map(np.concatenate, zip(*collective.gather(own), strict=True)))

    def _thin(self, count: int) -> None:
        while count * self._fraction > 2 * _RESERVE_ROWS:
            self._fraction /= 2
            numbers, values = np.concatenate(self._numbers), np.concatenate(self._values)
            drawn = held_out(CPU, numbers, self._fraction, _RESERVE_SEED)
            self._numbers, self._values = [numbers[drawn]], [values[drawn]]
