import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.train.frames import frame
from treemill.export.gate import verdicts

ROWS = frame("binary", 1500)


def model_of(rows, **settings):
    bins = tm.Bin().run(tm.Read(rows, label="y").run(), device="cpu")
    return tm.Train(**{"objective": "binary", "num_iterations": 10} | settings).run(bins)


def relabelled(rows, labels):
    return rows.drop_columns("y").append_column("y", [labels])


def test_a_nightly_job_publishes_on_the_good_days_only(tmp_path):
    out, record = tmp_path / "out", tmp_path / "run.json"
    pq.write_table(ROWS[1000:], tmp_path / "holdout.parquet")

    def night(rows):
        pq.write_table(rows, tmp_path / "day.parquet")
        return tm.Pipeline(
            tm.Read(tmp_path / "day.parquet", label="y"),
            tm.Bin(),
            tm.Train(objective="binary", num_iterations=10),
            tm.Evaluate(tmp_path / "holdout.parquet", baseline=out, tolerance=0.01),
            tm.Export(out, formats="treelite"),
        ).run(cache=tmp_path / "cache", record=record)

    with pytest.warns(tm.TreemillWarning, match="no baseline at .*out yet"):
        first = night(ROWS[:500]).model
    assert tm.load(out).fingerprint == first.fingerprint
    published = {path: path.read_bytes() for path in out.iterdir()}

    shuffled = relabelled(ROWS[:750], np.random.default_rng(0).permutation(ROWS["y"][:750]))
    for _ in range(2):  # The cache must not let it through the second time.
        with pytest.raises(
            tm.EvaluationError, match="at most 1% worse than the baseline"
        ) as caught:
            night(shuffled)
        assert {path: path.read_bytes() for path in out.iterdir()} == published
    error, failed = pickle.loads(pickle.dumps(caught.value)), json.loads(record.read_text())
    assert str(error.path) in str(error) and str(error.path) in failed["error"]["message"]
    kept = tm.load(error.path)
    assert kept.fingerprint == failed["fingerprint"] != first.fingerprint
    assert kept.evaluation == error.evaluation == failed["evaluation"]["metrics"]
    assert kept.evaluation.baseline == first.evaluation

    third = night(ROWS[:1000]).model
    assert tm.verify(out).model.fingerprint == third.fingerprint != first.fingerprint
    manifest = json.loads((out / "manifest.json").read_text())["evaluation"]
    assert manifest["baseline_fingerprint"] == first.fingerprint
    assert [own["passed"] for own in manifest["verdicts"]] == [True]
    assert [{"stage": "Evaluate", **manifest["drift"]}] == json.loads(record.read_text())["drift"]


@pytest.mark.parametrize(
    ("value", "rises", "before", "tolerance", "passes"),
    [
        (1.0, False, 1.0, 0, True),
        (1.009, False, 1.0, 0.01, True),
        (1.011, False, 1.0, 0.01, False),
        (0.795, True, 0.8, 0.01, True),
        (0.79, True, 0.8, 0.01, False),
        (-1.99, False, -2.0, 0.01, True),
        (-1.97, False, -2.0, 0.01, False),
        (math.nan, False, 1.0, 0.5, False),
        (math.inf, False, 1.0, 0.5, False),
        (1.0, False, math.inf, 0, True),
        (1.0, False, math.nan, 0, True),
    ],
)
def test_tolerance_is_a_share_of_the_baseline(value, rises, before, tolerance, passes):
    (verdict,) = verdicts({"m": value}, {"m": rises}, {}, {"m": before}, tolerance)
    assert verdict.passed is passes


def test_require_gives_the_worst_value_either_way(tmp_path):
    model = model_of(ROWS[:500])
    found = tm.Evaluate(ROWS, require={"auc": 0.6, "brier": 0.3}).run(model).evaluation
    assert list(found) == ["binary_logloss", "auc", "brier"]
    assert tm.Evaluate(ROWS, require=found).run(model).evaluation == found
    for name, way, bound in (("auc", 1, "least"), ("brier", 0, "most")):
        limit = float(np.nextafter(found[name], way))
        with pytest.raises(tm.EvaluationError, match=f"{name} is .* at {bound} {limit}. It is"):
            tm.Evaluate(ROWS, require={name: limit}, rejected=tmp_path / name).run(model)
        assert tm.load(tmp_path / name).fingerprint == model.fingerprint
    with pytest.raises(tm.EvaluationError) as caught:  # A folder cannot take the model's place.
        tm.Evaluate(ROWS, require={"auc": 1}, rejected=tmp_path).run(model)
    assert tm.load(caught.value.path).fingerprint == model.fingerprint


