"""Parquet files, decoded by Arrow.

With thousands of columns, any Python for each column of each row group holds the GIL for longer
than many threads take to decode it. So files of one schema share what they can of it.
"""

import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from treemill.errors import DataError
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.reader import Map, Outline, Wanted
from treemill.ingest.tables.annotations import Annotations
from treemill.ingest.tables.arrow_types import value_type
from treemill.ingest.tables.frames import PIECE_BYTES, as_table, piece_rows, spans

_Indexes: TypeAlias = deque[tuple[pq.ParquetSchema, dict[str, list[int]]]]
_Band: TypeAlias = list[pa.ChunkedArray]

SHORT_BLOCK_PIECES = 4
"""A row group of up to this many pieces is fetched whole, and if it is wide, decoded whole."""
_BAND_COLUMNS = 64
_INT96_MICROSECONDS = range(-62_135_683_200 * 10**6, 253_402_387_200 * 10**6)
"""The years 1 to 9999, and a day either side. Arrow lets an INT96 far beyond them wrap around."""


class ParquetReader:
    """A block is a row group."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        # Footers of wide files take megabytes, so only those in use are kept.
        self._indexes: _Indexes = deque(maxlen=2)
        self._footer = lru_cache(maxsize=4)(partial(_read_footer, self._indexes))
        self._described: tuple[Any, pa.Schema, Annotations, dict[int, str]] | None = None
        self._describing = threading.Lock()

    def scan(self, file: File) -> Outline:
        footer = self._footer(file)
        metadata = footer.metadata or {}
        stored = pq.ParquetSchema(footer), metadata.get(b"ARROW:schema"), metadata.get(b"pandas")
        with self._describing:
            if self._described is None or self._described[0] != stored:
                with _ParquetFile(file, self._indexes, metadata=footer) as parquet:
                    notes = Annotations.of(metadata)
                    schema = notes.restore(parquet.schema_arrow)
                    self._described = stored, schema, notes, _list_leaves(parquet)
            _, schema, notes, leaves = self._described
        rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        values: Counter[str] = Counter()
        if sum(rows):
            largest = footer.row_group(rows.index(max(rows)))
            for leaf, name in leaves.items():
                values[name] += largest.column(leaf).num_values // max(rows)
        return Outline(schema, rows, notes, list_values=values)

    def read(
        self, file: File, blocks: range, columns: Wanted, spread: Map = map
    ) -> Iterator[pa.Table]:
        footer, names = self._footer(file), columns.names
        text, text_bytes, int96 = _special_columns(footer, blocks, columns)
        rows = sum(footer.row_group(block).num_rows for block in blocks)
        count = max(1, round(rows / piece_rows(columns.row_bytes)), text_bytes // PIECE_BYTES)
        step = max(1, -(-rows // count))
        large = rows > SHORT_BLOCK_PIECES * step
        fetch_whole = not large and not isinstance(file.filesystem, fs.LocalFileSystem)
        with _ParquetFile(
            file,
            self._indexes,
            metadata=footer,
            read_dictionary=text,
            buffer_size=large << 16,
            pre_buffer=fetch_whole,
            page_checksum_verification=True,
        ) as parquet:
            tables: Iterable[pa.Table]
            decode = partial(parquet.iter_batches, step, blocks)
            whole = partial(parquet.read_row_groups, blocks)
            if len(names) < 2 * _BAND_COLUMNS or fetch_whole:
                threaded = columns.alone and min(self.threads, pa.cpu_count()) > 1
                tables = (
                    [whole(names, threaded)]
                    if rows <= step
                    else map(as_table, decode(names, threaded))
                )
            else:
                pieces = (
                    _stream_bands(decode, names, rows, step, spread)
                    if large
                    else [spread(lambda band: whole(band, False).columns, _bands(names))]
                )
                tables = (_joined(bands, columns, tuple(text)) for bands in pieces)
            for table in tables:
                for name in int96:
                    _check_int96(file, name, table[name])
                yield table

    def extremes(self, file: File, blocks: Sequence[int], name: str) -> list[tuple[Any, Any]]:
        """Return a column's least and greatest value in each block, or None where none is given."""
        footer = self._footer(file)
        leaves = [n for n, leaf in enumerate(footer.schema) if leaf.path == name == leaf.name]

        def bounds(block: int) -> tuple[Any, Any]:
            known = footer.row_group(block).column(leaves[0]).statistics if leaves else None
            # A bound may be cut short within a character, or lie beyond Python's calendar.
            with suppress(ValueError, OverflowError):
                if known is not None and known.has_min_max:
                    return known.min, known.max
            return None, None

        return list(map(bounds, blocks))


