import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import treemill as tm
from tests.train.random_models import (
    KINDS,
    edge_rows,
    leaf,
    model_of,
    plain_nodes,
    random_model,
    split,
)
from treemill.device import Device, to_host
from treemill.ingest.schema import Feature
from treemill.train.model import fil

nvforest = pytest.importorskip("nvforest")


def assert_close(theirs, ours):
    np.testing.assert_allclose(to_host(theirs), ours, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "no-rounds"])
def test_no_row_reaches_another_leaf_in_single_precision(kind, seed, device):
    model = random_model(kind, seed)
    rows = edge_rows(model, seed=seed)
    expected = plain_nodes(model.forest, rows) - model.forest.tree_starts[:-1]
    nodes = to_host(tm.to_fil(model, device=device).apply(rows))
    nodes[:, np.diff(model.forest.tree_starts) == 1] = 0  # nvForest puts a split above a lone leaf.
    np.testing.assert_array_equal(nodes, expected)


@pytest.mark.parametrize("kind", ["regression", "multiclass"])
@pytest.mark.filterwarnings("ignore:.*originated from a newer Treelite version")
def test_the_text_routes_alike_in_single_precision(kind, device, tmp_path):
    model = random_model(kind)
    (tmp_path / "model.txt").write_text(tm.to_lightgbm(model))
    where = "gpu" if device == "cuda" else "cpu"
    loaded = nvforest.load_model(tmp_path / "model.txt", device=where, precision="single")
    rows, forest = edge_rows(model), model.forest
    # nvForest sends +inf right of LightGBM's threshold inf, as the export's notes say.
    parted = np.unique(forest.feature[np.isnan(forest.threshold)])
    rows[:, parted] = rows[:, parted].clip(max=np.finfo(np.float32).max)
    scores = getattr(loaded, "predict_proba", loaded.predict)(rows)
    assert_close(scores, model.predict(rows).reshape(len(rows), -1))


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_match_with_shape_n_by_k(kind, device):
    model = random_model(kind)
    rows, loaded = edge_rows(model), tm.to_fil(model, device=device)
    scores = loaded.predict_proba(rows) if model.classes else loaded.predict(rows)
    assert_close(scores, model.predict(rows).reshape(len(rows), model.outputs))


def test_precision_can_be_double(device):
    model = random_model()
    rows = edge_rows(model)
    scores = tm.to_fil(model, device=device, precision="double").predict(rows)
    assert_close(scores.ravel(), model.predict(rows).astype(np.float64))
    with pytest.raises(tm.ConfigError, match="precision is 'half'"):
        tm.to_fil(model, precision="half")


@pytest.mark.parametrize("kind", ["binary", "multiclass", "labels-vector", "counts"])
def test_the_engine_serves_every_option_in_the_input_s_kind_of_array(kind, device):
    model = random_model(kind)
    rows = edge_rows(model)
    for given in (rows, Device(device).put(rows)):
        for options in ({}, {"raw": True}, {"rounds": 3}, {"rounds": (2, 5)}, {"rounds": 0}):
            scores = model.predict(given, engine="fil", device=device, **options)
            assert type(scores) is type(given)
            assert_close(scores, model.predict(rows, **options))


def test_the_engine_encodes_a_frame_and_sends_nan_right(device):
    feature = Feature("c", "category", tuple("abcd"), dtype="string")
    model = model_of([feature], [split(0, leaf(1), leaf(2), categories=[0, 3])])
    frame = pd.DataFrame({"c": ["a", "b", "d", None, "new"]})
    assert model.predict(frame, engine="fil", device=device).tolist() == [1, 2, 1, 2, 2]


def test_the_engine_converts_once_and_a_pickle_leaves_that_behind(monkeypatch):
    loads, load_fil = [], fil.load_fil
    monkeypatch.setattr(fil, "load_fil", lambda *given: loads.append(1) or load_fil(*given))
    model = random_model("binary")
    rows, before = edge_rows(model), pickle.dumps(model)
    for raw in (False, True, False):
        model.predict(rows, engine="fil", raw=raw)
    assert len(loads) == 1
    assert pickle.dumps(model) == before


def test_threads_share_the_engine(device):
    model = random_model("multiclass")
    batches = [edge_rows(model, 300, seed) for seed in range(12)]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda rows: model.predict(rows, engine="fil", device=device), batches)
    for rows, scores in zip(batches, results, strict=True):
        assert_close(scores, model.predict(rows))


def test_without_nvforest_the_engine_does_not_fall_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvforest", None)
    model = random_model()
    with pytest.raises(tm.DeviceError, match="'fil' extra"):
        model.predict(edge_rows(model), engine="fil")
