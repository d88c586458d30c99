"""Bringing batches to the device that works on them, through a ring of pinned buffers."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import CPU, CUDA, Device, address_of, cupy, to_host
from treemill.ingest.encoding.column_views import STORAGES, ColumnViews, view_matrix

BUFFER_BYTES = 32 << 20
"""Enough that filling a buffer takes far longer than the calls around it."""
_BUFFERS = 3
"""One is being filled while one crosses the bus and one is being read."""
_CELL_BYTES = np.array([int(name[1]) if len(name) == 2 else 0 for name in STORAGES])
_ALIGNMENT = 64

Consume = Callable[[_cpu.Batch, int, int], None]
"""Takes a backend's batch, how many kept rows came before it, and how many it has."""


class Feeder:
    """Hands batches to kernels on `device`, wherever their rows are."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._ring: list[_Buffer] = []

    def feed(self, columns: ColumnViews, consume: Consume) -> None:
        """Call `consume` on pieces that cover the kept rows. The buffers are free on return."""
        if columns.device == self._device:
            with columns.described() as batch:
                consume(batch, 0, columns.rows)
        elif self._device == CPU:
            _fetch(columns, consume)
        elif columns.rows and columns.width:
            self._stream(columns, consume)

    def _stream(self, columns: ColumnViews, consume: Consume) -> None:
        views, _lookups = columns.place_lookups(CUDA)
        plan = _plan(views, columns.span)
        starts = np.arange(0, columns.span + plan.rows, plan.rows).clip(max=columns.span)
        firsts = starts if columns.kept is None else columns.kept.searchsorted(starts)
        kept = None if columns.kept is None else CUDA.put(columns.kept)
        bounds = zip(pairwise(starts.tolist()), pairwise(firsts.tolist()), strict=True)
        pieces = [
            (range(*rows), range(*picked)) for rows, picked in bounds if picked[0] < picked[1]
        ]
        buffers = [
            self._buffer(position, plan.size) for position in range(min(len(pieces), _BUFFERS))
        ]
        raws = [plan.views_at(buffer.placed.address()).view(np.uint8) for buffer in buffers]
        placed = [CUDA.put(raw) for raw in raws]
        for number in _filled(buffers, plan, [rows for rows, _ in pieces]):
            (rows, picked), position = pieces[number], number % _BUFFERS
            buffers[position].send(plan.size)
            picks = 0 if kept is None else address_of(kept) + picked.start * kept.itemsize
            described = (address_of(placed[position]), len(rows), len(picked), picks, rows.start)
            consume(CUDA.native.Batch(raws[position], *described), picked.start, len(picked))
            buffers[position].read.record()

    def _buffer(self, position: int, size: int) -> "_Buffer":
        """Return a buffer of the ring, with room for `size` bytes."""
        if position == len(self._ring) or self._ring[position].size < size:
            self._ring[position : position + 1] = [_Buffer(1 << (size - 1).bit_length())]
        return self._ring[position]


def _filled(buffers: list["_Buffer"], plan: "_Plan", pieces: list[range]) -> Iterator[int]:
    """Yield each piece's number once its rows are in a pinned buffer.

    Meanwhile a helper thread copies the next two pieces into the other buffers.
    """

    def filler(number: int) -> Callable[[], None]:
        rows, address = pieces[number], buffers[number % _BUFFERS].vacant_address()
        return partial(CPU.native.stage_rows, plan.copies, rows.start, len(rows), address)

    filler(0)()
    if len(pieces) == 1:
        yield 0
        return
    threads = CPU.native.set_threads(0)
    CPU.native.set_threads(threads)
    with ThreadPoolExecutor(1, "treemill-stage", CPU.native.set_threads, (threads,)) as helper:
        ahead = deque([helper.submit(filler(1))])
        for number in range(len(pieces)):
            yield number
            if number + 2 < len(pieces):
                ahead.append(helper.submit(filler(number + 2)))
            if ahead:
                ahead.popleft().result()


def _fetch(columns: ColumnViews, consume: Consume) -> None:
    """Bring rows from the GPU to the CPU's kernels, a piece of float32 at a time."""
    step, done = max(BUFFER_BYTES // (4 * max(columns.width, 1)), 1), 0
    for start in range(0, columns.span, step):
        with CUDA.active():
            piece = columns.slice(start, start + step)
            floats = CUDA.xp.empty((piece.rows, piece.width), np.float32)
            with piece.described() as batch:
                CUDA.native.write_floats(batch, floats)
            fetched = view_matrix(to_host(floats))
        with fetched.described() as batch:
            consume(batch, done, piece.rows)
        done += piece.rows


class _Buffer:
    """A pinned buffer and its twin on the GPU."""

    def __init__(self, size: int) -> None:
        cuda = cupy().cuda
        self.size = size
        self.placed = CUDA.native.Scratch(size)
        self.read = cuda.Event(disable_timing=True)
        self._pinned = cuda.alloc_pinned_memory(size)
        self._stream = cuda.Stream(non_blocking=True)

    def vacant_address(self) -> int:
        """Return where the pinned buffer is, once its last contents have left."""
        self._stream.synchronize()
        return int(self._pinned.ptr)

    def send(self, size: int) -> None:
        """Copy the pinned buffer to the GPU, and make the kernels that follow wait for it."""
        cuda = cupy().cuda
        self._stream.wait_event(self.read)
        ends = (self.placed.address(), self._pinned.ptr)
        cuda.runtime.memcpyAsync(*ends, size, cuda.runtime.memcpyHostToDevice, self._stream.ptr)
        cuda.Stream.null.wait_event(self._stream.record())


@dataclass(frozen=True)
class _Plan:
    """How `rows` rows of a batch lie in a buffer."""

    rows: int
    size: int
    copies: NDArray[np.int64]
    """What to copy where, as the backend's `RowCopy` records."""
    views: NDArray[np.void]
    """Addresses count from the buffer's start, and are -1 for no validity."""

    def views_at(self, address: int) -> NDArray[np.void]:
        views = self.views.copy()
        views["address"] += address
        views["validity"] = np.where(views["validity"] < 0, 0, views["validity"] + address)
        return views


def _plan(views: NDArray[np.void], span: int) -> _Plan:
    """Decide how many rows of `views` fit a pinned buffer, and where each column goes in it."""
    sizes = _CELL_BYTES[views["storage"]]
    together, low, row_bytes = _interleaved(views, sizes)
    alone = np.flatnonzero(~together & (sizes > 0))
    packed = np.flatnonzero(views["storage"] == STORAGES.index("bit"))
    nullable = np.flatnonzero(views["validity"])
    skip, first_bit = np.divmod(views["first_bit"], 8)
    groups: list[tuple[Any, ...]] = [
        (low, views["stride"][together][:1], row_bytes, 0),
        (views["address"][alone], views["stride"][alone], sizes[alone], 0),
        (views["address"][packed] + skip[packed], 0, 0, first_bit[packed]),
        (views["validity"][nullable] + skip[nullable], 0, 0, first_bit[nullable]),
    ]
    blocks = [np.column_stack(np.broadcast_arrays(*group, 0)) for group in groups]
    copies = np.concatenate(blocks)

    bits = np.maximum(8 * copies[:, 2], 1)
    room = BUFFER_BYTES - _ALIGNMENT * len(copies)
    rows = min(span, max(room // max(int(bits.sum()), 1), 1) * 8)
    lengths = -(-(bits * rows + copies[:, 3]) // (8 * _ALIGNMENT)) * _ALIGNMENT
    copies[:, 4] = lengths.cumsum() - lengths
    offsets = np.split(copies[:, 4], np.cumsum([len(block) for block in blocks[:-1]]))

    staged = views.copy()
    staged["address"][together] += offsets[0] - low
    staged["address"][alone], staged["address"][packed] = offsets[1], offsets[2]
    staged["stride"] = np.where(together, row_bytes, sizes)
    staged["validity"], staged["first_bit"] = -1, first_bit
    staged["validity"][nullable] = offsets[3]
    return _Plan(rows, max(int(lengths.sum()), _ALIGNMENT), copies, staged)


def _interleaved(
    views: NDArray[np.void], sizes: NDArray[np.int64]
) -> tuple[NDArray[np.bool_], int, int]:
    """Find the columns of a row-major matrix, where its first row starts, and its length."""
    stride = views["stride"][np.argmax(abs(views["stride"]))]
    together = (views["stride"] == stride) & (sizes > 0) & (sizes < abs(stride))
    if together.any():
        starts, sizes = views["address"][together], sizes[together]
        low = int(starts.min())
        length = int((starts + sizes).max()) - low
        aligned = not (((starts - low) | length) % sizes).any()
        # Carrying a few unused cells along costs less than picking out the others.
        if aligned and length <= min(abs(stride), 4 * sizes.sum()):
            return together, low, length
    return np.zeros(len(views), bool), 0, 0
