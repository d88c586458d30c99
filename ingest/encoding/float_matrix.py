"""Encoding a float32 matrix in one kernel, or in none.

Opening a source and describing its columns takes longer than scoring a row, or than a GPU takes to
encode a million. So the commonest input goes around that, with the same result.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from treemill.device import Array, Device
from treemill.ingest.encoding.encoder import ENCODED_BYTES
from treemill.ingest.schema import Feature, Schema

_LARGEST_CATEGORY = 2**16 - 1
_MOST_CODES = 1 << 22


def encodes_float_matrices(schema: Schema) -> bool:
    """Say whether `FloatMatrixEncoder` can serve this schema.

    It can if a matrix's columns are the features as they stand, and every category is a small whole
    number, so that a table indexed by value gives its code.
    """
    width = len(schema.features)
    in_order = schema.matrix_columns == width and schema.names == [f"f{i}" for i in range(width)]
    return (
        not schema.derived
        and (schema.matrix_columns is None or in_order)
        and all(feature.kind in ("number", "category") for feature in schema.features)
        and all(_is_small(value) for feature in schema.features for value in feature.categories)
        and sum(map(_table_size, schema.features)) <= _MOST_CODES
    )


def is_plain_matrix(data: Any, columns: int) -> bool:
    """Say whether `data` is a C-ordered float32 array of NumPy's or CuPy's own, with rows."""
    kind = type(data)
    return (
        (kind is np.ndarray or (kind.__module__, kind.__name__) == ("cupy", "ndarray"))
        and data.dtype == np.float32
        and data.shape[1:] == (columns,)
        and len(data) > 0
        and data.flags.c_contiguous
        and getattr(data.flags, "aligned", True)
    )


class FloatMatrixEncoder:
    """Replaces each category value in a float32 matrix by its code, on one device."""

    def __init__(self, schema: Schema, device: Device) -> None:
        sizes = np.array([_table_size(feature) for feature in schema.features])
        ends = sizes.clip(0).cumsum()
        firsts = ends - sizes.clip(0)
        codes = np.full(ends[-1], np.nan, np.float32)
        for position in np.flatnonzero(sizes > 0):
            values = np.array(schema.features[position].categories, int)
            codes[firsts[position] + values] = range(len(values))
        self._device, self._has_tables = device, bool((sizes >= 0).any())
        self._tables = device.put(np.column_stack([firsts, sizes]), np.int32)
        self._codes = device.put(codes)

    def pieces(self, matrix: Array) -> Iterator[Array]:
        """Yield what `Encoder.pieces` does, with unseen categories as missing."""
        if not self._has_tables:
            yield matrix
            return
        step = max(1, ENCODED_BYTES[self._device.kind] // (4 * matrix.shape[1]))
        for first in range(0, len(matrix), step):
            piece = matrix if step >= len(matrix) else matrix[first : first + step]
            encoded = self._device.xp.empty(piece.shape, np.float32)
            self._device.native.recode_matrix(piece, self._tables, self._codes, encoded)
            yield encoded


def _is_small(value: Any) -> bool:
    return not isinstance(value, str) and 0 <= value <= _LARGEST_CATEGORY and value == int(value)


def _table_size(feature: Feature) -> int:
    """Return -1 for a plain number. A column that was all null in training stays missing."""
    if feature.kind == "number" and feature.dtype != "null":
        return -1
    return int(max(feature.categories, default=-1)) + 1
