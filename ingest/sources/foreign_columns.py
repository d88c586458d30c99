"""Columns of pandas, Polars and NumPy as Arrow data, converted one range of rows at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa

from treemill.device import Array
from treemill.ingest.tables.arrow_types import TEXT, unify
from treemill.ingest.tables.frames import is_array, is_numeric, piece_rows, spans
from treemill.ingest.tables.sizes import dtype_bytes

UNCONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, ValueError)
_WIDE = pa.decimal256(40, 0)
"""Holds any integer of 128 bits."""
_SIZED_OBJECTS = 64
"""How many of a column's objects are looked at to judge its memory."""


def library_of(value: object) -> str:
    """Name the library whose class `value` has or derives from, without importing it."""
    kind: Any = type(value)
    return _library_of_class(kind)


def is_mapping(value: object) -> TypeGuard[Mapping[Any, Any]]:
    """Say whether `value` maps names to things. SciPy's DOK matrices are dicts too."""
    return isinstance(value, Mapping) and library_of(value) != "scipy"


@lru_cache(maxsize=64)
def _library_of_class(kind: type) -> str:
    modules = {cls.__module__.partition(".")[0] for cls in kind.__mro__}
    return next(iter(modules & {"pandas", "polars", "scipy", "cupyx", "dask"}), "")


@dataclass(frozen=True)
class LazyColumn:
    """A column that becomes Arrow data one range of rows at a time."""

    dtype: pa.DataType
    convert: Callable[[slice], Any]
    copied_bytes: float
    """What converting one value allocates."""


def lazy_column(column: Any) -> LazyColumn:
    """Describe any library's column. One that cannot become Arrow data fails when it is read."""
    library = library_of(column)
    try:
        if library == "polars":
            return _polars_column(column)
        if library == "pandas":
            return _pandas_column(column)
        if isinstance(column, pa.Array | pa.ChunkedArray):
            return LazyColumn(column.type, column.__getitem__, 0)
        return _numpy_column(column if np.ma.isMaskedArray(column) else host_array(column))
    except UNCONVERTIBLE as error:
        problem = error

    def refuse(rows: slice) -> None:
        raise problem

    # Refused only when read, so that `exclude` is a remedy.
    return LazyColumn(TEXT, refuse, 0)


def host_array(column: Any) -> Array:
    """Return a list or an array as NumPy's, where numbers beside text do not turn into text."""
    return np.asarray(column, None if is_array(column) else object)


def is_too_wide(polars_dtype: Any) -> bool:
    """Say whether a type of Polars is an integer that Arrow has no type for."""
    return str(polars_dtype) in ("Int128", "UInt128")


def polars_table(frame: Any) -> pa.Table:
    """Return a Polars frame as an Arrow table, with its 128-bit integers as decimals."""
    wide = [name for name, dtype in frame.schema.items() if is_too_wide(dtype)]
    spelled = frame.cast(dict.fromkeys(wide, str)).to_arrow()
    fields = [field.with_type(_WIDE) if field.name in wide else field for field in spelled.schema]
    table: pa.Table = spelled.cast(pa.schema(fields))
    return table


def _polars_column(series: Any) -> LazyColumn:
    # Exporting a whole frame would copy it and rechunk the caller's; a Series is shared as it is.
    if series.dtype.is_object():
        raise TypeError("it holds Python objects")
    wide = is_too_wide(series.dtype)

    def convert(rows: slice) -> pa.ChunkedArray:
        part = series.slice(rows.start, rows.stop - rows.start)
        return pa.chunked_array(part.cast(str)).cast(_WIDE) if wide else pa.chunked_array(part)

    dtype = convert(slice(0, 0)).type
    return LazyColumn(dtype, convert, 80 if wide else 8 * pa.types.is_dictionary(dtype))


