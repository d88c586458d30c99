"""Blend: one ordinary forest whose raw score is the weighted mean of its members'."""

import numpy as np
import pytest

import treemill as tm
from tests.train.frames import bins_of, frame, read


def test_members_of_every_kind_blend_into_a_model_that_exports(tmp_path):
    rows = frame("multiclass")
    bins, coarse = bins_of(rows), tm.Bin(max_bin=7, max_categories=3, all_categories=True)
    settings = {"objective": "multiclass", "num_iterations": 3}
    models = {
        "sets": tm.Train(**settings, min_data_per_group=5).run(bins),
        "means": tm.Train(**settings, category_statistics=["kind"]).run(bins),
        "pairs": tm.Pipeline(
            read(rows),
            coarse,
            tm.Train(**settings, category_statistics="pairs", multi_strategy="multi_output_tree"),
        ).run(),
    }
    blend = tm.Blend(weights=[1, 2, 5]).run(models)
    raw = [model.predict(rows, raw=True) for model in models.values()]
    np.testing.assert_allclose(
        blend.predict(rows, raw=True), np.average(raw, 0, [1, 2, 5]), atol=1e-6
    )
    assert (blend.forest.trees, len(blend.statistics)) == (21, 3)
    assert (
        tm.Export(tmp_path / "out").run(blend).model.fingerprint
        == tm.load(tmp_path / "out").fingerprint
    )


def test_models_of_different_labels_blend_and_can_be_continued():
    rows = frame(outputs=2)
    bins = bins_of(rows)
    models = {name: tm.Train(num_iterations=2).run(bins.with_labels(name)) for name in ("y0", "y1")}
    blend = tm.Blend().run(models)
    mean = np.mean([model.predict(rows) for model in models.values()], axis=0)
    np.testing.assert_allclose(blend.predict(rows), mean, atol=1e-6)
    assert tm.Train(num_iterations=1, init_model=blend).run(bins.with_labels("y0")).rounds == 5


def test_what_cannot_be_blended_says_why():
    rows = frame("binary")
    one, other = (
        tm.Train(num_iterations=1, objective=o).run(bins_of(rows)) for o in ("binary", "huber")
    )
    fewer = tm.Train(num_iterations=1, objective="binary").run(bins_of(rows[:100]))
    for weights, models, message in [
        (None, {"a": one, "b": other}, "'a' and 'b' differ in their links"),
        (None, {"a": one, "b": fewer}, "differ in their categories"),
        (None, {"a": one, "b": 3}, "Blend takes models, but 'b'"),
        (None, {}, "no models"),
        ([1], {"a": one, "b": one}, "1 weights for 2 models"),
        ({"a": 1, "c": 1}, {"a": one, "b": one}, "'c', which is no branch"),
        ({"a": 1}, {"a": one, "b": one}, "lack 'b'"),
        ([0, 0], {"a": one, "b": one}, "above 0"),
    ]:
        with pytest.raises(tm.ConfigError, match=message):
            tm.Blend(weights=weights).run(models)


def test_blending_different_quantiles_warns():
    bins = bins_of(frame())
    models = {
        str(a): tm.Train(objective="quantile", alpha=a, num_iterations=1).run(bins)
        for a in (0.1, 0.9)
    }
    with pytest.warns(tm.TreemillWarning, match="quantiles 0.1, 0.9"):
        tm.Blend().run(models)
