"""The collective of workers that have GPUs."""

import os
import random
import socket
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, wait
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from treemill.device import CUDA, Array, address_of, copy_into, cupy, device_of, to_host
from treemill.errors import DeviceError
from treemill.pipelines.cluster.host_collective import HostCollective, Interrupted

_SPINNING_SECONDS, _POLL_SECONDS = 0.05, 0.002
_turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
"""By card. Two runs' sums, queued in different orders on two cards, would wait for each other."""


def load_nccl() -> ModuleType:
    """Return CuPy's binding of NCCL."""
    try:
        # Only this form goes through CuPy's loader, which finds the library in its wheel.
        from cupy_backends.cuda.libs import nccl
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"Several GPUs need NCCL ({error}). Install treemill's 'nccl' extra on each worker."
        ) from error
    module: ModuleType = nccl
    return module


class GpuCollective(HostCollective):
    """Combines GPU arrays with NCCL, and host values as its base class does.

    NCCL refuses two ranks on one GPU, so workers that share one add their arrays on the host. Only
    the thread that sums touches the communicator: it never blocks, and so sees an interruption.
    """

    _communicator: Any = None
    _turn: "threading.Lock | None" = None

    @property
    def uses_nccl(self) -> bool:
        """Whether GPU arrays go straight from card to card."""
        return self._communicator is not None

    def start_nccl(self) -> None:
        """Join the other workers' current GPUs, if each has its own, once no other run has them."""
        host, card = os.environ.get("NCCL_HOSTID", socket.gethostname()), cupy().cuda.Device()
        if len(set(self.gather((host, card.pci_bus_id)))) < self.size:
            return
        # Otherwise NCCL connects within the first sums, which then block.
        os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")
        self._nccl = nccl = load_nccl()
        self.take_turn(_turns[card.pci_bus_id])
        meeting = self.gather(nccl.get_unique_id() if self.rank == 0 else None)[0]
        joining: Future[Any] = Future()

        def join() -> None:
            try:
                with card:
                    joining.set_result(nccl.NcclCommunicator(self.size, meeting, self.rank))
            except BaseException as error:
                joining.set_exception(error)

        # NCCL's start cannot be called off, so a thread is left behind if a worker is lost in it.
        threading.Thread(target=join, name="treemill-nccl", daemon=True).start()
        try:
            with self._waiting():
                while not wait([joining], _POLL_SECONDS).done:
                    self.check()
            self._communicator = joining.result()
        except Interrupted:
            joining.add_done_callback(lambda late: late.exception() or late.result().abort())
            raise
        except nccl.NcclError as error:
            raise Interrupted(
                f"NCCL cannot link their GPUs: {error}; NCCL_DEBUG=WARN on the workers shows why"
            ) from error

    def take_turn(self, turn: threading.Lock) -> None:
        """Hold every worker's `turn` until `close`. No run keeps some while it waits for others."""
        while True:
            self._turn = turn if turn.acquire(blocking=False) else None
            if all(self.gather(self._turn is not None)):
                return
            self._end_turn()
            time.sleep(self.gather(random.SystemRandom().uniform(0.01, 0.2))[0])

    def close(self) -> None:
        self._abort_nccl()
        self._end_turn()
        super().close()

    def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            turn.release()

    def _abort_nccl(self) -> None:
        communicator, self._communicator = self._communicator, None
        if communicator is not None:
            with suppress(self._nccl.NcclError):
                communicator.abort()

    def _reduce(self, array: Array, combine: np.ufunc) -> None:
        self.check()
        if device_of(array) != CUDA:
            super()._reduce(array, combine)
        elif self._communicator is None:
            copy = to_host(array)
            super()._reduce(copy, combine)
            copy_into(array, copy)
        else:
            try:
                self._reduce_on_cards(array, combine)
            except (Interrupted, self._nccl.NcclError) as error:
                # A kernel that waits for a lost worker ends only when its communicator is aborted.
                self.interrupt(str(error))
                self._abort_nccl()
                self.check()

    def _reduce_on_cards(self, array: Array, combine: np.ufunc) -> None:
        kind = getattr(self._nccl, f"NCCL_{array.dtype.name.upper()}")
        operation = self._nccl.NCCL_SUM if combine is np.add else self._nccl.NCCL_MAX
        stream, address = cupy().cuda.get_current_stream(), address_of(array)
        with self._waiting():
            self._communicator.allReduce(address, address, array.size, kind, operation, stream.ptr)
            while not stream.done:
                if self.waited > _SPINNING_SECONDS:
                    self._communicator.check_async_error()
                    self.check()
                    time.sleep(_POLL_SECONDS)
        # A sum that has failed leaves nonsense, which the caller's next kernel must not see.
        self._communicator.check_async_error()
