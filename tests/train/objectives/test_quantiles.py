import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import mean_pinball_loss

import treemill as tm
from tests.train.frames import BIN, frame, read
from tests.train.tables import fit, table

ALPHA = [0.45, 0.5, 0.9]
QUANTILES = {"objective": "quantile", "alpha": ALPHA, "num_iterations": 6, "num_leaves": 6}


def test_a_tree_for_each_gives_what_separate_models_do(device):
    rows, each = table(), {"multi_strategy": "one_output_per_tree", "gradient_bits": 32}
    together = fit(rows, device=device, **QUANTILES, **each).predict(rows.x, raw=True)
    apart = [fit(rows, **QUANTILES | each | {"alpha": own}).predict(rows.x) for own in ALPHA]
    np.testing.assert_array_equal(together.T, apart)


def test_one_trees_leaves_are_each_outputs_exact_quantile(device):
    rows = table()
    model = fit(rows, device=device, **QUANTILES | {"num_iterations": 1, "learning_rate": 1})
    leaves, predicted = model.leaf_indices(rows.x)[:, 0], model.predict(rows.x)
    for leaf in range(6):
        wanted = np.quantile(rows.y[leaves == leaf], ALPHA, method="inverted_cdf")
        np.testing.assert_allclose(predicted[leaves == leaf][0], wanted, atol=1e-6)


def test_predictions_never_cross_and_the_metric_is_the_mean_loss(device):
    rows = table()
    model = fit(rows[:300], rows[300:], device=device, **QUANTILES | {"learning_rate": 0.9})
    raw, predicted = (model.predict(rows.x, raw=own, device=device) for own in (True, False))
    assert (np.diff(raw) < 0).any()
    np.testing.assert_array_equal(predicted, np.sort(raw))
    np.testing.assert_array_equal([model.predict(row[None])[0] for row in rows.x], predicted)
    found = model.metrics["valid"], model.evaluate(rows.x[300:], label=rows.y[300:])
    for metrics, scores in zip(found, (raw, predicted), strict=True):
        each = [
            mean_pinball_loss(rows.y[300:], scores[300:, k], alpha=a) for k, a in enumerate(ALPHA)
        ]
        assert metrics["quantile"] == pytest.approx(np.mean(each))


def test_exports_keep_the_order_or_say_that_they_cannot(tmp_path):
    rows, train = frame(), tm.Train(**QUANTILES | {"learning_rate": 0.9})
    model = tm.Pipeline(read(rows), tm.Split(folds=2), BIN, train).run(device="cpu")
    assert (np.diff(model.cv.predictions) >= 0).all()
    assert not tm.Export(tmp_path / "onnx", formats=["onnx", "report"]).run(model).notes
    with pytest.warns(tm.TreemillWarning, match="they may cross; sort each row"):
        tm.Export(tmp_path / "out", formats=["lightgbm", "triton", "triton_raw"]).run(model)
    output = json.loads((tmp_path / "out/schema.json").read_text())["output"]
    assert (output["link"], output["link_is_applied"]) == ("sort", False)
    scores = pq.read_table(tm.Score(rows, tmp_path / "scores").run(tm.load(tmp_path / "out")))
    assert scores.column_names == ["prediction_0.45", "prediction_0.5", "prediction_0.9"]


def test_tune_searches_for_all_at_once_and_other_quantiles_are_kept_apart():
    bins = BIN.run(read(frame()).run())
    model = tm.Tune(objective="quantile", alpha=ALPHA, trials=2, max_trees=9).run(bins)
    assert model.output_names == ("0.45", "0.5", "0.9")
    others = QUANTILES | {"alpha": [0.1, 0.5, 0.9]}
    with pytest.raises(tm.ConfigError, match="differ in their outputs"):
        tm.Blend().run({"one": model, "other": tm.Train(**others).run(bins)})
    with pytest.raises(tm.ConfigError, match="init_model has the quantiles"):
        tm.Train(**others, init_model=tm.Train(**QUANTILES).run(bins)).run(bins)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": [0.9, 0.1]}, "rising order"),
        ({"alpha": [0.5, 1]}, "between 0 and 1"),
        ({"alpha": []}, "at least one"),
        ({"objective": "huber"}, "give 'huber' one number"),
        ({"metric": "l1"}, "choose among quantile"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(tm.ConfigError, match=message):
        tm.Train(**QUANTILES | settings)
