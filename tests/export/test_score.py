import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import treemill as tm
from tests.ingest.engine import on_workers
from tests.train.random_models import edge_rows, leaf, model_of, random_model, split
from treemill.ingest.schema import Feature
from treemill.train.model.engines import NativeEngine
from treemill.train.model.prediction import BatchPredictor

PARTS = {
    "city=007/part.2.parquet": {"id": [5, 3], "x": [1.0, 9.0]},
    "city=007/part.10.parquet": {"id": [4], "x": [None]},
    "city=42/part.0.parquet": {"id": [], "x": []},
    "city=42/part.1.parquet": {"id": [1, 2], "x": [9.0, 1.0]},
}
TYPES = pa.schema({"id": pa.int16(), "x": pa.float64()})


@pytest.fixture
def model():
    """City '007' scores 1, plus 10 for an x that is above 5 or missing."""
    city = Feature("city", "category", ("007", "x"), dtype="string")
    trees = [split(0, leaf(1), leaf(0), categories=[0]), split(1, leaf(0), leaf(10), threshold=5)]
    return model_of([city, "x"], trees)


@pytest.fixture
def source(tmp_path):
    for name, columns in PARTS.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns, TYPES), tmp_path / "in" / name)
    return tmp_path / "in"


def written(folder):
    return {
        str(path.relative_to(folder)): pq.ParquetFile(path).read().to_pydict()
        for path in sorted(folder.rglob("*.parquet"))
    }


def test_rows_partitions_and_kept_columns_stay_as_they_were(model, source, tmp_path, device):
    output = tm.Score(source, tmp_path / "out", keep=["id", "city"]).run(model, device=device)
    assert written(output) == {
        "city=007/part-00000.parquet": {"id": [5, 3], "prediction": [1, 11]},
        "city=007/part-00001.parquet": {"id": [4], "prediction": [11]},
        "city=42/part-00002.parquet": {"id": [], "prediction": []},
        "city=42/part-00003.parquet": {"id": [1, 2], "prediction": [10, 0]},
    }
    table = pq.read_table(output)
    assert table.column_names == ["id", "prediction", "city"]
    assert table.schema.types[:2] == [pa.int16(), pa.float32()]
    assert json.loads((output / "_manifest.json").read_text())["fingerprint"] == model.fingerprint


@pytest.mark.parametrize("workers", [2, 6])
def test_workers_write_what_one_process_does(model, source, tmp_path, workers):
    def work(collective):
        context = tm.Context(requested_device="cpu", collective=collective)
        bundle = tm.Export(tmp_path / "bundle", formats=["treelite"]).run_in(context, model)
        scores = tm.Score(source, tmp_path / "many", keep="id").run_in(context, bundle)
        return bundle.checks, written(scores)

    alone = written(tm.Score(source, tmp_path / "one", keep="id").run(model))
    results = on_workers(workers, work)
    assert results == [(tm.verify(tmp_path / "bundle", device="cpu").checks, alone)] * workers


def test_a_key_in_the_source_s_own_path_is_kept_as_a_column(source, tmp_path):
    stage = tm.Score(source / "city=007", tmp_path / "out", keep=["city", "id"])
    scores = pq.read_table(stage.run(model_of(["x"], [leaf(3)]))).to_pydict()
    assert scores == {"city": ["007"] * 3, "id": [5, 3, 4], "prediction": [3] * 3}


def test_a_file_that_lacks_a_feature_is_scored_with_a_warning(model, source, tmp_path):
    pq.write_table(pa.table({"renamed": [1.0]}), source / "city=42" / "part.2.parquet")
    with pytest.warns(tm.TreemillWarning, match="'x'"):
        output = tm.Score(source, tmp_path / "out").run(model)
    assert written(output)["city=42/part-00004.parquet"] == {"prediction": [10]}


def test_the_model_may_be_a_bundle_a_folder_or_a_file(model, source, tmp_path):
    bundle = tm.Export(tmp_path / "bundle", formats=[]).run(model)
    expected = written(tm.Score(source, tmp_path / "out").run(bundle))
    assert [part["prediction"] for part in expected.values()] == [[1, 11], [11], [], [10, 0]]
    for path in (bundle.path, bundle.path / "model.treemill"):
        assert written(tm.Score(source, tmp_path / "out", model=path).run()) == expected
    with pytest.raises(tm.ConfigError, match="has two"):
        tm.Score(source, tmp_path / "out", model=bundle.path).run(model)
    with pytest.raises(tm.ConfigError, match="has none"):
        tm.Score(source, tmp_path / "out").run()


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("kind", "names"),
    [("multiclass", ["class 0", "class 1", "class 2"]), ("labels", ["y0", "y1"])],
)
def test_several_outputs_get_a_column_each(kind, names, raw, tmp_path):
    model = random_model(kind, categorical=0)
    frame = pd.DataFrame(edge_rows(model, 30), columns=model.schema.names)
    scores = pd.read_parquet(tm.Score(frame, tmp_path / "out", raw=raw).run(model))
    assert list(scores) == [f"prediction_{name}" for name in names]
    np.testing.assert_array_equal(scores, model.predict(frame, raw=raw))


