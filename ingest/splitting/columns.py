"""The pass that reads only the columns on which a split depends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.context import Context
from treemill.device import to_host
from treemill.errors import DataError
from treemill.ingest.dataset.marks import Folds, RowMarks
from treemill.ingest.dataset.stream import TRAINING, Batch, RowStream
from treemill.ingest.sources.source import own_rows
from treemill.ingest.splitting.numbering import Numbers
from treemill.ingest.tables.arrow_types import TEXT, convert, family, value_type
from treemill.ingest.tables.frames import to_arrow
from treemill.ingest.tables.periods import PERIOD_TIME, is_period


@dataclass(frozen=True)
class SplitColumns:
    """Some columns of the training rows in this worker's even share of a source."""

    stream: RowStream
    context: Context
    span: range
    rows: Numbers
    """Their numbers in the source."""
    columns: dict[str, pa.ChunkedArray]

    @classmethod
    def read(
        cls, stream: RowStream, types: dict[str, pa.DataType], context: Context
    ) -> "SplitColumns":
        """Read the columns named in `types`. Every worker must call this."""
        span = range(*own_rows(stream.source, context.collective))
        plain = {name: _plain_type(dtype) for name, dtype in types.items()}

        def keep(batch: Batch) -> tuple[int, Numbers, list[pa.Array]]:
            columns = [convert(to_arrow(batch.column(name)), plain[name]) for name in plain]
            if (kept := batch.kept(TRAINING)) is None:
                return batch.stop, np.arange(batch.first_row, batch.stop), columns
            own = to_host(kept)
            return batch.stop, batch.first_row + own, [column.take(own) for column in columns]

        rows, pieces, reached = [np.zeros(0, np.int64)], [], span.start
        with (
            stream.source.device.active(context.threads),
            context.progress("Split", len(span)) as advance,
        ):
            for stop, own, columns in stream.map(keep, list(plain), span, lambda _: 0):
                rows.append(own)
                pieces.append(columns)
                advance(stop - reached, "")
                reached = stop
        whole = {
            name: pa.chunked_array([piece[index] for piece in pieces], dtype)
            for index, (name, dtype) in enumerate(plain.items())
        }
        return cls(stream, context, span, np.concatenate(rows), whole)

    def complete(self, role: str, name: str) -> pa.ChunkedArray:
        """Return a column, having refused it on every worker if it has a missing value."""
        column = self.columns[name]
        missing = self.rows[np.asarray(pc.is_null(column, nan_is_null=True), np.bool_)]
        self.refuse(
            missing,
            f"Split's {role}, {name!r}, is missing in",
            "Correct such rows, or drop them with Transform(filter=...) before Split.",
        )
        return column

    def refuse(self, rows: Numbers, fault: str, remedy: str) -> None:
        """Raise the same error on every worker for the first of their `rows`, if there is one."""
        found = np.concatenate(self.context.collective.gather(rows[:1]))
        if len(found):
            raise DataError(f"{fault} {self.stream.source.locate(int(found[0]))}. {remedy}")

    def marks(self, folds: Folds, count: int) -> RowMarks:
        """Return the folds of these rows by their numbers in the source."""
        whole = np.zeros((2, len(self.span)), np.int16)
        whole[:, self.rows - self.span.start] = folds
        if self.stream.queries is None:
            return RowMarks(count, self.span.start, whole)
        # Workers share queries out otherwise than rows.
        return RowMarks(count, 0, np.concatenate(self.context.collective.gather(whole), axis=1))


def with_columns(stream: RowStream, names: Sequence[str]) -> RowStream:
    """Return `stream` with any index or outer hive key among `names` as a column."""
    if not (absent := [name for name in names if name not in stream.types]):
        return stream
    return replace(stream, source=stream.source.with_hidden_columns([*absent, *stream.types]))


def _plain_type(dtype: pa.DataType) -> pa.DataType:
    """Return a type that every file's values fit, and that Arrow can sort and hash."""
    if family(dtype) == "text":
        return TEXT
    if is_period(dtype):
        return PERIOD_TIME
    dtype = value_type(dtype)
    return pa.float64() if pa.types.is_floating(dtype) or pa.types.is_null(dtype) else dtype
