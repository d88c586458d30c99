"""onnxruntime on raw rows reaches the leaves that `predict` does, and `Export` makes sure of it."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treemill as tm
from tests.export.graphs.client import mixed_model, mixed_table, run, session_of
from tests.manual import ROOT
from tests.train.random_models import KINDS, edge_rows, leaf, model_of, random_model, split
from treemill.export.checking.raw_rows import raw_probe_rows
from treemill.export.checking.runtime import laid_open
from treemill.export.graphs import assembly, proto
from treemill.ingest.schema import Feature

pytestmark = pytest.mark.filterwarnings("ignore::treemill.TreemillWarning")

RAW = ("onnx", "triton_raw")
RUNS = {
    "plain": {"derived": {}, "num_iterations": 20},
    "statistics": {"objective": "binary", "label": lambda y: y > 0, "category_statistics": "pairs"},
    "classes": {"objective": "multiclass", "label": lambda y: np.digitize(y, [-1, 1])},
    "offset": {"objective": "poisson", "label": lambda y: np.abs(y), "offset": "exposure"},
}


@cache
def trained(name):
    return mixed_model(**RUNS[name])


def export(model, path, formats=RAW):
    return tm.Export(path, formats=formats).run(model, device="cpu")


def assert_as_predict(model, table):
    """Give each leaf its number as its value, so that a tree's output says where a row went."""
    forest = model.forest
    numbers = forest.number_within_trees(forest.is_leaf).astype(np.float32)
    values = np.repeat(numbers[:, None], forest.width, axis=1)
    numbered = replace(
        model, forest=replace(forest, value=values), base_scores=model.base_scores * 0
    )
    content = laid_open(tm.to_onnx(numbered).SerializeToString(), forest.width)
    encoded, leaves = run(content, table)
    assert_array_equal(encoded, model.encode(table))
    if model.rounds:
        assert_array_equal(leaves[:, :: forest.width], model.leaf_indices(table))
    graph = tm.to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    (scores,) = run(graph, table)
    expected = model.predict(table, offset=bool(model.schema.offsets))
    assert (scores.shape, scores.dtype) == (expected.shape, np.float32)
    assert_allclose(scores, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_reaches_the_same_leaves_at_its_thresholds(kind):
    model = random_model(kind, rounds=KINDS[kind].get("rounds", 3))
    columns = (pa.array(own, from_pandas=True) for own in edge_rows(model).T)
    assert_as_predict(model, pa.table(dict(zip(model.schema.names, columns, strict=True))))


@pytest.mark.parametrize("name", RUNS)
def test_raw_columns_of_every_type_reach_the_same_leaves(name):
    model = trained(name)
    assert_as_predict(model, mixed_table(seed=1))
    assert_as_predict(model, raw_probe_rows(model))
    assert any(len(own.sources) == 2 for own in model.statistics) == (name == "statistics")


def test_the_inputs_are_the_raw_columns_and_the_offset():
    model = trained("offset")
    session = session_of(tm.to_onnx(model).SerializeToString())
    types = {own.name: own.type[7:-1] for own in session.get_inputs()}
    assert set(types) == set(mixed_table(1).column_names) - {"y"}
    some = ("x", "small", "flag", "at", "wait", "hash", "long id", "short id", "exposure")
    assert [types[name] for name in some] == [
        *("double", "int64", "int64", "int64", "double", "uint64", "string", "int64", "double")
    ]
    assert {tuple(own.shape) for own in session.get_inputs()} == {("rows",)}
    assert [own.name for own in session.get_outputs()] == ["prediction"]
    table = mixed_table(3)
    assert run(tm.to_onnx(model), table[:0])[0].shape == (0,)
    without = table.drop_columns("exposure").append_column("exposure", pa.array([0, None, 0.5]))
    with pytest.raises(Exception, match="offset exposure is missing"):
        run(tm.to_onnx(model), without)


def test_a_split_may_list_half_of_50_000_categories():
    names = tuple(f"größe {k}" for k in range(50_000))
    inner = split(0, leaf(1.0), leaf(2.0), categories=range(0, 50_000, 6))
    tree = split(0, inner, leaf(3.0), categories=range(0, 50_000, 2))
    model = model_of([Feature("kind", "category", names, dtype="string")], [tree])
    (scores,) = run(tm.to_onnx(model), pa.table({"kind": [*names, "other", None]}))
    assert scores.tolist() == [3 if k % 2 else 2 if k % 6 else 1 for k in range(50_000)] + [3, 3]


def test_a_stored_model_with_an_ordered_category_passes_the_check(tmp_path):
    model = tm.load(ROOT / "tests/train/model/stored_models/version-2.treemill")
    assert model.schema.features[0].order and export(model, tmp_path / "out").checks[0].rows


def test_a_tiny_probability_keeps_its_digits():
    model = model_of(["x"], [leaf(-40.0)], objective="binary", link="sigmoid")
    assert_allclose(run(tm.to_onnx(model), pa.table({"x": [0.0]}))[0], np.exp(-40), rtol=1e-6)


@pytest.mark.parametrize("name", ["statistics", "offset"])
def test_export_checks_both_formats_and_verify_repeats_it(name, tmp_path):
    bundle = export(trained(name), tmp_path / "out")
    in_runtime = [own for own in bundle.checks if own.library.startswith("onnxruntime")]
    assert [own.file for own in in_runtime] == ["model.onnx", "triton_raw/encoder/1/model.onnx"]
    assert all(own.rows > 1000 for own in in_runtime)
    assert tm.verify(bundle.path, device="cpu").checks == bundle.checks
    assert bundle.files.count("examples.json") == 1
    assert "'stamp' in nanoseconds" in bundle.notes[0].replace('"', "'")
    assert ("but those of onnx and triton_raw" in bundle.notes[-1]) == (name == "offset")


@pytest.mark.parametrize("kind", ["counts", "multiclass-vector", "labels", "no-rounds"])
def test_both_formats_carry_every_link(kind, tmp_path):
    bundle = export(random_model(kind, rounds=KINDS[kind].get("rounds", 1)), tmp_path / "out")
    assert bundle.notes == [] and sum(bool(own.rows) for own in bundle.checks) >= 3


def test_the_examples_are_what_a_client_gets(tmp_path):
    model = trained("offset")
    folder = export(model, tmp_path / "out", "onnx").path
    examples = json.loads((folder / "examples.json").read_text(), parse_constant=pytest.fail)
    feed = {}
    for column in examples["inputs"]:
        dtype = np.dtype(column["type"].replace("string", "object"))
        null = np.array(column["null_is"]).astype(dtype).item()
        values = [row["raw"][column["name"]] for row in examples["rows"]]
        feed[column["name"]] = np.array([null if own is None else own for own in values], dtype)
    content = (folder / "model.onnx").read_bytes()
    (scores,) = session_of(content).run(None, feed)
    assert_allclose(scores, [row["prediction"] for row in examples["rows"]], rtol=1e-5)
    encoded, _ = session_of(laid_open(content, 1)).run(None, feed)
    assert_array_equal(encoded, np.array([row["encoded"] for row in examples["rows"]], np.float32))
    assert len(scores) == 10 and np.isnan(encoded).any()
    assert not set(feed["x"]) & set(mixed_table()["x"].to_pylist())


def with_feature(model, name, **changes):
    features = [replace(f, **changes) if f.name == name else f for f in model.schema.features]
    return replace(model, schema=replace(model.schema, features=tuple(features)))


def with_lower_thresholds(model):
    lower = np.nextafter(model.forest.threshold, np.float32(-np.inf))
    return replace(model, forest=replace(model.forest, threshold=lower))


SPOILED = {
    "encodes 'day'": ("encoded_rows", lambda model: with_feature(model, "day", origin=86_400)),
    "encodes 'route'": ("encoded_rows", lambda m: with_feature(m, "route", categories=("none",))),
    "another leaf": ("raw_scores", with_lower_thresholds),
    "scores probe row": ("_linked", lambda model: replace(model, link="identity")),
}


@pytest.mark.parametrize(
    ("format", "problem"),
    [
        *(("onnx", problem) for problem in SPOILED),
        ("triton_raw", "encodes 'route'"),
        ("triton_raw", "scores probe row"),
    ],
)
def test_a_wrong_graph_is_not_published(format, problem, tmp_path, monkeypatch):
    part, spoiled = SPOILED[problem]
    right = getattr(assembly, part)
    monkeypatch.setattr(assembly, part, lambda model, given: right(spoiled(model), given))
    with pytest.raises(tm.ExportError, match=problem):
        export(trained("offset").first_rounds(2), tmp_path / "out", format)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("feature", "problem"),
    [
        (Feature("prediction"), "cannot be called 'prediction'"),
        (Feature("c", "category", ("a", "__null__"), dtype="string"), "'c', whose category"),
        (Feature("c", "category", (-(2**63),), dtype="int64"), "'c', whose category"),
        (Feature("c", "category", (0.5, 2**60 + 1), dtype="decimal128(30, 1)"), "'c', which mixes"),
    ],
)
def test_a_column_that_no_graph_can_take_is_refused_by_name(feature, problem):
    with pytest.raises(tm.ExportError, match=problem):
        tm.to_onnx(model_of([feature], [leaf(0.0)]))


