"""The libraries that serve our models, given the same rows, reach the same leaves."""

import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
import treelite

import treemill as tm
from tests.train.random_models import (
    KINDS,
    LARGEST,
    edge_rows,
    leaf,
    model_of,
    plain_leaves,
    plain_nodes,
    plain_raw,
    random_model,
    split,
)
from treemill.ingest.schema import Feature

WITH_TREES = [kind for kind in KINDS if kind != "no-rounds"]
CARRIED = [kind for kind in KINDS if kind != "counts"]

pytestmark = pytest.mark.filterwarnings("ignore:LightGBM and Treelite cannot apply exp")


def booster_of(model):
    return lightgbm.Booster(model_str=tm.to_lightgbm(model))


def assert_close(theirs, ours):
    np.testing.assert_allclose(theirs.reshape(ours.shape), ours, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", WITH_TREES)
def test_no_row_reaches_another_leaf(kind, seed):
    model = random_model(kind, seed)
    forest, rows = model.forest, edge_rows(model, seed=seed)
    in_lightgbm = booster_of(model).predict(rows, pred_leaf=True).reshape(len(rows), -1)
    np.testing.assert_array_equal(in_lightgbm, plain_leaves(forest, rows).repeat(forest.width, 1))
    in_treelite = treelite.gtil.predict_leaf(tm.to_treelite(model), rows)
    np.testing.assert_array_equal(in_treelite, plain_nodes(forest, rows) - forest.tree_starts[:-1])


@pytest.mark.parametrize("kind", CARRIED)
def test_predictions_match(kind):
    model = random_model(kind)
    rows = edge_rows(model)
    with warnings.catch_warnings(action="error"):
        booster, converted = booster_of(model), tm.to_treelite(model)
    assert booster.predict(rows).shape == model.predict(rows).shape
    assert_close(booster.predict(rows), model.predict(rows))
    assert_close(treelite.gtil.predict(converted, rows), model.predict(rows))


def test_a_link_that_cannot_be_carried_is_a_warning_and_raw_scores():
    model = random_model("counts")
    rows = edge_rows(model)
    with pytest.warns(tm.TreemillWarning, match="raw scores"):
        assert_close(booster_of(model).predict(rows), plain_raw(model, rows))
    with pytest.warns(tm.TreemillWarning, match="raw scores"):
        assert_close(treelite.gtil.predict(tm.to_treelite(model), rows), plain_raw(model, rows))


def test_float64_rows_route_in_lightgbm_as_their_float32_roundings_do():
    model = random_model("numeric", rounds=30)
    rows, random = edge_rows(model, 3000), np.random.default_rng(0)
    with np.errstate(over="ignore", invalid="ignore"):
        above = np.nextafter(rows, np.float32(np.inf)).astype(float).clip(-(2.0**128), 2.0**128)
        halfway = (rows.astype(float).clip(-(2.0**128), 2.0**128) + above) / 2
        doubles = np.nextafter(halfway, halfway * random.choice([0, 1, 2], rows.shape))
        expected = plain_leaves(model.forest, doubles.astype(np.float32))
    np.testing.assert_array_equal(booster_of(model).predict(doubles, pred_leaf=True), expected)


def test_nan_goes_right_of_a_set_that_holds_code_zero(device):
    feature = Feature("c", "category", (0, 1, 2, 3))
    model = model_of([feature], [split(0, leaf(1), leaf(2), categories=[0, 3])])
    rows = np.float32([[0], [1], [3], [np.nan]])
    assert model.predict(rows, device=device).tolist() == [1, 2, 1, 2]
    assert booster_of(model).predict(rows).tolist() == [1, 2, 1, 2]
    assert treelite.gtil.predict(tm.to_treelite(model), rows).ravel().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "targets-vector", "single-leaves"])
def test_contributions_add_up_to_the_raw_score(kind):
    model = random_model(kind)
    rows = edge_rows(model, 30)
    contributions = booster_of(model).predict(rows, pred_contrib=True)
    assert_close(contributions.reshape(30, model.outputs, -1).sum(axis=2), plain_raw(model, rows))


@pytest.mark.parametrize("scale", [1, 2**33])
def test_lightgbm_sees_counts_gains_and_means(scale):
    tree = split(1, leaf(4, count=scale), leaf(8, count=3 * scale), threshold=0.5, gain=6)
    booster = booster_of(model_of(["a", "b"], [tree], base_scores=[100]))
    assert_close(booster.predict(np.zeros((1, 2)), pred_contrib=True), np.array([[0, -3, 107]]))
    assert booster.feature_importance("gain").tolist() == [0, 6]
    assert booster.dump_model()["tree_info"][0]["tree_structure"]["internal_value"] == 107


def test_extreme_statistics_load_in_treelite():
    trees = [
        split(0, leaf(1e-45, count=2**40), leaf(LARGEST / 2), threshold=1, gain=gain)
        for gain in (0, 1e-300, 1e300)
    ]
    assert treelite.frontend.from_lightgbm(booster_of(model_of(["x"], trees))).num_tree == 3


def test_lightgbm_takes_a_frame_by_its_own_categories():
    feature = Feature("c", "category", ("z=1", 'a"\n', "é"))
    model = model_of(["x", feature], [split(1, leaf(1), leaf(2), categories=[0, 2])])
    frame = pd.DataFrame({"x": 0.0, "c": pd.Categorical(['a"\n', "z=1", "é", "new"])})
    assert booster_of(model).predict(frame).tolist() == [2, 1, 1, 2]


def test_awkward_names_become_distinct_names_that_lightgbm_accepts():
    names = ["a b", "a_b", "a,b", 'q"[0]:{}\\', "größe", "", "tab\tline\nTree=0"]
    booster = booster_of(model_of(names, [split(6, leaf(1), leaf(2), threshold=1)]))
    expected = ["a_b_0", "a_b", "a_b_2", "q__0_____", "größe", "_", "tab_line_Tree_0"]
    assert booster.feature_name() == booster.dump_model()["feature_names"] == expected


def test_text_still_loads_after_its_line_ends_are_converted():
    model = random_model("binary")
    rows, text = edge_rows(model), tm.to_lightgbm(model).replace("\n", "\r\n")
    assert_close(lightgbm.Booster(model_str=text).predict(rows), model.predict(rows))


def test_text_is_the_same_in_pieces(monkeypatch):
    model = random_model("targets-vector")
    whole = tm.to_lightgbm(model)
    monkeypatch.setattr("treemill.export.formats.lightgbm._NODES_AT_A_TIME", 1)
    rows = edge_rows(model)
    assert tm.to_lightgbm(model).count("\n") == whole.count("\n")
    assert_close(booster_of(model).predict(rows), model.predict(rows))


@pytest.mark.parametrize("convert", [tm.to_lightgbm, tm.to_treelite, tm.to_fil])
def test_only_a_model_converts(convert):
    with pytest.raises(tm.ConfigError, match=r"takes a Model.*str"):
        convert("model.treemill")
