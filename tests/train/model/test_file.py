import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.train.random_models import KINDS, edge_rows, leaf, model_of, random_model, split
from treemill.archive import FileKind
from treemill.model_format import MODEL_FILE as FORMAT

STORED = Path(__file__).parent / "stored_models"


@pytest.fixture
def saved(tmp_path):
    history = {"valid": {"loss": [0.5, float("inf")]}}
    model = random_model("multiclass", rounds=2, leaves=5, categorical=2, history=history)
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_comes_back_whole(kind, tmp_path):
    model = random_model(kind, parameters={"seed": 3}, history={"test": {"auc": [0.5, np.nan]}})
    model.save(tmp_path / "new" / "model")
    loaded = tm.load(tmp_path / "new" / "model")
    for name in ("fingerprint", "schema", "cuts", "classes", "parameters", "history"):
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    np.testing.assert_equal(loaded.forest.to_arrays(), model.forest.to_arrays())
    rows = edge_rows(model, 50)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))


@pytest.mark.parametrize("classes", [(False, True), (0, 1), (0.0, 1.0), ("0", "1")])
def test_classes_keep_their_type(classes, tmp_path):
    random_model("binary", rounds=1, classes=classes).save(tmp_path / "model")
    assert repr(tm.load(tmp_path / "model").classes) == repr(classes)


def test_a_missing_versus_present_split_survives_saving(tmp_path):
    tree = split(0, leaf(1), leaf(2), threshold=np.nan, missing_left=True)
    model_of(["x"], [tree]).save(tmp_path / "model")
    rows = np.float32([[np.nan], [-np.inf], [0], [np.inf]])
    assert tm.load(tmp_path / "model").predict(rows).tolist() == [1, 2, 2, 2]


@pytest.mark.parametrize("version", range(1, FORMAT.version + 1))
def test_every_format_version_still_predicts_the_same(version, device):
    expected = json.loads((STORED / f"version-{version}.json").read_text())
    model = tm.load(STORED / f"version-{version}.treemill")
    assert model.fingerprint == expected["fingerprint"]
    table = pa.table(expected["columns"])
    assert (
        model.predict(table, device=device, offset=bool(model.schema.offsets)).tolist()
        == expected["predictions"]
    )


def test_every_truncation_and_changed_byte_is_refused(saved):
    data, random = saved.read_bytes(), np.random.default_rng(0)
    for at in [*range(20), *random.integers(0, len(data), 150), len(data) - 1]:
        changed = data[:at] + bytes([data[at] ^ 1 << random.integers(8)]) + data[at + 1 :]
        for damaged in (data[:at], changed):
            saved.write_bytes(damaged)
            with pytest.raises(tm.DataError, match=str(saved)):
                tm.load(saved)


def test_other_files_are_refused_with_the_cause(saved):
    data = saved.read_bytes()
    for content, cause in [
        (data.replace(b"model 4\n", b"model 5\n", 1), "version 5.*Upgrade"),
        (data.replace(b"\n", b"\r\n"), "as binary"),
        (data + b"\n", "checksum"),
        (FileKind("bins", 1).dumps({}, {}), "holds treemill's bins"),
        (pickle.dumps(tm.load(saved)), "not a treemill model"),
        (b"", "not a treemill model"),
    ]:
        saved.write_bytes(content)
        with pytest.raises(tm.DataError, match=cause):
            tm.load(saved)
    with pytest.raises(tm.DataError, match=r"absent.*No such file"):
        tm.load(saved.with_name("absent"))


def test_a_failed_save_names_the_path_and_leaves_nothing(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(tm.ExportError, match="taken"):
        random_model(rounds=1).save(tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_path_may_start_at_home_but_not_be_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    model = random_model(rounds=1)
    model.save("~/model.treemill")
    assert tm.load("~").fingerprint == model.fingerprint
    for use in (model.save, tm.load, tm.verify):
        with pytest.raises(tm.ConfigError, match="not a URL"):
            use("memory://bucket/model")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
