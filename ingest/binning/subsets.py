"""Choosing among binned rows and their labels. Every worker must make the same calls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treemill.collective import Collective
from treemill.device import device_of, to_host
from treemill.errors import ConfigError, DataError, suggestion, warn
from treemill.ingest.binning.file import Sets
from treemill.ingest.binning.packing import take_rows, take_values
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.dataset.stream import TRAINING
from treemill.ingest.schema import Schema

Positions = NDArray[np.int64]


def subset(
    rows: BinnedRows, own: Positions, collective: Collective, *, folds: bool = False
) -> BinnedRows:
    """Return the rows at some positions in this worker's share, numbered as a set of their own."""
    starts, source_rows = None, rows.source_rows
    if rows.query_starts is not None:
        queries = np.searchsorted(rows.query_starts, own, "right")
        order = np.argsort(queries, kind="stable")
        own, queries = own[order], queries[order]
        starts = np.append(np.flatnonzero(np.diff(queries, prepend=-1)), len(own))
    sizes = np.array(collective.gather((len(own), 0 if starts is None else len(starts) - 1)))
    first_row, first_query = sizes[: collective.rank].sum(axis=0).tolist()
    order = device_of(rows.bins.data).send(own)
    arrays: dict[str, Any] = {name: take_values(a, order) for name, a in rows.arrays().items()}
    return BinnedRows(
        bins=take_rows(rows.bins, order),
        **arrays,
        folds=rows.folds.take(own, axis=1) if folds and rows.folds is not None else None,
        source_rows=None if source_rows is None else source_rows[own],
        kept=rows.kept and rows.kept.take(own),
        query_starts=starts,
        first_row=first_row,
        first_query=first_query,
        total_rows=int(sizes[:, 0].sum()),
    )


def source_order(rows: BinnedRows, collective: Collective) -> Positions | None:
    """Return where all workers' rows lie, in the source's order; None if that is their order."""
    if rows.source_rows is None:
        return None
    return np.argsort(np.concatenate(collective.gather(rows.source_rows)), kind="stable")


def own_positions(rows: BinnedRows, chosen: ArrayLike, collective: Collective) -> Positions:
    """Turn a user's mask or positions into positions in this worker's share."""
    given, total = to_host(chosen), rows.total_rows  # type: ignore[arg-type]
    if given.dtype == np.bool_ and given.shape == (total,):
        given = np.flatnonzero(given)
    if given.shape == (0,):
        raise DataError("take was given no rows. Choose at least one.")
    if given.ndim != 1 or given.dtype.kind not in "iu":
        raise ConfigError(
            f"take was given {given.dtype} values shaped {given.shape}. Give whole numbers, or a "
            f"mask with a value for each of the {total:,} training rows."
        )
    if given.min() < 0 or given.max() >= total:
        wrong = given.min() if given.min() < 0 else given.max()
        raise ConfigError(f"take was given the row {wrong}; choose among 0 to {total - 1}.")
    order = source_order(rows, collective)
    own = (given.astype(np.int64) if order is None else order[given]) - rows.first_row
    return np.asarray(own[(own >= 0) & (own < rows.bins.rows)])


def choose_labels(
    schema: Schema, sets: Sets, names: Sequence[str], collective: Collective
) -> tuple[Schema, Sets]:
    """Return the schema and the sets with the named labels, and with their offsets."""
    for name in names:
        if name not in schema.labels:
            raise ConfigError(
                f"There is no label {name!r}.{suggestion(str(name), schema.labels)} Choose among "
                "those that Read was given."
            )
    if not names or len(set(names)) < len(names):
        raise ConfigError("Name at least one label, and each once.")
    lines = [schema.labels.index(name) for name in names]
    offsets = lines if len(schema.offsets) == len(schema.labels) > 1 else None
    chosen: Sets = {}
    for set_name, rows in sets.items():
        device, labels = device_of(rows.bins.data), to_host(rows.labels)[lines]
        rows = replace(rows, labels=device.put(labels))
        if offsets and rows.offsets is not None:
            rows = replace(rows, offsets=device.put(to_host(rows.offsets)[offsets]))
        present = np.flatnonzero(~np.isnan(labels[0]))
        if len(lines) == 1 and (lost := rows.total_rows - sum(collective.gather(len(present)))):
            where = "training rows" if set_name is TRAINING else f"rows of {set_name!r}"
            if collective.rank == 0:
                warn(
                    f"Leaving out {lost:,} of {rows.total_rows:,} {where}, which lack {names[0]!r}."
                )
            rows = subset(rows, present, collective, folds=True)
        chosen[set_name] = rows
    kept = tuple(schema.offsets[line] for line in offsets) if offsets else schema.offsets
    return replace(schema, labels=tuple(names), offsets=kept), chosen
