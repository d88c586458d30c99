"""Sources that arrive in parts: lazy partitions, and streams that can be read only once."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import pyarrow as pa

from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.sources.in_memory import open_memory
from treemill.ingest.sources.source import Source, read_ahead
from treemill.ingest.tables.arrow_types import conform, select, unify
from treemill.ingest.tables.frames import PIECE_BYTES, Frame, Matrix, to_table

T = TypeVar("T")
_HELD_BYTES = 4 * PIECE_BYTES


@dataclass(frozen=True)
class Partitions:
    """Rows as a sequence of functions, each of which returns a table or a matrix.

    Every worker gets the same sequence, and may call a function several times.
    """

    loaders: Sequence[Callable[[], Any]]


def own_share(items: Sequence[T], collective: Collective) -> Sequence[T]:
    """Return this worker's contiguous share of `items`."""
    rank, size = collective.rank, collective.size
    return items[rank * len(items) // size : (rank + 1) * len(items) // size]


class PartitionsSource(Source):
    """Partitions under one schema."""

    def __init__(self, partitions: Partitions, collective: Collective) -> None:
        self.loaders = partitions.loaders
        if not self.loaders:
            raise DataError("The data has no partitions. Give at least one.")
        own = map(self._open, own_share(range(len(self.loaders)), collective))
        scans = collective.gather([(p.rows, p.schema, p.named, p.device) for p in own])
        rows, schemas, named, devices = zip(*(s for share in scans for s in share), strict=True)
        self.boundaries = [0, *accumulate(rows)]
        self.rows, self.named, self.device = self.boundaries[-1], all(named), devices[0]
        every = [(f"partition {number}", schema) for number, schema in enumerate(schemas)]
        self.part_schemas = [part for part, count in zip(every, rows, strict=True) if count]
        self.schema = unify(self.part_schemas or every)

    def _open(self, number: int) -> Source:
        data = self.loaders[number]()
        if (source := open_memory(data)) is None:
            raise DataError(f"Partition {number} is a {type(data).__name__}; give a table.")
        return source

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        schema = select(self.schema, columns)

        def read(number: int, first: int, last: int) -> Iterator[Frame]:
            part, where = self._open(number), f"partition {number}"
            if part.rows != last - first:
                raise DataError(
                    f"The {where} had {last - first} rows and now has {part.rows}. Persist the "
                    "data, or write it to Parquet, so that every reading gives the same rows."
                )
            known = set(part.schema.names)
            present = [name for name in columns if name in known] or part.schema.names[:1]
            for frame in part.frames(max(start - first, 0), min(stop, last) - first, present):
                if isinstance(frame, Matrix) and part.schema.equals(self.schema):
                    yield frame
                else:
                    yield conform(to_table(frame, present), schema, where, exact=False)

        parts = enumerate(pairwise(self.boundaries))
        readers = (partial(read, n, a, b) for n, (a, b) in parts if max(a, start) < min(b, stop))
        return read_ahead(readers, 2)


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
        return pa.ipc.open_stream(os.pread(self.file.fileno(), size, offset)).read_all()
