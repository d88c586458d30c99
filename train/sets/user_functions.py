"""What users' objectives and metrics are given, and the checks of what they return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU, Array, Device, to_host
from treemill.errors import ConfigError, suggestion
from treemill.ingest.binning.kept import KeptColumns
from treemill.train.sets.scored import ScoredSet


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The `data` of a custom objective or metric: views of the learner's own arrays.

    They are NumPy arrays on the CPU and CuPy arrays on the GPU. Do not write to them.
    """

    name: str
    """'train', or the validation set's name."""
    labels: Array
    """float32, shaped (n,) or (n, targets). A class is given as its position in the classes."""
    weights: Array | None
    """float32, shaped (n,). The function applies them itself."""
    query_starts: NDArray[np.int64] | None
    """On the host: where each query's rows start, then the number of rows."""
    first_row: int
    """On a cluster, how many rows come before these."""
    columns: Mapping[str, NDArray[Any]] = field(default_factory=lambda: columns_for_users(None))
    """On the host: the columns in `Read`'s `keep`, by name and in the order of `labels`."""


class _NamedColumns(dict[str, NDArray[Any]]):
    def __missing__(self, name: str) -> NDArray[Any]:
        raise ConfigError(
            f"A function of yours asked for the column {name!r}, which these rows do not have."
            f"{suggestion(str(name), self)} Name it in Read's keep, and give it in every source."
        )


def columns_for_users(kept: KeptColumns | None) -> Mapping[str, NDArray[Any]]:
    """Return what `Rows.columns` holds."""
    return _NamedColumns(kept.values if kept else {})


def rows_for_users(rows: ScoredSet) -> Rows:
    """Return the `data` of a custom function."""
    return Rows(
        name=rows.source.valid_name or "train",
        labels=by_row(rows.labels),
        weights=None if rows.weights is None else by_row(rows.weights[None]),
        query_starts=rows.binned.query_starts,
        first_row=rows.binned.first_row,
        columns=columns_for_users(rows.binned.kept),
    )


def function_name(function: Callable[..., Any]) -> str:
    """Name a function, a `functools.partial` of one, or a callable object."""
    inner = getattr(function, "func", function)
    return str(getattr(function, "__name__", getattr(inner, "__name__", type(inner).__name__)))


def by_row(array: Array) -> Array:
    """View (columns, rows) as users expect it: (rows,) or (rows, columns), read-only on the CPU."""
    view = array[0] if len(array) == 1 else array.T
    if type(view) is np.ndarray:
        view.flags.writeable = False
    return view


def returned_pair(pair: Any, who: str, device: Device, rows: int) -> tuple[Array, Array]:
    """Check the gradient and hessian that `who` returned, and view them as (columns, rows)."""
    wanted = f"{who} must return (gradient, hessian): two arrays of numbers"
    if not isinstance(pair, tuple | list) or len(pair) != 2 or any(part is None for part in pair):
        raise ConfigError(f"{wanted}. It returned {pair!r:.80}.")
    try:
        gradient, hessian = (
            device.xp.asarray(to_host(part) if device == CPU else part, np.float32) for part in pair
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{wanted} ({error}).") from error
    shape = gradient.shape
    if hessian.shape != shape or len(shape) not in (1, 2) or shape[0] != rows or 0 in shape[1:]:
        raise ConfigError(
            f"{wanted}, both shaped ({rows},) or ({rows}, columns). It returned the shapes "
            f"{shape} and {hessian.shape}."
        )
    return (gradient[None], hessian[None]) if len(shape) == 1 else (gradient.T, hessian.T)
