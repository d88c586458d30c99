"""Sources in the caller's memory. None is copied whole, or changed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import as_strided

from treemill.cached import cached_property
from treemill.device import CPU, Array, device_of
from treemill.errors import DataError
from treemill.ingest.sources.compressed import dense_rows
from treemill.ingest.sources.foreign_columns import (
    UNCONVERTIBLE,
    host_array,
    lazy_column,
    library_of,
)
from treemill.ingest.sources.shuffles import shuffles, unpaired
from treemill.ingest.sources.source import Compressed, HostTable, Source, check_width
from treemill.ingest.tables.annotations import Annotations
from treemill.ingest.tables.arrow_types import check_names, conform, select, unify
from treemill.ingest.tables.frames import (
    Frame,
    Matrix,
    WholeColumn,
    adopt,
    is_array,
    is_numeric,
    piece_rows,
    spans,
)
from treemill.ingest.tables.sizes import row_bytes
from treemill.limits import MOST_COLUMNS, MOST_OUTPUTS, MOST_SPARSE_COLUMNS

_SMALL_CELLS = 1 << 16


def matrix_names(width: int, most: int = MOST_COLUMNS) -> list[str]:
    """Return the names that a matrix's columns go by."""
    check_width(width, "The matrix", most)
    return [f"f{position}" for position in range(width)]


class DenseSource(Source):
    """A NumPy or CuPy matrix of numbers."""

    named = False
    name = "the matrix"
    most_columns = MOST_COLUMNS

    def __init__(self, values: Array, names: Sequence[str] = ()) -> None:
        self.values, self.rows, self.device = values, values.shape[0], device_of(values)
        if names:
            self.named, self.name = True, "the table"
            check_names(names)
        names = names or matrix_names(values.shape[1], self.most_columns)
        self.positions = dict(zip(names, range(len(names)), strict=True))
        self.types = dict.fromkeys(self.positions, pa.from_numpy_dtype(values.dtype))

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        if start < stop:
            whole = stop - start == self.rows
            yield Matrix(self.values if whole else self.values[start:stop], self.positions)


class SparseSource(DenseSource):
    """A SciPy or CuPy sparse matrix. Frames are a few rows of the wanted columns, made dense."""

    is_sparse = True
    most_columns = MOST_SPARSE_COLUMNS

    def __init__(self, values: Any, names: Sequence[str] = ()) -> None:
        _check_matrix(values)
        check_width(values.shape[1], "The matrix", self.most_columns)
        with device_of(getattr(values, "data", None)).current():
            self.csr = values.tocsr()
        if not is_numeric(self.csr.data) or self.csr.dtype == np.float16:  # Kernels add neither.
            self.csr = self.csr.astype(np.float64)
        super().__init__(self.csr, names)
        self.device = device_of(self.csr.data)

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        positions = {name: position for position, name in enumerate(dict.fromkeys(columns))}
        wanted, width = [self.positions[name] for name in positions], len(positions)
        places = np.full(len(self.positions), -1, np.int32)
        places[wanted] = np.arange(width)
        for first, count in spans(start, stop, piece_rows(width * self.values.dtype.itemsize)):
            if self.device == CPU:
                values = dense_rows(self.csr, range(first, first + count), places, width)
            else:
                values = self.csr[first : first + count][:, wanted].toarray()
            yield Matrix(values, positions)

    def compressed(self) -> Compressed | None:
        return Compressed(self.csr if self.device == CPU else self.csr.get(), self.positions)


class TableSource(HostTable):
    """An Arrow table."""

    name = "the table"

    def __init__(self, table: pa.Table) -> None:
        check_width(table.num_columns, "The table")
        self.table, self.rows = table, table.num_rows
        notes = Annotations.of(table.schema.metadata)
        self.index_columns = notes.index
        stored = notes.restore(table.schema) if table.schema.metadata else table.schema
        self.schema = unify([(self.name, stored)])

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        table, schema = self.table.select(columns), select(self.schema, columns)
        step = max(1, self.rows) if table.schema.equals(schema) else piece_rows(row_bytes(schema))
        for first, count in spans(start, stop, step):
            yield conform(table.slice(first, count), schema, self.name, exact=False)


