"""Numbering a source's queries, and giving each worker whole ones.

Everything works on runs of rows with one id, of which there are usually far fewer than rows.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treemill.cached import cached_property
from treemill.collective import Collective
from treemill.device import device_of, to_host
from treemill.ingest.tables.arrow_types import convert, family, value_type
from treemill.ingest.tables.frames import Column
from treemill.ingest.tables.periods import is_period

ReadIds = Callable[[int, int], Iterable[Column]]


@dataclass(frozen=True)
class Runs:
    """Consecutive rows, in runs that each belong to one query."""

    queries: NDArray[np.int32]
    edges: NDArray[np.int64]
    """Where each run starts, then the row count."""

    def slice(self, start: int, stop: int) -> Self:
        """Return the runs of some of the rows."""
        first, last = self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop)
        edges = self.edges[first : last + 1].clip(start, stop) - start
        return type(self)(self.queries[first:last], edges)

    def keep(self, rows: NDArray[np.int64]) -> Self:
        """Return the runs of the rows at some ascending positions."""
        edges = rows.searchsorted(self.edges)
        filled = edges[1:] > edges[:-1]
        return type(self)(self.queries[filled], np.append(0, edges[1:][filled]))

    def per_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each run's value for its rows."""
        return np.repeat(values, np.diff(self.edges))


def group(batches: Iterable[Runs]) -> tuple[NDArray[np.int64] | None, NDArray[np.int64]]:
    """Sort rows by query: return their new order, and where each query then starts.

    The order is None if the queries are contiguous already.
    """
    queries, sizes = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)]
    for runs in batches:
        queries.append(runs.queries)
        sizes.append(np.diff(runs.edges))
    query, size, order = np.concatenate(queries), np.concatenate(sizes), None
    if (query[1:] < query[:-1]).any():
        ranks = np.argsort(query, kind="stable")
        starts, query, size = (size.cumsum() - size)[ranks], query[ranks], size[ranks]
        order = np.repeat(starts - (size.cumsum() - size), size) + np.arange(size.sum())
    firsts = np.diff(query, prepend=-1) > 0
    return order, np.append((size.cumsum() - size)[firsts], size.sum())


class Queries:
    """Gives each query id a number, in the order in which ids first appear in the source.

    A missing id gets a number too. Every worker must take part in the first use, for which `rows`
    is its even share of the source.
    """

    def __init__(
        self, read: ReadIds, dtype: pa.DataType, rows: tuple[int, int], collective: Collective
    ) -> None:
        self._read, self._rows, self._collective = read, rows, collective
        self._dtype = pa.large_binary() if family(dtype) == "text" else value_type(dtype)
        if is_period(dtype):
            self._dtype = pa.int64()
        if pa.types.is_floating(self._dtype) or pa.types.is_null(self._dtype):
            self._dtype = pa.float64()
        self._numbered: tuple[tuple[int, int], Runs] | None = None

    @cached_property
    def missing(self) -> int:
        """The number that stands for a missing id; -1 if no row has one."""
        ids = self._index[0]
        return int(pc.index(ids.is_null(), True).as_py()) if ids.null_count else -1

    @property
    def share(self) -> tuple[range, int, int]:
        """This worker's queries, and the start and stop of the rows among which theirs lie."""
        return self._index[1:]

    def runs(self, start: int, stop: int) -> Runs:
        """Return the queries of the rows from `start` to `stop`."""
        ids = self._index[0]
        if self._numbered is not None and self._numbered[0] == (start, stop):
            return self._numbered[1]
        return self._number(start, stop, *self._read_runs(start, stop), ids)

    def _number(
        self, start: int, stop: int, heads: pa.ChunkedArray, edges: NDArray[np.int64], ids: pa.Array
    ) -> Runs:
        runs = Runs(np.asarray(pc.index_in(heads, ids).to_numpy(), np.int32), edges)
        self._numbered = (start, stop), runs
        return runs

    def _read_runs(self, start: int, stop: int) -> tuple[pa.ChunkedArray, NDArray[np.int64]]:
        """Return each run's id, and the runs' edges."""
        heads, edges = [], [np.zeros(1, np.int64)]
        for column in self._read(start, stop):
            if isinstance(column, pa.Array):
                runs = pc.run_end_encode(convert(column, self._dtype), run_end_type=pa.int64())
                values, ends = runs.values, runs.run_ends.to_numpy()
            else:
                changes = device_of(column).xp.flatnonzero(column[1:] != column[:-1])
                ends = np.append(to_host(changes) + 1, len(column))
                values = pa.array(to_host(column[device_of(column).put(ends - 1)]))
            heads.append(convert(values, self._dtype))
            edges.append(edges[-1][-1] + ends)
        ids = pa.chunked_array(heads, self._dtype)
        if pa.types.is_floating(self._dtype):
            # Adding zero makes -0.0 the same id as 0.0.
            ids = pc.if_else(pc.is_nan(ids), None, pc.add(ids, 0.0))
        return ids, np.concatenate(edges)

    @cached_property
    def _index(self) -> tuple[pa.Array, range, int, int]:
        collective, (start, stop) = self._collective, self._rows
        heads, edges = self._read_runs(start, stop)
        ids = pa.chunked_array(collective.gather(heads.unique())).unique()
        numbers = self._number(start, stop, heads, edges, ids).queries
        if collective.size == 1 or not len(ids):
            return ids, range(len(ids)), start, stop
        sizes = np.bincount(numbers, np.diff(edges), len(ids)).astype(np.int64)
        collective.sum(sizes)
        owners = (sizes.cumsum() - sizes) * collective.size // sizes.sum()
        queries = range(*np.searchsorted(owners, [collective.rank, collective.rank + 1]).tolist())
        owner, extents = owners[numbers], {}
        for rank in np.unique(owner).tolist():
            first, last = np.flatnonzero(owner == rank)[[0, -1]]
            extents[rank] = start + int(edges[first]), start + int(edges[last + 1])
        mine = [e[collective.rank] for e in collective.gather(extents) if collective.rank in e]
        return (ids, queries, mine[0][0], mine[-1][1]) if mine else (ids, queries, 0, 0)
