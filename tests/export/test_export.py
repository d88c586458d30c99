import json
import pickle
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import treemill as tm
from tests.manual import ROOT
from tests.train.random_models import KINDS, plain_nodes, random_model
from treemill.export.checking.edge_rows import probe_rows
from treemill.export.formats import lightgbm, treelite

MODELS = ("lightgbm", "treelite", "triton")


def export(model, path, formats=MODELS, device="cpu"):
    return tm.Export(path, formats=formats).run(model, device=device)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def bundle(tmp_path):
    history = {"valid": {"loss": [0.7, 0.6, 0.5, 0.55], "auc": [np.nan] * 4}}
    model = random_model("binary", rounds=3, parameters={"seed": 7}, history=history)
    return export(model, tmp_path / "out")


@pytest.mark.filterwarnings("ignore:LightGBM and Treelite cannot apply exp")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_passes_in_every_installed_library(kind, tmp_path, device):
    bundle = export(random_model(kind), tmp_path / "out", ("lightgbm", "treelite"), device)
    passed = {(check.file, check.library.split()[0]) for check in bundle.checks if check.rows}
    expected = {("model.txt", "treelite"), ("model.txt", "lightgbm"), ("checkpoint.tl", "treelite")}
    assert passed == expected | (
        {("checkpoint.tl", "nvforest")} if find_spec("nvforest") else set()
    )


def test_the_folder_holds_the_chosen_formats(tmp_path):
    always = {"model.treemill", "schema.json", "manifest.json"}
    model = random_model(rounds=2)
    bundle = tm.Export(str(tmp_path / "out")).run(model)
    assert files_in(bundle.path) == always | {
        "model.txt",
        "checkpoint.tl",
        "report.html",
        "triton/model/config.pbtxt",
        "triton/model/1/checkpoint.tl",
    }
    assert bundle.model is model
    assert tm.load(bundle.path).fingerprint == model.fingerprint
    assert pickle.loads(pickle.dumps(bundle)).checks == bundle.checks
    assert files_in(export(model, bundle.path, "lightgbm").path) == always | {"model.txt"}
    assert files_in(export(model, bundle.path, []).path) == always
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_manifest_records_the_model_and_the_checks(bundle):
    manifest = json.loads((bundle.path / "manifest.json").read_text(), parse_constant=pytest.fail)
    assert manifest["fingerprint"] == bundle.model.fingerprint
    assert manifest["parameters"] == {"seed": 7}
    assert manifest["metrics"] == {"valid": {"loss": 0.5, "auc": "NaN"}}
    assert set(manifest["files"]) == files_in(bundle.path) - {"manifest.json"}
    assert manifest["checks"][0]["rows"] == 5 * (~bundle.model.forest.is_leaf).sum()


def test_a_lost_link_is_a_warning_and_is_recorded(tmp_path):
    with pytest.warns(tm.TreemillWarning, match="raw scores"):
        path = export(random_model("counts"), tmp_path / "out").path
    assert "raw scores" in json.loads((path / "manifest.json").read_text())["notes"][0]
    output = json.loads((path / "schema.json").read_text())["output"]
    assert (output["link"], output["link_is_applied"]) == ("exp", False)


def test_an_absent_library_is_recorded_as_not_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    bundle = export(random_model(rounds=1), tmp_path / "out", ["lightgbm"])
    assert [bool(check.not_run) for check in bundle.checks] == [False, True]
    assert "model.txt in lightgbm: not run" in str(bundle)


def test_triton_s_config_fits_its_protobuf_schema(tmp_path):
    package = Path(pytest.importorskip("tritonclient").__file__).parent
    from google.protobuf import text_format

    # Importing tritonclient.grpc would need grpcio; the schema alone does not.
    schema = runpy.run_path(package / "grpc" / "model_config_pb2.py")["ModelConfig"]
    path = export(random_model("multiclass", rounds=1), tmp_path / "out", ["triton"]).path
    config = text_format.Parse((path / "triton/model/config.pbtxt").read_text(), schema())
    assert (config.backend, config.max_batch_size) == ("fil", 65536)
    tensors = [(tensor.name, list(tensor.dims)) for tensor in (*config.input, *config.output)]
    assert tensors == [("input__0", [8]), ("output__0", [3])]
    assert {key: value.string_value for key, value in config.parameters.items()} == {
        "model_type": "treelite_checkpoint",
        "is_classifier": "false",
        "output_class": "false",
    }


