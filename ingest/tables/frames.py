"""Rows in memory: an Arrow table, or a matrix on either device that answers to the same calls."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa

from treemill.device import CPU, CUDA, Array, device_of, to_host
from treemill.errors import DataError, DeviceError
from treemill.ingest.tables.arrow_types import is_plain

Column: TypeAlias = Array | pa.Array
"""A frame's column: a one-dimensional NumPy or CuPy array, or an Arrow array."""
WholeColumn: TypeAlias = Array | pa.ChunkedArray
"""A value for each row of a source, such as the labels that were given beside it."""

PIECE_BYTES = 16 << 20
"""The memory that a piece of converted or decoded rows aims for."""

_MATRIX_ROWS = {"cpu": 1 << 22, "cuda": 1 << 24}
_FEWEST_CHUNK_ROWS = 1024
"""Shorter chunks cost more in calls than joining them does."""
_DLPACK_HOST = (1, 3)  # Plain and pinned.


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


Frame: TypeAlias = Matrix | pa.Table
"""Rows as a source yields them."""
Piece: TypeAlias = Matrix | pa.RecordBatch
"""Rows short enough to encode at once, with each column in one buffer."""


def piece_rows(bytes_per_row: float) -> int:
    """Return how many rows to convert at once.

    Wide rows get up to four times the memory, as each piece has a cost for each column.
    """
    fitting = int(PIECE_BYTES / max(bytes_per_row, 1 / 64))
    return max(1, fitting, min(1 << 15, 4 * fitting))


def held_bytes(frame: Frame | Piece) -> int:
    """Return the memory that a frame keeps."""
    return int(frame.values.nbytes if isinstance(frame, Matrix) else frame.get_total_buffer_size())


def spans(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut a range of rows into (first, count) pairs."""
    return ((first, min(step, stop - first)) for first in range(start, stop, step))


def to_table(frame: Frame | Piece, names: Sequence[str]) -> pa.Table:
    """Return the named columns as an Arrow table on the host."""
    if not isinstance(frame, Matrix):
        return as_table(frame.select(names))
    columns = np.asfortranarray(to_host(frame.values[:, [frame.positions[n] for n in names]]))
    return pa.table(list(columns.T), names=list(names))


def as_table(rows: pa.Table | pa.RecordBatch) -> pa.Table:
    """Do as `pa.table` does, which would import pandas."""
    return rows if isinstance(rows, pa.Table) else pa.Table.from_batches([rows])


def to_arrow(column: Column | WholeColumn) -> pa.Array:
    """Return a column as one Arrow array on the host."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column if isinstance(column, pa.Array) else pa.array(to_host(column))


def shortened(whole: Iterable[Piece], most_rows: int | None) -> Iterator[Piece]:
    """Cut those pieces that have more than `most_rows`."""
    for piece in whole:
        if most_rows is None or piece.num_rows <= most_rows:
            yield piece
        else:
            yield from (piece.slice(*span) for span in spans(0, piece.num_rows, most_rows))


def pieces(frames: Iterable[Frame], *, copied: int) -> Iterator[Piece]:
    """Cut frames of the same columns into matrices or record batches, short enough to encode.

    They are short enough to make `copied` more columns of, too, and then a matrix to copy whole.
    """
    step = None
    for frame in frames:
        if isinstance(frame, Matrix):
            yield from matrix_pieces(frame, converted=copied > 0)
            continue
        if step is None and frame.num_rows > piece_rows(16 + 8 * (frame.num_columns + copied)):
            coded = sum(not is_plain(dtype) for dtype in frame.schema.types)
            step = piece_rows(16 + 8 * (coded + copied))
        for span in spans(0, frame.num_rows, step or max(frame.num_rows, 1)):
            yield from _batches(frame if span[1] == frame.num_rows else frame.slice(*span))


def matrix_pieces(matrix: Matrix, *, converted: bool) -> Iterator[Matrix]:
    """Do as `pieces` does for one matrix."""
    row = matrix.values.shape[1] * matrix.values.itemsize
    step = piece_rows(row) if converted else _MATRIX_ROWS[device_of(matrix.values).kind]
    return cast("Iterator[Matrix]", shortened([matrix], step))


def _batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    if table.column(0).num_chunks <= 1 + table.num_rows // _FEWEST_CHUNK_ROWS:
        yield from (batch for batch in table.to_batches() if batch.num_rows)
        return
    for first, count in spans(0, table.num_rows, piece_rows(8 * table.num_columns)):
        yield from table.slice(first, count).combine_chunks().to_batches()


def with_column(batch: pa.RecordBatch, name: str, column: pa.Array) -> pa.RecordBatch:
    """Return `batch` with `column` added, or in place of its namesake."""
    index = batch.schema.get_field_index(name)
    return batch.append_column(name, column) if index < 0 else batch.set_column(index, name, column)


def to_batch(frame: Piece, names: Sequence[str]) -> pa.RecordBatch:
    """Return a piece as a record batch on the host that has at least the named columns."""
    return to_table(frame, names).to_batches()[0] if isinstance(frame, Matrix) else frame


def is_array(value: object) -> bool:
    """Say whether `value` shares its memory by one of the array protocols."""
    protocols = ("__cuda_array_interface__", "__dlpack__", "__array_interface__")
    return any(hasattr(value, protocol) for protocol in protocols)


def adopt(value: Any) -> Array:
    """Return a NumPy or CuPy view of `value`, ordered after its producer's stream."""
    if type(value).__module__.partition(".")[0] == "cupy":
        return cast(Array, value)
    if isinstance(value, np.ndarray):
        return value if np.ma.isMaskedArray(value) else np.asarray(value)
    try:
        if hasattr(value, "__dlpack_device__"):
            on_host = value.__dlpack_device__()[0] in _DLPACK_HOST
            return (CPU if on_host else CUDA).xp.from_dlpack(value)
        with (device := device_of(value)).current():
            return device.xp.asarray(value)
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
