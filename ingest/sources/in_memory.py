"""Sources in the caller's memory. None is copied whole, or changed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import as_strided

from treemill.device import Array, device_of
from treemill.errors import DataError
from treemill.ingest.sources.source import Source, check_width
from treemill.ingest.tables.arrow_types import TEXT, conform, dtype_bytes, row_bytes, select, unify
from treemill.ingest.tables.frames import (
    Column,
    Frame,
    Matrix,
    adopt,
    is_array,
    is_numeric,
    piece_rows,
    spans,
)
from treemill.limits import MOST_OUTPUTS

_UNCONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, ValueError)
_SMALL_CELLS = 1 << 16


def library_of(value: object) -> str:
    """Name the library whose class `value` has or derives from, without importing it."""
    kind: Any = type(value)
    return _library_of_class(kind)


@lru_cache(maxsize=64)
def _library_of_class(kind: type) -> str:
    modules = {cls.__module__.partition(".")[0] for cls in kind.__mro__}
    return next(iter(modules & {"pandas", "polars", "scipy", "cupyx", "dask"}), "")


def matrix_names(width: int) -> list[str]:
    """Return the names that a matrix's columns go by."""
    check_width(width, "The matrix")
    return [f"f{position}" for position in range(width)]


class DenseSource(Source):
    """A NumPy or CuPy matrix of numbers."""

    named = False
    name = "the matrix"

    def __init__(self, values: Array, names: Sequence[str] = ()) -> None:
        self.values, self.rows, self.device = values, values.shape[0], device_of(values)
        if names:
            self.named, self.name = True, "the table"
        names = names or matrix_names(values.shape[1])
        self.positions = dict(zip(names, range(len(names)), strict=True))
        self.types = dict.fromkeys(names, pa.from_numpy_dtype(values.dtype))

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        if start < stop:
            whole = stop - start == self.rows
            yield Matrix(self.values if whole else self.values[start:stop], self.positions)


class SparseSource(DenseSource):
    """A SciPy or CuPy sparse matrix, made dense a few rows at a time."""

    def __init__(self, values: Any) -> None:
        check_width(values.shape[1], "The matrix")
        super().__init__(values.tocsr())
        self.device = device_of(self.values.data)

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        wanted = [self.positions[name] for name in columns]
        every = wanted == list(range(len(self.positions)))
        positions = {name: position for position, name in enumerate(columns)}
        for first, count in spans(
            start, stop, piece_rows(len(wanted) * self.values.dtype.itemsize)
        ):
            rows = self.values[first : first + count]
            yield Matrix((rows if every else rows[:, wanted]).toarray(), positions)


class TableSource(Source):
    """An Arrow table."""

    name = "the table"

    def __init__(self, table: pa.Table) -> None:
        check_width(table.num_columns, "The table")
        self.table, self.rows = table, table.num_rows
        self.schema = unify([(self.name, table.schema)])

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        table, schema = self.table.select(columns), select(self.schema, columns)
        step = max(1, self.rows) if table.schema.equals(schema) else piece_rows(row_bytes(schema))
        for first, count in spans(start, stop, step):
            yield conform(table.slice(first, count), schema, self.name, exact=False)


@dataclass(frozen=True)
class LazyColumn:
    """A column that becomes Arrow data one range of rows at a time."""

    dtype: pa.DataType
    convert: Callable[[slice], Any]
    copied_bytes: float
    """What converting one value allocates."""


class ColumnsSource(Source):
    """A pandas or Polars frame, a mapping of names to columns, or an array of objects."""

    name = "the table"

    def __init__(self, columns: Sequence[tuple[Any, Any]], rows: int, named: bool = True) -> None:
        check_width(len(columns), "The table")
        self.rows, self.named = rows, named
        lazy = [(str(name), _lazy_column(str(name), column)) for name, column in columns]
        self.columns = dict(lazy)
        self.schema = unify([(self.name, pa.schema([(name, c.dtype) for name, c in lazy]))])

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        schema, lazy = select(self.schema, columns), [self.columns[name] for name in columns]
        for first, count in spans(start, stop, piece_rows(sum(c.copied_bytes for c in lazy))):
            arrays = []
            for name, column in zip(columns, lazy, strict=True):
                try:
                    arrays.append(column.convert(slice(first, first + count)))
                except _UNCONVERTIBLE as error:
                    raise _mixed_values(name, error) from error
            yield conform(pa.table(arrays, names=list(columns)), schema, self.name, exact=False)


