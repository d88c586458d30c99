import datetime as dt
import json
import math
import pickle

import numpy as np
import pandas as pd
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

import treemill as tm
from tests.ingest.engine import on_workers
from tests.train.frames import BIN, frame, read, run_stages
from treemill.device import Device
from treemill.train.model.review import groups

QUICK = {"num_iterations": 4, "num_leaves": 6, "min_data_in_leaf": 5}


def with_roles(rows):
    random = np.random.default_rng(1)
    rows = rows.append_column("w", [random.exponential(size=len(rows)).astype(np.float32)])
    return rows.append_column("o", [random.normal(size=len(rows)).astype(np.float32) / 4])


def trained(rows, *stages, roles=None, **settings):
    train = tm.Train(**QUICK | settings)
    return tm.Pipeline(read(rows, **roles or {}), *stages, BIN, train).run(device="cpu")


@pytest.mark.parametrize(
    ("objective", "outputs", "settings"),
    [
        ("binary", 1, {"metric": ["auc", "average_precision", "ks", "brier", "binary_logloss"]}),
        ("binary", 3, {}),
        ("multiclass", 3, {"category_statistics": True}),
        ("regression", 2, {"metric": ["r2", "rmse"]}),
        ("quantile", 1, {"alpha": 0.3}),
        ("tweedie", 1, {"tweedie_variance_power": 1.2}),
        ("poisson", 1, {}),
        ("lambdarank", 1, {"eval_at": [3], "label_gain": [0, 1, 5, 6, 9]}),
    ],
)
def test_evaluate_reads_what_training_did_and_gives_its_metrics(objective, outputs, settings):
    rows = with_roles(frame(objective, 700, outputs))
    roles = {"weight": "w", "offset": "o", "valid": rows[400:]}
    derive = tm.Transform(columns={"sum": "x0 + x1"})
    model = trained(rows[:400], derive, roles=roles, objective=objective, **settings)
    found = pickle.loads(pickle.dumps(model)).evaluate(rows[400:], metric=settings.get("metric"))
    assert found == pytest.approx(model.metrics["valid"], rel=1e-6)
    assert found.rows == 300


def test_groups_match_scikit_learn_and_one_class_leaves_a_metric_undefined():
    rows = with_roles(frame("binary", 600))
    model = trained(rows, roles={"weight": "w", "exclude": "o"}, objective="binary")
    y, w = rows["y"].to_numpy(), rows["w"].to_numpy()
    day = [None if i % 7 == 0 else dt.date(2026, 1, 3 - i % 2) for i in range(600)]
    day[int(y.argmax())] = dt.date(2026, 1, 1)
    found = model.evaluate(rows.append_column("day", [day]), metric=["auc", "brier"], by="day")
    days, raw = found.groups.to_pylist(), model.predict(rows, raw=True)
    assert [g["day"] for g in days] == ["2026-01-01", "2026-01-02", "2026-01-03", None]
    assert days[0]["rows"] == 1 and math.isnan(days[0]["auc"]) and days[0]["brier"] > 0
    for group in days[1:]:
        own = np.array([str(value) == str(group["day"]) for value in day])
        assert group["rows"] == own.sum()
        assert group["auc"] == pytest.approx(
            metrics.roc_auc_score(y[own], raw[own], sample_weight=w[own])
        )
    assert (
        json.loads(json.dumps(found.plain(), allow_nan=False))["groups"][0]["metrics"]["auc"]
        is None
    )


@pytest.mark.parametrize("objective", ["binary", "lambdarank", "multiclass", "regression"])
def test_workers_and_files_change_nothing_that_a_model_keeps(objective, tmp_path):
    rows = with_roles(frame(objective, 900, 3 if objective == "multiclass" else 1))
    pq.write_to_dataset(rows[500:], tmp_path, row_group_size=70, max_rows_per_file=140)
    whole = pq.read_table(tmp_path)
    metric = {"binary": ["ks", "average_precision", "auc"], "regression": "r2"}.get(objective)

    def stages(source):
        train = tm.Train(objective=objective, **QUICK)
        judge = tm.Evaluate(source, metric=metric, by="kind", filter="o < 0.3")
        return read(rows[:500], weight="w", valid=0.3), BIN, train, judge

    alone = run_stages(stages(whole), tm.Context(requested_device="cpu"))
    assert alone.profile.facts.plots and alone.evaluation.review.plots
    assert alone.evaluation.rows == (whole["o"].to_numpy() < 0.3).sum()

    def work(collective):
        context = tm.Context(requested_device="cpu", collective=collective)
        return run_stages(stages(tmp_path), context)

    for model in on_workers(3, work):
        assert model.profile.facts == alone.profile.facts
        np.testing.assert_equal(vars(model.profile), vars(alone.profile))
        np.testing.assert_equal(
            *(own.evaluation.review.model_dump(exclude={"source"}) for own in (model, alone))
        )


@pytest.mark.gpu
def test_the_gpu_keeps_and_finds_the_same():
    rows = frame("binary", 500)
    train = tm.Train(objective="binary", category_statistics=True, **QUICK)
    pipeline = tm.Pipeline(read(rows, valid=0.2), BIN, train, tm.Evaluate(rows, by="kind"))
    on_cpu, on_gpu = (pipeline.run(device=device) for device in ("cpu", "cuda"))
    np.testing.assert_equal(vars(on_gpu.profile), vars(on_cpu.profile))
    assert on_gpu.evaluation.review == on_cpu.evaluation.review


