"""The client's part in a run: start a task on every worker, listen, and start again on a loss."""

import asyncio
import logging
import math
import pickle
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, Queue

from treemill.errors import ClusterError, ConfigError
from treemill.ingest import BinnedDataset, Dataset
from treemill.ingest.sources.files.lakes.formats import as_snapshot
from treemill.pipelines.branch import Branch
from treemill.pipelines.cluster.collections import Detached, check_partitions, publishing
from treemill.pipelines.cluster.roll import Roll
from treemill.pipelines.cluster.worker import (
    POLL_SECONDS,
    Exited,
    Finished,
    Stopped,
    this_process,
    work,
)
from treemill.pipelines.definition.plain_settings import replace_values
from treemill.pipelines.events import Checkpointed, Notice, Report
from treemill.pipelines.run.execution import Job
from treemill.stage import Stage

_CAUSE_SECONDS = 10
"""How long to wait, once a worker has lost touch, for the error or the death behind it."""


class _WorkerLost(Exception):
    """This attempt cannot finish, but another may."""


def run_on_cluster(job: Job, client: Any, restarts: int, report: Report) -> Any:
    """Run `job` on all of the client's workers, starting again at most `restarts` times."""
    _check(job, client)
    # A table's object may hold connections, which cannot be sent.
    stages = replace_values(job.stages, lambda value: as_snapshot(value) or value)
    detached = Detached(replace(job, stages=stages, run_id=uuid.uuid4().hex), client)
    try:
        return _keep_trying(detached, client, restarts, report)
    finally:
        detached.release()


def _keep_trying(detached: Detached, client: Any, restarts: int, report: Report) -> Any:
    listener, roll = _Listener(report), Roll(client, detached.job.timeout)
    for remaining in range(restarts, -1, -1):
        try:
            job = replace(detached.job, states=listener.states)
            return _attempt(job, client, detached.futures, listener, roll)
        except _WorkerLost as loss:
            if not remaining:
                raise ClusterError(
                    f"{loss}, and the run had already started again {restarts} time(s). See the "
                    "workers' logs. If they ran out of memory, use more or larger workers."
                ) from None
            report(Notice(f"{loss}; going on with the workers that remain.", logging.WARNING))
            detached.recover()
    raise ConfigError(f"restarts is {restarts}; choose 0 or more.")


def _check(job: Job, client: Any) -> None:
    if not isinstance(client, Client) or client.asynchronous:
        raise ConfigError(f"client is {client!r:.80}; give a synchronous dask.distributed.Client.")
    if last := _ending_with_rows(job.stages):
        raise ConfigError(
            f"The pipeline ends with {type(last).__name__}, whose rows would gather on "
            "the client. End it with Train, Export or Score, or run it without a cluster."
        )


def _ending_with_rows(stages: Sequence[Stage]) -> Stage | None:
    if isinstance(last := stages[-1], Branch):
        return next(filter(None, map(_ending_with_rows, last.branches.values())), None)
    return last if issubclass(last.gives, Dataset | BinnedDataset) else None


@dataclass
class _Listener:
    """Passes the workers' messages on, and keeps the checkpoints, which must outlive any worker."""

    report: Report
    states: dict[str, bytes] = field(default_factory=dict)
    warned: set[str] = field(default_factory=set)

    def hear(self, queue: Any) -> Iterator[Finished | Stopped | Exited]:
        for batch in queue.get(batch=True):
            for message in pickle.loads(batch):
                if isinstance(message, Finished | Stopped | Exited):
                    yield message
                elif isinstance(message, Checkpointed):
                    self.states[message.key] = message.state
                elif not isinstance(message, Warning):
                    self.report(message)
                elif str(message) not in self.warned:
                    self.warned.add(str(message))
                    warnings.warn(message, stacklevel=1)


