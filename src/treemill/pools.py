"""Getting GPU memory from the pools that hold it: CuPy's, and RMM's, which dask-cuda sets up."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import Any

from treemill import gpu_memory

_SLACK = 4 << 20
"""The driver rounds a block up, and needs a little for itself."""
_loans: dict[int, Any] = {}


def lend(size: int) -> int:
    """Return the address of a pool's memory, or 0 if the driver is worth asking again."""
    cupy = import_module("cupy")
    cupy.get_default_memory_pool().free_all_blocks()
    if not gpu_memory.admits(size) or cupy.cuda.runtime.memGetInfo()[0] >= size + _SLACK:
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


def free_gpu_bytes() -> int:
    """Return about how much more memory the current card can give, within any limit."""
    cupy = import_module("cupy")
    pool, (free, total) = cupy.get_default_memory_pool(), cupy.cuda.runtime.memGetInfo()
    # Part of a block is of no use to others, so only what the pool can let go counts.
    if pool.free_bytes() > min(free, gpu_memory.spare_bytes()) // (
        64 if gpu_memory.is_limited() else 4
    ):
        pool.free_all_blocks()
        free = cupy.cuda.runtime.memGetInfo()[0]
    return int(max(min(max(free, _largest_loan(free, total)), gpu_memory.spare_bytes()), 0))


def _largest_loan(free: int, total: int) -> int:
    """RMM does not say what its pool has free, so ask it for blocks that the driver lacks."""
    size = total
    while "rmm" in sys.modules and (size := size * 3 // 4) > max(free, _SLACK):
        with suppress(MemoryError):
            _from_rmm(size)
            return size
    return 0


def _from_rmm(size: int) -> Any:
    return import_module("rmm.allocators.cupy").rmm_cupy_allocator(size)


def pools_shared() -> AbstractContextManager[None]:
    """Keep this thread's CuPy arrays to the limit, and let RMM give what their allocator lacks."""
    if "rmm" not in sys.modules and not gpu_memory.is_limited():
        return nullcontext()
    cuda = import_module("cupy").cuda
    own: Callable[[int], Any] = cuda.get_allocator()

    def allocate(size: int) -> Any:
        if not gpu_memory.admits(size):
            raise MemoryError(f"{size:,} more bytes were needed")
        try:
            return own(size)
        except MemoryError:
            if "rmm" not in sys.modules:
                raise
            return _from_rmm(size)
        finally:
            gpu_memory.tell_backend()

    shared: AbstractContextManager[None] = cuda.using_allocator(allocate)
    return shared
