"""Which features and pairs of features get category statistics. No label has a say in it."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from treemill.errors import ConfigError, suggestion
from treemill.ingest.schema import Schema
from treemill.train.boosting.constraints import FeatureRules
from treemill.train.boosting.statistics import FittedStatistic, StatisticFitter
from treemill.train.settings import TrainSettings

_PAIRED_FEATURES = 6
"""Pairs are made among this many features, those with the most categories."""
_LEAST_RECURRING = 0.25
"""The share of the rows that must have a pair which another row has too."""
_LEAST_REFINEMENT = 1.2
"""How many times as many pairs there must be as either feature has recurring categories."""


def statistic_sources(
    settings: TrainSettings, schema: Schema, rules: FeatureRules
) -> list[tuple[int, ...]]:
    """Return the features and the pairs that the settings ask for, refusing wrong names."""
    wanted = settings.category_statistics
    if isinstance(wanted, tuple):
        named = (_named(item, schema, rules) for item in wanted)
        return list(dict.fromkeys(named))
    if not wanted:
        return []
    sizes = {i: len(f.categories) for i, f in enumerate(schema.features) if rules.categorical[i]}
    singles = [(i,) for i, size in sizes.items() if size > settings.max_cat_to_onehot]
    largest = sorted(sizes, key=lambda i: -sizes[i])[: _PAIRED_FEATURES * (wanted == "pairs")]
    pairs = [
        (a, b)
        for a, b in combinations(sorted(largest), 2)
        if min(sizes[a], sizes[b]) > 1 and sizes[a] * sizes[b] > 4 * settings.max_cat_to_onehot
    ]
    return [*singles, *pairs]


def fitted_statistics(
    fitter: StatisticFitter, sources: list[tuple[int, ...]], rows: int, *, sifts: bool
) -> Iterator[FittedStatistic]:
    """Fit them all; or with `sifts`, leave out the pairs that could tell nothing new."""
    for own in sources:
        if len(own) == 1:
            yield fitter.fit(own)
            continue
        keys, covered = fitter.recurring_pairs(own)
        alone = max(len(np.unique(part)) for part in (keys >> 32, keys & 0xFFFFFFFF))
        if not sifts or (
            covered >= _LEAST_RECURRING * rows and len(keys) >= _LEAST_REFINEMENT * alone
        ):
            yield fitter.fit(own, keys)


def _named(item: str | tuple[str, ...], schema: Schema, rules: FeatureRules) -> tuple[int, ...]:
    names = (item,) if isinstance(item, str) else item
    usable = {name: i for i, name in enumerate(schema.names) if rules.categorical[i]}
    for name in names:
        if name not in usable:
            hint = suggestion(name, schema.names) if name not in schema.names else ""
            hint = hint or " List it in Read's categorical, or leave it out."
            raise ConfigError(
                f"category_statistics names {name!r}, which is no categorical feature, or is under "
                f"a monotone constraint.{hint}"
            )
    return tuple(sorted({usable[name] for name in names}))
