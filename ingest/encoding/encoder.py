"""New data as the float32 matrix that a model's trees take."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from treemill.device import CPU, Array, Device, to_host
from treemill.errors import ConfigError, DataError
from treemill.ingest.dataset.stream import Part
from treemill.ingest.encoding.features import Unseen, Viewer
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.schema import Schema
from treemill.ingest.sources import open_source
from treemill.ingest.sources.source import NamedMatrix, Source
from treemill.ingest.tables.arrow_types import require_columns
from treemill.ingest.tables.frames import Frame, Matrix, pieces, spans

ENCODED_BYTES = {"cpu": 16 << 20, "cuda": 256 << 20}
_viewers: dict[tuple[int, Unseen], Viewer] = {}
"""Kept for each living schema: making one costs more than scoring a row."""


def encode(schema: Schema, data: Any, *, unseen: Unseen = "missing") -> Array:
    """Return every row of `data`, on the device that holds it."""
    source = open_source(data, text=schema.text_columns)
    viewer, device, done = _viewer(schema, unseen), source.device, 0
    with device.active():
        matrix = device.xp.empty((source.rows, len(schema.features)), np.float32)
        for frame in _frames(schema, source, device):
            to_floats(viewer.view(frame), device, matrix[done : done + frame.num_rows])
            done += frame.num_rows
    return matrix


def encode_pieces(
    schema: Schema, source: Source, device: Device, *, unseen: Unseen = "missing"
) -> Iterator[Array]:
    """Yield the rows on `device`, in order. A piece is small, or is the caller's own matrix."""
    viewer = _viewer(schema, unseen)
    step = max(1, ENCODED_BYTES[device.kind] // (4 * len(schema.features)))
    for frame in _frames(schema, source, device):
        if source.device == device and viewer.is_encoded(frame):
            yield frame.values
            continue
        columns = viewer.view(frame)
        for first, count in spans(0, frame.num_rows, step):
            yield to_floats(columns.slice(first, first + count), device)


def match_columns(schema: Schema, source: Source) -> Source:
    """Return `source` with the schema's inputs: a table's by name, and a matrix's by position."""
    if not source.named:
        width = len(source.types)
        if width != schema.matrix_columns:
            source = _name_matrix(schema, source, width)
    if absent := [name for name in schema.inputs if name not in source.types]:
        source = source.with_outer_keys(absent)
        require_columns(absent, source.types, "The feature", source.name)
    if source.part_schemas:
        source.check_parts(schema.inputs)
    return source


def _name_matrix(schema: Schema, source: Source, width: int) -> Source:
    expected = schema.matrix_columns or len(schema.features)
    if schema.derived and schema.matrix_columns is None:
        raise DataError("Derived columns need their inputs by name. Give a table, not a matrix.")
    if width != expected:
        raise DataError(
            f"The matrix has {width} columns, but training had {expected}. Give the same "
            "columns, in the same order."
        )
    return NamedMatrix(source, schema.names)


def _viewer(schema: Schema, unseen: Unseen) -> Viewer:
    if unseen not in ("missing", "error"):
        raise ConfigError(f"unseen is {unseen!r}; choose 'missing' or 'error'.")
    key = id(schema), unseen
    if key not in _viewers:
        _viewers[key] = Viewer(schema.features, unseen)
        weakref.finalize(schema, _viewers.pop, key, None)
    return _viewers[key]


def _frames(schema: Schema, source: Source, device: Device) -> Iterator[Frame]:
    part = Part(match_columns(schema, source), steps=schema.derived)
    for batch in part.batches(schema.names, 0, source.rows):
        if device == CPU != source.device and isinstance(batch.frame, Matrix):
            for piece in pieces([batch.frame], converted=True):
                yield Matrix(to_host(piece.values), piece.positions)
        else:
            yield batch.frame
