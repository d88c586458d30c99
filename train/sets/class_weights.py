"""Weighing the training rows by their classes, and finding the classes that settings name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from treemill.device import to_host
from treemill.errors import ConfigError
from treemill.train.sets.labels import Classes, Labels, listing


def position_of(name: object, classes: Classes, setting: str) -> int:
    """Find a class by its value, or else by its spelling, since YAML's keys are text."""
    for position, own in enumerate(classes):
        if own == name:
            return position
    for position, own in enumerate(classes):
        if str(name) in (str(own), str(own).lower() if isinstance(own, bool) else None):
            return position
    raise ConfigError(f"{setting} names {name!r}, and the classes are {listing(classes)}.")


def class_weighted(
    labels: Labels, classes: Classes | None, wanted: Literal["balanced"] | Mapping[Any, float]
) -> Labels:
    """Return the rows with their weights times their classes'. Every worker must call this."""
    if not classes:
        raise ConfigError("class_weight needs one label of classes. Give Read a weight instead.")
    positions, rows = to_host(labels.positions_in(classes))[0].astype(np.int64), labels.binned
    factors = np.ones(len(classes))
    if wanted == "balanced":
        counts = np.bincount(positions, minlength=len(classes))
        labels.worker.collective.sum(counts)
        factors = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    else:
        for name, factor in wanted.items():
            factors[position_of(name, classes, "class_weight")] = factor
    weights = factors[positions] * (1 if rows.weights is None else to_host(rows.weights))
    placed = labels.worker.device.put(weights.astype(np.float32))
    return replace(labels, binned=replace(rows, weights=placed))
