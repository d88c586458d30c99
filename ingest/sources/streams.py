"""Sources that can be read only once, such as an Arrow stream, made readable many times."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.sources.foreign_columns import library_of, polars_table
from treemill.ingest.sources.partitions import Partitions, PartitionsSource
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.frames import PIECE_BYTES

_HELD_BYTES = 4 * PIECE_BYTES


def open_stream(data: Any) -> Source:
    """Read an Arrow stream, scanner or dataset, or a Polars LazyFrame, to its end."""
    if library_of(data) == "polars" and hasattr(data, "collect_batches"):
        from polars.exceptions import PolarsError

        try:
            tables = map(polars_table, data.collect_batches())
            schema = polars_table(data.collect_schema().to_frame()).schema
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


def spool(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Source:
    """Make a stream readable many times. Past its first rows, it waits in a temporary file."""
    loaders: list[Callable[[], Any]] = [schema.empty_table]
    file, held = None, 0
    for table in _coalesce(batches):
        held += table.nbytes
        if held <= _HELD_BYTES:
            loaders.append(partial(pa.table, table))
            continue
        file = file or _SpoolFile()
        loaders.append(file.append(table))
    return PartitionsSource(Partitions(loaders), Collective())


def _coalesce(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield tables of about one piece, whatever the size of the batches."""
    waiting, size = [], 0
    for batch in batches:
        step = max(1, batch.num_rows * PIECE_BYTES // max(batch.nbytes, 1))
        for first in range(0, batch.num_rows, step):
            waiting.append(batch.slice(first, step))
            size += waiting[-1].nbytes
            if 2 * size >= PIECE_BYTES:
                yield pa.Table.from_batches(waiting)
                waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


class _SpoolFile:
    """A nameless file, which the system reclaims however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append(self, table: pa.Table) -> Callable[[], pa.Table]:
        offset = self.file.tell()
        try:
            with pa.ipc.new_stream(self.file, table.schema) as writer:
                writer.write_table(table)
            self.file.flush()
        except OSError as error:
            raise DataError(
                f"A stream is kept in {tempfile.gettempdir()} while it is binned, and writing "
                f"there failed ({error}). Set TMPDIR to a larger disk, or read from Parquet."
            ) from error
        return partial(self._load, offset, self.file.tell() - offset)

    def _load(self, offset: int, size: int) -> pa.Table:
        table: pa.Table = pa.ipc.open_stream(os.pread(self.file.fileno(), size, offset)).read_all()
        return table