def test_columns_may_have_the_names_of_inner_tensors(tmp_path):
    model = model_of(["_3", "__4", "encoded", "scores"], [split(2, leaf(1.0), leaf(2.0))])
    assert export(model, tmp_path / "out").checks[0].rows


def test_a_model_too_large_for_the_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(proto, "_MOST_BYTES", 100)
    with pytest.raises(tm.ExportError, match="2 GiB"):
        export(random_model(rounds=1), tmp_path / "out")


def untrained(tmp_path, expression):
    def never(scores, rows):
        pytest.fail("Training began.")

    return tm.Pipeline(
        tm.Read(pa.table({"x": [1.0, 2.0], "y": [0.0, 1.0]}), label="y"),
        tm.Transform(columns={"z": expression}),
        tm.Bin(),
        tm.Train(objective=never),
        tm.Export(tmp_path / "out", formats="triton_raw"),
    )


def test_an_expression_is_refused_before_training(tmp_path):
    with pytest.raises(tm.ExportError, match=r"'z'.*LN"):
        untrained(tmp_path, "LN(x)").run(device="cpu")


@pytest.mark.parametrize("package", ["onnx", "onnxruntime", "sqlglot"])
def test_a_missing_library_is_named_before_training(package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(tm.ConfigError, match=f"needs {package} .* 'onnx' extra"):
        untrained(tmp_path, "x + 1").run(device="cpu")


def test_verify_says_which_checks_it_could_not_run(tmp_path, monkeypatch):
    path = export(random_model(rounds=1), tmp_path / "out", "onnx").path
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "cannot be imported" in tm.verify(path, device="cpu").checks[0].not_run


def test_other_formats_import_none_of_these_libraries():
    code = "import sys, treemill; treemill.to_onnx, treemill.Export('out'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "treemill.export" in loaded and not {"onnx", "onnxruntime", "sqlglot"} & set(loaded)
