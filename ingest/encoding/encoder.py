"""New data as the float32 matrix that a model's trees take."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from treemill.cached import cached_property
from treemill.device import CPU, CUDA, Array, Device, device_of, to_host
from treemill.errors import ConfigError
from treemill.gpu_memory import piece_bytes
from treemill.ingest.dataset.matching import match_columns
from treemill.ingest.dataset.stream import Batch, RowStream
from treemill.ingest.encoding.column_views import ColumnViews
from treemill.ingest.encoding.features import FeatureViewer, Unseen
from treemill.ingest.encoding.few_rows import FewRowsEncoder, as_table_if_row
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.encoding.nested_rows import NestedRows
from treemill.ingest.encoding.presence import Onlooker
from treemill.ingest.encoding.statistics import Statistic, StatisticsAppender
from treemill.ingest.schema import Category, Feature, Schema
from treemill.ingest.sources.opening import open_source
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.frames import Matrix, Piece, is_numeric, matrix_pieces, spans, to_arrow

ENCODED_BYTES = {"cpu": 16 << 20, "cuda": 256 << 20}
_FIRST_ROWS = 1000


class Encoder:
    """Encodes rows as one schema's features. Making one costs more than encoding a row."""

    def __init__(
        self, schema: Schema, unseen: Unseen = "missing", statistics: Sequence[Statistic] = ()
    ) -> None:
        if unseen not in ("missing", "error"):
            raise ConfigError(f"unseen is {unseen!r}; choose 'missing' or 'error'.")
        self.schema, self._viewer = schema, FeatureViewer(schema.features, unseen)
        self._nested = NestedRows(schema.nested)
        self._unseen, width = unseen, len(schema.features)
        in_order = schema.matrix_columns == width and schema.names == [
            f"f{i}" for i in range(width)
        ]
        self.takes_matrices = not schema.derived and (schema.matrix_columns is None or in_order)
        """Whether a matrix's columns are the features as they stand."""
        self._positions = dict(zip(schema.names, range(width), strict=True))
        self._statistics = StatisticsAppender(width, statistics) if statistics else None
        self._width = self._statistics.width if self._statistics else width

    def open(self, data: Any, threads: int | None = None) -> Source:
        """Open anything that `Read` takes, or one row as a mapping of names to values."""
        rows = as_table_if_row(data, self.schema.inputs, self._nested)
        return open_source(rows, text=self.schema.text_columns, threads=threads)

    def encode_few(self, data: Any) -> Array | None:
        """Do as `encode` does for a few rows on the host; None if `data` needs `encode` itself."""
        if self.few_rows is None or (matrix := self.few_rows.encode(data)) is None:
            return None
        return self._statistics.append(matrix) if self._statistics else matrix

    @cached_property
    def few_rows(self) -> FewRowsEncoder | None:
        """What encodes the features of a few rows, unless some must be derived."""
        if self.schema.derived:  # Polars computes those, from columns.
            return None
        return FewRowsEncoder(self.schema, self._viewer, self._unseen, self.takes_matrices)

    def as_frame(self, data: Any) -> Matrix | None:
        """Return a plain matrix of the features as a frame, which is quicker than opening it."""
        kind = type(data)
        if (
            (kind is np.ndarray or (kind.__module__, kind.__name__) == ("cupy", "ndarray"))
            and self.takes_matrices
            and data.shape[1:] == (len(self._positions),)
            and len(data) > 0
            and is_numeric(data)
        ):
            return Matrix(data, self._positions)
        return None

    def stream(self, source: Source) -> RowStream:
        """Return the stream whose batches `pieces` takes."""
        schema = self.schema
        return RowStream(match_columns(schema, source), steps=schema.derived, nested=schema.nested)

    def encode(self, data: object) -> Array:
        """Return every row of `data`, on the device that holds it."""
        source = self.open(data)
        with source.device.active():
            matrix = source.device.xp.empty((source.rows, self._width), np.float32)

            def fill(batch: Batch) -> None:
                rows, columns = matrix[batch.first_row : batch.stop], self._viewer.view(batch.frame)
                if self._statistics:
                    self._statistics.append(to_floats(columns, source.device), rows)
                else:
                    to_floats(columns, source.device, rows)

            stream = self.stream(source)
            for _ in stream.map(fill, self.schema.names, range(source.rows), lambda _: 0):
                pass
        return matrix

    def with_statistics(self, features: Array) -> Array:
        """Return encoded features with the statistics' columns after them."""
        return self._statistics.append(features) if self._statistics else features

    def pieces(
        self, frame: Piece, device: Device, presence: Onlooker | None = None
    ) -> Iterator[Array]:
        """Yield a frame's rows on `device`, in order, and show `presence` a sample of them.

        A piece is small, or is the caller's own matrix.
        """
        if isinstance(frame, Matrix) and device_of(frame.values) == CUDA != device:
            for piece in matrix_pieces(frame, converted=True):
                yield from self.pieces(
                    Matrix(to_host(piece.values), piece.positions), CPU, presence
                )
            return
        is_there = (device_of(frame.values) if isinstance(frame, Matrix) else CPU) == device
        if is_there and isinstance(frame, Matrix) and self._viewer.is_encoded(frame):
            encoded: Iterable[Array] = [frame.values]
        else:
            columns = self._viewer.view(frame)
            encoded = _in_pieces(columns, device, self._width)
            if presence and not is_there:  # The host's sample need not wait for the GPU.
                presence.add_columns(columns)
        for matrix in encoded:
            yield self.with_statistics(matrix)
            if presence and is_there:
                presence.add_encoded(matrix)


def _in_pieces(columns: ColumnViews, device: Device, width: int) -> Iterator[Array]:
    step = max(1, piece_bytes(ENCODED_BYTES[device.kind]) // (4 * width))
    for first, count in spans(0, columns.span, step):
        rows = columns if count == columns.span else columns.slice(first, first + count)
        yield to_floats(rows, device)


@dataclass(frozen=True)
class MatrixEncoder:
    """An encoder for one device, as the first release's `Model.shortcut` gave it."""

    encoder: Encoder
    device: Device

    def pieces(self, matrix: Array) -> Iterator[Array]:
        """Yield the encoded rows of a matrix whose columns are the features."""
        if frame := self.encoder.as_frame(matrix):
            yield from self.encoder.pieces(frame, self.device)
        elif len(matrix):
            yield self.device.put(self.encoder.encode(matrix))


def unseen_values(schema: Schema, source: Source, feature: Feature) -> list[Category]:
    """Return the values in a source's first rows that are none of a feature's categories."""
    if not feature.categories:
        return []
    stream = RowStream(match_columns(schema, source), steps=schema.derived, nested=schema.nested)
    for batch in stream.batches([feature.name], 0, min(source.rows, _FIRST_ROWS)):
        codes = to_floats(FeatureViewer([feature]).view(batch.frame), CPU)[:, 0]
        values = compress(to_arrow(batch.column(feature.name)).to_pylist(), np.isnan(codes))
        if unseen := [value for value in values if value is not None and value == value]:
            return unseen
    return []
