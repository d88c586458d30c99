"""One set's rows as training reads them: bins, labels and weights on one device."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import CPU, Array, Device, device_of
from treemill.ingest.binning.kept import KeptColumns
from treemill.ingest.binning.placement import moved_bins, spilled
from treemill.ingest.dataset.marks import Folds
from treemill.ingest.encoding.allocation import moved
from treemill.mapped_bytes import MappedBytes

ROW_ARRAYS = ("labels", "weights", "offsets", "codes")
"""The arrays that lie beside the bins. Their last axis is the rows."""
HOST_ARRAYS = ("folds", "source_rows")
"""Likewise, but always on the host."""


class _CheckedWhenRead:
    """An attribute that may be set to `MappedBytes`, and always reads as a checked array."""

    def __set__(self, matrix: "BinMatrix", data: Array | MappedBytes) -> None:
        vars(matrix)["data"] = data

    def __get__(self, matrix: "BinMatrix | None", owner: type | None = None) -> Array:
        if matrix is None:
            raise AttributeError("data")  # So that the field has no default.
        return matrix.mapped.checked() if matrix.mapped else vars(matrix)["data"]


@dataclass(frozen=True, eq=False)
class BinMatrix:
    """Bins packed by column, as the backend's bin_matrix.hpp describes."""

    rows: int
    data: _CheckedWhenRead = _CheckedWhenRead()
    """The bytes. Those of a mapped file are checked before anything can read them."""
    columns: NDArray[np.int64]  # type: ignore[misc]  # mypy takes the descriptor for a default.
    """(offset, bits, codes) for each stored column; every worker has the same bits and codes."""
    features: NDArray[np.int64]  # type: ignore[misc]
    """(column, bins, first_code, default_bin) for each feature; the same on every worker."""
    lists: NDArray[np.int64] | None = None
    """Where each rare feature's list starts among the 8-byte words of `data`; then their end."""

    @property
    def mapped(self) -> MappedBytes | None:
        """The file's bytes, if the bins lie in one."""
        data = vars(self)["data"]
        return data if isinstance(data, MappedBytes) else None

    @property
    def unchecked(self) -> Array:
        """`data` with no wait for a file to be checked: for its size and its device only."""
        return self.mapped.unchecked if self.mapped else self.data

    def spill(self) -> None:
        """Move a GPU's bins to the host in place, so that the card's memory is free at once."""
        vars(self)["data"] = spilled(self.data)

    def native(self) -> _cpu.BinMatrix:
        """Return the backend's view of these bins."""
        backend = device_of(self.data).native
        return backend.BinMatrix(self.rows, self.data, self.columns, self.features, self.lists)

    @property
    def is_listed(self) -> NDArray[np.bool_]:
        """For each feature, whether it has a list in place of a column."""
        return self.features[:, 0] < 0

    def packed_part(self) -> "BinMatrix":
        """Return a view of the features that have columns."""
        if self.lists is None:
            return self
        return BinMatrix(self.rows, self.data, self.columns, self.features[~self.is_listed])


@dataclass(frozen=True, kw_only=True, eq=False)
class BinnedRows:
    """This worker's share of the training rows, or of one validation set."""

    bins: BinMatrix
    labels: Array
    """float32, shaped (targets, rows). NaN marks a missing label, if there are several targets."""
    weights: Array | None = None
    """float32, finite and not negative."""
    offsets: Array | None = None
    """float32, shaped (1 or outputs, rows)."""
    codes: Array | None = None
    """float32, with a line for each feature that is partly binned. NaN is missing."""
    folds: Folds | None = None
    source_rows: NDArray[np.int64] | None = None
    """Numbers that rise in the source's order, if grouping by query may have changed that."""
    kept: KeptColumns | None = None
    query_starts: NDArray[np.int64] | None = None
    """Where each query's contiguous rows start, then the row count. No query spans workers."""
    first_row: int = 0
    """How many rows the workers of lower rank hold."""
    first_query: int = 0
    total_rows: int
    """The rows of all workers."""

    def arrays(self) -> dict[str, Array]:
        """Return those of `ROW_ARRAYS` that these rows have."""
        return {name: a for name in ROW_ARRAYS if (a := getattr(self, name)) is not None}

    def host_arrays(self) -> dict[str, NDArray[Any]]:
        """Return those of `HOST_ARRAYS` that these rows have."""
        return {name: a for name in HOST_ARRAYS if (a := getattr(self, name)) is not None}

    def on(self, device: Device, beside: int = 0) -> Self:
        """Return a copy on `device`, with room to train on `beside` more rows.

        On the host, bins that lie in a file stay there.
        """
        arrays: dict[str, Any] = {
            name: moved(array, device) for name, array in self.arrays().items()
        }
        bins = self.bins
        if not (bins.mapped and device == CPU):
            bins = replace(bins, data=moved_bins(bins.data, device, bins.rows + beside))
        return replace(self, bins=bins, **arrays)