def test_kept_columns_may_be_of_any_type(model, tmp_path):
    extra = {
        "big": pa.array([2**63 + 1, None], pa.uint64()),
        "tags": [["a"], []],
        "when": pa.array([1, 2], pa.timestamp("ns", "Asia/Tokyo")),
        "blob": [b"\xff", None],
    }
    table = pa.table({"city": ["x", "007"], "x": [1, 2], **extra})
    output = tm.Score(table, tmp_path / "out", keep=list(extra)).run(model)
    assert pq.read_table(output).drop_columns("prediction").equals(table.select(list(extra)))


def test_a_spreadsheet_s_csv_is_scored_and_its_ids_stay_as_written(model, tmp_path):
    (tmp_path / "in.csv").write_text("\ufeffid;city;x\r\n0042;007;5,5\r\n1e3;007;\r\n7;42;5\r\n")
    stage = tm.Score(tmp_path / "in.csv", tmp_path / "out", keep=["id", "x"])
    with pytest.raises(tm.DataError, match="delimiter"):
        stage.run(model)
    output = tm.Score(**dict(stage) | {"delimiter": ";", "decimal": ","}).run(model)
    assert pq.read_table(output).to_pydict() == {
        "id": ["0042", "1e3", "7"],
        "x": [5.5, None, 5],
        "prediction": [11, 11, 0],
    }


def test_the_source_may_lie_in_another_filesystem(model, source, tmp_path):
    filesystem = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    stage = tm.Score("in", "out", filesystem=filesystem).relative_to(tmp_path)
    assert written(stage.run(model)) == written(tm.Score(source, tmp_path / "plain").run(model))


def test_memory_does_not_grow_with_the_source(tmp_path, monkeypatch):
    model, count = model_of(["x"], [split(0, leaf(1), leaf(2), threshold=0.5)]), 2_000_000
    table = pa.table({"x": np.random.default_rng(0).random(count), "id": np.arange(count)})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=50_000)
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 1 << 18)
    held, predict, before = [], BatchPredictor.results, pa.total_allocated_bytes()

    def watched(*arguments, **options):
        held.append(pa.total_allocated_bytes() - before)
        return predict(*arguments, **options)

    monkeypatch.setattr(BatchPredictor, "results", watched)
    output = tm.Score(tmp_path / "in.parquet", tmp_path / "out", keep="id").run(model, threads=1)
    assert max(held) < table.nbytes / 4
    scores = pq.read_table(output)
    np.testing.assert_array_equal(scores["id"], table["id"])
    np.testing.assert_array_equal(scores["prediction"], 1 + (np.float32(table["x"]) > 0.5))


def test_a_rerun_replaces_the_scores_and_a_failed_one_leaves_them(model, source, tmp_path):
    out = tmp_path / "out"
    before = written(tm.Score(source, out).run(model))
    with pytest.raises(tm.DataError, match="42"):
        tm.Score(source, out, unseen="error").run(model)
    assert written(out) == before
    tm.Score(source / "city=007" / "*.parquet", out).run(model_of(["x"], [leaf(3)]))
    assert written(out) == {
        "part-00000.parquet": {"prediction": [3, 3]},
        "part-00001.parquet": {"prediction": [3]},
    }
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


def test_mistakes_are_named_before_anything_is_written(model, source, tmp_path):
    out, frame = tmp_path / "out", pd.DataFrame({"city": ["x"], "x": 1, "prediction": 1})
    for stage, error, cause in [
        (tm.Score(source, out, keep="idd"), tm.DataError, "'idd'.*Did you mean 'id'"),
        (tm.Score(frame, out, keep="prediction"), tm.ConfigError, "writes itself"),
        (tm.Score(frame[["city"]], out), tm.DataError, "'x'"),
        (tm.Score(frame[["city"]][:0], out), tm.DataError, "'x'"),
        (tm.Score(source, source), tm.ConfigError, "overlap"),
        (tm.Score(source, source / "scores"), tm.ConfigError, "overlap"),
        (tm.Score(frame, source), tm.ExportError, "not ours"),
    ]:
        with pytest.raises(error, match=cause):
            stage.run(model)
    assert os.listdir(tmp_path) == ["in"]
    assert set(written(source)) == set(PARTS)


def test_a_matrix_is_matched_by_position(tmp_path):
    model = random_model("binary")
    rows = edge_rows(model, 20)
    scores = pq.read_table(tm.Score(rows, tmp_path / "out").run(model))
    np.testing.assert_array_equal(scores["prediction"], model.predict(rows))


def test_scoring_again_builds_no_engine(model, source, tmp_path, device, monkeypatch):
    first = tm.Score(source, tmp_path / "first", explain=1).run(model, device=device)
    monkeypatch.setattr(NativeEngine, "__init__", lambda *_, **__: pytest.fail("built anew"))
    again = tm.Score(source, tmp_path / "again", explain=1).run(model, device=device)
    assert written(again) == written(first)


def test_relative_paths_start_at_a_folder(tmp_path):
    stage = tm.Score(["a", "s3://b/c"], "out", model="m").relative_to(tmp_path)
    assert stage.source == [str(tmp_path / "a"), "s3://b/c"]
    assert (stage.output, stage.model) == (tmp_path / "out", tmp_path / "m")
