"""Sums of host memory over a cluster's workers, through Dask's communication layer."""

import asyncio
import pickle
import socket
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from distributed.comm import connect, listen
from distributed.protocol import to_serialize

from treemill.collective import Collective
from treemill.device import Array
from treemill.errors import ClusterError

T = TypeVar("T")

_INLINE_BYTES = 2**18
"""Copying a smaller array into the message costs less than giving it a frame of its own."""


class Interrupted(BaseException):
    """Another worker is gone, or the run was cancelled. No stage should catch this."""


class HostCollective(Collective):
    """Combines host values by recursive doubling, in about log2(size) exchanges.

    The event loop belongs to the calling thread and runs only during a call. Handing each message
    to the worker's own loop would add two thread switches to every split of every tree.
    """

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        # Ranks below this power of two exchange in pairs; each of the rest goes through one.
        self._paired = 1 << size.bit_length() - 1
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._comms: dict[int, Any] = {}
        self._call: asyncio.Task[Any] | None = None
        self._interruption: str | None = None
        self._waiting_since: float | None = None

    @contextmanager
    def listening(self, address: str, security: Mapping[str, Any]) -> Iterator[int]:
        """Accept the workers of higher rank at `address`, on the port that this yields."""

        async def accept(comm: Any) -> None:
            self._comms[await comm.read()] = _tuned(comm)

        async def start() -> Any:
            return await listen(address, accept, **security)

        listener = self._runner.run(start())
        try:
            yield listener.get_host_port()[1]
        finally:
            listener.stop()

    def connect(
        self, addresses: Sequence[str], security: Mapping[str, Any], seconds: float = 60
    ) -> None:
        """Link up with this worker's peers, given where every rank is listening."""
        folded = self.rank ^ self._paired
        peers = [*self._partners(), *([folded] if folded < self.size else [])]

        async def link() -> None:
            for peer in peers:
                if peer < self.rank:
                    self._comms[peer] = _tuned(await connect(addresses[peer], seconds, **security))
                    await self._comms[peer].write(self.rank)
            while len(self._comms) < len(peers):
                await asyncio.sleep(0.005)

        self._run(link(), seconds)

    def sum(self, array: Array) -> None:
        self._reduce(array, np.add)

    def max(self, array: Array) -> None:
        self._reduce(array, np.maximum)

    def gather(self, value: T, seconds: float | None = None) -> list[T]:
        own = [(self.rank, cloudpickle.dumps(value))]
        joining = self._combine("gather", own, lambda ours, theirs: [*ours, *theirs])
        pickles = self._run(joining, seconds)
        return [value if rank == self.rank else pickle.loads(p) for rank, p in sorted(pickles)]

    @property
    def waited(self) -> float:
        """For how many seconds the call in progress has waited; 0 between calls."""
        return 0.0 if (since := self._waiting_since) is None else time.monotonic() - since

    def interrupt(self, reason: str = "the run was cancelled") -> None:
        """Make the call in progress, and every later one, raise. Any thread may call this."""
        self._interruption = self._interruption or reason
        if (call := self._call) is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(call.cancel)

    def check(self) -> None:
        """Raise if this worker has been interrupted."""
        if self._interruption:
            raise Interrupted(self._interruption)

    def close(self) -> None:
        """Hang up, which interrupts any worker that still waits for this one."""
        for comm in self._comms.values():
            comm.abort()
        self._runner.close()

    def _reduce(self, array: Array, combine: np.ufunc) -> None:
        flat = array.reshape(-1)

        def merge(ours: memoryview, theirs: bytes) -> memoryview:
            combine(flat, np.frombuffer(theirs, flat.dtype), out=flat)
            return ours

        call = f"{combine.__name__} of {flat.size} {flat.dtype.str}"
        result = self._run(self._combine(call, flat.view(np.uint8).data, merge))
        if self.rank >= self._paired:
            flat[:] = np.frombuffer(result, flat.dtype)

    def _partners(self) -> list[int]:
        steps = range(self._paired.bit_length() - 1 if self.rank < self._paired else 0)
        return [self.rank ^ 1 << step for step in steps]

    async def _combine(self, call: str, value: Any, merge: Callable[[Any, Any], Any]) -> Any:
        folded = self.rank ^ self._paired
        if self.rank >= self._paired:
            await self._send(folded, call, value)
            return await self._receive(folded, call)
        if folded < self.size:
            value = merge(value, await self._receive(folded, call))
        for peer in self._partners():
            await self._send(peer, call, value)
            theirs = await self._receive(peer, call)
            await _flush(self._comms[peer])
            value = merge(value, theirs)
        if folded < self.size:
            await self._send(folded, call, value)
            await _flush(self._comms[folded])
        return value

    async def _send(self, peer: int, call: str, value: Any) -> None:
        inline = isinstance(value, memoryview) and value.nbytes < _INLINE_BYTES
        await self._comms[peer].write((call, value if inline else to_serialize(value)))

    async def _receive(self, peer: int, call: str) -> Any:
        their_call, value = await self._comms[peer].read()
        if their_call != call:
            raise ClusterError(
                f"The workers are out of step: worker {self.rank} asked for a {call}, and worker "
                f"{peer} for a {their_call}. A stage must make the same calls to "
                "context.collective on every worker."
            )
        return value

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            self._waiting_since = None

    def _run(self, work: Coroutine[Any, Any, T], seconds: float | None = None) -> T:
        self._call = task = self._loop.create_task(work)
        if self._interruption:
            task.cancel()
        silence = f"a worker did not answer within {seconds or 0:g} seconds"
        alarm = None if seconds is None else self._loop.call_later(seconds, self.interrupt, silence)
        try:
            with self._waiting():
                return self._loop.run_until_complete(task)
        except (OSError, asyncio.CancelledError) as error:
            self._interruption = self._interruption or str(error) or "a connection was closed"
            raise Interrupted(self._interruption) from error
        finally:
            if alarm:
                alarm.cancel()


def _tuned(comm: Any) -> Any:
    comm.allow_offload = False
    if hasattr(comm, "stream") and hasattr(socket, "TCP_USER_TIMEOUT"):
        # A peer reads nothing while it computes, which Dask's timeout would take for its death.
        comm.stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
    return comm


async def _flush(comm: Any) -> None:
    """A TCP comm's write only queues the message, and nothing is sent while the loop rests."""
    stream = getattr(comm, "stream", None)
    if stream is not None and stream.writing():
        await stream.write(b"")