def _attempt(job: Job, client: Any, partitions: list[Any], listener: _Listener, roll: Roll) -> Any:
    name = f"treemill-{uuid.uuid4().hex}"
    pickled = _pickle(job)
    with _reaching_scheduler(client):
        workers = roll.gather()
        with (
            publishing(client, name, partitions),
            closing(Queue(name, client)) as queue,
            _running(client, name, workers, _ship(client, pickled, workers, roll)) as tasks,
        ):
            outcome = _await_outcome(roll, queue, tasks, partitions, listener)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome.value


def _await_outcome(
    roll: Roll, queue: Any, tasks: dict[str, Any], partitions: list[Any], listener: _Listener
) -> Finished | BaseException:
    """A worker that loses a peer just returns, so a failure's cause is never hidden by its echo."""
    finished: dict[int, Finished] = {}
    stopped, deadline = None, math.inf
    while True:
        ended = {address: task for address, task in tasks.items() if task.done()}
        for message in listener.hear(queue):
            if isinstance(message, Finished):
                finished[message.rank] = message
            elif isinstance(message, Exited):
                return message.error
            elif stopped is None:
                stopped, deadline = message, time.monotonic() + _CAUSE_SECONDS
        if len(finished) == len(tasks):
            return finished[0]
        check_partitions(partitions)
        for address, task in ended.items():
            if task.status == "error":
                error: BaseException = task.exception().with_traceback(task.traceback())
                if isinstance(error, KilledWorker):
                    return _WorkerLost(f"Worker {address} was lost")
                error.add_note(f"Raised on worker {address}.")
                return error
        if lost := sorted(tasks.keys() - roll.present()):
            return _WorkerLost(f"Worker {lost[0]} was lost")
        if len(ended) == len(tasks) or time.monotonic() > deadline:
            reason = stopped.reason if stopped else "their tasks were cancelled"
            return _WorkerLost(f"The workers lost touch with each other ({reason})")
        time.sleep(POLL_SECONDS)


def _ship(client: Any, job: bytes, workers: list[str], roll: Roll) -> Any:
    """Send the job to a worker. Dask's own call would wait without end for one that is frozen."""
    sending = asyncio.run_coroutine_threadsafe(
        client.scatter(job, workers=workers, hash=False, asynchronous=True),
        client.loop.asyncio_loop,
    )
    while not wait([sending], POLL_SECONDS).done:
        if lost := sorted(set(workers) - roll.present()):
            sending.cancel()
            raise _WorkerLost(f"Worker {lost[0]} was lost")
    if isinstance(error := sending.exception(), KeyError):
        raise _WorkerLost(f"Worker {error.args[0]} was lost")
    return sending.result()


@contextmanager
def _running(client: Any, name: str, workers: list[str], shipped: Any) -> Iterator[dict[str, Any]]:
    """Start a task on each worker, and cancel them all on the way out."""
    tasks = {}
    try:
        for rank, address in enumerate(workers):
            arguments = name, rank, len(workers), shipped, this_process()
            tasks[address] = client.submit(work, *arguments, key=(name, rank), workers=[address])
        yield tasks
    finally:
        if client.status == "running":
            client.cancel([*tasks.values(), shipped])
            client.set_metadata([name], {})


def _pickle(job: Job) -> bytes:
    try:
        return bytes(cloudpickle.dumps(job))
    except (TypeError, pickle.PicklingError) as error:
        raise ConfigError(
            f"The pipeline cannot be sent to the workers: {error}. Give its stages paths, tables "
            "and functions that can be pickled."
        ) from error


@contextmanager
def _reaching_scheduler(client: Any) -> Iterator[None]:
    """A client that has lost its scheduler raises errors of many kinds."""
    try:
        yield
    except Exception as error:
        if client.status != "running":
            raise ClusterError(
                "The Dask client has lost its scheduler. Start that again; with a cache, the next "
                "run resumes from the last checkpoint."
            ) from error
        if isinstance(error, OSError):
            raise _WorkerLost(f"A connection failed ({error})") from error
        raise
