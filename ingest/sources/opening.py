"""Choosing the kind of source for whatever a user gives."""

from typing import Any

from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.sources.files.csv import CsvReader
from treemill.ingest.sources.files.file_set import FilesSource
from treemill.ingest.sources.files.lake_source import LakeSource
from treemill.ingest.sources.files.lakes.formats import as_snapshot
from treemill.ingest.sources.files.listing import list_files, list_table
from treemill.ingest.sources.files.stores import without_secrets
from treemill.ingest.sources.foreign_columns import library_of
from treemill.ingest.sources.in_memory import open_memory
from treemill.ingest.sources.partitions import Partitions, PartitionsSource
from treemill.ingest.sources.source import Source
from treemill.ingest.sources.streams import open_stream
from treemill.paths import as_paths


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
        files = list_files(paths, filesystem, csv=delimiter is not None or decimal != ".")
        kind = LakeSource if any(file.table for file in files) else FilesSource
        return kind(name, files, csv, collective, threads)
    if table := as_snapshot(data):
        csv = CsvReader(delimiter, decimal, text)
        return LakeSource(table.name, list_table(table), csv, collective, threads)
    if isinstance(data, Partitions):
        return PartitionsSource(data, collective)
    if library_of(data) == "dask":
        raise DataError(
            "A Dask collection is read on its cluster. Use Pipeline.run(client=...), or compute() "
            "it first."
        )
    if (source := open_memory(data)) is not None:
        return source
    return open_stream(data)
