"""Views as the float32 matrix that prediction takes."""

import numpy as np

from treemill.device import Array, Device
from treemill.ingest.encoding.column_views import ColumnViews
from treemill.ingest.encoding.upload import on_device


def to_floats(columns: ColumnViews, device: Device, out: Array | None = None) -> Array:
    """Return the kept rows in C order on `device`, with NaN for missing values."""
    matrix = device.xp.empty((columns.rows, columns.width), np.float32) if out is None else out
    done = 0
    for piece in on_device(columns, device):
        with piece.described() as batch:
            whole = piece.rows == columns.rows
            device.native.write_floats(batch, matrix if whole else matrix[done : done + piece.rows])
        done += piece.rows
    return matrix
