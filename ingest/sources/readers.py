"""One reader for each file format. A file is read in parts that decode independently."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from treemill.errors import DataError
from treemill.ingest.arrow_types import family, row_bytes
from treemill.ingest.frames import piece_rows, spans
from treemill.ingest.sources.paths import File

_BAND_COLUMNS = 64
_INT96_MICROSECONDS = range(-62_135_683_200 * 10**6, 253_402_387_200 * 10**6)
"""The years 1 to 9999, and a day either side. Arrow lets an INT96 far beyond them wrap around."""


@dataclass(frozen=True)
class Layout:
    """What a file holds."""

    schema: pa.Schema
    part_rows: list[int]


class Reader(Protocol):
    """Reads the files of one format."""

    def scan(self, file: File) -> Layout:
        """Learn a file's columns and its parts' sizes."""

    def read(self, file: File, parts: range, columns: pa.Schema) -> Iterator[pa.Table]:
        """Yield the parts' rows. `columns` exist in the file, perhaps with narrower types."""


class ParquetReader:
    """A part is a row group."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        # Footers of wide files take megabytes, so only those in use are kept.
        self._footer = lru_cache(maxsize=4)(_read_footer)

    def scan(self, file: File) -> Layout:
        footer = self._footer(file)
        with self._open(file, footer) as parquet:
            schema = parquet.schema_arrow.remove_metadata()
        return Layout(schema, [footer.row_group(g).num_rows for g in range(footer.num_row_groups)])

    def read(self, file: File, parts: range, columns: pa.Schema) -> Iterator[pa.Table]:
        footer, names = self._footer(file), columns.names
        text, int96 = [], []
        sorts = dict(zip(names, map(family, columns.types), strict=True))
        for number, leaf in enumerate(
            footer.schema if {"text", "time"} & {*sorts.values()} else ()
        ):
            sort = sorts.get(leaf.path)
            if sort == "time" and leaf.physical_type == "INT96":
                int96.append(leaf.path)
            if sort == "text" and leaf.physical_type == "BYTE_ARRAY":
                # Arrow cannot decode the delta encodings into a dictionary.
                encodings = {e for g in parts for e in footer.row_group(g).column(number).encodings}
                if not any(encoding.startswith("DELTA") for encoding in encodings):
                    text.append(leaf.path)
        rows = sum(footer.row_group(part).num_rows for part in parts)
        step = max(1, -(-rows // max(1, round(rows / piece_rows(row_bytes(columns))))))
        large = rows > 4 * step
        fetch_whole = not large and not isinstance(file.filesystem, fs.LocalFileSystem)
        with self._open(
            file,
            footer,
            read_dictionary=text,
            buffer_size=large << 16,
            pre_buffer=fetch_whole,
            page_checksum_verification=True,
        ) as parquet:
            tables: Iterator[pa.Table]
            decode = partial(parquet.iter_batches, step, parts)
            if len(names) < 2 * _BAND_COLUMNS or fetch_whole:
                tables = map(pa.table, decode(names, min(self.threads, pa.cpu_count()) > 1))
            else:
                tables = self._in_bands(decode, names, rows, step)
            for table in tables:
                for name in int96:
                    _check_int96(file, name, table[name])
                yield table

    def _in_bands(self, decode: Any, names: list[str], rows: int, step: int) -> Iterator[pa.Table]:
        """Decode a wide table in bands of columns, each on one thread.

        Arrow's own threads take a column each, which is too little work to share out, and open
        the columns one after another.
        """
        starts = range(0, len(names), _BAND_COLUMNS)
        bands = [decode(names[start : start + _BAND_COLUMNS], False) for start in starts]

        def take(first: int, count: int, band: Any) -> pa.Table:
            batches = []
            for batch in band:
                batches.append(batch)
                if sum(map(len, batches)) >= count:
                    break
            if first + count == rows:
                band.close()
            return pa.Table.from_batches(batches) if batches else pa.table({})

        with ThreadPoolExecutor(self.threads, "treemill-decode") as pool:
            for first, count in spans(0, rows, step):
                parts = list(pool.map(partial(take, first, count), bands))
                if any(len(part) != count for part in parts):
                    raise OSError("its columns differ in length")
                columns = [column for part in parts for column in part.columns]
                yield pa.Table.from_arrays(columns, [n for p in parts for n in p.column_names])

    @staticmethod
    def _open(file: File, footer: pq.FileMetaData, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            file.filesystem.open_input_file(file.path),
            metadata=footer,
            coerce_int96_timestamp_unit="us",
            **options,
        )


def _read_footer(file: File) -> pq.FileMetaData:
    with file.filesystem.open_input_file(file.path) as stream:
        return pq.read_metadata(stream)


def _check_int96(file: File, name: str, column: pa.ChunkedArray) -> None:
    extremes = pc.min_max(column.cast(pa.int64())).as_py().values()
    if any(value is not None and value not in _INT96_MICROSECONDS for value in extremes):
        raise DataError(
            f"Column {name!r} of {file.path} holds an INT96 timestamp outside the years 1 to 9999, "
            f"which cannot be read reliably. Rewrite it as a TIMESTAMP, or use exclude=[{name!r}]."
        )


class ArrowReader:
    """Arrow IPC, as a file or a stream. The whole file is one part."""

    def scan(self, file: File) -> Layout:
        with file.filesystem.open_input_file(file.path) as stream:
            schema = self._open(stream, []).schema.remove_metadata()
        first = pa.schema([schema.field(0)] if len(schema) else [])
        return Layout(schema, [sum(table.num_rows for table in self.read(file, range(1), first))])

    def read(self, file: File, parts: range, columns: pa.Schema) -> Iterator[pa.Table]:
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