class ColumnsSource(HostTable):
    """A pandas or Polars frame, a mapping of names to columns, or an array of objects."""

    name = "the table"

    def __init__(self, columns: Sequence[tuple[Any, Any]], rows: int, named: bool = True) -> None:
        check_width(len(columns), "The table")
        self.rows, self.named = rows, named
        lazy = [(str(name), lazy_column(column)) for name, column in columns]
        self.columns = dict(lazy)
        check_names(self.columns)
        self.schema = unify([(self.name, pa.schema([(name, c.dtype) for name, c in lazy]))])

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        schema, lazy = select(self.schema, columns), [self.columns[name] for name in columns]
        for first, count in spans(start, stop, piece_rows(sum(c.copied_bytes for c in lazy))):
            arrays = []
            for name, column in zip(columns, lazy, strict=True):
                try:
                    arrays.append(column.convert(slice(first, first + count)))
                except UNCONVERTIBLE as error:
                    raise _mixed_values(name, error) from error
            yield conform(pa.table(arrays, names=list(columns)), schema, self.name, exact=False)


class PandasSource(HostTable):
    """A pandas frame's columns, followed by those levels of its index that are asked for."""

    name = "the table"

    def __init__(self, frame: Any, levels: Sequence[Any] = ()) -> None:
        self._frame, self._levels = frame, levels
        if levels:
            index = [(level, frame.index.get_level_values(level)) for level in levels]
            self._columns: Source = ColumnsSource([*frame.items(), *index], len(frame))
        else:
            self._columns = _open_pandas(frame)
        self.rows, self.types, self.named = len(frame), self._columns.types, self._columns.named
        self.index_columns = frozenset(map(str, levels))

    @cached_property
    def schema(self) -> pa.Schema:
        return self._columns.schema

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        return self._columns.frames(start, stop, columns)

    def with_hidden_columns(self, names: Collection[str]) -> Source:
        absent = set(names).difference(self.types)
        more = [n for n in self._frame.index.names if n is not None and str(n) in absent]
        return PandasSource(self._frame, [*self._levels, *more]) if more else self


def _mixed_values(name: str, error: Exception) -> DataError:
    return DataError(
        f"Column {name!r} does not hold values of one usable type ({error}). Convert it to numbers "
        f"or to text, or leave it out with exclude=[{name!r}]."
    )


def open_memory(data: Any) -> Source | None:
    """Return a source over `data`, or None unless it is a table or a matrix in memory."""
    library = library_of(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return TableSource(pa.table(data))
    if library == "pandas" and data.ndim == 2:
        return PandasSource(data)
    if library == "polars" and hasattr(data, "get_columns") and hasattr(type(data), "height"):
        return ColumnsSource([(series.name, series) for series in data.get_columns()], data.height)
    if library in ("scipy", "cupyx") and hasattr(data, "tocsr"):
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


def _check_matrix(values: Any) -> None:
    if values.ndim != 2:
        raise DataError(
            f"The data has the shape {values.shape}, but a matrix has rows and columns. Use "
            "reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    if values.dtype.kind == "c":
        raise DataError("The matrix holds complex numbers. Give their parts as separate columns.")


def _open_array(values: Array) -> Source:
    if values.dtype.names and values.ndim == 1:
        return _open_mapping({name: values[name] for name in values.dtype.names})
    _check_matrix(values)
    if is_numeric(values):
        return DenseSource(values)
    columns = list(zip(matrix_names(values.shape[1]), values.T, strict=True))
    return ColumnsSource(columns, len(values), named=False)


def check_outputs(columns: int, role: str) -> None:
    """Refuse more labels or offsets for a row than a model can have outputs."""
    if columns > MOST_OUTPUTS:
        raise DataError(
            f"{role} has {columns:,} columns, and a model has at most {MOST_OUTPUTS:,} outputs. "
            "Give it one row for each of the source's, and train several models if need be."
        )


def open_columns(data: Any, role: str) -> list[WholeColumn]:
    """Return the columns of an array, a Series or a frame that was given for `role`."""
    if library_of(data) == "dask":
        if shuffles(data):
            raise unpaired(role)
        data = data.compute()
    if not isinstance(data, pa.Array | pa.ChunkedArray) and library_of(data) == "":
        if isinstance(data, pa.Table | pa.RecordBatch):
            return list(pa.table(data).columns)
        data = host_array(data) if isinstance(data, list | tuple) else adopt(data)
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
