"""The blocks of many files, as parts of about one piece that threads decode side by side."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from json import JSONDecodeError
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from treemill.cached import cached_property
from treemill.device import thread_limit
from treemill.errors import DataError
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.parquet import SHORT_BLOCK_PIECES
from treemill.ingest.sources.files.reader import Outline, Reader, Wanted, decoded_bytes
from treemill.ingest.sources.lanes import budget_for
from treemill.ingest.sources.source import Part, PartedSource, Parts, SourceFile, clip
from treemill.ingest.tables.arrow_types import conform, family, is_ordered, select
from treemill.ingest.tables.buffers import arrow_numbers
from treemill.ingest.tables.frames import PIECE_BYTES, held_bytes, piece_rows

_MOST_JOINED_FILES = 32
_DECODING_BYTES = 6
"""What a Parquet reader holds for a value, however narrow: an int32 and its level."""


class _Run(NamedTuple):
    """Consecutive blocks of one file, and their rows among the source's."""

    file: int
    blocks: range
    rows: range


class FileBlocks(PartedSource):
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

    def parts(self, ranges: Sequence[range], columns: Sequence[str]) -> Parts:
        schema = select(self.schema, columns)
        step = piece_rows(decoded_bytes(schema, self.list_values(schema)))
        threads = min(self.threads, thread_limit() or self.threads)
        # Opening a file may be mostly waiting, so there are parts enough for every thread.
        files = min(max(len(self.listing) // (4 * threads), 1), _MOST_JOINED_FILES)
        shares = [(runs, own) for own in ranges for runs in self._joined_runs(own, step, files)]
        most_open = self._most_open([runs[0] for runs, _ in shares], schema, threads)
        decoder = _Decoder(self, schema, threads, alone=min(len(shares), most_open) < threads)
        parts = [
            Part(max(runs[0].rows.start, wanted.start), partial(decoder.tables, runs, wanted))
            for runs, wanted in shares
        ]
        is_small = len(parts) <= 1 and sum(map(len, ranges)) <= step
        return Parts(parts, 1 if is_small else threads, most_open)

    def list_values(self, schema: pa.Schema) -> int:
        """Estimate how many values a row of these columns has in lists."""
        longest = self._longest_lists.items()
        return sum(count for name, count in longest if schema.get_field_index(name) >= 0)

    @cached_property
    def _longest_lists(self) -> dict[str, int]:
        return dict(sorted({pair for own in self.outlines for pair in own.list_values.items()}))

    def _joined_runs(self, wanted: range, step: int, files: int) -> Iterator[list[_Run]]:
        """Yield the blocks of the wanted rows, joined up to `step` rows and `files` files."""
        runs: list[_Run] = []
        for file in range(bisect_right(self.starts, wanted.start) - 1, len(self.listing)):
            if self.starts[file] >= wanted.stop:
                break
            edges = accumulate(self.outlines[file].block_rows, initial=self.starts[file])
            for block, (first, last) in enumerate(pairwise(edges)):
                if max(first, wanted.start) >= min(last, wanted.stop):
                    continue
                if runs and (last - runs[0].rows.start > step or file - runs[0].file >= files):
                    yield runs
                    runs = []
                own = _Run(file, range(block, block + 1), range(first, last))
                begun = runs.pop() if runs and runs[-1].file == file else own
                blocks, rows = range(begun.blocks.start, block + 1), range(begun.rows.start, last)
                runs.append(_Run(file, blocks, rows))
        if runs:
            yield runs

    def _most_open(self, runs: Sequence[_Run], schema: pa.Schema, threads: int) -> int:
        """Return how many parts can be read at once within the budget of memory."""
        width, budget = decoded_bytes(schema, self.list_values(schema)), budget_for(threads)
        step, longest = piece_rows(width), max((len(run.rows) for run in runs), default=1)
        is_short = longest <= SHORT_BLOCK_PIECES * step
        streams = not is_short and all(self.listing[run.file].format != "csv" for run in runs)
        decoded = budget // ((step if streams else longest) * width)
        decoding = max(budget // (step * len(schema) * _DECODING_BYTES), 1 + threads // 8)
        # A short block is decoded about as fast as the next is opened, so it takes more of them.
        return max(min(threads, decoded, decoding), 1 + threads // (4 if is_short else 16))


class _Decoder:
    """Gives any file's rows the columns of `schema`, working that out once for like files."""

    def __init__(self, source: FileBlocks, schema: pa.Schema, threads: int, alone: bool) -> None:
        self._source, self._schema, self._alone = source, schema, alone
        self._spread = ThreadPoolExecutor(threads, "treemill-decode").map
        self._found: dict[int, tuple[Wanted, list[str]]] = {}
        self._order: tuple[pa.Schema, list[int]] | None = None

    def tables(self, runs: Sequence[_Run], wanted: range) -> Iterator[pa.Table]:
        tables = (table for run in runs for table in self._read(run, wanted))
        return _combined(tables) if len(runs) > 1 or len(runs[0].blocks) > 1 else tables

    def _read(self, run: _Run, wanted: range) -> Iterator[pa.Table]:
        source, file = self._source, self._source.listing[run.file]
        present, keys = self._find(source.outlines[run.file].schema)

        def tables() -> Iterator[pa.Table]:
            if not present.names:
                yield pa.table({"": pa.nulls(len(run.rows))})
                return
            count = 0
            with explained(file):
                file.check_unchanged()
                for table in source._reader(file).read(file, run.blocks, present, self._spread):
                    count += table.num_rows
                    if count > len(run.rows):
                        break
                    file.check_unchanged()
                    yield table
            if count != len(run.rows):
                raise file.changed()

        for table in clip(tables(), run.rows.start, wanted.start, wanted.stop):
            for name in keys:
                values = _repeated(source.keys[name], run.file, table.num_rows)
                table = table.append_column(name, pa.chunked_array([values]))
            yield self._conformed(table, file.path)

    def _find(self, stored: pa.Schema) -> tuple[Wanted, list[str]]:
        """Split the columns into those stored in a file and those from hive keys."""
        if id(stored) not in self._found:
            schema = self._schema
            known = {field.name for field in stored if not pa.types.is_null(field.type)}
            keys = [
                name for name in self._source.keys if name not in known and name in schema.names
            ]
            ordered = frozenset(field.name for field in stored if is_ordered(field))
            present = pa.schema([field for field in schema if field.name in known])
            wanted = Wanted(present, ordered, self._alone, self._source.list_values(present))
            self._found[id(stored)] = wanted, keys
        return self._found[id(stored)]

    def _conformed(self, table: pa.Table, where: str) -> pa.Table:
        if (order := self._order) and table.schema.equals(order[0]):
            return table.select(order[1])
        conformed = conform(table, self._schema, where, exact=False)
        if conformed is table:
            return table
        own = {(field.name, field.type): place for place, field in enumerate(table.schema)}
        places = [own.get((field.name, field.type), -1) for field in conformed.schema]
        if -1 in places:
            return conformed
        self._order = table.schema, places
        return table.select(places)


def _combined(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small tables where they can be, so that all later steps take them at once."""
    waiting: list[pa.Table] = []
    size = 0
    for table in tables:
        own = held_bytes(table)
        if waiting and (size + own > 2 * PIECE_BYTES or not table.schema.equals(waiting[0].schema)):
            yield _as_one(waiting)
            waiting, size = [], 0
        waiting.append(table)
        size += own
    if waiting:
        yield _as_one(waiting)


def _as_one(tables: list[pa.Table]) -> pa.Table:
    whole = pa.concat_tables(tables)
    # Joining dictionaries would invent an order, and may need wider indices than they have.
    if not any(getattr(dtype, "ordered", False) for dtype in whole.schema.types):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            whole = whole.combine_chunks()
    return whole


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
        if "Expected all lists to be of size" in str(error):
            raise DataError(
                f"{file.path} has a null among lists of a fixed size, which pyarrow "
                f"{pa.__version__} cannot read from Parquet. Install pyarrow 26 or newer."
            ) from error
        raise DataError(
            f"Cannot read {file.path} as {file.format.title()}: {str(error).strip().rstrip('.')}. "
            "If it is truncated or damaged, write it again or move it away. Other formats are "
            "known by their names' endings: .parquet, .arrow, .feather, .csv and .tsv."
        ) from error


def _repeated(values: pa.Array, index: int, rows: int) -> pa.Array:
    if family(values.type) == "text" and values[index].is_valid:
        first = arrow_numbers(np.zeros(rows, np.int32))
        return pa.DictionaryArray.from_arrays(first, values[index:][:1], safe=False)
    return pa.repeat(values[index], rows)
