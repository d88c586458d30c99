"""What a release stored keeps opening, and what it offered keeps working."""

import inspect
import json
import pickle
import shutil
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import typer
from numpy.testing import assert_array_equal

import treemill as tm
from tests.manual import run_examples
from treemill.pipelines.cli.commands import app

STORED = Path(__file__).parent / "released/131ca08"
API = STORED.with_name("131ca08_api")
INTERFACE = json.loads((API / "interface.json").read_text())
SOURCES = STORED.with_name("131ca08_sources")
SCORES_OF_SOURCES = json.loads((SOURCES / "scores.json").read_text())
ROWS = STORED / "rows.parquet"
PREDICTIONS = dict(np.load(STORED / "predictions.npz"))
BINARY = json.loads((STORED / "export/manifest.json").read_text())["fingerprint"]

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


def unpickled(path):
    return pickle.loads(path.read_bytes())


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", sorted(PREDICTIONS.keys() - {"classifier"}))
def test_a_model_predicts_the_same_bits(name, device):
    model = tm.load(STORED / f"{name}.treemill")
    assert_same_bits(model.predict(ROWS, device=device), PREDICTIONS[name])


def test_a_pickled_model_opens_whole():
    model, saved = unpickled(STORED / "binary.pickle"), tm.load(STORED / "binary.treemill")
    assert_same_bits(model.predict(ROWS), PREDICTIONS["binary"])
    for name in ("fingerprint", "schema", "cuts", "classes", "parameters", "history"):
        np.testing.assert_equal(getattr(model, name), getattr(saved, name))
    np.testing.assert_equal(model.forest.to_arrays(), saved.forest.to_arrays())


def test_a_pickled_classifier_predicts_and_fits_again():
    classifier, rows = unpickled(STORED / "classifier.pickle"), pq.read_table(ROWS).to_pandas()
    frame = rows[classifier.feature_names_in_]
    assert_same_bits(classifier.predict_proba(frame), PREDICTIONS["classifier"])
    rounds = classifier.model_.rounds
    assert classifier.set_params(num_iterations=rounds + 1).fit(frame, rows["kind"])
    assert classifier.model_.rounds == rounds + 1


@pytest.mark.parametrize("name", ["regressor", "ranker"])
def test_the_other_pickled_estimators_predict_the_same_bits(name):
    estimator, expected = unpickled(API / "objects.pickle")[name]
    frame = pq.read_table(ROWS).to_pandas()[estimator.feature_names_in_]
    assert_same_bits(estimator.predict(frame[:50]), expected)


def test_a_pickled_stage_trains_saved_and_pickled_bins_to_the_released_model(device):
    stage = unpickled(STORED / "train.pickle")
    assert stage == tm.Train(objective="binary", num_iterations=4, num_leaves=7)
    saved = tm.BinnedDataset.load(STORED / "binary.bins", device=device)
    for bins in (saved, unpickled(API / "objects.pickle")["bins"]):
        assert stage.run(bins, device=device).fingerprint == BINARY


def test_a_pickled_pipeline_runs_and_a_pickled_bundle_opens(tmp_path, monkeypatch):
    objects = unpickled(API / "objects.pickle")
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROWS, tmp_path)
    scores = pq.read_table(objects["pipeline"].run())
    assert_same_bits(scores["prediction"].to_numpy(), PREDICTIONS["binary"])
    bundle = objects["bundle"]
    assert bundle.model.fingerprint == BINARY
    assert "checkpoint.tl in treelite" in str(bundle)


def test_an_export_verifies_and_is_replaced(tmp_path):
    folder = shutil.copytree(STORED / "export", tmp_path / "export")
    bundle = tm.verify(folder)
    assert {check.file for check in bundle.checks if check.rows} == {
        *("model.txt", "checkpoint.tl", "triton/model/1/checkpoint.tl")
    }
    assert_same_bits(bundle.model.predict(ROWS), PREDICTIONS["binary"])
    tm.Export(folder, formats=bundle.formats).run(bundle.model)
    for name in ("checkpoint.tl", "triton/model/config.pbtxt"):
        assert (folder / name).read_bytes() == (STORED / "export" / name).read_bytes()


def test_schema_json_keeps_every_rule_that_clients_implement(tmp_path):
    tm.Export(tmp_path / "out", formats=[]).run(tm.load(STORED / "export"))
    old, new = (
        json.loads((folder / "schema.json").read_text())
        for folder in (STORED / "export", tmp_path / "out")
    )
    for key, value in old.items():
        kept = {name: new[key][name] for name in value} if isinstance(value, dict) else new[key]
        assert kept == value


def test_a_scores_folder_is_replaced_with_the_same_scores(tmp_path):
    folder = shutil.copytree(STORED / "scores", tmp_path / "scores")
    tm.Score(ROWS, folder, model=STORED / "export").run()
    assert_array_equal(*(pq.read_table(f)["prediction"] for f in (folder, STORED / "scores")))


@pytest.mark.parametrize("package", INTERFACE["exports"])
def test_every_exported_name_imports(package):
    for name in INTERFACE["exports"][package]:
        assert getattr(import_module(package), name) is getattr(tm, name)


def test_every_member_argument_setting_and_flag_is_still_there():
    for name, members in INTERFACE["members"].items():
        kind = getattr(tm, name)
        assert set(members) <= {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}, name
    for call, arguments in INTERFACE["arguments"].items():
        now = inspect.signature(attrgetter(call)(tm)).parameters
        assert [name for name in now if name in arguments] == arguments, call
    for stage, defaults in INTERFACE["settings"].items():
        fields = getattr(tm, stage).model_fields
        now = {n: None if fields[n].is_required() else fields[n].default for n in defaults}
        assert json.loads(json.dumps(now)) == defaults
    for words, flags in INTERFACE["flags"].items():
        command = typer.main.get_command(app)
        for word in words.split():
            command = command.commands[word]
        assert set(flags) <= {flag for option in command.params for flag in option.opts}, words


@pytest.mark.parametrize("page", sorted(API.glob("manual/*")), ids=lambda page: page.stem)
def test_the_released_manual_runs(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


@pytest.mark.filterwarnings("ignore::treemill.TreemillWarning")
@pytest.mark.parametrize("name", SCORES_OF_SOURCES)
def test_a_model_scores_its_source_as_it_did_though_we_now_read_that_otherwise(name, tmp_path):
    model, expected = tm.load(SOURCES / f"{name}.treemill"), SCORES_OF_SOURCES[name]
    assert len(set(expected)) > 1
    assert model.predict(SOURCES / name).tolist() == expected
    scores = tm.Score(SOURCES / name, tmp_path / "scores").run(model)
    assert pq.read_table(scores)["prediction"].to_pylist() == expected
