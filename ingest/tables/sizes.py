"""Estimates of the memory that values of Arrow's types take."""

import pyarrow as pa

from treemill.ingest.tables.arrow_types import family, is_plain, value_type
from treemill.ingest.tables.periods import is_period


def row_bytes(schema: pa.Schema) -> int:
    """Estimate the memory of one row."""
    return sum(map(dtype_bytes, schema.types))


def dtype_bytes(dtype: pa.DataType) -> int:
    """Estimate the memory of one value."""
    if is_plain(dtype):
        return max(1, int(dtype.bit_width) // 8)
    if pa.types.is_fixed_size_list(dtype := value_type(dtype)):
        return max(1, int(dtype.list_size) * dtype_bytes(dtype.value_type))
    if pa.types.is_struct(dtype):
        return max(1, sum(dtype_bytes(own.type) for own in dtype.fields))
    if family(dtype) in ("text", "other", "null") or is_period(dtype):
        return 32
    return max(1, int(dtype.bit_width) // 8)
