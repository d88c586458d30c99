"""Drawing single rows, so that each class is divided in the same proportions.

A class's rows are cut into runs in their order, and the draws are made within each run. So a
worker needs only to know how many rows of each class come before its own.
"""

import numpy as np
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.ingest.splitting.numbering import Numbered, Numbers, random_bits


def deal_rows(classes: Numbered, folds: int, seed: int, collective: Collective) -> Numbers:
    """Return each row's fold. Their sizes differ by at most one, in all and in each class."""
    ranks, sizes = _ranks(classes, collective)
    runs, rest = ranks // folds, sizes % folds
    # The classes' incomplete last runs take the folds in turn.
    is_last = runs == (sizes // folds)[classes.numbers]
    turns = (np.cumsum(rest) - rest)[classes.numbers]
    return (ranks + np.where(is_last, turns, random_bits(seed, classes.numbers, runs))) % folds


def draw_rows(
    classes: Numbered, fraction: float, seed: int, collective: Collective
) -> NDArray[np.bool_]:
    """Say which rows a fraction takes. It leaves every class at least one."""
    ranks, sizes = _ranks(classes, collective)
    wanted = np.diff(np.floor(np.cumsum(sizes) * fraction + 0.5), prepend=0).astype(np.int64)
    size, taken = sizes[classes.numbers], np.minimum(wanted, sizes - 1)[classes.numbers]
    runs, count = ranks * taken // size, np.maximum(taken, 1)
    first, stop = -(-runs * size // count), -(-(runs + 1) * size // count)
    drawn = first + random_bits(seed, classes.numbers, runs) % (stop - first)
    return np.asarray((ranks == drawn) & (taken > 0))


def _ranks(classes: Numbered, collective: Collective) -> tuple[Numbers, Numbers]:
    """Return how many rows of its class come before each row, and the classes' sizes."""
    own = np.bincount(classes.numbers, minlength=len(classes.values))
    shares = np.array(collective.gather(own))
    order = np.argsort(classes.numbers.astype(np.int16), kind="stable")
    before = shares[: collective.rank].sum(axis=0) - (np.cumsum(own) - own)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) + np.repeat(before, own)
    return ranks, shares.sum(axis=0)
