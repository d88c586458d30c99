import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from tests.ingest.reading import binned, contents, trained, write
from treemill.context import Context

pytest.importorskip("polars")

X = np.arange(200.0) % 17
DELAY = (np.arange(200) * 7 % 13 + X).astype(int)
TABLE = pa.table({"x": X, "age": np.arange(200) % 3 + 1, "delay": DELAY})
LATE = tm.Transform(label={"late": "delay > 15"}, weight="CASE WHEN late THEN age ELSE 0.5 END")
BY_HAND = {"label": DELAY > 15, "weight": np.where(DELAY > 15, TABLE["age"], 0.5)}


def late(*stages, source=TABLE, **settings):
    return binned(source, LATE, *stages, label=None, **settings)


@pytest.fixture(scope="module")
def model():
    return trained(late(valid=TABLE[:90]), "binary")


@pytest.mark.parametrize("stages", [(), (tm.Split(fraction=0.3),)])
def test_derived_roles_bin_and_split_as_stored_ones_do(stages):
    stored = binned(TABLE, *stages, exclude="delay", **BY_HAND)
    assert contents(late(*stages)) == contents(stored)


def test_workers_derive_their_shares():
    def work(collective):
        context = Context(requested_device="cpu", collective=collective)
        dataset = LATE.apply(tm.Read(TABLE).apply(None, context), context)
        return tm.Bin().apply(dataset, context).train.weights

    assert np.array_equal(np.concatenate(on_workers(2, work)), BY_HAND["weight"])


def test_a_stored_model_derives_the_roles_to_evaluate_but_not_to_predict(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, loss = tm.load(tmp_path / "model"), model.metrics["valid"]["binary_logloss"]
    assert loaded.schema.inputs == ["x", "age"]
    assert np.array_equal(loaded.predict(TABLE.drop_columns("delay")), model.predict(TABLE))
    assert loaded.evaluate(TABLE[:90])["binary_logloss"] == loss
    gate = tm.Evaluate(write(tmp_path / "new", TABLE[:90]), baseline=tmp_path / "model")
    assert gate.run(model).evaluation["binary_logloss"] == loss
    assert model.evaluate(TABLE, filter="late").rows == BY_HAND["label"].sum()


def test_evaluating_without_the_inputs_needs_the_label_by_name(model):
    labelled = TABLE.drop_columns("delay").append_column("late", [DELAY > 15])
    with pytest.raises(tm.DataError, match="label was computed from 'delay', which"):
        model.evaluate(labelled)
    unweighted = model.evaluate(TABLE, weight=False)
    assert dict(model.evaluate(labelled, label="late", weight=False)) == dict(unweighted)


def test_exports_take_none_of_the_labels_inputs(model, tmp_path):
    pytest.importorskip("onnxruntime")
    assert [own.name for own in tm.to_onnx(model).graph.input] == ["x", "age"]
    tm.Export(tmp_path / "out", formats=["treelite"]).run(model)
    document = json.loads((tmp_path / "out" / "schema.json").read_text())
    assert document["derived"] == []
    assert [own["name"] for own in document["features"]] == ["x", "age"]


def test_several_targets_and_features_may_all_be_derived():
    stage = tm.Transform(
        columns={"double": "2 * x"}, label={"a": "delay + 1", "b": "a * 2"}, filter="a > 5"
    )
    bins = binned(TABLE, stage, label=None, features=[])
    assert bins.schema.names == ["double"]
    assert np.array_equal(bins.train.labels, np.array([DELAY + 1, 2 * DELAY + 2])[:, DELAY > 4])
    model = trained(bins)
    error = model.predict(TABLE[:2].select(["x"])) - np.c_[DELAY + 1, 2 * DELAY + 2][:2]
    assert model.evaluate(TABLE[:2])["l2"] == pytest.approx((error**2).mean())


def test_no_features_at_all_are_refused(tmp_path):
    stages = tm.Read(TABLE, label="delay", features=[]), tm.Bin(), tm.Train()
    with pytest.raises(tm.DataError, match="No column is left to learn from"):
        tm.Pipeline(*stages, tm.Export(tmp_path / "out", formats=["onnx"])).run()


def test_a_text_label_from_csv_is_derived_from_text_again(tmp_path):
    codes = np.where(X > 8, "07", np.where(X > 3, "7", "n"))
    table = pa.table({"x": X, "code": codes})
    stage = tm.Transform(label="CASE WHEN code = '07' THEN 'bad' ELSE 'good' END")
    model = trained(binned(table, stage, label=None), "binary")
    pyarrow.csv.write_csv(table.filter(X > 3), tmp_path / "a.csv")
    assert model.classes == ("bad", "good")
    assert model.evaluate(tmp_path / "a.csv", metric="auc")["auc"] == 1


def test_an_input_of_the_label_is_a_feature_only_by_name():
    ratio = tm.Transform(label="delay / age", columns={"older": "age + 1"})
    with pytest.raises(tm.ConfigError, match=r"computed from 'age'.*features=\['\*', 'age'\]"):
        binned(TABLE, ratio, label="delay", features="*")
    bins = binned(TABLE, ratio, label="delay", features=["*", "age"])
    assert (bins.schema.names, bins.schema.labels) == (["x", "age", "older"], ("delay / age",))


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([tm.Transform(columns={"d": "delay + 1"}), LATE], "computed from 'delay'"),
        ([tm.Transform(columns={"delay": "delay + 1"}), LATE], "is a derived feature"),
        ([LATE, tm.Transform(columns={"d": "NOT late"})], "'late', which is the label"),
        ([LATE, tm.Transform(columns={"late": "x"})], "cannot derive 'late'"),
        ([tm.Transform(label={"x": "delay"})], "is a column already"),
        ([tm.Split(where="x > 3"), LATE], "Put it after the Transform"),
    ],
)
def test_leaks_and_clashes_are_refused(stages, message):
    with pytest.raises(tm.ConfigError, match=message):
        binned(TABLE, *stages, label=None)


def test_reused_bins_and_validation_sets_cannot_undo_the_label():
    with pytest.raises(tm.ConfigError, match="the bins given in like read"):
        tm.Bin(like=binned(TABLE, label="age")).run(LATE.run(tm.Read(TABLE).run()))
    with pytest.raises(tm.ConfigError, match="'valid' has its own labels"):
        binned(TABLE, LATE, label="delay", valid=tm.Read(TABLE, label="age"))
    with pytest.raises(tm.DataError, match="'delay' is not a column"):
        late(valid=TABLE.drop_columns("delay"), exclude="delay")


def test_the_cache_keeps_the_recipe_and_sees_it_change(tmp_path):
    source = write(tmp_path / "data", TABLE)

    def run(label, rounds):
        stages = tm.Read(source), tm.Transform(label=label), tm.Bin()
        return tm.Pipeline(*stages, tm.Train(num_iterations=rounds)).run(cache=tmp_path / "cache")

    first, from_bins, other = run("delay + 1", 1), run("delay + 1", 2), run("delay + 2", 1)
    assert from_bins.evaluate(TABLE)["l2"] < first.evaluate(TABLE)["l2"]
    assert other.predict(TABLE) == pytest.approx(first.predict(TABLE) + 1, abs=1e-3)
