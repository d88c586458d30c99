"""Offsets are part of a model's contract: in its intercept, its scores and its exports."""

import json
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import treemill as tm
from tests.train.boosting.reference import derivatives
from tests.train.tables import binned, fit, table
from treemill.device import Device, to_host

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")


def claims(rate=1.0, rows=2000):
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=rows), rng.uniform(0.05, 1, rows) / rate
    y = rng.poisson(4 * rate * exposure * np.exp(x / 2))
    return pd.DataFrame({"x": x, "exposure": np.log(exposure), "y": y})


def trained(frame, **read):
    read = tm.Read(frame, **{"label": "y", "offset": "exposure"} | read)
    return tm.Pipeline(read, tm.Bin(), tm.Train(objective="poisson", num_iterations=30)).run()


@pytest.fixture(scope="module")
def model():
    return trained(claims())


@pytest.mark.parametrize("rate", [1e-9, 1e-3, 1, 1e4, 1e15])
def test_the_totals_match_at_any_rate(rate):
    frame = claims(rate)
    assert trained(frame).predict(frame, offset=True).sum() == pytest.approx(frame.y.sum(), 0.01)


@pytest.mark.parametrize(
    "objective", ["regression", "poisson", "gamma", "tweedie", "binary", "multiclass"]
)
def test_the_intercept_is_where_the_gradients_sum_to_zero(objective, device):
    rng, rows = np.random.default_rng(0), table(objective, 200, outputs=3)
    offset = np.float32(rng.normal([-9, 0, 14], 2, (200, 3)))
    rows = rows.but(offset=offset, weight=rng.uniform(0, 2, 200).astype(np.float32))
    model = fit(rows, objective=objective, num_iterations=1, num_leaves=2, device=device)
    scores = offset.astype(float) + model.base_scores
    gradients = derivatives(tm.Train(objective=objective), scores, rows)[0]
    assert (abs(gradients.sum(axis=0)) < 1e-4 * abs(gradients).sum(axis=0)).all()


def test_a_quantile_starts_from_that_of_the_labels_less_the_offsets():
    rows = table(rows=601).but(offset=np.float32(np.arange(601) % 7 - 100))
    assert fit(rows, objective="regression_l1").base_scores == np.median(rows.y - rows.offset)


def test_without_boost_from_average_there_is_no_intercept():
    assert fit(table().but(offset=np.ones(600)), boost_from_average=False).base_scores == 0


def test_predict_leaves_offsets_out_unless_asked_and_says_so(model):
    frame = claims()
    with pytest.warns(tm.TreemillWarning, match="'exposure'.*offset=True"):
        plain = model.predict(frame)
    assert_array_equal(model.predict(frame[["x"]], offset=False), plain)
    added = model.predict(frame, offset=True)
    assert_allclose(added, plain * np.exp(frame.exposure), rtol=1e-5)
    raw = model.predict(frame, raw=True, offset=False) + np.float32(frame.exposure)
    assert_array_equal(model.predict(frame, raw=True, offset=True), raw)
    for data, offset in [
        (frame.rename(columns={"exposure": "other"}), "other"),
        (frame.set_index("exposure"), True),
        (frame[["x"]].to_numpy(), frame.exposure),
        (frame[["x"]], frame.exposure.tolist()),
    ]:
        assert_array_equal(model.predict(data, offset=offset), added)


def test_each_output_takes_its_own_offset_on_either_device(device):
    rows, put = table("multiclass", 200), Device(device).put
    offset = np.float32(np.random.default_rng(0).normal(size=(200, 3)))
    model = fit(rows.but(offset=offset), objective="multiclass", num_iterations=2)
    expected = softmax(model.predict(rows.x, raw=True, offset=False) + offset, axis=1)
    for x, given in [(put(rows.x), put(offset)), (put(rows.x), offset), (rows.x, offset)]:
        assert_allclose(to_host(model.predict(x, offset=given, device=device)), expected, 1e-5)


def test_wrong_offsets_are_refused(model):
    frame = claims()
    for data, offset, cause in [
        (frame[["x"]], True, "'exposure' is not a column"),
        (frame, np.zeros(3), "3 values"),
        (frame, np.zeros((2000, 2)), "2 offsets a row"),
        (frame.assign(exposure=frame.exposure.mask(frame.index == 7)), True, "missing.*row 7"),
        (frame.assign(exposure="a"), True, "Give it as numbers"),
    ]:
        with pytest.raises(tm.DataError, match=cause):
            model.predict(data, offset=offset)
    with pytest.raises(tm.ConfigError, match="names no offset"):
        trained(frame, offset=None).predict(frame, offset=True)


def test_the_export_names_the_offset_and_score_adds_it(model, tmp_path):
    frame = claims()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    bundle = tm.Export(tmp_path / "out").run(model)
    schema = json.loads((tmp_path / "out/schema.json").read_text())
    assert schema["output"]["offsets"] == ["exposure"] and "offsets" in schema["encoding"]
    assert any("exposure" in note for note in bundle.notes)
    assert pickle.loads(pickle.dumps(model)).schema.offsets == ("exposure",)

    def score(**settings):
        stage = tm.Score(tmp_path / "rows.csv", tmp_path / "scores", model=bundle.path, **settings)
        return pq.read_table(stage.run())["prediction"].to_numpy()

    expected = model.predict(frame, offset=True)
    assert_array_equal(score(offset=True, keep="exposure"), expected)
    assert_array_equal(score(offset="exposure"), expected)
    with pytest.warns(tm.TreemillWarning, match="offset=True") as caught:
        assert_array_equal(score(), score(offset=False))
    assert len(caught) == 1
    command = ["predict", "out", "rows.csv", "--output", "scores", "--offset"]
    subprocess.run([sys.executable, "-m", "treemill", *command], cwd=tmp_path, check=True)
    assert_array_equal(pq.read_table(tmp_path / "scores")["prediction"], expected)


def test_score_names_the_file_and_row_of_a_missing_offset(model, tmp_path):
    claims().assign(exposure=lambda f: f.exposure.mask(f.index == 9)).to_parquet(tmp_path / "a.pq")
    with pytest.raises(tm.DataError, match=r"row 9 .*a\.pq"):
        tm.Score(tmp_path / "a.pq", tmp_path / "scores", offset=True).run(model)


def test_bins_that_do_not_name_their_offsets_still_give_a_model_that_knows_of_them():
    data = binned(table().but(offset=np.ones(600)))
    data = replace(data, schema=replace(data.schema, offsets=()))
    assert tm.Train(num_iterations=1).run(data).schema.offsets == ("offset",)


def test_continuing_without_the_offsets_gets_a_warning(model):
    with warnings.catch_warnings(action="ignore"):
        data = tm.Bin(like=model).run(tm.Read(claims(), label="y").run())
    with pytest.warns(tm.TreemillWarning, match="'exposure', and these rows have none"):
        tm.Train(objective="poisson", num_iterations=1, init_model=model).run(data)
