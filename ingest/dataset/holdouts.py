"""Drawing rows or queries by their numbers alone, so that no batch or worker changes a draw."""

import numpy as np

from treemill.device import Array, Device


def held_out(device: Device, numbers: range | Array, fraction: float, seed: int = 0) -> Array:
    """Say, on `device`, which row or query numbers a validation fraction takes."""
    flags = device.xp.empty(len(numbers), np.bool_)
    if isinstance(numbers, range):
        device.native.hold_out(None, numbers.start, fraction, seed, flags)
    else:
        device.native.hold_out(device.put(numbers, np.int64), 0, fraction, seed, flags)
    return flags
