"""Finding the features that the lists of LightGBM's `pandas_categorical` belong to.

The file has a list for each of a frame's category columns, in order, but not those columns' names.
They need not be the categorical features: an ordered category is split as a number, and
`categorical_feature` may name plain integers. Only each feature's range of values tells them apart.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.train.model.forest import require
from treemill.train.model.importing.foreign import Unrepresentable


def assign_lists(
    lists: Sequence[list[Any]], ranges: Sequence[str], unused: Collection[int], names: Sequence[str]
) -> dict[int, list[Any]]:
    """Return the lists by their features' positions. `ranges` is the file's `feature_infos`."""
    if not lists:
        return {}
    fits = _fits(lists, ranges)
    before, after = _best_totals(fits), _best_totals(fits[::-1, ::-1])[::-1, ::-1]
    best = before[-1, -1]
    require(best >= 0, "pandas_categorical does not fit the features")
    takes = before[:-1, :-1] + fits + after[1:, 1:] == best
    may_take_none = (before[:-1] + after[1:] == best).any(axis=1)
    assigned = {}
    for position in np.flatnonzero(takes.any(axis=1)).tolist():
        first, *others = (lists[number] for number in np.flatnonzero(takes[position]).tolist())
        if not may_take_none[position] and all(own == first for own in others):
            assigned[position] = first
        elif position not in unused:
            raise Unrepresentable(
                f"does not say whether the categories {first!r:.60} are those of "
                f"{names[position]!r}. Name every column that was a pandas category, as in "
                "tm.load(path, categories={'size': ['small', 'large']})."
            )
    return assigned


def _fits(lists: Sequence[list[Any]], ranges: Sequence[str]) -> NDArray[np.float64]:
    """Rate each feature as the owner of each list: -inf if its values cannot be the list's codes.

    Being categorical speaks for a feature, and so does a range that ends at the list's last code.
    For text, where a wrong choice could only end in an error, the first outweighs the second.
    """
    sizes = np.array([len(own) for own in lists])
    is_text = np.array([all(isinstance(value, str) for value in own) for own in lists])
    fits = np.zeros((len(ranges), len(lists)))
    for rates, known in zip(fits, ranges, strict=True):
        if known == "none":
            continue
        ends = np.array(known.strip("[]").split(":"), np.float64)
        is_categorical = not known.startswith("[")
        are_codes = is_categorical or (ends.min() >= 0 and (ends == np.floor(ends)).all())
        rates += is_categorical * (1 + is_text * len(lists)) + (ends.max() == sizes - 1)
        rates[(ends.max() >= sizes) | (not are_codes)] = -np.inf
    return fits


def _best_totals(fits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, at [f, n], the best total of giving the first n lists to the first f features."""
    totals = np.full((len(fits) + 1, fits.shape[1] + 1), -np.inf)
    totals[:, 0] = 0
    for feature, rates in enumerate(fits):
        totals[feature + 1, 1:] = np.maximum(totals[feature, 1:], totals[feature, :-1] + rates)
    return totals
