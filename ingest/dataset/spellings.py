"""Rows grouped by how their text spells times.

Polars reads a whole column in the format of its first time, and finds none in the other formats.
Within one of these groups, a row's value is the one that it would have alone.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treemill.ingest.tables.arrow_types import TEXT

_TIME_TYPES = {"date", "datetime", "time", "timestamp", "timestamptz"}
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_SPELLING = r"(?P<spelling>\s*0+[-/.:T]0[-+/.:TZ 0]*|$)"


def may_read_times(words: Iterable[str]) -> bool:
    """Say whether an expression of these words could turn text into a time."""
    return any(word.lower() in _TIME_TYPES for word in words)


def rows_by_spelling(table: pa.Table) -> list[NDArray[np.intp]]:
    """Return the numbers of each group's rows."""
    keys = [_spelling_codes(column) for column in table.columns if column.type == TEXT]
    if not any(key.any() for key in keys):
        return [np.arange(len(table))]
    order = np.lexsort(keys)
    return np.split(order, np.flatnonzero(np.diff(np.array(keys)[:, order]).any(axis=0)) + 1)


def _spelling_codes(column: pa.ChunkedArray) -> NDArray[np.int32]:
    texts = pa.concat_arrays(column.fill_null("").chunks)
    _, offsets, letters = texts.buffers()
    zeroed = pa.py_buffer(letters.to_pybytes().translate(_ZEROS))
    shapes = pa.Array.from_buffers(TEXT, len(texts), [None, offsets, zeroed]).dictionary_encode()
    spellings = pc.extract_regex(shapes.dictionary, _SPELLING).field(0).dictionary_encode()
    codes: NDArray[np.int32] = spellings.indices.take(shapes.indices).to_numpy()
    return codes
