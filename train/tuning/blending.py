"""The weighted mean of several models' raw scores, as one ordinary forest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from treemill.errors import ConfigError
from treemill.ingest.binning.cuts import Cuts
from treemill.ingest.encoding.statistics import Statistic
from treemill.ingest.numbered_features import singled_out, with_changes
from treemill.train.model.forest import Forest
from treemill.train.model.model import Model
from treemill.train.model.review.profile import blended_profile


def blended(models: Mapping[str, Model], weights: Mapping[str, float]) -> Model:
    """Return the models' trees one after another, scaled by their shares of the weights."""
    total = math.fsum(weights.values())
    shares = {name: weights[name] / total for name in models if weights[name]}
    members = [models[name] for name in shares]
    leader = max(shares, key=shares.__getitem__)
    for name in shares:
        _check_alike(name, models[name], leader, models[leader])
    # Models of the same rows often have some statistics in common.
    statistics: dict[bytes, Statistic] = {}
    for own in (own for model in members for own in model.statistics):
        known = statistics.setdefault(own.digest, own)
        statistics[own.digest] = replace(known, cuts=tuple(map(np.union1d, known.cuts, own.cuts)))
    width = max(model.forest.width for model in members)
    forests = [
        _member(models[name], share, list(statistics.values()), width)
        for name, share in shares.items()
    ]
    bases = [models[name].base_scores.astype(float) * share for name, share in shares.items()]
    model = models[leader]
    fullest = {
        position: max(
            (own.schema.features[position] for own in (model, *members)),
            key=lambda feature: len(feature.binned_categories),
        )
        for position in model.schema.category_counts
    }
    features = with_changes(model.schema.features, fullest)
    losses = dict.fromkeys(loss for own in members for loss in own.schema.losses)
    blend = Model(
        schema=replace(model.schema, features=features, losses=tuple(losses)),
        cuts=_all_cuts(members),
        forest=Forest.concatenate(forests),
        base_scores=np.array([*map(math.fsum, zip(*bases, strict=True))], np.float32),
        objective=model.objective,
        link=model.link,
        classes=model.classes,
        parameters={
            "weights": shares,
            "members": {name: models[name].parameters for name in shares},
        },
        statistics=tuple(statistics.values()),
    )
    return replace(blend, profile=blended_profile([model, *members], blend.binning))


def _all_cuts(members: Sequence[Model]) -> Cuts:
    if all(own.binning.bins_like(members[0].binning) for own in members[1:]):
        return members[0].cuts
    by_feature = zip(*(own.cuts for own in members), strict=True)
    return tuple(np.unique(np.concatenate(own)) for own in by_feature)


def _member(model: Model, share: float, statistics: Sequence[Statistic], width: int) -> Forest:
    """Return a model's trees, scaled, with leaves of `width` values and the blend's columns."""
    forest, starts, first = model.forest, {}, len(model.cuts)
    for own in statistics:
        starts[own.digest], first = first, first + len(own.columns)
    places = [*range(len(model.cuts))]
    for own in model.statistics:
        places += range(starts[own.digest], starts[own.digest] + len(own.columns))
    value = (forest.value.astype(float) * share).astype(np.float32) + np.float32(0)
    if forest.width < width:  # Each tree adds zero to the outputs that are not its own.
        value = np.where(forest.tree_of_node[:, None] % width == np.arange(width), value, 0)
    feature = np.array([*places, -1], np.int32)[forest.feature]
    return replace(forest, feature=feature, value=value, gain=forest.gain * share)


def _check_alike(name: str, model: Model, leader_name: str, leader: Model) -> None:
    def traits(of: Model) -> dict[str, object]:
        schema, numbered = of.schema, list(singled_out(of.schema.features))
        return {
            "their features": (
                schema.names,
                [(i, f.kind, f.place) for i, f in numbered if f.place or f.kind != "number"],
                schema.matrix_columns,
            ),
            "their derived columns": schema.derived,
            "their categories or the origins of their times": schema.identity(),
            "how they read ids": [i for i, feature in numbered if not feature.exact],
            "their links": of.link,
            "their outputs": (
                of.outputs,
                of.classes,
                of.output_names if of.outputs > 1 else (),
            ),
            "their offsets": schema.offsets,
        }

    for (what, own), theirs in zip(traits(model).items(), traits(leader).values(), strict=True):
        if own != theirs:
            raise ConfigError(
                f"The models {leader_name!r} and {name!r} differ in {what}, so they cannot be "
                "blended. Train both on the same bins, or with Bin(like=model), and with "
                "objectives of one link."
            )
