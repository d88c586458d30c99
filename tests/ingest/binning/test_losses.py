"""What binning or scoring loses of a column's meaning is told, and healthy data stays quiet."""

import json
import logging
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import treemill as tm
from tests.ingest.reading import binned, trained
from treemill.device import Device

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")


def people(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    job = pd.Series(rng.choice(["cook", "clerk", "smith", "nurse"], rows))
    age = pd.Series(rng.normal(40, 9, rows))
    frame = {"job": job.mask(rng.random(rows) < 0.3), "age": age.mask(rng.random(rows) < 0.4)}
    return pd.DataFrame(frame | {"shop": rng.integers(0, 9, rows), "y": age + (job == "cook")})


@pytest.fixture(scope="module")
def model():
    return trained(binned(people(), categorical="shop"))


def test_dropped_categories_are_told_in_the_log_the_record_and_the_report(tmp_path, caplog):
    item = np.arange(30_000) % 3000
    pd.DataFrame({"item": item, "y": item % 7}).to_parquet(tmp_path / "rows.parquet")
    pipeline = tm.Pipeline(
        tm.Read(tmp_path / "rows.parquet", label="y", categorical="item"),
        tm.Bin(),
        tm.Train(num_iterations=2),
        tm.Export(tmp_path / "out"),
    )
    for is_cached in (False, True):
        caplog.clear()
        with pytest.warns(tm.TreemillWarning, match=r"'item'.* 92% .*max_categories=3000") as told:
            pipeline.run(cache=tmp_path / "cache", record=tmp_path / "run.json")
        record, text = json.loads((tmp_path / "run.json").read_text()), str(told[0].message)
        assert record["stages"][1]["cached"] == is_cached
        assert record["warnings"] == [text]
        assert caplog.record_tuples == [("treemill", logging.WARNING, text)]
        assert "92% of the training rows" in (tmp_path / "out/report.html").read_text()


def test_any_warning_of_an_earlier_stage_reaches_the_record_and_the_report(tmp_path):
    rows = people().assign(zip=lambda frame: frame.shop.astype(str))
    stages = (
        tm.Read(rows, label="y"),
        tm.Bin(),
        tm.Train(num_iterations=1),
        tm.Export(tmp_path / "o"),
    )
    with warnings.catch_warnings(action="ignore"):
        tm.Pipeline(*stages).run(record=tmp_path / "run.json")
    for file in ("run.json", "o/report.html"):
        assert "whole numbers held as text" in (tmp_path / file).read_text()


def test_a_few_dropped_rows_are_not_worth_a_warning():
    item = np.append(np.arange(30_000) % 200, np.arange(200, 500))
    assert binned({"item": item, "y": item}, categorical="item").schema.losses == ()


CHANGES = {
    "'job' in 100% of the rows \\(3.% in training, ' \\w+' is unseen": {
        "job": lambda f: " " + f.job
    },
    "'job' in [56].% .*'[A-Z]+' is unseen": {
        "job": lambda f: f.job.mask(f.shop < 4, f.job.str.upper())
    },
    "'shop' in 100% .*0% in training, 10. is unseen": {"shop": lambda f: f.shop + 100},
    "'age' in 100% of the rows \\(4.% in training\\)": {"age": np.nan},
}


@pytest.mark.parametrize("told", CHANGES)
def test_a_column_that_arrives_unseen_or_missing_is_named(model, told):
    with pytest.warns(tm.TreemillWarning, match=told) as caught:
        model.predict(people(seed=1).assign(**CHANGES[told]))
    assert len(caught) == 1 and str(caught[0].message).count("% of the rows") == 1


def test_a_matrix_on_either_device_is_judged_too(device):
    x = np.float32(np.random.default_rng(0).normal(size=(300, 2)))
    model = trained(binned(x, label=x[:, 0], device=device))
    model.predict(Device(device).put(x))
    with pytest.warns(tm.TreemillWarning, match="'f1' in 100%"):
        model.predict(Device(device).put(x * np.float32([1, np.nan])))


def test_healthy_batches_of_any_size_and_odd_single_rows_stay_quiet(model):
    rows = people(20_000, seed=1)
    for size in (1, 5, 20, 50, 400, 20_000):
        for start in range(0, min(40 * size, len(rows)), size):
            assert len(model.predict(rows[start : start + size])) == size
    assert len(model.predict([{"job": "pilot", "age": None, "shop": 77}])) == 1


def test_score_judges_all_its_files_together_and_warns_once(model, tmp_path):
    (tmp_path / "in").mkdir()
    rows = people(200, seed=1).assign(shop=99)
    for start in range(0, 200, 10):
        rows[start : start + 10].to_parquet(tmp_path / "in" / f"{start}.parquet")
    model.save(tmp_path / "model")
    stage = tm.Score(tmp_path / "in", tmp_path / "out", model=tmp_path / "model")
    with pytest.warns(tm.TreemillWarning, match="'shop'.*99 is unseen"):
        tm.Pipeline(stage).run(record=tmp_path / "run.json")
    assert len(json.loads((tmp_path / "run.json").read_text())["warnings"]) == 1


def test_a_validation_set_and_rows_binned_with_like_are_judged(model):
    shouting = people(seed=1).assign(job=lambda frame: frame.job.str.upper())
    with pytest.warns(tm.TreemillWarning, match="validation set 'june'.*'job' in 100%"):
        binned(people(), valid={"june": shouting, "july": people(seed=2)})
    with pytest.warns(tm.TreemillWarning, match="binned with like.*'job' in 100%"):
        tm.Bin(like=model).run(tm.Read(shouting, label="y").run())


def test_a_model_that_recorded_no_shares_warns_only_where_no_category_matches(model):
    features = tuple(replace(feature, present=None) for feature in model.schema.features)
    older = replace(model, schema=replace(model.schema, features=features))
    older.predict(people().assign(age=np.nan))
    with pytest.warns(tm.TreemillWarning, match="'job' in 100%"):
        older.predict(people().assign(job="pilot"))


def test_values_that_are_missing_at_regular_steps_are_no_loss(recwarn):
    x = np.random.default_rng(0).normal(size=(1500, 1)).astype(np.float32)
    x[::11] = np.nan
    tm.Train(num_iterations=1).run(tm.Bin().run(tm.Read(x, label=np.isnan(x[:, 0])).run())).predict(
        x
    )
    assert not recwarn.list
