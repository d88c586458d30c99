"""Keeping the first pass's rows on the device, so that files are decoded only once.

Numbers wait in their own types, and categories as the ids that counting gave them.
"""

import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treemill.device import CPU, Array, Device, free_bytes
from treemill.ingest.binning.placement import left_by_bins
from treemill.ingest.dataset.stream import Batch, SetName
from treemill.ingest.encoding.allocation import zeros
from treemill.ingest.encoding.column_views import ColumnViews, Lookups
from treemill.ingest.encoding.upload import row_size, uploaded

HOST_BYTES = 256 << 20
_LARGEST_SLAB, _ALIGNMENT = 256 << 20, 256


def room_for_rows(device: Device, rows: int, features: int) -> int:
    """Return how much memory rows may wait in: on a GPU, half of what the bins leave free."""
    if device == CPU:
        return HOST_BYTES
    return left_by_bins(free_bytes(device), rows * features, rows) // 2


class HeldBatch(NamedTuple):
    """A batch's features, and which of its rows belong to each set."""

    stop: int
    columns: ColumnViews
    masks: Mapping[SetName, Array | None]


class Holding:
    """Holds all of `rows` rows within `room` bytes, or else gives up and holds none."""

    def __init__(self, device: Device, rows: int, room: int) -> None:
        self._device, self._rows, self._room = device, rows, room
        self.is_whole = True
        self._batches: deque[HeldBatch] = deque()
        self._slab, self._taken = np.zeros(0, np.uint8), 0
        self._lock = threading.Lock()

    def copy(self, batch: Batch, columns: ColumnViews) -> HeldBatch | None:
        """Copy a batch's features to the device. Any thread may call this."""
        if self.is_whole and (expected := self._rows * row_size(columns)) <= self._room:
            try:
                copied = uploaded(columns, self._device, lambda size: self._take(size, expected))
                return HeldBatch(batch.stop, copied, batch.masks)
            except MemoryError:
                pass
        self.is_whole = False
        return None

    def keep(self, batch: HeldBatch | None) -> None:
        """Take what `copy` made of the next batch."""
        if batch and self.is_whole:
            self._batches.append(batch)
        else:
            self.give_up()

    def give_up(self) -> None:
        """Let all the rows go."""
        with self._lock:
            self.is_whole, self._slab = False, np.zeros(0, np.uint8)
        self._batches.clear()

    def release(self, places: Sequence[int], codes: Lookups) -> Iterator[HeldBatch]:
        """Hand the batches over in order: the columns at `places`, with categories as codes."""
        while self._batches:
            batch = self._batches.popleft()
            yield batch._replace(columns=batch.columns.select(places).with_lookups(codes))
        self.give_up()

    def _take(self, size: int, expected: int) -> Array:
        """Cut a block from a slab, as asking the driver for each takes longer than its copy."""
        size += -size % _ALIGNMENT
        with self._lock:
            if size > len(self._slab):
                wanted = max(size, min(_LARGEST_SLAB, max(expected - self._taken, expected // 16)))
                self._taken += wanted
                if self._taken > self._room or not self.is_whole:
                    raise MemoryError
                self._slab = zeros(self._device, (wanted,), np.uint8)
            block, self._slab = self._slab[:size], self._slab[size:]
        return block