def test_matrices_and_arrays_are_evaluated_where_they_lie(device):
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(size=300), random.integers(0, 4, 300)]).astype(np.float32)
    y = x.sum(axis=1)
    model = tm.Train(**QUICK).run(tm.Bin().run(tm.Read(x, label=y, categorical=[1]).run()))
    x[:30, 1], x[30:45, 1] = 9, np.nan
    found = model.evaluate(Device(device).put(x), label=Device(device).put(y), metric="r2")
    assert found == {"r2": pytest.approx(metrics.r2_score(y, model.predict(x)))}
    first = found.drift.to_pylist()[0]
    assert (first["column"], first["unseen"], first["missing"]) == ("f1", 0.1, 0.05)
    with pytest.raises(tm.DataError, match=r"label was 'label'.* lacks.* name or an array"):
        model.evaluate(x)


def test_classes_are_matched_by_name_and_a_csv_files_stay_text(tmp_path):
    rows = frame("multiclass", 400, 3)
    names = np.array(["007", "08", "x"])[rows["y"].to_numpy().astype(int)]
    rows = rows.drop_columns("y").append_column("y", [names])
    model, some = trained(rows, objective="multiclass"), rows.filter(names != "x")
    csv.write_csv(some, tmp_path / "rows.csv", csv.WriteOptions(quoting_style="none"))
    wanted = metrics.log_loss(names[names != "x"], model.predict(some), labels=model.classes)
    assert model.evaluate(tmp_path / "rows.csv") == {"multi_logloss": pytest.approx(wanted)}
    with pytest.raises(tm.DataError, match="'y' is 'new' in row 1 of the data to evaluate"):
        model.evaluate(rows[:2].drop_columns("y").append_column("y", [["x", "new"]]))


def test_a_function_is_a_metric_and_a_custom_objective_needs_one():
    def worst(scores, data):
        return abs(scores - data.labels).max()

    rows = frame()
    model = trained(rows, objective=lambda scores, data: (scores - data.labels, scores * 0 + 1))
    wanted = np.abs(model.predict(rows) - rows["y"].to_numpy()).max()
    assert model.evaluate(rows, metric=worst) == {"worst": pytest.approx(wanted)}
    with pytest.raises(tm.ConfigError, match="Name one in metric"):
        model.evaluate(rows)


def test_a_blend_and_a_search_are_judged_at_their_own_quantile():
    rows = frame()
    train, tune = (
        kind(objective="quantile", alpha=0.2, num_iterations=2) for kind in (tm.Train, tm.Tune)
    )
    branch = tm.Branch(one=[train], other=[tune.model_copy(update={"trials": 1})])
    for model in (
        tm.Pipeline(read(rows), BIN, branch, tm.Blend(weights)).run(device="cpu")
        for weights in ([2, 1], [1, 2])
    ):
        wanted = metrics.mean_pinball_loss(rows["y"], model.predict(rows), alpha=0.2)
        assert model.evaluate(rows)["quantile"] == pytest.approx(wanted)


def test_absent_roles_are_told_of_and_can_be_done_without():
    rows = with_roles(frame("poisson"))
    model = trained(rows, roles={"weight": "w", "offset": "o"}, objective="poisson")
    with pytest.warns(tm.TreemillWarning, match="weight was 'w'.*All rows weigh the same"):
        assert model.evaluate(rows.drop_columns("w")) == model.evaluate(rows, weight=False)
    with pytest.raises(tm.DataError, match=r"offset was 'o'.*False to do without"):
        model.evaluate(rows.drop_columns("o"))
    found = model.evaluate(rows, metric="l1", weight=False, offset=False)
    assert found["l1"] == pytest.approx(
        metrics.mean_absolute_error(rows["y"], model.predict(rows, offset=False))
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metric": "accuracy"}, tm.ConfigError, "no metric 'accuracy'"),
        ({"metric": "aucpr"}, tm.ConfigError, "Did you mean 'average_precision'"),
        ({"metric": 3}, tm.ConfigError, "give names or functions"),
        ({"metric": "brier"}, tm.ConfigError, "cannot judge 'poisson'"),
        ({"metric": "ndcg@3"}, tm.ConfigError, "needs queries"),
        ({"by": "kidn"}, tm.DataError, "Did you mean 'kind'"),
        ({"by": ["kind"]}, tm.ConfigError, "Name one column"),
        ({"by": "shop"}, tm.DataError, "over 10 values"),
        ({"label": "shop"}, tm.DataError, "'shop' is missing"),
        ({"label": "shop", "filter": "shop IS NOT NULL"}, tm.DataError, "holds text"),
        ({"label": np.full(400, -1.0)}, tm.DataError, "labels of at least 0"),
        ({"label": ["y", "x0"]}, tm.DataError, "learned 1 label"),
        ({"filter": "y < 0"}, tm.DataError, "no rows in the data to evaluate"),
        ({"filter": "y + 1"}, tm.ConfigError, "Write a condition"),
    ],
)
def test_faults_are_named(options, error, message, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 10)
    rows = frame("poisson")
    with pytest.raises(error, match=message):
        trained(rows, objective="poisson", num_iterations=1).evaluate(rows, **options)


def test_a_ranker_is_judged_at_depth_ten_and_periods_are_groups():
    rows = frame("lambdarank")
    model, rows = trained(rows, objective="lambdarank"), rows.to_pandas()
    rows["month"] = pd.PeriodIndex(np.where(rows["query"] % 2, "2026-01", "2025-12"), freq="M")
    found = model.evaluate(rows, by="month")
    assert found == model.evaluate(rows, metric="ndcg@10")
    assert [own[:7] for own in found.groups["month"].to_pylist()] == ["2025-12", "2026-01"]