def _mixed_values(name: str, error: Exception) -> DataError:
    return DataError(
        f"Column {name!r} does not hold values of one usable type ({error}). Convert it to numbers "
        f"or to text, or leave it out with exclude=[{name!r}]."
    )


def _lazy_column(name: str, column: Any) -> LazyColumn:
    library = library_of(column)
    try:
        if library == "polars":
            return _polars_column(column)
        if library == "pandas":
            return _pandas_column(column)
        if isinstance(column, pa.Array | pa.ChunkedArray):
            return LazyColumn(column.type, column.__getitem__, 0)
        return _numpy_column(column if np.ma.isMaskedArray(column) else _host_array(column))
    except _UNCONVERTIBLE as error:
        problem = error

    def refuse(rows: slice) -> None:
        raise problem

    # Refused only when read, so that `exclude` is a remedy.
    return LazyColumn(TEXT, refuse, 0)


def _host_array(column: Any) -> Any:
    # Left to itself, NumPy would turn the numbers of a list that also holds text into text.
    return np.asarray(column, None if is_array(column) else object)


def is_too_wide(polars_dtype: Any) -> bool:
    """Say whether a type of Polars is an integer that Arrow has no type for."""
    return str(polars_dtype) in ("Int128", "UInt128")


def _polars_column(series: Any) -> LazyColumn:
    # Exporting a whole frame would copy it and rechunk the caller's; a Series is shared as it is.
    if series.dtype.is_object():
        raise TypeError("it holds Python objects")
    wide = is_too_wide(series.dtype)

    def convert(rows: slice) -> pa.ChunkedArray:
        part = series.slice(rows.start, rows.stop - rows.start)
        return pa.chunked_array(part.cast(float) if wide else part)

    dtype = convert(slice(0, 0)).type
    return LazyColumn(dtype, convert, 8 if wide or pa.types.is_dictionary(dtype) else 0)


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


def _object_column(values: Any) -> LazyColumn:
    def convert(rows: slice) -> pa.Array:
        return pa.array(values[rows].astype(object, copy=False), from_pandas=True)

    # Any object may be the first of its type, so all of them decide.
    pieces = spans(0, len(values), piece_rows(64))
    types = {convert(slice(first, first + count)).type for first, count in pieces}
    field = unify([("", pa.schema([("", dtype)])) for dtype in types or [pa.null()]]).field(0)
    if field.metadata:
        raise TypeError(f"it mixes {' and '.join(sorted(map(str, types)))}")
    return LazyColumn(field.type, convert, 64)


