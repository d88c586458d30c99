"""The collective of workers that have GPUs."""

import os
import socket
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from treemill.device import CUDA, Array, address_of, copy_into, cupy, device_of, to_host
from treemill.errors import DeviceError
from treemill.pipelines.cluster.host_collective import HostCollective, Interrupted


class GpuCollective(HostCollective):
    """Combines GPU arrays with NCCL, and host values as its base class does.

    NCCL refuses two ranks on one GPU, so workers that share one add their arrays on the host.
    """

    _communicator: Any = None

    @property
    def uses_nccl(self) -> bool:
        """Whether GPU arrays go straight from card to card."""
        return self._communicator is not None

    def start_nccl(self) -> None:
        """Join the other workers' GPUs, if each has its own."""
        host = os.environ.get("NCCL_HOSTID", socket.gethostname())
        if len(set(self.gather((host, cupy().cuda.Device().pci_bus_id)))) < self.size:
            return
        try:
            self._nccl = import_module("cupy_backends.cuda.libs.nccl")
        except ImportError as error:
            raise DeviceError(
                f"Several GPUs need NCCL ({error}). Install treemill's 'nccl' extra on each worker."
            ) from error
        meeting = self.gather(self._nccl.get_unique_id() if self.rank == 0 else None)[0]
        try:
            self._communicator = self._nccl.NcclCommunicator(self.size, meeting, self.rank)
        except self._nccl.NcclError as error:
            raise DeviceError(
                f"NCCL cannot link the workers' GPUs ({error}). Start the workers with "
                "NCCL_DEBUG=WARN to see why."
            ) from error

    def interrupt(self) -> None:
        super().interrupt()
        # A kernel that waits for a dead worker ends only when its communicator is aborted.
        self._abort_nccl()

    def close(self) -> None:
        self._abort_nccl()
        super().close()

    def _abort_nccl(self) -> None:
        communicator, self._communicator = self._communicator, None
        if communicator is not None:
            with suppress(self._nccl.NcclError):
                communicator.abort()

    def _reduce(self, array: Array, combine: np.ufunc) -> None:
        communicator = self._communicator
        self.check()
        if device_of(array) != CUDA:
            super()._reduce(array, combine)
        elif communicator is None:
            copy = to_host(array)
            super()._reduce(copy, combine)
            copy_into(array, copy)
        else:
            kind = getattr(self._nccl, f"NCCL_{array.dtype.name.upper()}")
            operation = self._nccl.NCCL_SUM if combine is np.add else self._nccl.NCCL_MAX
            stream, address = cupy().cuda.get_current_stream(), address_of(array)
            try:
                communicator.allReduce(address, address, array.size, kind, operation, stream.ptr)
            except self._nccl.NcclError as error:
                raise Interrupted(str(error)) from error
            # An aborted sum leaves nonsense, which the caller's next kernel must not see.
            stream.synchronize()
            self.check()
