"""Rows as training reads them: bins, labels and weights on one device."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.device import Array, Device, device_of
from treemill.ingest.schema import Schema

Cuts = tuple[NDArray[np.float32], ...]
"""Ascending cuts for each feature, none for a category. `x <= cuts[i]` means a bin <= i + 1."""


@dataclass(frozen=True)
class BinMatrix:
    """Bins packed by column, as csrc/common/bin_matrix.hpp describes."""

    rows: int
    data: Array
    columns: NDArray[np.int64]
    """(offset, bits, codes) for each stored column; every worker has the same bits and codes."""
    features: NDArray[np.int64]
    """(column, bins, first_code, default_bin) for each feature; the same on every worker."""

    def native(self) -> Any:
        """Return the backend's view of these bins."""
        backend = device_of(self.data).native
        return backend.BinMatrix(self.rows, self.data, self.columns, self.features)


@dataclass(frozen=True, kw_only=True)
class BinnedRows:
    """This worker's share of the training rows, or of one validation set."""

    bins: BinMatrix
    labels: Array
    """float32, shaped (targets, rows). NaN marks a missing label, if there are several targets."""
    weights: Array | None = None
    """float32, finite and not negative."""
    offsets: Array | None = None
    """float32, shaped (1 or outputs, rows)."""
    query_starts: NDArray[np.int64] | None = None
    """Where each query's contiguous rows start, then the row count. No query spans workers."""
    first_row: int = 0
    """How many rows the workers of lower rank hold."""
    first_query: int = 0
    total_rows: int
    """The rows of all workers."""


@dataclass(frozen=True, kw_only=True)
class BinnedDataset:
    """What `Bin` gives and `Train` takes."""

    schema: Schema
    cuts: Cuts
    train: BinnedRows
    valid: dict[str, BinnedRows] = field(default_factory=dict)

    @property
    def device(self) -> Device:
        """Where the bins are."""
        return device_of(self.train.bins.data)
