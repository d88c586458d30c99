"""Models stay the same from commit to commit: equal devices could still both have moved."""

import json

import numpy as np
import pytest

from tests.train.pinned_runs import PINS, RUNS, pin, train
from treemill.train.objectives.table import OBJECTIVES


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_pinned_model_and_metrics(device, name):
    assert pin(train(name, device)) == json.loads(PINS.read_text())[name]


def kinds_of_split(model):
    forest = model.forest
    for node in np.flatnonzero(~forest.is_leaf):
        feature, cuts = (
            model.schema.features[forest.feature[node]],
            model.cuts[forest.feature[node]],
        )
        members = forest.category_starts[node + 1] - forest.category_starts[node]
        if members:
            yield "one category" if members == 1 else "a set of categories"
        elif np.isnan(forest.threshold[node]):
            yield "missing from present"
        elif feature.name == "gappy":
            yield "missing left" if forest.missing_left[node] else "missing right"
        else:
            yield "an exclusive feature" if feature.name.startswith("hot") else feature.kind
        if max(len(cuts), len(feature.categories)) > 255:
            yield f"a two-byte {feature.kind}"


def test_the_runs_use_every_objective_and_kind_of_split():
    models = [train(name) for name in RUNS]
    assert {model.objective for model in models} == {*OBJECTIVES, "custom"}
    assert {kind for model in models for kind in kinds_of_split(model)} >= {
        *("number", "time", "missing left", "missing right", "missing from present"),
        *("one category", "a set of categories", "an exclusive feature"),
        *("a two-byte number", "a two-byte category"),
    }
    assert len({model.fingerprint for model in models}) == len(models)
