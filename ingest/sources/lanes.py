"""The one parallel stream: several readers at once, whose results come out in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from treemill.device import thread_starter
from treemill.ingest.tables.frames import PIECE_BYTES

T = TypeVar("T")
R = TypeVar("R")


def in_order(
    readers: Iterable[Iterator[T]],
    work: Callable[[T], R],
    size: Callable[[R], int],
    threads: int,
    most_open: int,
) -> Generator[R, None, None]:
    """Yield what `work` makes of each item of each reader, in turn. Errors come in their turn too.

    The thread that takes an item works on it, while another takes that reader's next. Threads run
    ahead of the caller only until the `size`s of the waiting results fill a budget of memory.
    If results weigh nothing, only closing the stream stops them. With one thread, the caller does
    it all.
    """
    if threads == 1:
        return (work(item) for reader in readers for item in reader)
    return _Lanes(readers, work, size, threads, most_open).results()


def budget_for(threads: int) -> int:
    """Return how many bytes of results may wait."""
    return threads * 3 * PIECE_BYTES // 2


@dataclass
class _Slot:
    """The place of one item's result."""

    is_filled: bool = False
    result: Any = None
    error: BaseException | None = None
    size: int = 0


@dataclass
class _Lane(Generic[T]):
    reader: Iterator[T]
    slots: deque[_Slot] = field(default_factory=deque)
    has_ended: bool = False


class _Lanes(Generic[T, R]):
    """No thread waits but the caller's, so a stream that is left at its budget holds none."""

    def __init__(
        self,
        readers: Iterable[Iterator[T]],
        work: Callable[[T], R],
        size: Callable[[R], int],
        threads: int,
        most_open: int,
    ) -> None:
        self._work, self._size, self._threads, self._most_open = work, size, threads, most_open
        self._unread = deque(map(_Lane, readers))
        """Every lane that has results to come, in order."""
        self._unopened = deque(self._unread)
        self._idle: list[_Lane[T]] = []
        """The open lanes that no thread is reading."""
        self._open = self._running = self._waiting_bytes = 0
        self._is_stopped = False
        self._changed = threading.Condition()
        self._pool = ThreadPoolExecutor(threads, "treemill-stream", thread_starter())

    def results(self) -> Generator[R, None, None]:
        try:
            while slot := self._next_slot():
                if slot.error:
                    raise slot.error
                yield slot.result
        finally:
            with self._changed:
                self._is_stopped = True
            self._pool.shutdown()
            self._unread.clear()
            self._idle.clear()

    def _next_slot(self) -> _Slot | None:
        with self._changed:
            while self._unread:
                lane = self._unread[0]
                if lane.slots and lane.slots[0].is_filled:
                    slot = lane.slots.popleft()
                    self._waiting_bytes -= slot.size
                    self._hire()
                    return slot
                if lane.has_ended and not lane.slots:
                    self._unread.popleft()
                else:
                    self._hire()
                    self._changed.wait()
        return None

    def _hire(self) -> None:
        """Set threads to work on whatever may be read now."""
        while self._running < self._threads and (lane := self._claim()):
            self._running += 1
            self._pool.submit(self._serve, lane)

    def _claim(self) -> _Lane[T] | None:
        if self._is_stopped or not self._unread:
            return None
        if self._waiting_bytes >= budget_for(self._threads):
            # Later results may have filled the budget, and only the first lane can empty it.
            first = self._unread[0]
            if len(first.slots) >= 2:
                return None
            for position, lane in enumerate(self._idle):
                if lane is first:
                    return self._idle.pop(position)
            if not self._unopened or self._unopened[0] is not first:
                return None
        elif self._idle:
            return self._idle.pop(0)
        elif self._open >= self._most_open or not self._unopened:
            return None
        self._open += 1
        return self._unopened.popleft()

    def _serve(self, lane: _Lane[T] | None) -> None:
        while lane:
            self._advance(lane)
            with self._changed:
                if self._unread and lane is self._unread[0]:
                    self._changed.notify()
                if not (lane := self._claim()):
                    self._running -= 1

    def _advance(self, lane: _Lane[T]) -> None:
        """Take a lane's next item, let the lane go, and work on the item."""
        slot, items = _Slot(), []
        try:
            items.append(next(lane.reader))
        except StopIteration:
            pass
        except BaseException as error:
            slot.error, slot.is_filled = error, True
        with self._changed:
            lane.slots.extend([slot] * bool(items or slot.error))
            if not items:
                lane.has_ended, self._open = True, self._open - 1
                return
            self._idle.append(lane)
            self._hire()
        try:
            slot.result = self._work(items.pop())
            slot.size = self._size(slot.result)
        except BaseException as error:
            slot.error = error
        with self._changed:
            slot.is_filled = True
            self._waiting_bytes += slot.size
