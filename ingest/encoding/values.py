"""One column's values in the forms that native code reads: numbers, text and ticks."""

import math
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa

from treemill.device import device_of
from treemill.errors import DataError
from treemill.ingest.encoding.column_views import ColumnViews, view_arrow, view_matrix
from treemill.ingest.schema import Category
from treemill.ingest.tables.arrow_types import TEXT, convert, family, is_plain, value_type
from treemill.ingest.tables.frames import Column
from treemill.ingest.tables.periods import PERIOD_TIME, is_period

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def view_column(column: Column) -> ColumnViews:
    """View a column of a type that kernels read."""
    if isinstance(column, pa.Array):
        return view_arrow(pa.record_batch([column], [""]))
    return view_matrix(column)


def plain_numbers(column: Column) -> Column:
    """Return a column of numbers in a type that kernels read."""
    if not isinstance(column, pa.Array) or is_plain(column.type):
        return column
    dtype = value_type(column.type)
    return convert(column, dtype if is_plain(dtype) else pa.float64())


def view_numbers(column: Column) -> ColumnViews:
    """View a column of numbers, however they are stored."""
    return view_column(plain_numbers(column))


def category_numbers(column: Column) -> Column:
    """Return numbers that name categories: whole ones exactly, and others as float32."""
    column = plain_numbers(column)
    if isinstance(column, pa.Array) and column.type == pa.float64():
        column = column.to_numpy(zero_copy_only=False)
    if not isinstance(column, pa.Array) and column.dtype == np.float64:
        xp = device_of(column).xp
        fractional = xp.floor(column) < column
        if fractional.any():
            column = xp.where(fractional, xp.where(fractional, column, 0).astype("f4"), column)
    return column


def is_matched_by_dictionary(column: Column) -> TypeGuard[pa.Array]:
    """Say whether a column's categories are of a type that no kernel reads: text or decimals."""
    if not isinstance(column, pa.Array):
        return False
    return family(column.type) == "text" or pa.types.is_decimal(value_type(column.type))


def value_dictionary(name: str, column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Do as `text_dictionary` does, for numbers too."""
    if family(column.type) == "text":
        return text_dictionary(name, column)
    if pa.types.is_decimal(dtype := value_type(column.type)) and dtype.bit_width < 128:
        column = convert(column, pa.decimal128(dtype.precision, dtype.scale))
    if not pa.types.is_dictionary(column.type):
        column = convert(column, value_type(column.type)).dictionary_encode()
    return column.indices, column.dictionary


def as_categories(values: pa.Array | pa.ChunkedArray) -> tuple[Category, ...]:
    """Return text as it is, whole numbers of any size as `int`, and others rounded to float32."""
    if family(values.type) == "text":
        return tuple(values.to_pylist())
    return tuple(
        int(v) if v is not None and math.isfinite(v) and v == int(v) else _rounded(v)
        for v in values.to_pylist()
    )


def _rounded(value: Any) -> float:
    near = float(np.float32(np.nan if value is None else float(value)))
    return int(near) if near.is_integer() else near


def is_native_text(dtype: pa.DataType) -> bool:
    """Say whether native code reads this type of text as it lies."""
    return (dtype.value_type if pa.types.is_dictionary(dtype) else dtype) in (pa.string(), TEXT)


def native_text(name: str, column: pa.Array) -> pa.Array:
    """Return a text column in a type that `is_native_text`."""
    if is_native_text(column.type):
        return column
    return pa.DictionaryArray.from_arrays(*text_dictionary(name, column))


def text_dictionary(name: str, column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return a text column's indices and the values that they point to, some perhaps unused."""
    if not pa.types.is_dictionary(column.type):
        column = convert(column, value_type(column.type)).dictionary_encode()
    try:
        return column.indices, column.dictionary.cast(TEXT)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {name!r} holds bytes that are not UTF-8 text. Decode it, or leave it out "
            f"with exclude=[{name!r}]."
        ) from error


def time_ticks(column: pa.Array) -> pa.Array:
    """Return dates, times or durations in a type that has a `unit`."""
    column = convert(column, PERIOD_TIME if is_period(column.type) else value_type(column.type))
    return column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
