"""Many files as one source: one schema, with hive keys as columns."""

import posixpath
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress, pairwise

import pyarrow as pa

from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.sources.files.csv import CsvReader
from treemill.ingest.sources.files.ipc import ArrowReader
from treemill.ingest.sources.files.listing import File, FileFormat, hive_keys
from treemill.ingest.sources.files.parquet import SHORT_BLOCK_PIECES, ParquetReader
from treemill.ingest.sources.files.reader import Map, Outline, Reader, Wanted
from treemill.ingest.sources.source import (
    Source,
    SourceFile,
    check_width,
    clip,
    own_share,
    read_ahead,
    thread_count,
)
from treemill.ingest.tables.arrow_types import (
    conform,
    family,
    has_conflict,
    is_all_missing,
    row_bytes,
    select,
    unify,
)
from treemill.ingest.tables.frames import PIECE_BYTES, Frame, piece_rows

_DECODING_BYTES = 6
"""What a Parquet reader holds for a value, however narrow: an int32 and its level."""
_KEY_TYPES = (pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.bool_())


class FilesSource(Source):
    """Files in order. The workers share the work of learning what is in them."""

    def __init__(
        self,
        name: str,
        files: Sequence[File],
        csv: CsvReader,
        collective: Collective,
        threads: int | None,
    ) -> None:
        self.name, self.listing, self.threads = name, files, thread_count(threads)
        self.csv, self.collective, self.paths = csv, collective, [file.path for file in files]
        self.readers: dict[FileFormat, Reader] = {
            "parquet": ParquetReader(self.threads),
            "arrow": ArrowReader(),
            "csv": csv,
        }
        self.outlines = self._scan(collective)
        self.starts = [0, *accumulate(sum(outline.block_rows) for outline in self.outlines)]
        self.boundaries = [
            0,
            *accumulate(n for outline in self.outlines for n in outline.block_rows),
        ]
        self.rows = self.starts[-1]
        self.file_keys = [hive_keys(file.partition) for file in files]
        self.keys = _typed_keys(self.file_keys, self.csv.text)
        self.schema = self._unify()
        if conflicts := [field.name for field in self.schema if has_conflict(field)]:
            own = own_share(range(len(files)), collective)
            shares = collective.gather([self._without_guesses(i, conflicts) for i in own])
            self.outlines = [outline for share in shares for outline in share]
            self.schema = self._unify()

    @property
    def files(self) -> tuple[SourceFile, ...]:
        ranges = zip(self.listing, pairwise(self.starts), strict=True)
        return tuple(SourceFile(file.path, file.partition, *rows) for file, rows in ranges)

    def locate(self, row: int) -> str:
        index = bisect_right(self.starts, row) - 1
        return f"{super().locate(row - self.starts[index])} of {self.listing[index].path}"

    def with_text(self, names: Collection[str]) -> Source:
        if not (guessed := self._guessed(names)):
            return self
        csv = replace(self.csv, text=self.csv.text | guessed)
        return FilesSource(self.name, self.listing, csv, self.collective, self.threads)

    def with_codes(self, names: Collection[str]) -> Source:
        text, merging = self.with_text(names), set()
        rows = own_share(range(self.rows), self.collective)
        # Where a file with types of its own has numbers, the column cannot become text.
        for name in sorted(n for n in self._guessed(names) if family(text.types[n]) == "text"):
            tables = text.tables(rows[0], rows[-1] + 1, [name]) if rows else ()
            own = {value for table in tables for value in table[name].unique().to_pylist()}
            values = set().union(*self.collective.gather(own)) - {None}
            dtype = self.types[name]
            if pa.types.is_null(dtype) or _would_merge(values, dtype, self.csv.decimal):
                merging.add(name)
        return text if merging == self._guessed(names) else self.with_text(merging)

    def _guessed(self, names: Collection[str]) -> set[str]:
        """Return the columns that are not text and whose type was inferred from text."""
        has_csv = any(file.format == "csv" for file in self.listing)
        inferred = (n for n in names if n in self.types and (has_csv or n in self.keys))
        return {name for name in inferred if family(self.types[name]) != "text"}

    def with_outer_keys(self, names: Sequence[str]) -> Source:
        wider, wanted = copy(self), set(names)
        wider.file_keys = [
            own | {k: v for k, v in hive_keys(posixpath.dirname(file.path)).items() if k in wanted}
            for file, own in zip(self.listing, self.file_keys, strict=True)
        ]
        wider.keys = _typed_keys(wider.file_keys, self.csv.text)
        wider.schema = wider._unify()
        wider.types = dict(zip(wider.schema.names, wider.schema.types, strict=True))
        return wider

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

    def _scan(self, collective: Collective) -> list[Outline]:
        def scan(file: File) -> Outline:
            if file.size == 0 and file.format == "csv":
                return Outline(pa.schema([]), [])
            with _explained(file):
                outline = self.readers[file.format].scan(file)
            check_width(len(outline.schema), file.path)
            return outline

        outlines: list[Outline] = []
        holds_rows = any(file.format == "csv" for file in self.listing)
        with ThreadPoolExecutor(1 if holds_rows else min(self.threads * 2, 16)) as pool:
            for outline in pool.map(scan, own_share(self.listing, collective)):
                same = outlines and outline.schema.equals(outlines[-1].schema)
                outlines.append(
                    Outline(outlines[-1].schema, outline.block_rows) if same else outline
                )
        shares = collective.gather((outlines, len(self.paths)))
        if any(count != len(self.paths) for _, count in shares):
            raise DataError(
                f"The workers see different files in {self.name}. Use a filesystem that they "
                "share, and wait until the files are written."
            )
        return [outline for share, _ in shares for outline in share]

    def _unify(self) -> pa.Schema:
        every, joined = [], {}
        for file, outline, keys in zip(self.listing, self.outlines, self.file_keys, strict=True):
            schema, shape = outline.schema, (id(outline.schema), *keys)
            if shape not in joined:
                for name in keys:
                    if not schema.get_all_field_indices(name):
                        schema = schema.append(pa.field(name, self.keys[name].type))
                joined[shape] = schema
            every.append((file.path, joined[shape]))
        # A writer with no rows to go by may have guessed its types.
        filled = (start < stop for start, stop in pairwise(self.starts))
        self.file_schemas = list(compress(every, filled))
        return unify(self.file_schemas or every)

    def _without_guesses(self, index: int, names: Sequence[str]) -> Outline:
        """Return a file's outline, with the null type for the named columns that have no value.

        A writer must guess the type of such a column, and its guess should not clash with other
        files.
        """
        file, outline = self.listing[index], self.outlines[index]
        schema, blocks = outline.schema, range(len(outline.block_rows))
        for name in set(names).intersection(schema.names if sum(outline.block_rows) else ()):
            with _explained(file):
                tables = self.readers[file.format].read(
                    file, blocks, Wanted(select(schema, [name]))
                )
                if all(is_all_missing(table[name]) for table in tables):
                    schema = schema.set(schema.get_field_index(name), pa.field(name, pa.null()))
        return Outline(schema, outline.block_rows)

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
        return Wanted(pa.schema([field for field in schema if field.name in known])), keys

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
            with _explained(file):
                file.check_unchanged()
                for table in self.readers[file.format].read(file, blocks, present, spread):
                    count += table.num_rows
                    if count > len(rows):
                        break
                    yield table
            if count != len(rows):
                raise file.changed()

        for table in clip(tables(), rows.start, wanted.start, wanted.stop):
            for name in keys:
                table = table.append_column(name, _repeated(self.keys[name], index, table.num_rows))
            yield conform(table, schema, file.path, exact=False)


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(
            f"Cannot read {file.path} as {file.format.title()}: {str(error).strip().rstrip('.')}. "
            "If it is truncated or damaged, write it again or move it away. Other formats are "
            "known by their names' endings: .parquet, .arrow, .feather, .csv and .tsv."
        ) from error


def _would_merge(values: Collection[str], dtype: pa.DataType, decimal: str) -> bool:
    """Say whether different texts, such as '01' and '1', are one number of this type."""
    parse, numbers = int if pa.types.is_integer(dtype) else float, []
    for value in values:
        with suppress(ValueError):
            numbers.append(parse(value.replace(decimal, ".")))
    return len(set(numbers)) < len(numbers)


def _repeated(values: pa.Array, index: int, rows: int) -> pa.Array:
    if family(values.type) == "text" and values[index].is_valid:
        return pa.DictionaryArray.from_arrays(
            pa.repeat(pa.scalar(0, "int8"), rows), values[index:][:1]
        )
    return pa.repeat(values[index], rows)


def _typed_keys(keys: Sequence[dict[str, str | None]], text: frozenset[str]) -> dict[str, pa.Array]:
    """Return each hive key's value for every file, in the first type that fits them all."""
    typed = {}
    for name in dict.fromkeys(name for own in keys for name in own):
        typed[name] = values = pa.array([own.get(name) for own in keys])
        for dtype in () if name in text or pa.types.is_null(values.type) else _KEY_TYPES:
            with suppress(pa.ArrowInvalid):
                typed[name] = values.cast(dtype)
                break
    return typed