@pytest.mark.parametrize("seed", range(3))
def test_probes_reach_every_leaf_of_numeric_trees(seed):
    model = random_model("numeric", seed, rounds=3, leaves=200)
    reached = np.unique(plain_nodes(model.forest, probe_rows(model)))
    np.testing.assert_array_equal(reached, np.flatnonzero(model.forest.is_leaf))


def spoiled(model, fault):
    """Return `model` with the smallest possible fault of a kind, in its last tree."""
    forest = model.forest
    if fault == "link":
        return replace(model, link="identity")
    if fault == "rounds":
        return model.first_rounds(model.rounds - 1)
    array = getattr(forest, fault).copy()
    node = np.flatnonzero((abs(forest.threshold) < 1e30) & (forest.threshold != 0))[-1]
    if fault == "threshold":
        array[node] = np.nextafter(array[node], np.float32(np.inf))
    elif fault == "missing_left":
        roots = forest.tree_starts[:-1]
        array[roots] ^= np.isfinite(forest.threshold[roots]) & ~forest.is_categorical[roots]
    else:
        array[-1] += 1
    return replace(model, forest=replace(forest, **{fault: array}))


@pytest.mark.parametrize("fault", ["threshold", "missing_left", "value", "link", "rounds"])
@pytest.mark.parametrize(
    ("module", "writer", "name"),
    [(lightgbm, "text_pieces", "model.txt"), (treelite, "model_checkpoint", "checkpoint.tl")],
)
def test_a_faulty_writer_publishes_nothing(module, writer, name, fault, tmp_path, monkeypatch):
    model, write = random_model("binary", categorical=0), getattr(module, writer)
    monkeypatch.setattr(module, writer, lambda model: write(spoiled(model, fault)))
    with pytest.raises(tm.ExportError, match=f"{name} in treelite.*must not be served"):
        export(model, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_verify_checks_a_moved_folder_again(bundle, tmp_path):
    verified = tm.verify(bundle.path.rename(tmp_path / "elsewhere"), device="cpu")
    assert verified.model.fingerprint == bundle.model.fingerprint
    assert verified.checks == bundle.checks


def test_verify_names_any_changed_or_absent_file(bundle):
    for name in files_in(bundle.path):
        path = bundle.path / name
        data = path.read_bytes()
        path.write_bytes(data[:-2])
        with pytest.raises(tm.ExportError, match=name):
            tm.verify(bundle.path)
        path.unlink()
        with pytest.raises(tm.ExportError, match=name):
            tm.verify(bundle.path)
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "Upgrade"),
        ({"files": {}}, "wrong files"),
        ({"fingerprint": "0"}, "differ in fingerprint"),
        ({"metrics": {}}, "differ in metrics"),
    ],
)
def test_verify_refuses_a_changed_manifest(bundle, change, cause):
    path = bundle.path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(tm.ExportError, match=cause):
        tm.verify(bundle.path)


def test_verify_scores_the_files_and_does_not_just_trust_checksums(bundle):
    (bundle.path / "model.txt").write_text(tm.to_lightgbm(spoiled(bundle.model, "value")))
    bundle.write_manifest(bundle.path)
    with pytest.raises(tm.ExportError, match=r"model\.txt.*another leaf"):
        tm.verify(bundle.path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"path": "s3://bucket/out"}, "local"), ({"path": "out", "formats": ["pmml"]}, "'lightgbm'")],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(tm.ConfigError, match=cause):
        tm.Export(**settings)


def test_the_manuals_copy_of_a_read_only_repository_can_be_opened_for_writing(tmp_path):
    """Triton's FIL backend opens the checkpoint so."""
    tm.Export(tmp_path / "out", formats="triton").run(random_model("binary"), device="cpu")
    original, copy = (tmp_path / f"{top}/model/1/checkpoint.tl" for top in ("out/triton", "served"))
    original.chmod(0o444)
    (command,) = re.findall(r"^(cp .*) &&", (ROOT / "docs/triton.md").read_text(), re.M)
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert copy.stat().st_mode & 0o200 and copy.read_bytes() == original.read_bytes()
