"""The one interface behind which every kind of input lies."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from treemill.cached import cached_property
from treemill.collective import Collective
from treemill.device import CPU, Device, thread_limit
from treemill.errors import DataError, warn
from treemill.ingest.sources.lanes import in_order
from treemill.ingest.tables.arrow_types import (
    LEAST_INEXACT,
    WHOLE_DECIMAL,
    conform,
    convert,
    family,
    is_plain,
    select,
    value_type,
    warn_of_absent_columns,
)
from treemill.ingest.tables.frames import Frame, Matrix, held_bytes, piece_rows, spans, to_table
from treemill.ingest.tables.sizes import row_bytes
from treemill.limits import MOST_COLUMNS
from treemill.threads import default_threads

T = TypeVar("T")
Extremes: TypeAlias = tuple[pa.Array, pa.Array]
"""For each of some blocks, a value that none is below and one that none is above; else nulls."""
_FEWEST_SHARED_ROWS = 1 << 15


def check_width(columns: int, what: str, most: int = MOST_COLUMNS) -> None:
    """Refuse a source too wide to keep a name and a type for each column."""
    if columns > most:
        raise DataError(
            f"{what} has {columns:,} columns, and treemill takes {most:,}. Select fewer "
            "first; if its rows are the features, transpose it."
        )


@dataclass(frozen=True)
class SourceFile:
    """The rows of a source that one file holds."""

    path: str
    partition: str
    """The hive folders above the file, such as 'month=1/day=2'."""
    start: int
    stop: int


class Part(NamedTuple):
    """Consecutive rows, which can be read while others are."""

    first_row: int
    read: Callable[[], Iterable[Frame]]


class Parts(NamedTuple):
    """The parts of some rows, with how many threads they are worth and how many may be open."""

    parts: Sequence[Part]
    threads: int = 1
    most_open: int = 1


class Compressed(NamedTuple):
    """A SciPy matrix of compressed rows, and where it has each named column."""

    matrix: Any
    positions: Mapping[str, int]


class Source:
    """Rows of one schema, any range of which can be read any number of times."""

    rows: int
    name: str = "the data"
    device: Device = CPU
    is_sparse: bool = False
    named: bool = True
    """False for a matrix, whose columns get the names f0, f1 and so on."""
    boundaries: Sequence[int] = ()
    """The ascending rows at which reading can start without decoding earlier ones."""
    file_schemas: Sequence[tuple[str, pa.Schema]] = ()
    """The name and the own columns of each file or partition that has rows."""
    paths: Sequence[str] = ()
    index_columns: frozenset[str] = frozenset()
    """The columns that hold a pandas index, which are no features unless they are named."""
    collective: Collective = Collective()
    _exact: Mapping[str, pa.DataType] = MappingProxyType({})

    @property
    def files(self) -> tuple[SourceFile, ...]:
        """The files in order. Data in memory counts as one."""
        return (SourceFile("data", "", 0, self.rows),)

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        """Yield the rows from `start` to `stop`, with at least one column, in order.

        Text may have any encoding, and a matrix may have further columns. A frame is either of
        bounded size or a view of the caller's memory.
        """
        raise NotImplementedError

    def parts(self, ranges: Sequence[range], columns: Sequence[str]) -> Parts:
        """Say how several threads can share the work of `frames` for ascending ranges of rows."""
        return Parts(
            [Part(r.start, partial(self.frames, r.start, r.stop, columns)) for r in ranges]
        )

    def compressed(self) -> Compressed | None:
        """Return the whole source on the host, if it is a sparse matrix."""
        return None

    def block_values(self, name: str) -> pa.Array | None:
        """Return the one value that a column has in each block, if that is known of all of them.

        A block is the rows from one of `boundaries` to the next.
        """
        return None

    def block_extremes(self, name: str, blocks: Sequence[int]) -> Extremes:
        """Return what is known of a column's values in some blocks, without reading those."""
        return pa.nulls(len(blocks)), pa.nulls(len(blocks))

    def tables(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the same rows on the host, in bounded pieces, with exactly the schema's types."""
        schema = select(self.schema, dict.fromkeys(columns))
        step = piece_rows(row_bytes(schema))
        for frame in self.frames(start, stop, schema.names):
            for first, count in spans(0, frame.num_rows, step):
                table = to_table(frame.slice(first, count), schema.names)
                yield conform(table, schema, self.name, exact=True)

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns. A subclass sets either this or `types`."""
        return pa.schema(self.types)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """Each column's type, by name."""
        return dict(zip(self.schema.names, self.schema.types, strict=True))

    def check_columns(self, names: Sequence[str]) -> None:
        """Refuse columns whose types differ between files, and warn of those that some lack."""
        if self.file_schemas:
            select(self.schema, names)
            warn_of_absent_columns(self.file_schemas, names)

    def with_text(self, names: Collection[str]) -> "Source":
        """Return the source with the named CSV columns and hive keys as text, not as numbers.

        Every worker must call this.
        """
        return self

    def without_text(self, names: Collection[str]) -> "Source":
        """Undo `with_text` and `with_codes`."""
        return self

    def with_codes(self, names: Collection[str]) -> "Source":
        """Like `with_text`, but only where numbers would lose how they are spelled, as 007 does.

        Hive keys that their writer noted as text stay text too.
        """
        return self

    def guessed_columns(self, names: Sequence[str]) -> list[str]:
        """Return warnings about would-be features whose type or role the files leave in doubt."""
        return []

    def with_exact_ids(self, names: Collection[str]) -> "Source":
        """Return the source with a type that holds every whole number of the named columns.

        Those of text files, or of files that have floats beside others' integers, would otherwise
        pass through float64. Every worker must call this.
        """
        types = {name: self._exact_type(name) for name in names if self._may_round(name)}
        return self._retyped({n: t for n, t in types.items() if t is not None}) if types else self

    def _may_round(self, name: str) -> bool:
        if name not in self.types or value_type(self.types[name]) != pa.float64():
            return False
        own = (schema.field(name).type for _, schema in self.file_schemas if name in schema.names)
        return any(family(t) == "number" and not pa.types.is_floating(value_type(t)) for t in own)

    def _exact_type(self, name: str) -> pa.DataType | None:
        """Return the narrowest type for a column's whole numbers; None if it has others too."""
        low, high, is_whole = 0.0, 0.0, True
        for table in self.tables(*own_rows(self, self.collective), [name]):
            values = convert(table[name], pa.float64()).to_numpy()
            low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
            is_whole = is_whole and not (np.floor(values) < values).any()
        lows, highs, wholes = zip(*self.collective.gather((low, high, is_whole)), strict=True)
        low, high = min(lows), max(highs)
        if all(wholes) and max(-low, high) < 1e38:
            fits = max(-low, high) < 2**63
            return (
                pa.int64() if fits else pa.uint64() if 0 <= low <= high < 2**64 else WHOLE_DECIMAL
            )
        if LEAST_INEXACT <= max(-low, high) < np.inf:
            warn(
                f"Column {name!r} of {self.name} is read as float64, which rounds its largest "
                "whole numbers. If they are ids, store all of the column as integers or as text."
            )
        return None

    def _retyped(self, types: Mapping[str, pa.DataType]) -> Self:
        source = copy(self)
        source._exact = {**self._exact, **types}
        source._set_schema(self.schema)
        return source

    def _set_schema(self, schema: pa.Schema) -> None:
        """Take these columns, with the types that `with_exact_ids` has chosen."""
        for name, dtype in self._exact.items():
            if family(own := schema.field(name).type) == "number":
                if pa.types.is_dictionary(own):
                    dtype = pa.dictionary(own.index_type, dtype, own.ordered)
                schema = schema.set(schema.get_field_index(name), pa.field(name, dtype))
        self.schema, self.types = schema, dict(zip(schema.names, schema.types, strict=True))

    def with_hidden_columns(self, names: Collection[str]) -> "Source":
        """Add those of the named columns that the source has only when they are asked for.

        They are a pandas frame's index, the hive keys in the path that was given, such as `day` in
        'lake/day=2/', and CSV columns whose names differ in letter case. Every worker must call.
        """
        return self

    def locate(self, row: int) -> str:
        """Say where a row is, for a message."""
        return f"row {row} (counting from 0)"


class PartedSource(Source):
    """A source that knows its parts, from which its frames follow."""

    def parts(self, ranges: Sequence[range], columns: Sequence[str]) -> Parts:
        raise NotImplementedError

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        def frames(part: Part) -> Iterator[Frame]:
            yield from part.read()

        parts, threads, most_open = self.parts([range(start, stop)], columns)
        return in_order(map(frames, parts), lambda frame: frame, held_bytes, threads, most_open)


class HostTable(Source):
    """A table in the host's memory, any rows of which are as quick to reach as any others."""

    def parts(self, ranges: Sequence[range], columns: Sequence[str]) -> Parts:
        # Plain numbers go to the kernels whole, which share them out among threads themselves.
        if self.rows <= _FEWEST_SHARED_ROWS or all(is_plain(self.types[n]) for n in columns):
            return super().parts(ranges, columns)
        step = piece_rows(row_bytes(select(self.schema, columns)))
        runs = [range(a, a + n) for r in ranges for a, n in spans(r.start, r.stop, step)]
        threads = min(thread_limit() or default_threads(), max(len(runs), 1))
        return Parts(super().parts(runs, columns).parts, threads, threads)


class NamedMatrix(Source):
    """A matrix whose columns take the given names, by position."""

    def __init__(self, matrix: Source, names: Sequence[str]) -> None:
        self.matrix, self.own_names = matrix, dict(zip(names, matrix.types, strict=True))
        self.rows, self.name, self.device = matrix.rows, matrix.name, matrix.device
        self.boundaries, self.is_sparse = matrix.boundaries, matrix.is_sparse
        self.types = dict(zip(names, matrix.types.values(), strict=True))

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        own = [self.own_names[name] for name in columns]
        for frame in self.matrix.frames(start, stop, own):
            if isinstance(frame, Matrix):
                places = map(frame.positions.__getitem__, own)
                yield Matrix(frame.values, dict(zip(columns, places, strict=True)))
            else:
                yield frame.select(own).rename_columns(columns)

    def compressed(self) -> Compressed | None:
        if (own := self.matrix.compressed()) is None:
            return None
        return Compressed(own.matrix, {n: own.positions[was] for n, was in self.own_names.items()})


def clip(frames: Iterable[pa.Table], first: int, start: int, stop: int) -> Iterator[pa.Table]:
    """Of frames that begin at row `first`, yield the rows from `start` to `stop`."""
    for frame in frames:
        low, high = max(first, start), min(first + frame.num_rows, stop)
        if low < high:
            yield frame if high - low == frame.num_rows else frame.slice(low - first, high - low)
        first += frame.num_rows
        if first >= stop:
            return


def own_share(items: Sequence[T], collective: Collective) -> Sequence[T]:
    """Return this worker's contiguous share of `items`."""
    rank, size = collective.rank, collective.size
    return items[rank * len(items) // size : (rank + 1) * len(items) // size]


def own_rows(source: Source, collective: Collective) -> tuple[int, int]:
    """Return where this worker's even share of the rows starts and stops."""

    def edge(rank: int) -> int:
        even = rank * source.rows // collective.size
        at = bisect_left(source.boundaries, even)
        near = min(
            source.boundaries[max(at - 1, 0) : at + 1], key=lambda b: abs(b - even), default=even
        )
        # A cut inside a row group makes two workers decode it.
        return near if 16 * collective.size * abs(near - even) <= source.rows else even

    return edge(collective.rank), edge(collective.rank + 1)
