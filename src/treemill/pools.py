"""Getting GPU memory from the pools that hold it: CuPy's, and RMM's, which dask-cuda sets up."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

_SLACK = 4 << 20
"""The driver rounds a block up, and needs a little for itself."""
_loans: dict[int, Any] = {}


def lend(size: int) -> int:
    """Return the address of a pool's memory, or 0 if the driver is worth asking again."""
    cupy = import_module("cupy")
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.runtime.memGetInfo()[0] >= size + _SLACK:
        return 0
    try:
        with pools_shared():
            memory = cupy.cuda.alloc(size)
    except MemoryError:
        return 0
    _loans[memory.ptr] = memory
    return int(memory.ptr)


def take_back(address: int) -> None:
    """Return to its pool what `lend` gave."""
    del _loans[address]


def pools_shared() -> AbstractContextManager[None]:
    """Let this thread's CuPy arrays come from RMM when their own allocator has too little."""
    if "rmm" not in sys.modules:
        return nullcontext()
    cuda = import_module("cupy").cuda
    own: Callable[[int], Any] = cuda.get_allocator()

    def allocate(size: int) -> Any:
        try:
            return own(size)
        except MemoryError:
            return import_module("rmm.allocators.cupy").rmm_cupy_allocator(size)

    shared: AbstractContextManager[None] = cuda.using_allocator(allocate)
    return shared
