"""One worker's part in a run: meet the others, run the stages, and keep the client informed."""

import gc
import logging
import os
import pickle
import socket
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import cloudpickle
from distributed import Queue, get_client, get_worker, secede
from distributed.comm import get_address_host, parse_address, unparse_address, unparse_host_port

from treemill.collective import Collective
from treemill.device import choose_device
from treemill.errors import ClusterError, ConfigError, TreemillWarning
from treemill.pipelines.cluster.collections import attaching
from treemill.pipelines.cluster.gpu_collective import GpuCollective
from treemill.pipelines.cluster.host_collective import HostCollective, Interrupted
from treemill.pipelines.cluster.pulse import pulsing
from treemill.pipelines.events import Event, Notice, Report
from treemill.pipelines.run.execution import Job, execute
from treemill.threads import usable_cores

POLL_SECONDS = 0.05
_LEAST_MEETING_SECONDS = 600
"""A worker may first have other tasks to finish."""
_OUTBOX: ContextVar[deque[Any]] = ContextVar("outbox")


@dataclass(frozen=True)
class Finished:
    """A worker's last message. Rank 0's holds the pipeline's output."""

    rank: int
    value: Any


@dataclass(frozen=True)
class Stopped:
    """The last message of a worker that has lost touch with another."""

    reason: str


@dataclass(frozen=True)
class Exited:
    """The last message of a worker whose stage tried to end the process, as the client's should."""

    error: SystemExit | KeyboardInterrupt


def work(
    name: str, rank: int, size: int, pickled_job: bytes, client_process: tuple[str, int]
) -> None:
    """The Dask task of one rank in the attempt called `name`. Cancelling it stops the stages."""
    # Give up the task's slot: partitions of a Dask source, and other runs, may need it.
    secede()
    try:
        _run(name, rank, size, _unpickle(pickled_job), client_process)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        # Tracebacks and cycles would keep the bins, whose memory the next run needs.
        gc.collect()


def _run(name: str, rank: int, size: int, job: Job, client_process: tuple[str, int]) -> None:
    with closing(GpuCollective(rank, size)) as collective, _mailing(name, collective) as outbox:

        def report(event: Event) -> None:
            collective.check()
            if rank == 0:
                outbox.append(event)

        try:
            with (
                _forwarding_warnings(outbox, client_process),
                _linked(name, collective, job.timeout),
            ):
                with attaching(job, name, collective) as job:
                    value = execute(_fit_to_workers(job, collective, report), report, collective)
                # Nobody hangs up before the others have read all that they were sent.
                collective.gather(None)
            outbox.append(Finished(rank, value if rank == 0 else None))
        except Interrupted as interruption:
            traceback.clear_frames(interruption.__traceback__)
            outbox.append(Stopped(str(interruption)))
        except (SystemExit, KeyboardInterrupt) as error:
            outbox.append(Exited(error))


def _unpickle(pickled_job: bytes) -> Job:
    try:
        job: Job = pickle.loads(pickled_job)
    except ImportError as error:
        raise ConfigError(
            f"A worker cannot import the pipeline's code: {error}. Install that module on every "
            "worker, or send it with client.upload_file."
        ) from error
    return job


@contextmanager
def _linked(name: str, collective: GpuCollective, timeout: float) -> Iterator[None]:
    """Connect to the other ranks twice: once for the stages, and once to keep watch."""
    addresses = partial(_meet, name, collective, timeout)
    with closing(HostCollective(collective.rank, collective.size)) as line:
        _connect(collective, addresses, timeout)
        _connect(line, lambda own: collective.gather(own, timeout), timeout)
        with pulsing(collective, line, timeout):
            yield


def _connect(
    collective: HostCollective, exchange: Callable[[str], list[str]], timeout: float
) -> None:
    """Listen, learn through `exchange` where the other ranks do, and link up with them."""
    worker = get_worker()
    protocol = parse_address(worker.address)[0]
    scheme = "tls" if protocol in ("tls", "wss") else "tcp"
    bound, public = (
        "127.0.0.1" if protocol == "inproc" else get_address_host(address)
        for address in (worker.listen_address, worker.address)
    )
    security = worker.security.get_listen_args("worker")
    with collective.listening(unparse_address(scheme, unparse_host_port(bound)), security) as port:
        addresses = exchange(unparse_address(scheme, unparse_host_port(public, port)))
        collective.connect(addresses, worker.security.get_connection_args("worker"), timeout)


