"""A source whose rows arrive in partitions, each fetched when it is needed, as Dask's are."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, compress, pairwise
from typing import Any

from treemill.collective import Collective
from treemill.device import thread_limit
from treemill.errors import DataError
from treemill.ingest.sources.in_memory import open_memory
from treemill.ingest.sources.source import Part, PartedSource, Parts, Source, own_share
from treemill.ingest.tables.arrow_types import conform, select, unify
from treemill.ingest.tables.frames import Frame, Matrix, to_table
from treemill.threads import default_threads


@dataclass(frozen=True)
class Partitions:
    """Rows as a sequence of functions, each of which returns a table or a matrix.

    Every worker gets the same sequence, and may call a function several times.
    """

    loaders: Sequence[Callable[[], Any]]


class PartitionsSource(PartedSource):
    """Partitions under one schema."""

    def __init__(
        self, partitions: Partitions, collective: Collective, index: Collection[str] = ()
    ) -> None:
        self.loaders, self.collective, self._index = partitions.loaders, collective, index
        if not self.loaders:
            raise DataError("The data has no partitions. Give at least one.")
        own = map(self._open, own_share(range(len(self.loaders)), collective))
        scans = collective.gather(
            [(p.rows, p.schema, p.named, p.device, p.index_columns) for p in own]
        )
        rows, schemas, named, devices, indexes = zip(*chain(*scans), strict=True)
        self.index_columns = frozenset().union(*indexes)
        self.boundaries = [0, *accumulate(rows)]
        self.rows, self.named, self.device = self.boundaries[-1], all(named), devices[0]
        every = [(f"partition {number}", schema) for number, schema in enumerate(schemas)]
        self.file_schemas = list(compress(every, rows))
        self.schema = unify(self.file_schemas or every)

    def _open(self, number: int) -> Source:
        data = self.loaders[number]()
        if (source := open_memory(data)) is None:
            raise DataError(f"Partition {number} is a {type(data).__name__}; give a table.")
        return source.with_hidden_columns(self._index)

    def with_hidden_columns(self, names: Collection[str]) -> Source:
        if not (absent := [name for name in names if name not in self.types]):
            return self
        wider = PartitionsSource(Partitions(self.loaders), self.collective, [*self._index, *absent])
        return wider._retyped(self._exact)

    def parts(self, ranges: Sequence[range], columns: Sequence[str]) -> Parts:
        schema = select(self.schema, columns)

        def read(number: int, first: int, last: int, start: int, stop: int) -> Iterator[Frame]:
            partition, where = self._open(number), f"partition {number}"
            if partition.rows != last - first:
                raise DataError(
                    f"The {where} had {last - first} rows and now has {partition.rows}. Persist "
                    "the data, or write it to Parquet, so that every reading gives the same rows."
                )
            known = set(partition.schema.names)
            present = [name for name in columns if name in known] or partition.schema.names[:1]
            for frame in partition.frames(max(start - first, 0), min(stop, last) - first, present):
                if isinstance(frame, Matrix) and partition.schema.equals(self.schema):
                    yield frame
                else:
                    yield conform(to_table(frame, present), schema, where, exact=False)

        parts = [
            Part(max(first, own.start), partial(read, number, first, last, own.start, own.stop))
            for own in ranges
            for number, (first, last) in enumerate(pairwise(self.boundaries))
            if max(first, own.start) < min(last, own.stop)
        ]
        # A partition is fetched whole, so few are open at once.
        threads = thread_limit() or default_threads()
        return Parts(parts, threads if len(parts) > 1 else 1, most_open=2)
