"""Everything that rows can be read from."""

from typing import Any

import pyarrow as pa

from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.sources.files.csv import CsvReader
from treemill.ingest.sources.files.file_set import FilesSource
from treemill.ingest.sources.files.listing import (
    as_paths,
    list_files,
    relative_source,
    without_secrets,
)
from treemill.ingest.sources.in_memory import is_too_wide, library_of, open_memory
from treemill.ingest.sources.partitions import Partitions, PartitionsSource, spool
from treemill.ingest.sources.source import Source, SourceFile

__all__ = ["Partitions", "Source", "SourceFile", "open_source", "relative_source"]


def open_source(
    data: Any,
    *,
    text: frozenset[str] = frozenset(),
    filesystem: Any = None,
    delimiter: str | None = None,
    decimal: str = ".",
    collective: Collective | None = None,
    threads: int | None = None,
) -> Source:
    """Learn the columns and the row count of `data`. With a collective, every worker must call.

    CSV columns and hive keys named in `text` stay text even if they look like numbers.
    """
    collective = collective or Collective()
    if isinstance(data, Source):
        return data
    if (paths := as_paths(data)) is not None:
        csv = CsvReader(delimiter, decimal, text)
        name = ", ".join(map(without_secrets, paths[:2])) + ", ..." * (len(paths) > 2)
        return FilesSource(name, list_files(paths, filesystem), csv, collective, threads)
    if isinstance(data, Partitions):
        return PartitionsSource(data, collective)
    if library_of(data) == "dask":
        raise DataError(
            "A Dask collection is read on its cluster. Use Pipeline.run(client=...), or compute() "
            "it first."
        )
    if (source := open_memory(data)) is not None:
        return source
    return _open_stream(data)


def _open_stream(data: Any) -> Source:
    if library_of(data) == "polars" and hasattr(data, "collect_batches"):
        from polars.exceptions import PolarsError

        try:
            types = data.collect_schema().items()
            data = data.cast({name: float for name, dtype in types if is_too_wide(dtype)})
            tables = (frame.to_arrow() for frame in data.collect_batches())
            schema = data.collect_schema().to_frame().to_arrow().schema
            return spool(schema, (batch for table in tables for batch in table.to_batches()))
        except PolarsError as error:
            raise DataError(f"The LazyFrame cannot be computed: {error}") from error
    if hasattr(data, "scanner"):
        data = data.scanner()
    if hasattr(data, "to_reader"):
        data = data.to_reader()
    if not hasattr(data, "__arrow_c_stream__") or library_of(data):
        raise DataError(
            f"Cannot read a {type(data).__name__}. Give a path, a URL, a NumPy, CuPy or SciPy "
            "matrix, an Arrow table or stream, or a pandas or Polars frame."
        )
    try:
        reader = pa.RecordBatchReader.from_stream(data)
        return spool(reader.schema, reader)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"Reading the {type(data).__name__} failed: {error}") from error
