"""shap and onnxmltools read model.txt through LightGBM's dump, and must agree with `predict`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treemill as tm
from tests.train.tables import fit, table

lightgbm = pytest.importorskip("lightgbm")


@pytest.fixture(params=["regression", "binary", "multiclass", "bankruptcy"])
def case(request):
    """A model that parts missing from present values, its booster, and encoded rows."""
    if request.param == "bankruptcy":
        source = request.getfixturevalue("shared") / "data/bankruptcy/train.parquet"
        train = tm.Train(objective="binary", num_iterations=30)
        model = tm.Pipeline(tm.Read(source, label="label"), tm.Bin(), train).run()
        x = model.encode(source)[::40].copy()
    else:
        rows = table(request.param, 1000)
        rows.x[(rows.y == 0) | (rows.y < -1), 1] = np.nan
        model, x = fit(rows, objective=request.param), rows.x[:200]
    assert np.isnan(model.forest.threshold).any()
    return model, lightgbm.Booster(model_str=tm.to_lightgbm(model)), x


def test_shap_values_against_a_background_add_up_to_the_raw_score(case):
    shap, (model, booster, x) = pytest.importorskip("shap"), case
    if model.outputs > 1:
        pytest.skip("given a background, shap sums the classes of any Booster, LightGBM's own too")
    explainer = shap.TreeExplainer(booster, x[:30])
    values = explainer.shap_values(x, check_additivity=False)
    raw = model.predict(x, raw=True)
    assert_allclose(values.sum(axis=1) + explainer.expected_value, raw, atol=1e-4)


def test_onnxmltools_converts_it_to_the_same_predictions(case):
    onnxmltools, runtime = pytest.importorskip("onnxmltools"), pytest.importorskip("onnxruntime")
    from onnxmltools.convert.common.data_types import FloatTensorType

    runtime.disable_telemetry_events()
    model, booster, x = case
    inputs = [("x", FloatTensorType([None, x.shape[1]]))]
    graph = onnxmltools.convert_lightgbm(booster, initial_types=inputs, zipmap=False)
    scores = runtime.InferenceSession(graph.SerializeToString()).run(None, {"x": x})[-1]
    assert_allclose(scores[:, -model.outputs :], model.predict(x).reshape(len(x), -1), atol=1e-5)
