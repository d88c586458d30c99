"""Dask DataFrames and Arrays as sources: their partitions go from worker to worker."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

from dask import delayed, is_dask_collection
from distributed import get_client

from treemill.errors import ClusterError, DataError
from treemill.ingest.sources.partitions import Partitions
from treemill.ingest.sources.shuffles import is_dask_frame
from treemill.pipelines.cluster.host_collective import HostCollective
from treemill.pipelines.cluster.pairing import keeping_shared_steps, paired_collections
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


class Detached:
    """A job without its collections, whose partitions are being computed as `futures`.

    They are computed once and kept, because a second computation may order rows otherwise.
    """

    def __init__(self, job: Job, client: Any) -> None:
        self._client = client
        self._partitions: list[Any] = []
        paired = paired_collections(job.stages, client)
        self._is_paired = bool(paired)
        shared = dict(zip(map(id, paired), keeping_shared_steps(paired), strict=True))

        def detach(value: Any, whole: bool) -> Any:
            if not is_dask_collection(value):
                return value
            start, own = len(self._partitions), shared.get(id(value), value)
            self._partitions += (
                [_whole(own)] if whole else _row_blocks(own, id(value) not in shared)
            )
            return _Published(start, len(self._partitions), whole)

        roles_detached = _replace_roles(job.stages, partial(detach, whole=True))
        self.job = replace(job, stages=replace_values(roles_detached, partial(detach, whole=False)))
        self.futures = self._compute()

    def recover(self) -> None:
        """After a worker's loss, compute everything again if labels must match their rows.

        Dask would compute only what was lost, perhaps in another order than what was kept.
        """
        if self._is_paired:
            self._client.cancel(self.futures)
            self.futures = self._compute()

    def release(self) -> None:
        """Let the cluster forget the partitions."""
        for future in self.futures:
            future.release()

    def _compute(self) -> list[Any]:
        partitions = self._partitions
        if self._is_paired:
            # Under keys of this computation's own, so that no kept result can stand in for one.
            partitions = [delayed(itemgetter(0), pure=False)([part]) for part in partitions]
        return list(self._client.compute(partitions)) if partitions else []


def _replace_roles(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change the labels and their like of all stages, those within others' settings included."""
    if isinstance(value, Stage):
        settings = {name: getattr(value, name) for name in value.model_fields_set}
        return value.model_copy(
            update={
                name: change(own) if name in value.per_row_settings else _replace_roles(own, change)
                for name, own in settings.items()
            }
        )
    if type(value) is dict:
        return {key: _replace_roles(item, change) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_replace_roles(item, change) for item in value)
    return value


def _whole(collection: Any) -> Any:
    """Join a collection's partitions. Dask's own way would optimise it apart from its source."""
    if is_dask_frame(collection):
        from dask.dataframe.dispatch import concat

        return delayed(concat)(collection.to_delayed(optimize_graph=False))
    if hasattr(collection, "rechunk"):
        join, _ = collection.__dask_postcompute__()
        return delayed(join)(collection.to_delayed(optimize_graph=False).tolist())
    return delayed(collection)


def _row_blocks(collection: Any, optimize: bool) -> list[Any]:
    if not hasattr(collection, "to_delayed"):
        raise DataError(
            f"Cannot read a {type(collection).__name__}. Give a Dask DataFrame or Array."
        )
    if hasattr(collection, "rechunk"):
        columns = dict.fromkeys(range(1, collection.ndim), -1)
        return list(collection.rechunk(columns).to_delayed(optimize_graph=optimize).flat)
    return list(collection.to_delayed(optimize_graph=optimize))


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
    """On a worker, give a detached job its collections, and let the partitions go afterwards."""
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
