"""Choosing between the CPU and the GPU, and holding arrays on the one chosen."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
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

from treemill import gpu_memory, pools
from treemill.cards import card_obstacle
from treemill.errors import ConfigError, DeviceError
from treemill.threads import MOST_THREADS, default_threads, free_host_bytes

if TYPE_CHECKING:
    from treemill._backend import Backend

Array: TypeAlias = NDArray[Any]
"""A NumPy array on the CPU, or on the GPU a CuPy array, which is used through the same calls."""
Scalar = TypeVar("Scalar", bound=np.generic)
Shape: TypeAlias = int | tuple[int, ...]

DeviceName: TypeAlias = str
"""'auto', 'cpu', 'cuda', or a card by its number, as in 'cuda:1'."""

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
    backend = cast("Backend", import_module(f"treemill._{kind}"))
    backend.set_lender(pools.lend, pools.take_back)
    return backend


@dataclass(frozen=True)
class Device:
    """Where arrays live and native code runs. Devices of one kind are equal, whatever the card."""

    kind: Literal["cpu", "cuda"]
    reason: str = field(default="", compare=False)
    card: int | None = field(default=None, compare=False)
    """Which GPU; None for CuPy's current one."""

    def __str__(self) -> str:
        name = self.name if self.card else self.kind
        return f"{name} ({self.reason})" if self.reason else name

    @property
    def name(self) -> DeviceName:
        """What `choose_device` takes for this device."""
        return self.kind if self.card is None else f"{self.kind}:{self.card}"

    def beside(self, data: "Device") -> "Device":
        """Return this device for work on what lies on `data`: on the card that holds it, if any."""
        if not self == data == CUDA:
            return self
        if not self.is_at(data):
            raise DeviceError(
                f"The data is on GPU {data.card}, but device is {self.name!r}. Leave the card's "
                "number out, or copy the data to that card."
            )
        return Device("cuda", self.reason, data.card)

    def is_at(self, data: "Device") -> bool:
        """Say whether work on this device finds what lies on `data` in place."""
        return self == data and self.card in (None, data.card)

    def current(self) -> AbstractContextManager[object]:
        """Make this CuPy's current card, if it names one."""
        if self.card is None:
            return nullcontext()
        card: AbstractContextManager[object] = cupy().cuda.Device(self.card)
        return card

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

    def send(self, array: NDArray[Any]) -> Array:
        """Do as `put` does for a host array. It waits for the GPU, but costs less to call."""
        if self.kind == "cpu" or not array.size:
            return self.put(array)
        sent = self.xp.empty(array.shape, array.dtype.type)
        copy_into(sent, np.ascontiguousarray(array))
        return sent

    @contextmanager
    def active(self, threads: int | None = None) -> Iterator[None]:
        """Work on this card, in order with CuPy; cap the threads; explain a lack of memory."""
        with ExitStack() as stack:
            threads = threads or thread_limit() or default_threads()
            stack.callback(CPU.native.set_threads, CPU.native.set_threads(threads))
            if self.kind == "cuda":
                stack.callback(CUDA.native.set_threads, CUDA.native.set_threads(threads))
                stack.enter_context(self.current())
                stack.enter_context(pools.pools_shared())
                stack.callback(_card.reset, _card.set(cupy().cuda.runtime.getDevice()))
                stack.enter_context(_default_stream())
            try:
                yield
            except MemoryError as error:
                where = "GPU" if self.kind == "cuda" else "host"
                more = " a higher gpu_memory," * (self == CUDA and gpu_memory.is_limited())
                raise DeviceError(
                    f"There is too little {where} memory ({error}). Use{more} fewer rows or "
                    "columns, a lower max_bin or num_leaves, or more workers."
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
    context, lasting = copy_context(), threading.local()

    def start() -> None:
        for variable, value in context.items():
            variable.set(value)
        CPU.native.set_threads(1)
        if (card := _card.get()) is not None:
            cupy().cuda.runtime.setDevice(card)
            CUDA.native.set_threads(1)
            lasting.allocator = pools.pools_shared()
            lasting.allocator.__enter__()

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
    if type(array) is np.ndarray:
        return CPU
    if type(array).__module__ == "cupy" and hasattr(array, "device"):
        return _on_card(array.device.id)
    if (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        return CPU
    if not interface["data"][0] or find_spec("cupy") is None:
        return CUDA
    return _on_card(cupy().cuda.runtime.pointerGetAttributes(interface["data"][0]).device)


@cache
def _on_card(card: int) -> Device:
    return Device("cuda", card=card)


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


def free_bytes(device: Device) -> int:
    """Return about how much more memory the current card, or this process on the host, may take."""
    return pools.free_gpu_bytes() if device == CUDA else free_host_bytes()


def address_of(array: Array | None) -> int:
    """Return where an array starts on its device; 0 for None."""
    if array is None:
        return 0
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def cuda_obstacle(card: int | None = None) -> str | None:
    """Say what keeps this process from using a GPU, with the remedy; None if nothing does."""
    if find_spec("treemill._cuda") is None:
        return (
            f"treemill was built without CUDA, as {CPU.native.why_no_cuda()}; reinstall it with "
            "CUDA 13's nvcc on PATH, or with TREEMILL_FETCH_NVCC=1"
        )
    try:
        native, count = CUDA.native, CUDA.native.device_count()
        if card is not None and card >= count:
            return f"there is no GPU {card}; this process sees {count}, numbered from 0"
        capability = native.capability(native.current_card() if card is None else card)
    except DeviceError as error:
        return str(error).rstrip(".")
    if obstacle := card_obstacle(capability, native.architectures()):
        return obstacle
    if find_spec("cupy") is None:
        return "CuPy is not installed; install treemill's 'cuda' extra"
    return None


def check_device_name(name: object) -> None:
    """Refuse anything but a `DeviceName`."""
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", name):
        raise ConfigError(
            f"device is {name!r}; choose 'auto', 'cpu' or 'cuda', or a card as in 'cuda:1'."
        )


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
    card = int(name.partition(":")[2]) if ":" in name else None
    obstacle = cuda_obstacle(card)
    if obstacle and name != "auto":
        raise DeviceError(f"Cannot use the GPU: {obstacle}. Or use device='cpu'.")
    if name != "auto":
        return Device("cuda", "as requested", card)
    return Device("cpu", obstacle) if obstacle else Device("cuda", "a GPU is available")
