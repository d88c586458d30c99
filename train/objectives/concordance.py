"""Harrell's concordance index, for times that may be censored on either side."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def concordance(
    lower: NDArray[Any], upper: NDArray[Any], later: NDArray[Any], weights: NDArray[Any] | None
) -> float:
    """Of the pairs whose order is known, return the share in which `later` is higher in the later.

    A tie in `later` counts half, and a pair weighs the product of its rows. NaN if there is none.
    """
    weights = np.ones(len(lower)) if weights is None else weights.astype(float)
    # At one time, a row that ended then comes before one that was only last seen then.
    times = np.unique(np.concatenate([lower, upper]))
    keys = 2 * times.searchsorted(lower) + (lower < upper)
    order, ended = np.argsort(keys, kind="stable"), np.flatnonzero(upper < np.inf)
    starts = keys[order].searchsorted(2 * times.searchsorted(upper[ended]) + 1)
    ranks = np.unique(later, return_inverse=True)[1]
    limits = [ranks[ended], ranks[ended] + 1, np.full(len(ended), len(ranks))]
    sums = _weight_below(ranks[order], weights[order], np.tile(starts, 3), np.concatenate(limits))
    below, at_most, pairs = (math.fsum(own * weights[ended]) for own in np.split(sums, 3))
    return 1 - (below + at_most) / 2 / pairs if pairs else math.nan


def _weight_below(
    ranks: NDArray[Any], weights: NDArray[Any], starts: NDArray[Any], limits: NDArray[Any]
) -> NDArray[Any]:
    """For each start and limit, sum the weights from that start on whose ranks are below it.

    The rows are parted by each bit of their ranks in turn, the highest first. Each question follows
    the range of those whose bits so far are its limit's.
    """
    totals, ends = np.zeros(len(starts)), np.full(len(starts), len(ranks))
    for bit in reversed(range(len(ranks).bit_length())):
        is_clear, is_set = ranks >> bit & 1 == 0, limits >> bit & 1 == 1
        counts, sums = (np.append(0, np.cumsum(own)) for own in (is_clear, weights * is_clear))
        totals += is_set * (sums[ends] - sums[starts])
        starts, ends = (
            np.where(is_set, counts[-1] + own - counts[own], counts[own]) for own in (starts, ends)
        )
        order = np.argsort(~is_clear, kind="stable")
        ranks, weights = ranks[order], weights[order]
    return totals
