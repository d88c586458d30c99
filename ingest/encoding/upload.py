"""Bringing rows to the device that works on them, in the types that they have."""

from collections.abc import Callable, Iterator

import numpy as np

from treemill.device import CPU, CUDA, Array, Device, address_of, to_host
from treemill.gpu_memory import piece_bytes
from treemill.ingest.encoding.column_views import STORAGES, VIEW, ColumnViews, view_matrix
from treemill.ingest.tables.frames import spans

BLOCK_BYTES = 60 << 20
"""Enough that filling a block takes far longer than the calls around it."""
_CELL_BYTES = np.array([int(name[1]) if len(name) == 2 else 1 for name in STORAGES])


def row_size(columns: ColumnViews) -> int:
    """Return about how many bytes a row of these columns has."""
    return max(int(_CELL_BYTES[columns.views["storage"]].sum()), 1)


def on_device(columns: ColumnViews, device: Device) -> Iterator[ColumnViews]:
    """Yield views on `device` that cover the kept rows, in order."""
    if columns.device == device:
        yield columns
        return
    size = piece_bytes(BLOCK_BYTES)
    step = max(size // (4 * columns.width + 1 if device == CPU else row_size(columns)), 1)
    for first, count in spans(0, columns.span, step):
        piece = columns if count == columns.span else columns.slice(first, first + count)
        if piece.rows and piece.width:
            yield _fetched(piece) if device == CPU else uploaded(piece, device, _pooled)


def uploaded(columns: ColumnViews, device: Device, take: Callable[[int], Array]) -> ColumnViews:
    """Return views of a copy of the host's columns, in one block of bytes that `take` gives."""
    upload = device.native.Upload(columns.views.view(np.uint8), columns.span)
    block = take(upload.bytes())
    views = upload.send(address_of(block)).view(VIEW)
    owners = (block, columns.owners) if views["lookup"].any() else (block,)
    kept = None if columns.kept is None else device.put(columns.kept)
    return ColumnViews(device, columns.span, views, owners, kept, is_borrowed=False)


def _pooled(size: int) -> Array:
    """Few different sizes let CuPy's pool serve every piece from a few blocks."""
    return CUDA.xp.empty(1 << (size - 1).bit_length(), np.uint8)


def _fetched(columns: ColumnViews) -> ColumnViews:
    with columns.device.active():
        floats = CUDA.xp.empty((columns.rows, columns.width), np.float32)
        with columns.described() as batch:
            CUDA.native.write_floats(batch, floats)
        return view_matrix(to_host(floats))
