"""Large arrays that bypass CuPy's pool, which would keep their memory from training."""

import math

import numpy as np
from numpy.typing import DTypeLike

from treemill.device import CPU, CUDA, Array, Device, address_of, copy_into, device_of

_ALIGNMENT = 256


class _Unpooled:
    """Zeroed GPU memory that goes back to the driver with the last array on it."""

    def __init__(self, device: Device, size: int, *, spilled: bool = False) -> None:
        self._memory = device.native.Scratch(max(size, 1), spilled)
        self._memory.zero()
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (max(size, 1),),
            "typestr": "|u1",
            "data": (self._memory.address(), False),
        }


def zeros(device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start at a multiple of 256 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if device == CPU:
        block = np.zeros(size + _ALIGNMENT, np.uint8)
        block = block[-address_of(block) % _ALIGNMENT :]
    else:
        block = device.xp.asarray(_Unpooled(device, size))
    return block[:size].view(dtype).reshape(shape)


def spilled_zeros(device: Device, size: int) -> Array:
    """Return a GPU's array of bytes that lies in the host's memory."""
    return device.xp.asarray(_Unpooled(device, size, spilled=True))


def is_spilled(array: Array) -> bool:
    """Say whether `spilled_zeros` gave this array's memory."""
    return device_of(array) != CPU and CUDA.native.is_spilled(address_of(array))


def moved(array: Array, device: Device) -> Array:
    """Return a copy of a contiguous array on `device`, allocated as `zeros` does."""
    copy = zeros(device, array.shape, array.dtype)
    copy_into(copy, array)
    return copy
