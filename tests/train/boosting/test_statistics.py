"""Category statistics: their values, that no label leaks, and that they are served as trained."""

import json

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.train.frames import bins_of, frame
from treemill.collective import Collective
from treemill.device import to_host
from treemill.ingest.binning.packing import unpack
from treemill.train.boosting.columns import TrainedColumns

PAIRS = tm.Train(num_iterations=8, category_statistics="pairs", statistics_smoothing=3)


def test_a_category_becomes_its_shrunk_weighted_mean_and_its_count(device):
    rows = frame().append_column("w", pa.array(np.arange(400) % 3 + 0.5))
    model = PAIRS.run(bins_of(rows, weight="w"), device=device)
    y, w = rows["y"].to_numpy().astype(float), rows["w"].to_numpy()
    shop, kind = (np.array(rows[name].fill_null("").to_pylist()) for name in ("shop", "kind"))
    names = [column.name for column in model.columns]
    encoded = dict(zip(names, model.encode(rows).T, strict=True))
    for name, keys, least in (("shop", shop, 1), ("shop & kind", np.char.add(shop, kind), 2)):
        same = keys[:, None] == keys
        same &= same.sum(axis=1, keepdims=True) >= least
        means = (same @ (w * y) + 3 * (w * y).mean()) / (same @ w + 3 * w.mean())
        np.testing.assert_allclose(encoded[f"mean by {name}"], means, atol=1e-6)
        np.testing.assert_array_equal(encoded[f"count by {name}"], same.sum(axis=1))
    assert not np.isin([5, 6], model.forest.feature).any()
    gains = model.feature_importance()
    assert gains["shop"] > 0 and sum(gains.values()) == pytest.approx(model.forest.gain.sum())


def test_no_row_sees_its_own_label():
    labels = np.random.default_rng(0).random(600)
    rows = pa.table({"id": [f"id {n // 10}" for n in range(600)], "y": labels})

    def seen(labels):
        bins = bins_of(rows.set_column(1, "y", pa.array(labels)))
        data = TrainedColumns.of(PAIRS, bins, None, None, Collective()).data
        return np.append(data.cuts[0], np.inf)[unpack(data.train.bins)[:, 0] - 1]

    before, after = seen(labels), seen(np.where(np.arange(600) == 3, 1000, labels))
    assert after[3] < 1 and after[:10].max() > 10 and before[:10].std() < 1


@pytest.mark.parametrize("objective", ["regression", "binary"])
@pytest.mark.parametrize("tuned", [False, True])
def test_noise_cannot_be_learned_from_ids(objective, tuned):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000) if objective == "binary" else rng.standard_normal(2000)
    ids = {"id": rng.permutation(2000) // 10, "other": rng.integers(5, size=2000)}
    bins = bins_of(pa.table(ids | {"y": y}), tm.Split(folds=5), categorical=list(ids))
    trained = tm.Train(objective=objective, category_statistics="pairs", early_stopping_round=10)
    stage = tm.Tune(objective=objective, trials=3, max_trees=150) if tuned else trained
    predicted, mean = stage.run(bins).cv.predictions, y.mean()

    def losses(of):
        return (of - y) ** 2 if objective == "regression" else -np.log(np.where(y, of, 1 - of))

    gain = losses(np.full(2000, mean)) - losses(predicted)
    assert gain.mean() <= gain.std() / np.sqrt(len(y))


def test_more_values_than_any_bin_could_hold_are_told_apart():
    ids = np.tile(np.arange(70_000), 3)
    rows = pa.table({"id": ids, "y": ids * 7919 % 13 > 5})
    model = tm.Train(
        objective="binary", num_iterations=10, num_leaves=4, category_statistics=True
    ).run(bins_of(rows, categorical=["id"]))
    assert ((model.predict(rows) > 0.5) == rows["y"].to_numpy()).all()


@pytest.mark.parametrize(
    ("objective", "outputs"), [("binary", 1), ("multiclass", 18), ("regression", 2)]
)
def test_predictions_equal_the_validation_scores_of_training(device, objective, outputs):
    rows, seen = frame(objective, outputs=outputs), []

    def note(scores, data):
        seen.append(to_host(scores).copy())
        return 0

    settings = {"objective": objective, "metric": note, "num_iterations": 2, "num_leaves": 3}
    stage = tm.Train(**settings, category_statistics="pairs", multi_strategy="multi_output_tree")
    model = stage.run(bins_of(rows, valid=rows), device=device)
    np.testing.assert_array_equal(model.predict(rows, raw=True, device=device), seen[-1])
    assert len(model.statistics[0].columns) == min(outputs, 16) + 1


def test_a_client_that_follows_schema_json_encodes_alike(tmp_path):
    rows = frame()
    model = PAIRS.run(bins_of(rows[:300]))
    bundle = tm.Export(tmp_path / "out", formats=["treelite", "lightgbm", "triton"]).run(model)
    assert any(check.rows for check in bundle.checks)
    document = json.loads((tmp_path / "out/schema.json").read_text())
    assert document["version"] == 2

    def encode(row):
        cells = [row[feature["name"]] for feature in document["features"]]
        for i, feature in enumerate(document["features"]):
            if known := feature.get("categories"):
                cells[i] = known.index(cells[i]) if cells[i] in known else None
        for entry in document["statistics"]:
            numbers = tuple(0 if cells[i] is None else cells[i] + 1 for i in entry["sources"])
            line = numbers[0]
            if len(numbers) == 2:
                pairs = list(zip(entry["first"], entry["second"], strict=True))
                line = pairs.index(numbers) if numbers in pairs else len(pairs)
            cells += [column["values"][line] for column in entry["columns"]]
        return cells

    expected = np.array([encode(row) for row in rows.to_pylist()], np.float32)
    np.testing.assert_array_equal(tm.load(tmp_path / "out").encode(rows), expected)
    assert f"dims: {expected.shape[1]} " in (tmp_path / "out/triton/model/config.pbtxt").read_text()


def test_interaction_constraints_hold_for_statistics():
    stage = PAIRS.model_copy(update={"interaction_constraints": (("shop",), ("kind", "x0"))})
    model = stage.run(bins_of(frame()))
    used = {model.columns[i].name for i in model.forest.feature if i >= 0}
    assert "mean by shop" in used and not any("&" in name for name in used)


def test_what_cannot_have_statistics_is_refused():
    bins = bins_of(frame())
    for wanted, message in [
        (["x0"], "no categorical feature"),
        ([["shop", "kinds"]], "mean 'kind'"),
    ]:
        with pytest.raises(tm.ConfigError, match=message):
            tm.Train(category_statistics=wanted).run(bins)
    with pytest.raises(tm.ConfigError, match="init_model has category statistics"):
        tm.Train(init_model=PAIRS.run(bins)).run(bins)
