"""Choosing a blend's weights by its metric on rows that its members did not train on."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from treemill.train.crossing.scores import SetScores
from treemill.train.tuning.trial import Trial

_PICKS = 16
"""Few picks make coarse weights, which cannot fit the validation rows' noise."""


def choose_weights(
    trials: Sequence[Trial],
    losses: Callable[[Iterable[SetScores]], list[float]],
    fits: Callable[[set[Trial]], bool],
) -> dict[Trial, float]:
    """Add, again and again, the trial that helps most, and return the best blend on the way.

    `fits` says whether some trials may be blended. It must allow any one alone.
    """
    picks: list[Trial] = []
    best, least = picks, math.inf
    for count in range(1, _PICKS + 1):
        so_far = mixed({trial: n / count for trial, n in Counter(picks).items()})
        allowed = [trial for trial in trials if fits({*picks, trial})]
        found = losses(weighted_sum([(so_far, 1), (own.scores, 1 / count)]) for own in allowed)
        picks = [*picks, allowed[found.index(min(found))]]
        if min(found) < least or not best:
            best, least = picks, min(found)
    return {trial: best.count(trial) / len(best) for trial in trials if trial in best}


def mixed(weights: Mapping[Trial, float]) -> SetScores:
    """Return the weighted sum of the trials' scores."""
    return weighted_sum([(trial.scores, weight) for trial, weight in weights.items()])


def weighted_sum(terms: Sequence[tuple[SetScores, float]]) -> SetScores:
    """Add up scores, in float32 and in order."""
    total: SetScores = {}
    for scores, weight in terms:
        for name, own in scores.items():
            total[name] = total.get(name, np.float32(0)) + own * np.float32(weight)
    return total
