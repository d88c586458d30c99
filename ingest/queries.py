"""Numbering a source's queries, and giving each worker whole ones."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.ingest.arrow_types import TEXT, convert, family, value_type

ReadIds = Callable[[int, int], Iterable[pa.Array]]


class Queries:
    """Queries are told apart by value and numbered as they first appear; a missing id is one too.

    The first use is a collective call. `rows` is this worker's even share of the source.
    """

    def __init__(
        self, read: ReadIds, dtype: pa.DataType, rows: tuple[int, int], collective: Collective
    ) -> None:
        self._read, self._rows, self._collective = read, rows, collective
        self._dtype = TEXT if family(dtype) == "text" else value_type(dtype)
        if pa.types.is_floating(self._dtype) or pa.types.is_null(self._dtype):
            self._dtype = pa.float64()
        self._numbered: tuple[tuple[int, int], NDArray[np.int32]] | None = None

    @property
    def missing(self) -> int:
        """The number that stands for a missing id; -1 if no row has one."""
        ids = self._index[0]
        return int(pc.index(ids.is_null(), True).as_py())

    @property
    def share(self) -> tuple[range, int, int]:
        """This worker's queries, and the start and stop of the rows among which theirs lie."""
        return self._index[1:]

    def numbers(self, start: int, stop: int) -> NDArray[np.int32]:
        """Return the query of each row from `start` to `stop`."""
        ids = self._index[0]
        if self._numbered is None or self._numbered[0] != (start, stop):
            self._numbered = (start, stop), _positions(self._ids(start, stop), ids)
        return self._numbered[1]

    def _ids(self, start: int, stop: int) -> pa.ChunkedArray:
        chunks = [convert(chunk, self._dtype) for chunk in self._read(start, stop)]
        ids = pa.chunked_array(chunks, self._dtype)
        if pa.types.is_floating(self._dtype):
            # Adding zero makes -0.0 the same id as 0.0.
            return pc.if_else(pc.is_nan(ids), None, pc.add(ids, 0.0))
        return ids

    @cached_property
    def _index(self) -> tuple[pa.Array, range, int, int]:
        collective, (start, stop) = self._collective, self._rows
        own = self._ids(start, stop)
        ids = pa.chunked_array(collective.gather(own.unique())).unique()
        numbers = _positions(own, ids)
        self._numbered = (start, stop), numbers
        if collective.size == 1:
            return ids, range(len(ids)), start, stop
        sizes = np.bincount(numbers, minlength=len(ids))
        if len(sizes):
            collective.sum(sizes)
        owners = (sizes.cumsum() - sizes) * collective.size // max(int(sizes.sum()), 1)
        queries = range(*np.searchsorted(owners, [collective.rank, collective.rank + 1]).tolist())
        owner, extents = owners.astype(np.int32)[numbers], {}
        for rank in np.unique(owner).tolist():
            theirs = owner == rank
            extents[rank] = start + int(theirs.argmax()), stop - int(theirs[::-1].argmax())
        mine = [e[collective.rank] for e in collective.gather(extents) if collective.rank in e]
        return (ids, queries, mine[0][0], mine[-1][1]) if mine else (ids, queries, 0, 0)


def _positions(values: pa.ChunkedArray, ids: pa.Array) -> NDArray[np.int32]:
    return np.asarray(pc.index_in(values, ids).to_numpy(), np.int32)
