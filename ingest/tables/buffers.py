"""Between Arrow, NumPy and Python's text, by their buffers.

pyarrow's own converters import pandas wherever it is installed, which takes longer than reading
ten million rows does.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def arrow_numbers(values: NDArray[Any]) -> pa.Array:
    """Return a vector of integers or floats as an Arrow array, on its memory if it can be."""
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def numpy_numbers(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Return a view of integers or floats that have no nulls."""
    whole = pa.concat_arrays(column.chunks) if isinstance(column, pa.ChunkedArray) else column
    return np.from_dlpack(whole)


def numpy_flags(column: pa.Array) -> NDArray[np.bool_]:
    """Return booleans that have no nulls."""
    return _bits(column, 1)


def null_flags(column: pa.Array) -> NDArray[np.bool_]:
    """Return where an array that is not run-end encoded is null."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count > 0)
    return ~_bits(column, 0)


def _bits(column: pa.Array, buffer: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(column.buffers()[buffer], np.uint8)
    bits = np.unpackbits(packed, count=column.offset + len(column), bitorder="little")
    return bits[column.offset :].view(np.bool_)


def arrow_texts(texts: Sequence[str | None]) -> pa.Array:
    """Return texts as an Arrow array."""
    encoded = [(text or "").encode() for text in texts]
    present = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    ends = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    buffers = [pa.py_buffer(own) for own in (present, ends, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)
