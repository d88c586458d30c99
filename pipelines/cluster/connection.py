"""The clients behind --workers and --scheduler."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, SpecCluster

from treemill.device import CUDA, DeviceName, choose_device
from treemill.errors import ClusterError

KEEP_RESTARTING = {"distributed.deploy.lost-worker-timeout": "1d"}
"""By default, Dask gives a worker up if it is not back 15 seconds after a death."""

_LOOPBACK = "127.0.0.1"
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
"""A terminal signals the workers too, but it is for the client to stop them."""


@contextmanager
def local_client(workers: int, device: DeviceName, threads: int | None = None) -> Iterator[Any]:
    """Start worker processes that share out this machine's cores, and its GPUs in turn."""
    gpus = _visible_gpus() if choose_device(device).kind == "cuda" else []
    threads = threads or max(1, CPU_COUNT // workers)

    def worker(index: int) -> dict[str, Any]:
        # Arrow sizes its pool by OMP_NUM_THREADS, which Dask would set to 1.
        environment = {"OMP_NUM_THREADS": str(threads)}
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = gpus[index % len(gpus)]
        # Dask cannot spill bins, so a memory limit could only kill a worker that would have fitted.
        options = {"nthreads": threads, "memory_limit": 0, "env": environment}
        options |= {"preload": [_IGNORE_CTRL_C], "silence_logs": logging.CRITICAL}
        return {"cls": Nanny, "options": options | _private()}

    scheduler = {"cls": Scheduler, "options": _private()}
    specs = {index: worker(index) for index in range(workers)}
    with (
        dask.config.set(KEEP_RESTARTING),
        SpecCluster(specs, scheduler, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(workers, timeout=60)
        yield client


def remote_client(address: str) -> Any:
    """Connect to a scheduler that is already running."""
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, which looks "
            "like tcp://host:8786."
        ) from error


def _private() -> dict[str, Any]:
    return {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}


def _visible_gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",") if visible else [str(i) for i in range(CUDA.native.device_count())]
