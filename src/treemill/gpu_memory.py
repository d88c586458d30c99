"""Keeping a run within `gpu_memory`, over the backend's allocator and CuPy's pool together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

from treemill.errors import ConfigError
from treemill.threads import default_threads

Size: TypeAlias = int | str
"""A number of bytes, or text such as '4GB' or '512MiB'."""

_LEAST = 1 << 20
_UNLIMITED = 1 << 62
_FEWEST_PIECES, _PIECES_A_THREAD = 64, 4
_DRIVERS_SHARE, _DRIVERS_MOST = 16, 128 << 20
"""The driver rounds blocks up, and takes memory for kernels and for its tables of pages."""


@dataclass(eq=False)
class _Limit:
    usable: int
    pooled_before: int
    """What CuPy's pool held for the caller's own arrays."""


_limits: list[_Limit] = []
"""The card is the whole process's, so every thread keeps to all of these."""


def bytes_of(gpu_memory: Size | None) -> int | None:
    """Read a user's `gpu_memory`."""
    if gpu_memory is None:
        return None
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        size = int(TypeAdapter(ByteSize).validate_python(gpu_memory))
    except (ValidationError, OverflowError):
        size = 0
    if not _LEAST <= size < _UNLIMITED:
        raise ConfigError(
            f"gpu_memory is {gpu_memory!r}; give a size such as '4GB' or '512MiB', of at least "
            "1 MiB. A plain number counts bytes."
        )
    return size


def usable_bytes(size: int) -> int:
    """Return how much of a limit is left for arrays."""
    return size - min(size // _DRIVERS_SHARE, _DRIVERS_MOST)


@contextmanager
def limited(size: int) -> Iterator[None]:
    """Refuse allocations on the current card that would take it past `size`."""
    _pool().free_all_blocks()
    _limits.append(limit := _Limit(usable_bytes(size), _pool().total_bytes()))
    try:
        tell_backend()
        yield
    finally:
        _limits.remove(limit)
        tell_backend()


def is_limited() -> bool:
    """Say whether any limit holds."""
    return bool(_limits)


def piece_bytes(wanted: int) -> int:
    """Return how large a passing block should be, of which every thread may have a few."""
    if not (limits := tuple(_limits)):
        return wanted
    pieces = max(_FEWEST_PIECES, _PIECES_A_THREAD * default_threads())
    return min(wanted, *(own.usable // pieces for own in limits))


def spare_bytes() -> int:
    """Return how much more the limits allow."""
    return _backends_share() - int(_backend().held_bytes())


def admits(size: int) -> bool:
    """Say whether the limits allow so much more, once CuPy's pool has let its free blocks go."""
    if size > spare_bytes():
        _pool().free_all_blocks()
    tell_backend()
    return size <= spare_bytes()


def tell_backend() -> None:
    """Give the backend's allocator what CuPy's pool now leaves."""
    _backend().set_ceiling(max(_backends_share(), 0))


def _backends_share() -> int:
    pooled = _pool().total_bytes()
    shares = [own.usable - max(pooled - own.pooled_before, 0) for own in tuple(_limits)]
    return int(min(shares, default=_UNLIMITED))


def _pool() -> Any:
    return import_module("cupy").get_default_memory_pool()


def _backend() -> Any:
    return import_module("treemill._cuda")