def test_a_baseline_has_its_own_features_and_is_judged_on_the_same_labels():
    rows = relabelled(ROWS, np.where(ROWS["y"], "good", "bad"))
    model, older = model_of(rows), model_of(rows.select(["x0", "y"]))
    older = replace(older, schema=replace(older.schema, labels=("old name",)))
    wanted = older.evaluate(rows, label="y")
    assert tm.Evaluate(rows, baseline=older).run(model).evaluation.baseline == wanted
    with pytest.warns(tm.TreemillWarning, match="no names for its classes"):
        numbered = model_of(ROWS.select(["x0", "y"]))
        assert tm.Evaluate(rows, baseline=numbered).run(model).evaluation.baseline == wanted


def test_a_baseline_that_cannot_be_used_is_never_passed_over(tmp_path):
    model = model_of(ROWS)
    (tmp_path / "notes.txt").write_text("no model")
    for baseline, error, message in [
        (tmp_path, tm.DataError, "model.treemill"),
        (tmp_path / "notes.txt", tm.DataError, "notes.txt"),
        (model_of(ROWS, objective="regression"), tm.ConfigError, "cannot judge the baseline"),
        (model_of(ROWS.append_column("gone", ROWS["x0"])), tm.DataError, "baseline cannot.*'gone'"),
    ]:
        with pytest.raises(error, match=message):
            tm.Evaluate(ROWS, baseline=baseline).run(model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"require": {"acu": 0.7}}, "Did you mean 'auc'"),
        ({"require": {"auc": math.nan}}, "finite"),
        ({"require": {"ndcg": 0.7}}, "ndcg@10"),
        ({"tolerance": 0.1}, "without a baseline"),
        ({"baseline": "out", "tolerance": -1}, "tolerance is -1"),
        ({"baseline": "s3://bucket/out"}, "local or mounted"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(tm.ConfigError, match=message):
        tm.Evaluate("holdout/", **settings)


def test_a_late_gate_and_a_missing_column_are_found_before_training(tmp_path):
    pq.write_table(ROWS.drop_columns("y"), tmp_path / "holdout.parquet")
    start = tm.Read(ROWS, label="y"), tm.Bin(), tm.Train(objective=lambda *_: pytest.fail("ran"))
    gate = tm.Evaluate(tmp_path / "holdout.parquet", require={"auc": 0.7})
    export, score = tm.Export(tmp_path / "out"), tm.Score(ROWS, tmp_path / "scores")
    for late in (
        [export, gate],
        [export, tm.Evaluate(ROWS), gate],
        [score, gate],
        [tm.Branch(published=[export], judged=[gate])],
    ):
        with pytest.raises(tm.ConfigError, match=r"Put Evaluate before (Export|Score)"):
            tm.Pipeline(*start, *late)
    tm.Pipeline(*start[:2], tm.Branch(one=[start[2], export], other=[start[2], gate]))
    with pytest.raises(tm.DataError, match="label was 'y'"):
        tm.Pipeline(*start, gate).run()


def test_a_baseline_gets_the_same_rows_and_no_offsets_that_it_never_had():
    rows = ROWS.append_column("o", [np.linspace(-1, 1, len(ROWS))])
    derive = tm.Transform(columns={"x0": "x0 * 10", "z": "x1 + 1"})
    read = tm.Read(rows, label="y", offset="o")
    model = tm.Pipeline(
        read, derive, tm.Bin(), tm.Train(objective="binary", num_iterations=2)
    ).run()
    older = model_of(ROWS)
    gate = tm.Evaluate(rows, baseline=older, tolerance=9, offset="o", filter="x0 > 1 AND z > 0")
    found, kept = (
        gate.run(model).evaluation,
        (ROWS["x0"].to_numpy() > 0.1) & (ROWS["x1"].to_numpy() > -1),
    )
    assert (found.rows, found.baseline) == (kept.sum(), older.evaluate(ROWS.filter(kept)))


def test_a_rejected_model_never_takes_a_published_ones_place(tmp_path):
    model = tm.Export(tmp_path / "out", formats=[]).run(model_of(ROWS)).model
    for settings in ({"baseline": tmp_path / "out"}, {"require": {"auc": 1}}):
        with pytest.raises(tm.ConfigError, match="Choose a file beside those"):
            tm.Evaluate(ROWS, rejected=tmp_path / "out/model.treemill", **settings).run(model)


def test_an_empty_variable_does_not_open_the_gate_unnoticed(tmp_path):
    text = "stages:\n- evaluate:\n    source: rows/\n    model: new/\n    baseline: ${old}"
    (tmp_path / "job.yaml").write_text(text)
    with pytest.warns(tm.TreemillWarning, match="line 5: the variable 'old' is empty"):
        tm.Pipeline.from_yaml(tmp_path / "job.yaml", variables={"old": ""})