def _meet(name: str, collective: HostCollective, timeout: float, address: str) -> list[str]:
    """Post this rank's address in the scheduler's metadata, and wait for the others'."""
    client, seconds = get_client(), max(_LEAST_MEETING_SECONDS, timeout)
    client.set_metadata([name, str(collective.rank)], address)
    deadline = time.monotonic() + seconds
    while len(posted := client.get_metadata([name])) < collective.size:
        collective.check()
        if time.monotonic() > deadline:
            raise ClusterError(
                f"Only {len(posted)} of {collective.size} workers started the pipeline within "
                f"{seconds:g} seconds. Free the others, which are busy or paused, or raise timeout."
            )
        time.sleep(POLL_SECONDS / 5)
    return [posted[str(rank)] for rank in range(collective.size)]


def _fit_to_workers(job: Job, collective: GpuCollective, report: Report) -> Job:
    """The backends exchange different sums, so every worker must use the same one."""
    device, threads = choose_device(job.device), get_worker().state.nthreads
    kinds = set(collective.gather(device.kind))
    if kinds == {"cuda"}:
        # dask-cuda gives a worker one thread, so that one task at a time has its GPU.
        threads = max(threads, share_of_cores(collective))
    if kinds == {"cuda"} and collective.size > 1:
        with device.current():
            collective.start_nccl()
        if not collective.uses_nccl:
            text = "Workers share a GPU, so their sums go through the host. Start one for each GPU."
            report(Notice(text, logging.WARNING))
    if len(kinds) > 1:
        report(Notice("Some workers cannot use a GPU, so all use the CPU.", logging.WARNING))
    return replace(
        job, device=job.device if len(kinds) == 1 else "cpu", threads=job.threads or threads
    )


def share_of_cores(collective: Collective) -> int:
    """Return this worker's cores, divided among the workers that may use the same ones."""
    own = socket.gethostname(), os.sched_getaffinity(0)
    return max(1, usable_cores() // collective.gather(own).count(own))


@contextmanager
def _mailing(name: str, collective: GpuCollective) -> Iterator[deque[Any]]:
    """Send what is put in the outbox to the client, and pass a cancellation on to the stages."""
    worker = get_worker()
    task, queue = worker.state.tasks[worker.get_current_task()], Queue(name, get_client())
    outbox: deque[Any] = deque()
    finished = threading.Event()

    def send() -> None:
        if messages := [outbox.popleft() for _ in range(len(outbox))]:
            queue.put(cloudpickle.dumps(messages))

    def watch() -> None:
        try:
            # Dask cancels the task when the client does, and when the client is gone.
            while not finished.wait(POLL_SECONDS) and task.state != "cancelled":
                send()
        except Exception as error:  # A client that has closed meanwhile fails in several ways.
            logging.getLogger("treemill").warning("The scheduler is out of reach: %s", error)
        finally:
            if not finished.is_set():
                collective.interrupt()

    watcher = threading.Thread(target=watch, name="treemill-watcher", daemon=True)
    watcher.start()
    with closing(queue):
        try:
            yield outbox
        finally:
            finished.set()
            watcher.join()
            send()


@contextmanager
def _forwarding_warnings(outbox: deque[Any], client_process: tuple[str, int]) -> Iterator[None]:
    if client_process != this_process():
        _route_warnings()
    token = _OUTBOX.set(outbox)
    try:
        yield
    finally:
        _OUTBOX.reset(token)


@cache
def _route_warnings() -> None:
    """Runs may overlap on a worker, so one lasting hook serves them all."""
    show = warnings.showwarning

    def route(message: Warning | str, *details: Any, **named: Any) -> None:
        if (outbox := _OUTBOX.get(None)) is None:
            show(message, *details, **named)
        else:
            outbox.append(message)

    warnings.simplefilter("always", TreemillWarning)
    warnings.showwarning = route


def this_process() -> tuple[str, int]:
    """Return what tells this process from the cluster's others."""
    return socket.gethostname(), os.getpid()
