"""Where a GPU's bins lie: on the card if that leaves room to train, or else spilled to the host.

Kernels reach spilled bins as they do any others, so only the grower treats them differently.
"""

import numpy as np

from treemill.device import CPU, Array, Device, copy_into, device_of, free_bytes
from treemill.ingest.encoding.allocation import is_spilled, spilled_zeros, zeros

_LEAST_BYTES_A_ROW = 48
"""To train one output: a score, its derivatives, the grower's lists, and one group of slots."""
_BYTES_AN_OUTPUT = 12


def left_by_bins(free: int, size: int, rows: int) -> int:
    """Return what bins of `size` bytes and their training leave; if negative, they are spilled."""
    return free * 7 // 8 - size - rows * _LEAST_BYTES_A_ROW


def lacks_room(device: Device, size: int, rows: int, outputs: int = 1) -> bool:
    """Say whether a GPU has too little free for `size` more bytes of bins, and to train."""
    more = size + rows * (outputs - 1) * _BYTES_AN_OUTPUT
    return device != CPU and left_by_bins(free_bytes(device), more, rows) < 0


def spilled(data: Array) -> Array:
    """Return a GPU's bins in the host's memory."""
    if is_spilled(data):
        return data
    copy = spilled_zeros(device_of(data), len(data))
    copy_into(copy, data)
    return copy


def zero_bins(device: Device, size: int, rows: int) -> Array:
    """Return `size` bytes for bins, with room left on the card to train on `rows` rows."""
    if size and lacks_room(device, size, rows):
        return spilled_zeros(device, size)
    return zeros(device, (size,), np.uint8)


def moved_bins(data: Array, device: Device, rows: int) -> Array:
    """Return a copy of some bins, placed as `zero_bins` does."""
    copy = zero_bins(device, len(data), rows)
    copy_into(copy, data)
    return copy


def settled(data: Array, rows: int) -> Array:
    """Bring bins to the card if they were spilled only while it held an earlier form of them."""
    device = device_of(data)
    if is_spilled(data) and not lacks_room(device, len(data), rows):
        return moved_bins(data, device, rows)
    return data
