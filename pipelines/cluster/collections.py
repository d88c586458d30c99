"""Dask DataFrames and Arrays as sources: their partitions go from worker to worker."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dask import delayed, is_dask_collection
from distributed import get_client

from treemill.errors import ClusterError, DataError
from treemill.ingest.sources.partitions import Partitions
from treemill.pipelines.cluster.host_collective import HostCollective
from treemill.pipelines.definition.plain_settings import replace_values
from treemill.pipelines.run.execution import Job
from treemill.stage import Stage


@dataclass(frozen=True)
class _Published:
    """Stands for a collection whose partitions are this range of the published futures."""

    start: int
    stop: int
    whole: bool
    """Labels and the like, given beside a source, are one future that each worker fetches."""


def detach_partitions(job: Job, client: Any) -> tuple[Job, list[Any]]:
    """Start computing the job's collections; return the job without them, and their futures.

    Partitions are computed once and kept, because a second computation may order rows otherwise.
    """
    partitions: list[Any] = []
    beside = set(map(id, _per_row_values(job.stages)))

    def detach(value: Any) -> Any:
        if not is_dask_collection(value):
            return value
        start, whole = len(partitions), id(value) in beside
        partitions.extend([delayed(value)] if whole else _row_blocks(value))
        return _Published(start, len(partitions), whole)

    job = replace(job, stages=replace_values(job.stages, detach))
    return job, client.compute(partitions) if partitions else []


def _per_row_values(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the labels and their like of all stages, those within others' settings included."""
    for value in values:
        if isinstance(value, Stage):
            yield from (getattr(value, name) for name in value.per_row_settings)
            yield from _per_row_values(dict(value).values())
        elif type(value) is dict:
            yield from _per_row_values(value.values())


def _row_blocks(collection: Any) -> list[Any]:
    if not hasattr(collection, "to_delayed"):
        raise DataError(
            f"Cannot read a {type(collection).__name__}. Give a Dask DataFrame or Array."
        )
    if hasattr(collection, "rechunk"):
        columns = dict.fromkeys(range(1, collection.ndim), -1)
        return list(collection.rechunk(columns).to_delayed().flat)
    return list(collection.to_delayed())


def check_partitions(futures: list[Any]) -> None:
    """Raise if a partition will never come, for which the workers would wait forever."""
    for future in futures:
        if future.cancelled():
            raise ClusterError(
                f"The partition {future.key} is gone, and Dask cannot compute it again. Build the "
                "collection from files, not from scattered data, or give Read the files."
            )


@contextmanager
def publishing(client: Any, name: str, futures: list[Any]) -> Iterator[None]:
    """Let the workers of the attempt called `name` find the partitions."""
    client.publish_dataset(futures, name=name)
    try:
        yield
    finally:
        if client.status == "running":
            client.unpublish_dataset(name)


@contextmanager
def attaching(job: Job, name: str, collective: HostCollective) -> Iterator[Job]:
    """On a worker, undo `detach_partitions`, and let the partitions go afterwards."""
    futures = get_client().get_dataset(name)
    try:
        yield _attach(job, name, futures, collective)
    finally:
        for future in futures:
            future.release()


def _attach(job: Job, name: str, futures: list[Any], collective: HostCollective) -> Job:
    collective.gather(None)
    if collective.rank == 0:
        # Done here too, or a client that is killed would leave the rows in memory for good.
        get_client().unpublish_dataset(name)

    def attach(value: Any) -> Any:
        if not isinstance(value, _Published):
            return value
        if value.whole:
            return _fetch(futures[value.start], collective)
        return Partitions(
            [partial(_fetch, f, collective) for f in futures[value.start : value.stop]]
        )

    return replace(job, stages=replace_values(job.stages, attach))


def _fetch(future: Any, collective: HostCollective) -> Any:
    while not future.done():
        collective.check()
        time.sleep(0.01)
    return future.result()
