"""Views as the float32 matrix that prediction takes."""

import numpy as np

from treemill.device import Array, Device
from treemill.ingest.encoding.column_views import ColumnViews
from treemill.ingest.encoding.upload import Feeder


def to_floats(columns: ColumnViews, device: Device, out: Array | None = None) -> Array:
    """Return the kept rows in C order on `device`, with NaN for missing values."""
    matrix = device.xp.empty((columns.rows, columns.width), np.float32) if out is None else out
    Feeder(device).feed(
        columns, lambda batch, at, rows: device.native.write_floats(batch, matrix[at : at + rows])
    )
    return matrix
