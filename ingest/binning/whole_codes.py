"""Keeping every row's code in the features that have more categories than bins."""

import numpy as np
from numpy.typing import NDArray

from treemill.device import Array, Device
from treemill.ingest.binning.packing import take_values
from treemill.ingest.encoding.allocation import zeros
from treemill.ingest.encoding.column_views import ColumnViews
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.schema import Schema


class WholeCodes:
    """Collects one set's `BinnedRows.codes`."""

    def __init__(self, schema: Schema, rows: int, device: Device) -> None:
        self._width, self._device, self._done = len(schema.features), device, 0
        lines = len(schema.partly_binned)
        self._codes = zeros(device, (lines, rows), np.float32) if lines else None

    def take_from(self, columns: ColumnViews) -> ColumnViews:
        """Keep the columns that follow the features' own in a batch, and return the others."""
        if self._codes is None:
            return columns
        first, self._done = self._done, self._done + columns.rows
        # With too many rows, the packer says that the source has changed.
        for line, codes in enumerate(self._codes if self._done <= self._codes.shape[1] else ()):
            to_floats(columns.select([self._width + line]), self._device, codes[first : self._done])
        return columns.select(range(self._width))

    def finish(self, order: NDArray[np.int64] | None) -> Array | None:
        """Return the codes, with the rows in `order`."""
        if self._codes is None or order is None:
            return self._codes
        return take_values(self._codes, order)
