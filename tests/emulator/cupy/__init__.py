"""CuPy's interface on NumPy arrays, for the emulated backend."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy

EMULATED = True
__version__ = "0"


class _Current(threading.local):
    card = 0


_current = _Current()


class ndarray(numpy.ndarray):
    """It remembers the card that was current when it was made, though all share one memory."""

    def __array_finalize__(self, parent):
        self._card = getattr(parent, "_card", _current.card)

    @property
    def device(self):
        return _Card(self._card)

    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__ | {"version": 3, "stream": None}

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def get(self, out=None):
        if out is None:
            return numpy.array(self)
        out[...] = self
        return out

    def set(self, host):
        self[...] = host

    def __array_function__(self, function, types, arguments, keywords):
        return _on_device(super().__array_function__(function, types, arguments, keywords))


def _on_device(value):
    if type(value) is tuple:
        return tuple(map(_on_device, value))
    return value.view(ndarray) if isinstance(value, numpy.ndarray) else value


def asarray(source, dtype=None, order=None):
    if not hasattr(source, "__cuda_array_interface__"):
        return numpy.array(source, dtype, order=order).view(ndarray)
    if not isinstance(source, ndarray):
        source = SimpleNamespace(__array_interface__=source.__cuda_array_interface__, owner=source)
    return numpy.asarray(source, dtype, order).view(ndarray)


def asnumpy(array):
    return numpy.array(array)


def empty(shape, dtype=float, order="C"):
    array = numpy.empty(shape, dtype, order)
    array.ravel("K").view(numpy.uint8)[:] = 0xCB
    return array.view(ndarray)


class _Stream(nullcontext):
    ptr = id = 0

    def __init__(self, *arguments, **options):
        super().__init__(self)

    def record(self, *arguments):
        return self

    def wait_event(self, event):
        pass

    def synchronize(self):
        pass


class _Card(_Stream):
    def __init__(self, card=None):
        self.id = _current.card if card is None else card

    def __enter__(self):
        self._before, _current.card = _current.card, self.id
        return self

    def __exit__(self, *error):
        _current.card = self._before


def _no_memory(size):
    raise MemoryError


_Stream.null = _Stream()
cuda = SimpleNamespace(
    Stream=_Stream,
    alloc=_no_memory,
    get_allocator=lambda: _no_memory,
    using_allocator=nullcontext,
    ExternalStream=_Stream,
    Event=_Stream,
    Device=_Card,
    get_current_stream=lambda: _Stream.null,
    runtime=SimpleNamespace(
        getDevice=lambda: _current.card,
        pointerGetAttributes=lambda address: SimpleNamespace(device=0),
        streamSynchronize=lambda stream: None,
        setDevice=lambda card: setattr(_current, "card", card),
        memGetInfo=lambda: (1 << 30, 1 << 30),
    ),
)


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None, total_bytes=int, free_bytes=int)


def __getattr__(name):
    original = getattr(numpy, name)
    if isinstance(original, type) or not callable(original):
        return original
    return lambda *arguments, **keywords: _on_device(original(*arguments, **keywords))
