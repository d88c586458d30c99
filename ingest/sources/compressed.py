"""A SciPy matrix of compressed rows in other forms: a few rows made dense, or all by column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU, Array


class CompressedLines(NamedTuple):
    """Compressed rows or columns, in the types that the backend takes."""

    values: Array
    places: NDArray[np.int32]
    starts: NDArray[np.int64]

    def native(self) -> tuple[Array, Array, Array]:
        return self.values.view(np.uint8), self.places, self.starts


def dense_rows(matrix: Any, rows: range, places: NDArray[np.int32], width: int) -> Array:
    """Return some rows with each column at its place, or left out if that is -1."""
    dense = np.empty((len(rows), width), matrix.dtype)
    lines = _rows_of(matrix, rows).native()
    CPU.native.spread_entries(*lines, places, dense.dtype.kind, width, dense.view(np.uint8))
    return dense


def by_column(matrix: Any) -> CompressedLines:
    """Return the entries by column, with one for each row at most."""
    rows = _rows_of(matrix, range(matrix.shape[0]))
    starts = np.empty(matrix.shape[1] + 1, np.int64)
    columns = CompressedLines(np.empty_like(rows.values), np.empty_like(rows.places), starts)
    if not CPU.native.transpose_entries(*rows.native(), *columns.native()):
        return columns
    from scipy import sparse

    summed = sparse.csc_array(tuple(columns), matrix.shape)
    summed.sum_duplicates()
    return CompressedLines(
        summed.data, summed.indices.astype(np.int32), summed.indptr.astype(np.int64)
    )


def _rows_of(matrix: Any, rows: range) -> CompressedLines:
    starts = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
    own = slice(starts[0], starts[-1])
    places = np.ascontiguousarray(matrix.indices[own], np.int32)
    return CompressedLines(np.ascontiguousarray(matrix.data[own]), places, starts - starts[0])
