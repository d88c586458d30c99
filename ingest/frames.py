"""Rows in memory: an Arrow table, or a matrix on either device that answers to the same calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from treemill.device import CUDA, Array, device_of, to_host
from treemill.errors import DataError, DeviceError

Column: TypeAlias = Any
"""A one-dimensional NumPy or CuPy array, or a chunked Arrow array."""

PIECE_BYTES = 16 << 20
"""The memory that a piece of converted or decoded rows aims for."""

_DLPACK_HOST = (1, 3)


@dataclass(frozen=True)
class Matrix:
    """Numbers of one type, with any strides."""

    values: Array
    positions: dict[str, int]

    @property
    def num_rows(self) -> int:
        """The number of rows."""
        return len(self.values)

    def column(self, name: str) -> Array:
        """Return a view of one column."""
        return self.values[:, self.positions[name]]

    def slice(self, offset: int, length: int) -> "Matrix":
        """Return a view of some rows."""
        return Matrix(self.values[offset : offset + length], self.positions)


Frame: TypeAlias = Any
"""A `pyarrow.Table` or a `Matrix`."""


def piece_rows(bytes_per_row: float) -> int:
    """Return how many rows to convert at once.

    Wide rows get up to four times the memory, as each piece has a cost for each column.
    """
    fitting = int(PIECE_BYTES / max(bytes_per_row, 1 / 64))
    return max(1, fitting, min(1 << 15, 4 * fitting))


def spans(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut a range of rows into (first, count) pairs."""
    return ((first, min(step, stop - first)) for first in range(start, stop, step))


def to_table(frame: Frame, names: Sequence[str]) -> pa.Table:
    """Return the named columns as an Arrow table on the host."""
    if isinstance(frame, pa.Table):
        return frame.select(names)
    columns = np.asfortranarray(to_host(frame.values[:, [frame.positions[n] for n in names]]))
    return pa.table(list(columns.T), names=list(names))


def to_arrow(column: Column) -> pa.ChunkedArray:
    """Return a column as Arrow data on the host."""
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([to_host(column)])


def take(rows: Frame | Column, indices: Array) -> Frame | Column:
    """Return the rows at `indices`, which may be on either device."""
    if isinstance(rows, Matrix):
        return Matrix(take(rows.values, indices), rows.positions)
    if isinstance(rows, pa.Table | pa.ChunkedArray):
        return rows.take(to_host(indices))
    return rows[device_of(rows).put(indices)]


def is_array(value: object) -> bool:
    """Say whether `value` shares its memory by one of the array protocols."""
    protocols = ("__cuda_array_interface__", "__dlpack__", "__array_interface__")
    return any(hasattr(value, protocol) for protocol in protocols)


def adopt(value: Any) -> Array:
    """Return a NumPy or CuPy view of `value`, ordered after its producer's stream."""
    if isinstance(value, np.ndarray):
        return value if np.ma.isMaskedArray(value) else np.asarray(value)
    if type(value).__module__.partition(".")[0] == "cupy":
        return value
    try:
        if hasattr(value, "__dlpack_device__"):
            on_host = value.__dlpack_device__()[0] in _DLPACK_HOST
            return (np if on_host else CUDA.xp).from_dlpack(value)
        return device_of(value).xp.asarray(value)
    except ImportError as error:
        raise DeviceError(
            "The data is on a GPU, and CuPy is not installed. Install treemill's 'cuda' extra."
        ) from error
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read a {type(value).__name__} as an array ({error}). Give an array of "
            "booleans, integers or floats, or a table."
        ) from error


def is_numeric(array: Array) -> bool:
    """Say whether kernels can read `array` as it lies."""
    dtype = array.dtype
    plain = dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative
    return plain and not np.ma.isMaskedArray(array)
