"""What each file format's reader does, and Arrow IPC's. A file's parts decode independently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from treemill.ingest.sources.files.listing import File
from treemill.ingest.tables.arrow_types import family, row_bytes

Map: TypeAlias = Callable[..., Iterator[Any]]


@dataclass(frozen=True)
class Layout:
    """What a file holds."""

    schema: pa.Schema
    part_rows: list[int]


class Wanted:
    """Columns to read, described once for all the files that have them."""

    def __init__(self, schema: pa.Schema) -> None:
        self.names: list[str] = schema.names
        families = list(zip(self.names, map(family, schema.types), strict=True))
        self.text = frozenset(name for name, sort in families if sort == "text")
        self.times = frozenset(name for name, sort in families if sort == "time")
        self.row_bytes = row_bytes(schema)
        self.decoded: dict[tuple[str, ...], pa.Schema] = {}
        """The schemas that a reader has made of them, by which columns it read as dictionaries."""


class Reader(Protocol):
    """Reads the files of one format."""

    def scan(self, file: File) -> Layout:
        """Learn a file's columns and its parts' sizes."""

    def read(
        self, file: File, parts: range, columns: Wanted, spread: Map = map
    ) -> Iterator[pa.Table]:
        """Yield the parts' rows. `columns` exist in the file, perhaps with narrower types.

        `spread` maps a function over the threads that all the files being read share.
        """


class ArrowReader:
    """Arrow IPC, as a file or a stream. The whole file is one part."""

    def scan(self, file: File) -> Layout:
        with file.filesystem.open_input_file(file.path) as stream:
            schema = self._open(stream, []).schema.remove_metadata()
        first = Wanted(pa.schema([schema.field(0)] if len(schema) else []))
        return Layout(schema, [sum(table.num_rows for table in self.read(file, range(1), first))])

    def read(
        self, file: File, parts: range, columns: Wanted, spread: Map = map
    ) -> Iterator[pa.Table]:
        with file.filesystem.open_input_file(file.path) as stream:
            wanted, names = set(columns.names), self._open(stream, []).schema.names
            batches = self._open(stream, [i for i, name in enumerate(names) if name in wanted])
            if isinstance(batches, pa.ipc.RecordBatchFileReader):
                batches = map(batches.get_batch, range(batches.num_record_batches))
            for batch in batches:
                # Unlike Parquet's, this format's offsets and codes reach us unchecked.
                batch.validate(full=True)
                yield pa.table(batch)

    @staticmethod
    def _open(stream: pa.NativeFile, fields: Sequence[int]) -> Any:
        opener = pa.ipc.open_file if stream.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
        stream.seek(0)
        return opener(stream, options=pa.ipc.IpcReadOptions(included_fields=list(fields)))
