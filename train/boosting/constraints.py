"""Monotone and interaction constraints, from users' names for features to their positions."""

from typing import NamedTuple

from treemill.errors import ConfigError, suggestion
from treemill.ingest.binning.cuts import Cuts
from treemill.ingest.schema import Schema
from treemill.train.settings import TrainSettings


class FeatureRules(NamedTuple):
    """What the grower must know of the features."""

    categorical: list[bool]
    monotone: list[int]
    interactions: list[list[int]]


def feature_rules(settings: TrainSettings, schema: Schema, cuts: Cuts | None) -> FeatureRules:
    """Resolve the settings' constraints, refusing those that do not fit the schema.

    Before the rows are binned there are no `cuts`.
    """
    count, is_constrained = (
        len(schema.features),
        settings.monotone_constraints or settings.interaction_constraints,
    )
    names = {name: position for position, name in enumerate(schema.names)} if is_constrained else {}
    categorical = [False] * count
    for place in schema.category_counts:
        categorical[place] = not (cuts and len(cuts[place]))

    def position(feature: str | int, setting: str) -> int:
        if isinstance(feature, str) and feature not in names:
            hint = suggestion(feature, names) or " Name one of the features."
            raise ConfigError(f"{setting} names {feature!r}, which is not a feature.{hint}")
        if isinstance(feature, int) and not 0 <= feature < count:
            raise ConfigError(f"{setting} has position {feature}; choose 0 to {count - 1}.")
        return names[feature] if isinstance(feature, str) else feature

    given, monotone = settings.monotone_constraints or {}, [0] * count
    if isinstance(given, tuple) and len(given) != count:
        raise ConfigError(
            f"monotone_constraints has {len(given)} entries for {count} features. Give one "
            "for each, or a mapping from names."
        )
    for feature, direction in given.items() if isinstance(given, dict) else enumerate(given):
        index = position(feature, "monotone_constraints")
        if direction and categorical[index]:
            if not schema.features[index].order:
                raise ConfigError(
                    f"monotone_constraints orders {schema.names[index]!r}, but categories have no "
                    "order. Store it as an ordered category, with the same order in every file, "
                    "or leave that feature out."
                )
            categorical[index] = False
        monotone[index] = direction
    interactions = [
        [position(feature, "interaction_constraints") for feature in group]
        for group in settings.interaction_constraints or ()
    ]
    return FeatureRules(categorical, monotone, interactions)
