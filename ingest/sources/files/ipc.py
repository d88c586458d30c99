"""Arrow IPC files, also called Feather."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.reader import Map, Outline, Wanted
from treemill.ingest.tables.annotations import Annotations


class ArrowReader:
    """Arrow IPC, as a file or a stream. The whole file is one block."""

    def scan(self, file: File) -> Outline:
        with file.filesystem.open_input_file(file.path) as stream:
            schema = self._open(stream, []).schema
        first = Wanted(pa.schema([schema.field(0)] if len(schema) else []))
        rows = sum(table.num_rows for table in self.read(file, range(1), first))
        notes = Annotations.of(schema.metadata)
        return Outline(notes.restore(schema), [rows], notes)

    def read(
        self, file: File, blocks: range, columns: Wanted, spread: Map = map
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
