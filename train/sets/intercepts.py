"""The constants that a model adds to the offsets, which have no closed form under most losses."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from treemill.train.sets.scored import GradientPair, ScoredSet

_MOST_STEPS = 60
_CLOSE_ENOUGH = 2.0**-20
"""A step this small, beside the constant or beside 1, is lost in float32's rounding."""


def fit_intercepts(
    rows: ScoredSet,
    without_offsets: Sequence[float],
    slopes: GradientPair,
    fill_slopes: Callable[[], None],
    step: Callable[[float, float], float],
) -> NDArray[np.float32]:
    """Move each output's constant by `step(gradient, hessian)` until its gradients sum to zero.

    The sums are exact, so every device and number of workers takes the same steps.
    """
    worker, outputs = rows.worker, len(without_offsets)
    assert slopes.hessian is not None
    mean_offsets = np.divide(worker.totals(list(rows.scores)), rows.binned.total_rows)
    constants = (without_offsets - mean_offsets).astype(np.float32)
    for _ in range(_MOST_STEPS):
        rows.start_from(constants)
        fill_slopes()
        sums = worker.totals([*slopes.gradient, *slopes.hessian])
        steps = np.array(
            [
                step(gradient, hessian) if math.isfinite(gradient + hessian) and hessian > 0 else 0
                for gradient, hessian in zip(sums[:outputs], sums[outputs:], strict=True)
            ]
        )
        constants = (constants + steps).astype(np.float32)
        if (abs(steps) <= _CLOSE_ENOUGH * np.maximum(abs(constants), 1)).all():
            break
    return constants
