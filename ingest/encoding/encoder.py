"""New data as the float32 matrix that a model's trees take."""

from collections.abc import Iterator

import numpy as np

from treemill.device import CPU, Array, Device, to_host
from treemill.errors import ConfigError
from treemill.ingest.dataset.matching import match_columns
from treemill.ingest.dataset.stream import RowStream
from treemill.ingest.encoding.features import FeatureViewer, Unseen
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.schema import Category, Feature, Schema
from treemill.ingest.sources.opening import open_source
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.frames import Matrix, Piece, matrix_pieces, spans, to_arrow

ENCODED_BYTES = {"cpu": 16 << 20, "cuda": 256 << 20}
_FIRST_ROWS = 1000


class Encoder:
    """Encodes rows as one schema's features. Making one costs more than encoding a row."""

    def __init__(self, schema: Schema, unseen: Unseen = "missing") -> None:
        if unseen not in ("missing", "error"):
            raise ConfigError(f"unseen is {unseen!r}; choose 'missing' or 'error'.")
        self._schema, self._viewer = schema, FeatureViewer(schema.features, unseen)

    def encode(self, data: object) -> Array:
        """Return every row of `data`, on the device that holds it."""
        source = open_source(data, text=self._schema.text_columns)
        device, done = source.device, 0
        with device.active():
            matrix = device.xp.empty((source.rows, len(self._schema.features)), np.float32)
            for frame in _frames(self._schema, source, device):
                to_floats(self._viewer.view(frame), device, matrix[done : done + frame.num_rows])
                done += frame.num_rows
        return matrix

    def pieces(self, source: Source, device: Device) -> Iterator[Array]:
        """Yield the rows on `device`, in order. A piece is small, or is the caller's own matrix."""
        step = max(1, ENCODED_BYTES[device.kind] // (4 * len(self._schema.features)))
        for frame in _frames(self._schema, source, device):
            if (
                isinstance(frame, Matrix)
                and source.device == device
                and self._viewer.is_encoded(frame)
            ):
                yield frame.values
                continue
            columns = self._viewer.view(frame)
            for first, count in spans(0, frame.num_rows, step):
                yield to_floats(columns.slice(first, first + count), device)


def unseen_values(schema: Schema, source: Source, feature: Feature) -> list[Category]:
    """Return the values in a source's first rows that are none of a feature's categories."""
    if not feature.categories:
        return []
    stream = RowStream(match_columns(schema, source), steps=schema.derived)
    for batch in stream.batches([feature.name], 0, min(source.rows, _FIRST_ROWS)):
        codes = to_floats(FeatureViewer([feature]).view(batch.frame), CPU)[:, 0]
        values = to_arrow(batch.column(feature.name)).filter(np.isnan(codes)).to_pylist()
        if unseen := [value for value in values if value is not None and value == value]:
            return unseen
    return []


def _frames(schema: Schema, source: Source, device: Device) -> Iterator[Piece]:
    stream = RowStream(match_columns(schema, source), steps=schema.derived)
    for batch in stream.batches(schema.names, 0, source.rows):
        if device == CPU != source.device and isinstance(batch.frame, Matrix):
            for piece in matrix_pieces(batch.frame, converted=True):
                yield Matrix(to_host(piece.values), piece.positions)
        else:
            yield batch.frame
