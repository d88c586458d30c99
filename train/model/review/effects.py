"""A summary of a sample's SHAP values: which features matter, and which way."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU
from treemill.ingest.encoding.presence import spread_rows
from treemill.ingest.schema import Feature
from treemill.train.model.contents import ModelContents
from treemill.train.model.explanation import ShapEngine
from treemill.train.model.findings import Effect, Effects
from treemill.train.model.prediction import Predictor

_MOST_ROWS, _FEWEST_ROWS = 2000, 200
_LEAF_VISITS, _MOST_VALUES = 1 << 25, 1 << 24
"""A large model explains fewer rows, to bound the time and the memory."""
_MOST_SIZES, _MOST_EFFECTS, _GROUPS = 20, 6, 8
_FEWEST_A_GROUP = 5
"""Smaller groups are left out, so that none stands for one row."""


def effects_of(model: ModelContents, sample: NDArray[np.float32]) -> Effects:
    """Explain some of the sample, which holds encoded features, on the CPU."""
    features, forest = model.schema.features, model.forest
    affordable = max(_LEAF_VISITS // max(int(forest.is_leaf.sum()) * forest.width, 1), _FEWEST_ROWS)
    fitting = max(_MOST_VALUES // (model.outputs * len(features)), 1)
    sample = sample[spread_rows(len(sample), min(_MOST_ROWS, affordable, fitting))]
    predictor = Predictor(model)  # Its tables are not worth keeping.
    matrix = predictor.encoder("missing").with_statistics(sample)
    values = predictor.engine(ShapEngine, CPU).explain(matrix, range(model.rounds))[..., :-1]
    sizes = np.abs(values).sum(axis=0, dtype=float) / max(len(sample), 1)
    totals = sizes.sum(axis=0)
    leading = [p for p in np.argsort(-totals, kind="stable")[:_MOST_SIZES] if totals[p] > 0]
    effects = []
    for position in leading[:_MOST_EFFECTS]:
        feature, output = features[position], int(sizes[:, position].argmax())
        groups = (
            (name, float(rows.mean()), float(values[rows, output, position].mean(dtype=float)))
            for name, rows in _groups(feature, model.cuts[position], sample[:, position])
            if rows.sum() >= _FEWEST_A_GROUP
        )
        name = model.output_names[output]
        effects.append(Effect(feature=feature.name, output=name, groups=tuple(groups)))
    return Effects(
        rows=len(sample),
        sizes={features[position].name: float(totals[position]) for position in leading},
        leading=tuple(effects),
    )


def _groups(
    feature: Feature, cuts: NDArray[np.float32], column: NDArray[np.float32]
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield descriptions with the masks of their rows."""
    is_present = ~np.isnan(column)
    present = np.sort(column[is_present])
    if feature.kind == "category":
        codes, counts = np.unique(present, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:_GROUPS]
        named = codes[order][counts[order] >= _FEWEST_A_GROUP]
        yield from ((str(feature.categories[int(code)]), column == code) for code in named)
        yield "(others)", is_present & ~np.isin(column, named)
    elif len(present) and len(cuts):
        places = cuts.searchsorted(present[np.arange(1, _GROUPS) * len(present) // _GROUPS])
        edges = cuts[np.unique(places.clip(0, len(cuts) - 1))]
        texts = _edge_texts(feature, edges)
        names = [f"≤ {texts[0]}", *(f"{a} to {b}" for a, b in pairwise(texts)), f"> {texts[-1]}"]
        group = np.where(is_present, edges.searchsorted(column), -1)
        yield from ((name, group == number) for number, name in enumerate(names))
    else:
        yield "(any value)", is_present
    yield "(missing)", ~is_present


def _edge_texts(feature: Feature, edges: NDArray[np.float32]) -> list[str]:
    """Spell ascending cuts as briefly as keeps them apart."""
    near = np.where(np.abs(edges) < 1e-30, 0, edges).tolist()  # No cut lies at zero itself.
    spellings = [[f"{float(f'{edge:.{digits}g}'):.9g}" for edge in near] for digits in range(4, 10)]
    if feature.kind == "time":
        moments = [np.datetime64(feature.origin + int(np.clip(s, -1e12, 1e12)), "s") for s in near]
        spellings = [[str(own)[:length] for own in moments] for length in (10, 16, 19)]
    return next((own for own in spellings if len(set(own)) == len(own)), spellings[-1])
