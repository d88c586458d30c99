"""Keeping each row's label and its like with its features, where Dask computes either.

They are paired by position, so both must come out of the very same shuffles, computed once.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dask import is_dask_collection
from distributed import futures_of

from treemill.errors import DataError
from treemill.ingest.sources.shuffles import is_dask_frame, shuffles, shuffles_among, unpaired
from treemill.stage import Stage


def paired_collections(stages: Sequence[Stage], client: Any) -> list[Any]:
    """Return the Dask roles and their Dask sources; refuse any whose rows may not line up."""
    paired = []
    for source, setting, role in _roles(stages, None):
        if isinstance(role, list | tuple) and any(map(is_dask_collection, role)):
            raise DataError(
                f"{setting} is a list of Dask collections. Give one DataFrame or Array that has "
                "them as its columns, or the names of the source's columns."
            )
        lazy = list(filter(is_dask_collection, (source, role)))
        if shuffles(source) != shuffles(role) or (
            len(lazy) == 2 and _past_shuffles(source, client) != _past_shuffles(role, client)
        ):
            raise unpaired(setting)
        if is_dask_collection(role):
            paired += lazy
    return paired


def keeping_shared_steps(collections: Sequence[Any]) -> list[Any]:
    """Return the collections, optimised only so far that what they share is still computed once.

    Fusing would give each its own copy of a step, such as a function that draws rows at random.
    Dropping unused columns early would give each its own join.
    """
    if any(shuffles(c) or _has_join(c) for c in collections if is_dask_frame(c)):
        return list(collections)
    return [c.optimize(fuse=False) if is_dask_frame(c) else c for c in collections]


def _roles(values: Iterable[Any], source: Any) -> Iterator[tuple[Any, str, Any]]:
    """Yield the source, name and value of each per-row setting that holds values, not names.

    A stage without a source of its own works on that of the stage before it.
    """
    for value in values:
        if isinstance(value, Stage):
            source = getattr(value, "source", source)
            for name in value.per_row_settings:
                if not _is_names(role := getattr(value, name)):
                    yield source, name, role
            yield from _roles(dict(value).values(), source)
        elif type(value) is dict:
            yield from _roles(value.values(), source)
        elif type(value) is tuple:
            yield from _roles(value, source)


def _is_names(role: Any) -> bool:
    if isinstance(role, list | tuple):
        return all(isinstance(item, str) for item in role) and len(set(role)) == len(role)
    return role is None or isinstance(role, str)


def _has_join(frame: Any) -> bool:
    return any("Merge" in type(step).__name__ for step in frame.expr.lower_completely().walk())


def _past_shuffles(collection: Any, client: Any) -> set[str]:
    """Name the shuffles behind a collection's persisted partitions. The scheduler knows them."""

    # Defined here, so that it travels whole to a scheduler that lacks treemill.
    def ancestors(keys: list[Any], dask_scheduler: Any) -> list[Any] | None:
        if any(key not in dask_scheduler.tasks for key in keys):
            return None
        waiting, seen = [dask_scheduler.tasks[key] for key in keys], set()
        while waiting:
            if (task := waiting.pop()).key not in seen:
                seen.add(task.key)
                waiting += task.dependencies
        return list({key[0] if isinstance(key, tuple) else key for key in seen})

    futures = futures_of(collection)
    while keys := [future.key for future in futures if not future.cancelled()]:
        if (found := client.run_on_scheduler(ancestors, keys)) is not None:
            return shuffles_among(found)
        time.sleep(0.01)  # The tasks are still on their way there.
    return set()