class _ParquetFile(pq.ParquetFile):  # type: ignore[misc]
    """Shares its index of columns by name with the files of its schema, through `indexes`."""

    def __init__(self, file: File, indexes: _Indexes, **options: Any) -> None:
        self._indexes = indexes
        stream = file.filesystem.open_input_file(file.path)
        super().__init__(stream, coerce_int96_timestamp_unit="us", **options)

    def _build_nested_paths(self) -> dict[str, list[int]]:
        own = pq.ParquetSchema(self.metadata)
        for schema, known in list(self._indexes):
            if schema.equals(own):
                return known
        # Arrow's own index would take a column named "a.b" for the field b of a struct a, too.
        index: dict[str, list[int]] = {}
        for leaf, (name, *_) in enumerate(self.reader.column_paths):
            index.setdefault(name, []).append(leaf)
        self._indexes.append((own, index))
        return index


def _list_leaves(parquet: pq.ParquetFile) -> dict[int, str]:
    """Return, by their numbers, the leaves that lie in lists, each with its column's name."""
    if not any(map(pa.types.is_nested, map(value_type, parquet.schema_arrow.types))):
        return {}
    paths = enumerate(parquet.reader.column_paths)
    return {n: path[0] for n, path in paths if parquet.schema.column(n).max_repetition_level}


def _bands(names: list[str]) -> list[list[str]]:
    """Cut a wide table's columns into tasks for one thread.

    Arrow's own threads take a column each, which is too little work to share out, and open the
    columns one after another.
    """
    return [names[first : first + _BAND_COLUMNS] for first in range(0, len(names), _BAND_COLUMNS)]


def _stream_bands(
    decode: Any, names: list[str], rows: int, step: int, spread: Map
) -> Iterator[Iterable[_Band]]:
    """Decode `step` rows at a time. Every column's decoder stays open, and holds its memory."""
    bands = [decode(band, False) for band in _bands(names)]

    def take(first: int, count: int, band: Any) -> _Band:
        batches = []
        for batch in band:
            batches.append(batch)
            if sum(map(len, batches)) >= count:
                break
        if sum(map(len, batches)) != count:
            raise OSError("its columns differ in length")
        if first + count == rows:
            band.close()
        return list(pa.Table.from_batches(batches).columns)

    for first, count in spans(0, rows, step):
        yield spread(partial(take, first, count), bands)


def _joined(bands: Iterable[_Band], columns: Wanted, text: tuple[str, ...]) -> pa.Table:
    arrays = list(chain.from_iterable(bands))
    if text not in columns.decoded:
        columns.decoded[text] = pa.table(arrays, names=columns.names).schema
    return pa.Table.from_arrays(arrays, schema=columns.decoded[text])


def _read_footer(indexes: _Indexes, file: File) -> pq.FileMetaData:
    with _ParquetFile(file, indexes) as parquet:
        return parquet.metadata


def _special_columns(
    footer: pq.FileMetaData, blocks: range, columns: Wanted
) -> tuple[list[str], int, list[str]]:
    """Return the text that can be read as dictionaries, the size of all text, and INT96 columns."""
    text, size, int96 = [], 0, []
    groups = [footer.row_group(block) for block in blocks] if columns.text else []
    for number, leaf in enumerate(footer.schema if columns.text or columns.times else ()):
        name = leaf.path
        if name in columns.times and leaf.physical_type == "INT96":
            int96.append(name)
        if name in columns.ordered:  # Asking for a dictionary would lose the order.
            continue
        if name in columns.text and leaf.physical_type == "BYTE_ARRAY":
            # Arrow cannot decode the delta encodings into a dictionary.
            chunks = [group.column(number) for group in groups]
            size += sum(chunk.total_uncompressed_size for chunk in chunks)
            encodings = set().union(*(chunk.encodings for chunk in chunks))
            if not any(encoding.startswith("DELTA") for encoding in encodings):
                text.append(name)
    return text, size, int96


def _check_int96(file: File, name: str, column: pa.ChunkedArray) -> None:
    extremes = pc.min_max(column.cast(pa.int64())).as_py().values()
    if any(value is not None and value not in _INT96_MICROSECONDS for value in extremes):
        raise DataError(
            f"Column {name!r} of {file.path} holds an INT96 timestamp outside the years 1 to 9999, "
            f"which cannot be read reliably. Rewrite it as a TIMESTAMP, or use exclude=[{name!r}]."
        )