def open_memory(data: Any) -> Source | None:
    """Return a source over `data`, or None unless it is a table or a matrix in memory."""
    library = library_of(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return TableSource(pa.table(data))
    if library == "pandas" and data.ndim == 2:
        return _open_pandas(data)
    if library == "polars" and hasattr(data, "get_columns") and hasattr(type(data), "height"):
        return ColumnsSource([(series.name, series) for series in data.get_columns()], data.height)
    if library in ("scipy", "cupyx") and hasattr(data, "tocsr") and data.ndim == 2:
        return SparseSource(data)
    if isinstance(data, Mapping):
        return _open_mapping(data)
    if isinstance(data, list | tuple):
        if data and isinstance(data[0], Mapping):
            names = dict.fromkeys(name for row in data for name in row)
            return _open_mapping({name: [row.get(name) for row in data] for name in names})
        if len({len(row) if hasattr(row, "__len__") else 0 for row in data}) > 1:
            raise DataError("The rows differ in length. Give each one a value for every column.")
        if any(len(getattr(row, "shape", ())) > 1 for row in data):
            raise DataError("The data is a list of matrices or tables. Join them into one.")
        return _open_array(np.array(data, object))
    if is_array(data) or (hasattr(data, "__array__") and not hasattr(data, "__arrow_c_stream__")):
        return _open_array(adopt(data))
    return None


def _open_pandas(frame: Any) -> Source:
    check_width(frame.shape[1], "The table")
    names, dtypes = list(map(str, frame.columns.tolist())), set(frame.dtypes.tolist())
    dtype = dtypes.pop() if len(dtypes) == 1 and len(set(names)) == len(names) else None
    if isinstance(dtype, np.dtype) and is_numeric(np.empty(0, dtype)):
        # Taking a frame apart costs more than copying a few rows into a matrix.
        matrix = frame.to_numpy() if frame.size <= _SMALL_CELLS else _shared_matrix(frame)
        if matrix is not None:
            return DenseSource(matrix, names)
    return ColumnsSource(list(frame.items()), len(frame))


def _shared_matrix(frame: Any) -> Array | None:
    """Return the matrix of which a pandas frame's columns are views, if there is one."""
    first, *rest = columns = [series.to_numpy() for _, series in frame.items()]
    steps = set(np.diff([column.ctypes.data for column in columns]).tolist())
    alike = all(column.base is first.base and column.strides == first.strides for column in rest)
    if first.base is None or not alike or len(steps) != 1:
        return None
    return as_strided(first, frame.shape, (*first.strides, *steps), writeable=False)


def _open_mapping(data: Mapping[Any, Any]) -> Source:
    for name, column in data.items():
        if isinstance(column, str | bytes) or not hasattr(column, "__len__"):
            raise DataError(f"Column {name!r} is a single value. Give each column as a list.")
    lengths = {len(column): name for name, column in data.items()}
    if len(lengths) > 1:
        counts = " and ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise DataError(f"The columns differ in length: {counts} values.")
    return ColumnsSource(list(data.items()), next(iter(lengths), 0))


def _open_array(values: Array) -> Source:
    if values.dtype.names and values.ndim == 1:
        return _open_mapping({name: values[name] for name in values.dtype.names})
    if values.ndim != 2:
        raise DataError(
            f"The data has the shape {values.shape}, but a matrix has rows and columns. Use "
            "reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    if is_numeric(values):
        return DenseSource(values)
    if values.dtype.kind == "c":
        raise DataError("The matrix holds complex numbers. Give their parts as separate columns.")
    columns = list(zip(matrix_names(values.shape[1]), values.T, strict=True))
    return ColumnsSource(columns, len(values), named=False)


def check_outputs(columns: int, role: str) -> None:
    """Refuse more labels or offsets for a row than a model can have outputs."""
    if columns > MOST_OUTPUTS:
        raise DataError(
            f"{role} has {columns:,} columns, and a model has at most {MOST_OUTPUTS:,} outputs. "
            "Give it one row for each of the source's, and train several models if need be."
        )


def open_columns(data: Any, role: str) -> list[Column]:
    """Return the columns of an array, a Series or a frame that was given for `role`."""
    if not isinstance(data, pa.Array | pa.ChunkedArray) and library_of(data) == "":
        if isinstance(data, pa.Table | pa.RecordBatch):
            return list(pa.table(data).columns)
        data = _host_array(data) if isinstance(data, list | tuple) else adopt(data)
        if data.ndim not in (1, 2):
            raise DataError(f"{role} has the shape {data.shape}; give one or two dimensions.")
        if data.ndim == 2:
            check_outputs(data.shape[1], role)
        if is_numeric(data):
            return [data] if data.ndim == 1 else [data[:, k] for k in range(data.shape[1])]
    flat = len(getattr(data, "shape", [0])) == 1
    source = ColumnsSource([(role, data)], len(data)) if flat else open_memory(data)
    if source is None:
        raise DataError(f"{role} is a {type(data).__name__}; give a column's name or an array.")
    check_outputs(len(source.types), role)
    tables = source.tables(0, source.rows, source.schema.names)
    return list(pa.concat_tables([source.schema.empty_table(), *tables]).columns)
