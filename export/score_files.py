"""Writing scored rows as Parquet, several files at a time, while later rows are being scored."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from treemill.ingest.sources.source import SourceFile
from treemill.ingest.tables.arrow_types import conform, family
from treemill.ingest.tables.frames import PIECE_BYTES, held_bytes, piece_rows, spans

_MOST_GROUP_ROWS = 1 << 20


def write_files(
    folder: Path,
    files: Mapping[str, SourceFile],
    kept: pa.Schema,
    scores: pa.Schema,
    tables: Iterable[pa.Table],
    threads: int,
) -> None:
    """Write each named file with the rows of its source, which `tables` gives in order.

    The tables have the columns of both schemas, with text in any encoding. A kept column that is
    in a file's folders' names stays there.
    """
    for parent in {(folder / name).parent for name in files}:
        parent.mkdir(parents=True, exist_ok=True)
    waiting: deque[Future[None]] = deque()
    writer = None
    with ThreadPoolExecutor(threads, "treemill-write") as pool:
        for name, group, is_last in _groups(files, iter(tables)):
            writer = writer or _FileWriter(folder / name, kept, scores, files[name].partition)
            writer.last = pool.submit(writer.write, group, writer.last, is_last)
            waiting.append(writer.last)
            writer = None if is_last else writer
            while waiting and (len(waiting) > 2 * (threads - 1) or waiting[0].done()):
                waiting.popleft().result()
        for future in waiting:
            future.result()


def _groups(
    files: Mapping[str, SourceFile], tables: Iterator[pa.Table]
) -> Iterator[tuple[str, list[pa.Table], bool]]:
    """Yield (a file's name, the rows of one of its row groups, whether that is its last)."""
    table, used, most = pa.table({}), 0, 0
    for name, file in files.items():
        group, rows, left = [], 0, file.stop - file.start
        while left:
            if used == len(table):
                table, used = next(tables), 0
                most = min(_MOST_GROUP_ROWS, piece_rows(held_bytes(table) / len(table)))
            count = min(left, len(table) - used)
            group.append(table.slice(used, count))
            used, left, rows = used + count, left - count, rows + count
            if left and rows >= most:
                yield name, group, False
                group, rows = [], 0
        yield name, group, True
    next(tables, None)  # A source finds only at its end that a file has changed.


class _FileWriter:
    """One file, whose row groups any threads write in turn."""

    def __init__(self, path: Path, kept: pa.Schema, scores: pa.Schema, partition: str) -> None:
        keys = {unquote(folder.partition("=")[0]) for folder in partition.split("/")}
        own = [field for field in kept if field.name not in keys]
        reasons = [field for field in scores if field.type == pa.string()]
        self._path, self._coded = path, [field.name for field in (*own, *reasons)]
        self._schema = pa.schema([*own, *scores])
        self._open = ExitStack()
        self.last: Future[None] | None = None

    def write(self, group: list[pa.Table], before: Future[None] | None, is_last: bool) -> None:
        if before:
            before.result()
        with self._open as still_open:
            if not before:
                file = still_open.enter_context(pa.OSFile(str(self._path), "wb"))
                self._writer = pq.ParquetWriter(file, self._schema, use_dictionary=self._coded)
                still_open.enter_context(self._writer)
            for table in _spelled_out(group, self._schema):
                self._writer.write_table(table)
            if not is_last:
                self._open = still_open.pop_all()


def _spelled_out(group: list[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Yield the rows in the types of `schema`, so few at a time that long texts take little."""
    ready, size = [], 0
    for table in group:
        longest = sum(_longest_entry(table[name]) for name in schema.names)
        for span in spans(0, len(table), max(PIECE_BYTES // max(longest, 1), 1)):
            ready.append(conform(table.slice(*span), schema, "the source", exact=True))
            size += span[1] * longest
            if size >= PIECE_BYTES:
                yield pa.concat_tables(ready)
                ready, size = [], 0
    if ready:
        yield pa.concat_tables(ready)


def _longest_entry(column: pa.ChunkedArray) -> int:
    if not pa.types.is_dictionary(column.type) or family(column.type) != "text":
        return 0
    entries = (chunk.dictionary.cast(pa.large_binary()) for chunk in column.chunks)
    return max((pc.max(pc.binary_length(own)).as_py() or 0 for own in entries), default=0)
