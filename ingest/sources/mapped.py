"""The rows that a user's function makes of other rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import pyarrow as pa

from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.sources.in_memory import open_memory
from treemill.ingest.sources.source import Source, clip
from treemill.ingest.tables.arrow_types import conform, select, unify
from treemill.ingest.tables.frames import Frame, to_table

BatchFunction: TypeAlias = Callable[[pa.Table], Any]
"""Returns an Arrow table, or a pandas or Polars frame."""


class MappedSource(Source):
    """Calls the function anew on each reading, so that its results need no memory.

    To learn the row count and the schema, each worker first maps `rows`, its own range of the
    input.
    """

    name = "the mapped rows"

    def __init__(
        self,
        read: Callable[[int, int], Iterable[pa.Table]],
        rows: tuple[int, int],
        columns: pa.Schema,
        function: BatchFunction,
        collective: Collective,
    ) -> None:
        self.read, self.function, self.collective = read, function, collective
        count, schemas = 0, []
        for result in map(self._apply, read(*rows)):
            count += result.rows
            if result.rows and result.schema not in schemas:
                schemas.append(result.schema)
        shares = collective.gather((rows, count, schemas))
        self.inputs = [share[0] for share in shares]
        self.boundaries = [0, *accumulate(share[1] for share in shares)]
        self.rows = self.boundaries[-1]
        every = [schema for share in shares for schema in share[2]] or [columns]
        self.schema = unify([(f"result {i + 1} of map_batches", s) for i, s in enumerate(every)])

    def frames(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[Frame]:
        schema = select(self.schema, columns)
        for inputs, (first, last) in zip(self.inputs, pairwise(self.boundaries), strict=True):
            if max(first, start) < min(last, stop):
                tables = self._results(inputs, last - first, schema)
                yield from clip(tables, first, start, stop)
                if last <= stop:
                    next(tables, None)

    def _results(self, inputs: tuple[int, int], rows: int, schema: pa.Schema) -> Iterator[pa.Table]:
        count = 0
        for result in map(self._apply, self.read(*inputs)):
            count += result.rows
            if count > rows:
                break
            present = [name for name in schema.names if name in result.types]
            read = present or result.schema.names[:1]
            for table in result.frames(0, result.rows, read):
                yield conform(to_table(table, read), schema, self.name, exact=False)
        if count != rows:
            raise DataError(
                "The function given to map_batches returned other rows when it was called again. "
                "Make it depend on its batch alone, with no randomness."
            )

    def _apply(self, table: pa.Table) -> Source:
        result = self.function(table)
        source = open_memory(result)
        if source is None or not source.named:
            raise DataError(
                f"The function given to map_batches returned a {type(result).__name__}. Return an "
                "Arrow table, or a pandas or Polars frame."
            )
        return source
