"""Finding the features that the lists of LightGBM's `pandas_categorical` belong to.

The file has a list for each of a frame's category columns, in order, but not those columns' names.
They need not be the categorical features: an ordered category is split as a number, and
`categorical_feature` may name plain integers. Only each feature's range of values tells them apart.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.errors import warn
from treemill.train.model.forest import require
from treemill.train.model.importing.foreign import Unrepresentable


def assign_lists(
    lists: Sequence[list[Any]], ranges: Sequence[str], unused: Collection[int], names: Sequence[str]
) -> dict[int, list[Any]]:
    """Return the lists by their features' positions. `ranges` is the file's `feature_infos`."""
    if not lists:
        return {}
    kinds, ends, is_safe = _evidence(lists, ranges)
    # A list of text in the wrong place ends in an error, and one of codes changes nothing. Other
    # numbers would be misread in silence, so the ends of the ranges may not decide for them.
    assigned, doubt = _assigned(lists, kinds + ends * is_safe, unused)
    remedy = (
        "Name every column that was a pandas category, as in "
        "tm.load(path, categories={'size': ['small', 'large']})."
    )
    if doubt:
        raise Unrepresentable(
            f"does not say whether the categories {doubt[1]!r:.60} are those of "
            f"{names[doubt[0]]!r}. {remedy}"
        )
    rivals = np.where(is_safe | np.isinf(kinds), kinds + ends * is_safe, np.maximum(kinds, ends))
    if doubt := _assigned(lists, rivals, unused)[1]:
        warn(
            f"The categories {doubt[1]!r:.60} are taken for those of a categorical feature. If "
            f"they were an ordered category's, scores will be wrong. {remedy}"
        )
    return assigned


def _assigned(
    lists: Sequence[list[Any]], fits: NDArray[np.float64], unused: Collection[int]
) -> tuple[dict[int, list[Any]], tuple[int, list[Any]] | None]:
    """Return what all the best assignments agree on, and a feature and a list where they do not."""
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
            return assigned, (position, first)
    return assigned, None


def _evidence(lists: Sequence[list[Any]], ranges: Sequence[str]) -> tuple[NDArray[Any], ...]:
    """Rate each feature as the owner of each list, in two ways, and say which lists are safe.

    The first rating is for being categorical, which for text outweighs all else; it is -inf if the
    feature's values cannot be the list's codes. The second is for ending at the list's last code.
    """
    sizes = np.array([len(own) for own in lists])
    is_text = np.array([all(isinstance(value, str) for value in own) for own in lists])
    kinds, matches = np.zeros((2, len(ranges), len(lists)))
    for kind, match, known in zip(kinds, matches, ranges, strict=True):
        if known == "none":
            continue
        ends = np.array(known.strip("[]").split(":"), np.float64)
        is_categorical = not known.startswith("[")
        are_codes = is_categorical or (ends.min() >= 0 and (ends == np.floor(ends)).all())
        kind += is_categorical * (1 + is_text * len(lists))
        kind[(ends.max() >= sizes) | (not are_codes)] = -np.inf
        match += ends.max() == sizes - 1
    return kinds, matches, is_text | [own == list(range(len(own))) for own in lists]


def _best_totals(fits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, at [f, n], the best total of giving the first n lists to the first f features."""
    totals = np.full((len(fits) + 1, fits.shape[1] + 1), -np.inf)
    totals[:, 0] = 0
    for feature, rates in enumerate(fits):
        totals[feature + 1, 1:] = np.maximum(totals[feature, 1:], totals[feature, :-1] + rates)
    return totals
