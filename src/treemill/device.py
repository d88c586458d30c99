"""Choosing between the CPU and the GPU, and holding arrays on the one chosen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from numbers import Integral
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from treemill.errors import ConfigError, DeviceError
from treemill.threads import MOST_THREADS, default_threads

if TYPE_CHECKING:
    from treemill._backend import Backend

Array: TypeAlias = NDArray[Any]
"""A NumPy array on the CPU, or on the GPU a CuPy array, which is used through the same calls."""
Scalar = TypeVar("Scalar", bound=np.generic)
Shape: TypeAlias = int | tuple[int, ...]

DeviceName: TypeAlias = Literal["auto", "cpu", "cuda"]

_card: ContextVar[int | None] = ContextVar("card", default=None)


class ArrayModule(Protocol):
    """The functions of NumPy and CuPy that we use on either device."""

    def empty(self, shape: Shape, dtype: type[Scalar]) -> NDArray[Scalar]: ...
    def zeros(self, shape: Shape, dtype: type[Scalar]) -> NDArray[Scalar]: ...
    def ones(self, shape: Shape, dtype: type[Scalar]) -> NDArray[Scalar]: ...
    def asarray(self, source: object, dtype: Any = None, order: str | None = None) -> Array: ...
    def broadcast_to(self, array: Array, shape: Shape) -> Array: ...
    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array: ...
    def stack(self, arrays: Sequence[Array], axis: int) -> Array: ...
    def cumsum(self, array: Array, *, out: Array | None) -> Array: ...
    def flatnonzero(self, array: Array) -> NDArray[np.int64]: ...
    def floor(self, array: Array) -> Array: ...
    def from_dlpack(self, source: object) -> Array: ...
    def isfinite(self, array: Array) -> NDArray[np.bool_]: ...
    def isinf(self, array: Array) -> NDArray[np.bool_]: ...
    def where(self, condition: Array, then: Array, otherwise: Array | float) -> Array: ...


def cupy() -> ModuleType:
    """Import CuPy, for what NumPy has no twin of: streams, pinned memory and the like."""
    return import_module("cupy")


@cache
def _backend(kind: str) -> "Backend":
    return cast("Backend", import_module(f"treemill._{kind}"))


@dataclass(frozen=True)
class Device:
    """Where arrays live and native code runs. The GPU is CuPy's current one."""

    kind: Literal["cpu", "cuda"]
    reason: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.kind} ({self.reason})" if self.reason else self.kind

    @property
    def xp(self) -> ArrayModule:
        """NumPy or CuPy."""
        return cast(ArrayModule, cupy() if self.kind == "cuda" else np)

    @property
    def native(self) -> "Backend":
        """The compiled backend."""
        return _backend(self.kind)

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """Return `array` contiguous on this device, copying only if it must."""
        return self.xp.asarray(to_host(array) if self.kind == "cpu" else array, dtype, order="C")

    @contextmanager
    def active(self, threads: int | None = None) -> Iterator[None]:
        """Order CuPy's work with the backend's, cap the threads, and explain a lack of memory."""
        with ExitStack() as stack:
            threads = threads or thread_limit() or default_threads()
            stack.callback(CPU.native.set_threads, CPU.native.set_threads(threads))
            if self.kind == "cuda":
                stack.callback(CUDA.native.set_threads, CUDA.native.set_threads(threads))
                stack.callback(_card.reset, _card.set(cupy().cuda.runtime.getDevice()))
                stack.enter_context(_default_stream())
            try:
                yield
            except MemoryError as error:
                where = "GPU" if self.kind == "cuda" else "host"
                raise DeviceError(
                    f"There is too little {where} memory ({error}). Use fewer rows or columns, "
                    "a lower max_bin or num_leaves, or more workers."
                ) from error


CPU = Device("cpu")
CUDA = Device("cuda")


def thread_limit() -> int | None:
    """Return the most threads that the innermost `Device.active` allows; None outside any."""
    limit = CPU.native.set_threads(0)
    CPU.native.set_threads(limit)
    return limit or None


def thread_starter() -> Callable[[], None]:
    """Return what makes a new thread one of this one's helpers.

    It gets the same GPU and listener for warnings, and its native calls start no further threads.
    """
    context = copy_context()

    def start() -> None:
        for variable, value in context.items():
            variable.set(value)
        CPU.native.set_threads(1)
        if (card := _card.get()) is not None:
            cupy().cuda.runtime.setDevice(card)
            CUDA.native.set_threads(1)

    return start


@contextmanager
def _default_stream() -> Iterator[None]:
    """The backend uses the default stream; make it follow and precede the caller's."""
    theirs, ours = cupy().cuda.get_current_stream(), cupy().cuda.Stream.null
    if theirs.ptr != ours.ptr:
        ours.wait_event(theirs.record())
    with ours:
        yield
    if theirs.ptr != ours.ptr:
        theirs.wait_event(ours.record())


def device_of(array: object) -> Device:
    """Return the device that holds `array`."""
    return CUDA if hasattr(array, "__cuda_array_interface__") else CPU


def to_host(array: Array) -> NDArray[Any]:
    """Return `array` as a NumPy array."""
    host: NDArray[Any] = cupy().asnumpy(array) if device_of(array) == CUDA else np.asarray(array)
    return host


def copy_into(target: Array, source: Array) -> None:
    """Copy between contiguous arrays of one shape and type, on the same device or across."""
    if device_of(source) == device_of(target):
        target[...] = source
    elif device_of(target) == CPU:
        cast(Any, source).get(out=target)
    else:
        cast(Any, target).set(source)


def address_of(array: Array | None) -> int:
    """Return where an array starts on its device; 0 for None."""
    if array is None:
        return 0
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def cuda_obstacle() -> str | None:
    """Say what keeps this process from using a GPU, with the remedy; None if nothing does."""
    if find_spec("treemill._cuda") is None:
        return (
            "treemill was built without CUDA; reinstall it with nvcc on PATH, "
            "or with TREEMILL_FETCH_NVCC=1"
        )
    try:
        CUDA.native.device_count()
    except DeviceError as error:
        return str(error).rstrip(".")
    if find_spec("cupy") is None:
        return "CuPy is not installed; install treemill's 'cuda' extra"
    return None


def check_device_name(name: object) -> None:
    """Refuse anything but 'auto', 'cpu' and 'cuda'."""
    if name not in ("auto", "cpu", "cuda"):
        raise ConfigError(f"device is {name!r}; choose 'auto', 'cpu' or 'cuda'.")


def check_threads(threads: int | None) -> None:
    """Refuse anything but None and a sensible number of threads."""
    if threads is not None and not (isinstance(threads, Integral) and 0 < threads <= MOST_THREADS):
        raise ConfigError(
            f"threads is {threads!r}; choose 1 to {MOST_THREADS}, or None for all cores."
        )


def choose_device(name: DeviceName) -> Device:
    """Resolve a user's `device` argument, with the reason."""
    check_device_name(name)
    if name == "cpu":
        return Device("cpu", "as requested")
    obstacle = cuda_obstacle()
    if obstacle and name == "cuda":
        raise DeviceError(f"Cannot use the GPU: {obstacle}. Or use device='cpu'.")
    if name == "cuda":
        return Device("cuda", "as requested")
    return Device("cpu", obstacle) if obstacle else Device("cuda", "a GPU is available")
