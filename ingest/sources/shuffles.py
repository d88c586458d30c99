"""Finding the steps of a Dask collection whose order of rows cannot be had a second time.

A shuffle's or a join's order varies with timing, and with the columns that the optimiser keeps.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from treemill.errors import DataError

_SHUFFLE = re.compile(
    r"(shuffle-transfer|hash-join-transfer|zpartd|group-(task|simple)shuffle|inter-broadcastjoin)-"
)
"""Inner tasks of each of a DataFrame's shuffles. Fusing leaves their names, and persisting drops
them. An Array's own shuffles follow given indices."""


def is_dask_frame(value: Any) -> bool:
    """Say whether `value` is a Dask DataFrame, Series or Index."""
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "divisions")


def _row_keys(value: Any) -> Iterator[Any]:
    """Yield the keys of the tasks that make a Dask collection's rows; none for other values."""
    if is_dask_frame(value):
        waiting, seen = [value.expr.lower_completely()], set()
        while waiting:
            step = waiting.pop()
            if step._name not in seen:
                seen.add(step._name)
                # The inner tasks of a shuffle on disk get new names each time they are listed.
                is_on_disk = type(step).__name__ == "DiskShuffle"
                yield from [f"zpartd-{step._name}"] if is_on_disk else step._layer()
                # A scalar, such as a count of distinct values, has no rows to order.
                waiting += [other for other in step.dependencies() if not _is_scalar(other)]
    elif hasattr(type(value), "__dask_graph__"):
        yield from value.__dask_graph__() or ()


def shuffles_among(keys: Iterable[Any]) -> set[str]:
    """Return a name for each shuffle or join that the tasks with these keys are part of."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return set(filter(_SHUFFLE.match, names))


def shuffles(value: Any) -> set[str]:
    """Name the shuffles and joins that computing `value` would run."""
    return shuffles_among(_row_keys(value))


def unpaired(setting: str) -> DataError:
    """Return the error for a label or its like whose rows may be in another order."""
    return DataError(
        f"The {setting} and its source do not come from one Dask shuffle or join, whose order of "
        "rows differs each time, so they could be paired wrongly. Make it a column of the source "
        f"and give its name, as in {setting}='y'. Or persist() the shuffled frame, and take both "
        "from that."
    )


def _is_scalar(step: Any) -> bool:
    return hasattr(type(step), "ndim") and step.npartitions == 1 and step.ndim == 0
