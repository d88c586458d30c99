"""Drawing whole groups, balanced by their rows and by the rarest class that each holds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.ingest.splitting.numbering import Numbered, Numbers, random_bits

_PLACED_ONE_BY_ONE = 4096
"""The largest groups of a class go to the lightest fold. The rest are small, and take turns."""


def deal_groups(
    groups: Numbered, classes: Numbered, folds: int, seed: int, collective: Collective
) -> Numbers:
    """Return each row's fold."""
    sizes = groups.sizes(collective)
    fold_of_group, totals = np.zeros(len(sizes), np.int64), np.zeros(folds, np.int64)
    for members in _strata(groups, classes, seed, collective):
        members = members[np.argsort(-sizes[members], kind="stable")]
        loads = np.zeros(folds, np.int64)
        for group in members[:_PLACED_ONE_BY_ONE].tolist():
            fold = fold_of_group[group] = np.lexsort((totals, loads))[0]
            loads[fold] += sizes[group]
            totals[fold] += sizes[group]
        rest = members[_PLACED_ONE_BY_ONE:]
        fold_of_group[rest] = np.arange(len(rest)) % folds
    return fold_of_group[groups.numbers]


def draw_groups(
    groups: Numbered, classes: Numbered, fraction: float, seed: int, collective: Collective
) -> NDArray[np.bool_]:
    """Say which rows a fraction takes. Of two or more groups, it takes at least one."""
    sizes = groups.sizes(collective)
    taken, owed = np.zeros(len(sizes), np.bool_), 0.0
    for members in _strata(groups, classes, seed, collective):
        owed += fraction * sizes[members].sum()
        members = members[:-1]  # Training keeps some rows of every class.
        chosen = members[np.cumsum(sizes[members]) - sizes[members] / 2 < owed]
        taken[chosen], owed = True, owed - sizes[chosen].sum()
    if not taken.any() and len(sizes) > 1:
        taken[sizes.argmin()] = True
    return taken[groups.numbers]


def _strata(
    groups: Numbered, classes: Numbered, seed: int, collective: Collective
) -> Iterator[Numbers]:
    """Yield, rarest class first, the groups in which that is the rarest, in a random order."""
    rarity = np.argsort(np.argsort(classes.sizes(collective), kind="stable"))
    strata = groups.lowest(rarity[classes.numbers], collective)
    order = np.lexsort((random_bits(seed, np.arange(len(strata))), strata))
    yield from np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
