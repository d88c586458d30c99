"""Decoding the blocks of many files in order, several at a time and within a budget of memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from json import JSONDecodeError

import pyarrow as pa

from treemill.errors import DataError
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.parquet import SHORT_BLOCK_PIECES
from treemill.ingest.sources.files.reader import Map, Outline, Reader, Wanted
from treemill.ingest.sources.source import (
    Source,
    SourceFile,
    clip,
    read_ahead,
)
from treemill.ingest.tables.arrow_types import (
    conform,
    family,
    is_ordered,
    row_bytes,
    select,
)
from treemill.ingest.tables.frames import PIECE_BYTES, Frame, piece_rows

_DECODING_BYTES = 6
"""What a Parquet reader holds for a value, however narrow: an int32 and its level."""


class FileBlocks(Source):
    """The reading half of `FilesSource`, which learns what these attributes hold."""

    listing: Sequence[File]
    outlines: list[Outline]
    starts: list[int]
    """Each file's first row, then the number of rows."""
    keys: dict[str, pa.Array]
    """Each hive key's value for every file."""
    threads: int

    def _reader(self, file: File) -> Reader:
        raise NotImplementedError

    @property
    def files(self) -> tuple[SourceFile, ...]:
        ranges = zip(self.listing, pairwise(self.starts), strict=True)
        return tuple(SourceFile(file.path, file.partition, *rows) for file, rows in ranges)

    def locate(self, row: int) -> str:
        index = bisect_right(self.starts, row) - 1
        return f"{super().locate(row - self.starts[index])} of {self.listing[index].path}"

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        schema = select(self.schema, columns)
        width = row_bytes(schema)
        step = piece_rows(width)
        wanted = range(start, stop)

        def readers(spread: Map) -> Iterator[Callable[[], Iterator[pa.Table]]]:
            stored = None
            for index, outline in enumerate(self.outlines):
                for blocks, rows in self._runs(index, wanted, step):
                    if outline.schema is not stored:
                        stored, found = outline.schema, self._find(schema, outline.schema)
                    yield partial(self._read, index, blocks, rows, wanted, schema, *found, spread)

        with ThreadPoolExecutor(self.threads, "treemill-decode") as pool:
            yield from read_ahead(readers(pool.map), *self._reach(step, width, len(schema)))

    def _reach(self, step: int, row_size: int, columns: int) -> tuple[int, int]:
        """Return how many blocks to decode at once, and how many pieces of each to hold ready."""
        # Only a reader with room for all of its block decodes it while an earlier one is consumed.
        budget = self.threads * 3 * PIECE_BYTES // 2
        held = max(1, budget // (step * row_size))
        longest = max((b - a for a, b in pairwise(self.boundaries)), default=0)
        depth = max(1, min(round(longest / step), held // 2))
        decoding = max(budget // (step * columns * _DECODING_BYTES), 1 + self.threads // 8)
        readers = min(self.threads, held // depth, decoding)
        # A short block is decoded about as fast as the next is opened, so it takes more of them.
        fewest = 1 + self.threads // 4 if longest <= SHORT_BLOCK_PIECES * step else 1
        return max(readers, fewest), depth

    def _runs(self, index: int, wanted: range, step: int) -> Iterator[tuple[range, range]]:
        """Yield (blocks, their rows) for a file's wanted blocks, joining the small ones."""
        edges = list(accumulate(self.outlines[index].block_rows, initial=self.starts[index]))
        needed = [
            block
            for block, (first, last) in enumerate(pairwise(edges))
            if max(first, wanted.start) < min(last, wanted.stop)
        ]
        begin = None
        for block in needed:
            begin = block if begin is None else begin
            if block == needed[-1] or edges[block + 2] - edges[begin] > step:
                yield range(begin, block + 1), range(edges[begin], edges[block + 1])
                begin = None

    def _find(self, schema: pa.Schema, stored: pa.Schema) -> tuple[Wanted, list[str]]:
        """Split the columns of `schema` into those stored in a file and those from hive keys."""
        known = {field.name for field in stored if not pa.types.is_null(field.type)}
        keys = [name for name in self.keys if name not in known and name in schema.names]
        ordered = frozenset(field.name for field in stored if is_ordered(field))
        return Wanted(pa.schema([field for field in schema if field.name in known]), ordered), keys

    def _read(
        self,
        index: int,
        blocks: range,
        rows: range,
        wanted: range,
        schema: pa.Schema,
        present: Wanted,
        keys: Sequence[str],
        spread: Map,
    ) -> Iterator[pa.Table]:
        file = self.listing[index]

        def tables() -> Iterator[pa.Table]:
            if not present.names:
                yield pa.table({"": pa.nulls(len(rows))})
                return
            count = 0
            with explained(file):
                file.check_unchanged()
                for table in self._reader(file).read(file, blocks, present, spread):
                    count += table.num_rows
                    if count > len(rows):
                        break
                    file.check_unchanged()
                    yield table
            if count != len(rows):
                raise file.changed()

        for table in clip(tables(), rows.start, wanted.start, wanted.stop):
            for name in keys:
                table = table.append_column(name, _repeated(self.keys[name], index, table.num_rows))
            yield conform(table, schema, file.path, exact=False)


@contextmanager
def explained(file: File) -> Iterator[None]:
    """Turn a failure to read `file` into a `DataError` that names it."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError, JSONDecodeError) as error:
        with suppress(OSError):
            file.check_unchanged()
        raise DataError(
            f"Cannot read {file.path} as {file.format.title()}: {str(error).strip().rstrip('.')}. "
            "If it is truncated or damaged, write it again or move it away. Other formats are "
            "known by their names' endings: .parquet, .arrow, .feather, .csv and .tsv."
        ) from error


def _repeated(values: pa.Array, index: int, rows: int) -> pa.Array:
    if family(values.type) == "text" and values[index].is_valid:
        return pa.DictionaryArray.from_arrays(
            pa.repeat(pa.scalar(0, "int8"), rows), values[index:][:1]
        )
    return pa.repeat(values[index], rows)