def _pandas_column(series: Any) -> LazyColumn:
    if isinstance(series.dtype, np.dtype):
        return _numpy_column(series.to_numpy())
    values = getattr(series, "array", series)
    if hasattr(values, "_mask") and values._data.dtype.kind != "b":
        return _masked_column(values._data, values._mask)
    if hasattr(values, "categories") and hasattr(values.categories, "closed"):
        values = values.rename_categories(str)  # The intervals that pandas.cut makes.
    if hasattr(values, "sp_values"):
        dtype = pa.from_numpy_dtype(values.dtype.subtype)
        return LazyColumn(dtype, lambda rows: pa.array(values[rows].to_dense()), dtype_bytes(dtype))
    dtype = pa.array(values[:0], from_pandas=True).type
    if hasattr(values, "pyarrow_dtype") or getattr(values.dtype, "storage", "") == "pyarrow":
        return LazyColumn(dtype, pa.array(values).__getitem__, 0)
    cost = 32 if dtype in (pa.string(), TEXT) else 1 / 2
    return LazyColumn(dtype, lambda rows: pa.array(values[rows], from_pandas=True), cost)


def _masked_column(values: Any, missing: Any) -> LazyColumn:
    """A nullable column of pandas. NumPy packs its mask many times faster than Arrow does."""
    dtype = pa.from_numpy_dtype(values.dtype)

    def convert(rows: slice) -> pa.Array:
        shared, present = np.ascontiguousarray(values[rows]), ~missing[rows]
        buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), pa.py_buffer(shared)]
        return pa.Array.from_buffers(dtype, len(shared), buffers)

    return LazyColumn(dtype, convert, 1 / 8 + (0 if values.flags.c_contiguous else values.itemsize))


def _numpy_column(values: Any) -> LazyColumn:
    if values.ndim == 2 and values.shape[1]:
        return _matrix_column(values)
    if values.ndim != 1:
        raise ValueError(f"it has the shape {values.shape}")
    kind = values.dtype.kind
    if kind in "OUST":
        return _object_column(values)
    native = (
        np.dtype("f8") if kind == "f" and values.itemsize > 8 else values.dtype.newbyteorder("=")
    )
    if kind in "mM" and np.datetime_data(values.dtype)[0] not in ("s", "ms", "us", "ns"):
        native = np.dtype(f"{kind}8[s]")
    shared = is_numeric(values) and kind != "b" and values.flags.c_contiguous
    return LazyColumn(
        pa.from_numpy_dtype(native),
        lambda rows: pa.array(values[rows].astype(native, copy=False)),
        0 if shared else values.itemsize,
    )


def _matrix_column(values: Any) -> LazyColumn:
    """A matrix under one name is a column of lists, one for each of its rows."""
    length = values.shape[1]
    if values.dtype.kind == "O":  # Any object may decide the type.
        return _object_column(np.fromiter(values.tolist(), object, len(values)))

    def convert(rows: slice) -> pa.FixedSizeListArray:
        items = _numpy_column(values[rows].reshape(-1)).convert(slice(None))
        return pa.FixedSizeListArray.from_arrays(items, length)

    is_shared = is_numeric(values) and values.dtype.kind != "b" and values.flags.c_contiguous
    return LazyColumn(convert(slice(0, 1)).type, convert, 0 if is_shared else 8 * length)


def _object_column(values: Any) -> LazyColumn:
    def convert(rows: slice) -> pa.Array:
        objects = values[rows].astype(object, copy=False)
        try:
            return pa.array(objects, from_pandas=True)
        except OverflowError:
            return pa.array(objects, _WIDE, from_pandas=True)

    # Any object may be the first of its type, so all of them decide.
    sample = values[:: len(values) // _SIZED_OBJECTS + 1]
    size = 64 + 8 * max(map(_values_inside, sample), default=0)
    pieces = spans(0, len(values), piece_rows(size))
    types = {convert(slice(first, first + count)).type for first, count in pieces}
    field = unify([("", pa.schema([("", dtype)])) for dtype in types or [pa.null()]]).field(0)
    if field.metadata:
        raise TypeError(f"it mixes {' and '.join(sorted(map(str, types)))}")
    return LazyColumn(field.type, convert, size)


def _values_inside(value: object) -> int:
    """Count the values in a list, an array or a dict; 0 for a single value."""
    if isinstance(value, dict):
        return sum(1 + _values_inside(own) for own in value.values())
    if isinstance(value, np.ndarray):
        return value.size
    return len(value) if isinstance(value, list | tuple) else 0
