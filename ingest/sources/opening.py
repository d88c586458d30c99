"""Choosing the kind of source for whatever a user gives."""

from collections.abc import Sequence
from typing import Any

from treemill.collective import Collective
from treemill.errors import ConfigError, DataError
from treemill.ingest.sources.files.csv import CsvReader
from treemill.ingest.sources.files.file_set import FilesSource
from treemill.ingest.sources.files.guesses import typed_keys
from treemill.ingest.sources.files.lake_source import LakeSource
from treemill.ingest.sources.files.lakes.formats import as_snapshot
from treemill.ingest.sources.files.listing import Choose, File, list_files, list_table, name_of
from treemill.ingest.sources.files.names import hive_keys
from treemill.ingest.sources.foreign_columns import library_of
from treemill.ingest.sources.in_memory import open_memory
from treemill.ingest.sources.partitions import Partitions, PartitionsSource
from treemill.ingest.sources.source import Source
from treemill.ingest.sources.streams import open_stream
from treemill.ingest.tables.arrow_types import Family, family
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
    choose: Choose | None = None,
) -> Source:
    """Learn the columns and the row count of `data`. With a collective, every worker must call.

    CSV columns and hive keys named in `text` stay text even if they look like numbers.
    """
    collective = collective or Collective()
    if isinstance(data, Source) and not choose:
        return data
    name, files = "", []
    if (paths := as_paths(data)) is not None:
        name = name_of(paths)
        files = list_files(paths, filesystem, csv=delimiter is not None or decimal != ".")
    elif table := as_snapshot(data):
        name, files = table.name, list_table(table)
    if files:
        if choose:
            every, files = files, choose(files, name)
            # Which partitions are chosen must not turn a key of text into numbers.
            text |= _keys_of("text", every) & _keys_of("number", files)
        kind = LakeSource if any(file.table for file in files) else FilesSource
        return kind(name, files, CsvReader(delimiter, decimal, text), collective, threads)
    if choose:
        raise ConfigError(
            "partitions and latest choose among files, and this source has none. Choose its rows "
            "with Transform's filter."
        )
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


def _keys_of(kind: Family, files: Sequence[File]) -> frozenset[str]:
    keys = typed_keys([hive_keys(file.partition) for file in files], frozenset())
    return frozenset(name for name, values in keys.items() if family(values.type) == kind)
