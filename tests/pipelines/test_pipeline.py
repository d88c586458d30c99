import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import ClassVar

import pytest

import treemill as tm

READ, BIN, TRAIN = tm.Read("data", label="y"), tm.Bin(), tm.Train(objective="binary")


class Forgetful(tm.Stage):
    takes: ClassVar[type] = tm.Dataset
    gives: ClassVar[type] = tm.Dataset

    def apply(self, value, context):
        pass


class Upload(tm.Stage):
    takes: ClassVar[type] = tm.Model
    gives: ClassVar[type] = tm.Model

    def apply(self, value, context):
        raise ConnectionError


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ((), "at least one stage"),
        (
            (READ, TRAIN),
            "Train takes a BinnedDataset, but Read before it gives a Dataset. Put Bin ",
        ),
        ((TRAIN,), "it comes first. Put Read and Bin before it"),
        ((READ, BIN, TRAIN, BIN), "Reorder"),
        ((READ, READ), "Read takes nothing"),
        (([READ, BIN],), "not a stage"),
        ((READ, BIN, TRAIN, tm.Score("new", "out", model="old")), "one model, but has two"),
        ((tm.Score("new", "out"),), "one model, but has none"),
        ((READ, tm.Bin), "Stage 2 .* not a stage"),
    ],
)
def test_stage_order_is_checked_at_construction(stages, message):
    with pytest.raises(tm.ConfigError, match=message):
        tm.Pipeline(*stages)


def test_a_pipeline_gives_what_its_stages_give_one_by_one(data, tmp_path, device):
    read, train = tm.Read(data, label="y"), tm.Train(objective="binary", num_iterations=5)
    bundle = tm.Pipeline(read, BIN, train, tm.Export(tmp_path / "out")).run(device=device)
    alone = train.run(BIN.run(read.run(), device="cpu"), device="cpu")
    assert bundle.model.fingerprint == tm.load(bundle.path).fingerprint == alone.fingerprint


def test_a_stage_must_give_what_it_declares(data):
    with pytest.raises(tm.ConfigError, match="Forgetful gave nothing, but declares"):
        tm.Pipeline(tm.Read(data, label="y"), Forgetful(), BIN).run()


def test_a_stage_that_fails_after_training_does_not_lose_the_model(data, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    stages = tm.Read(data, label="y"), BIN, tm.Train(objective="binary", num_iterations=3)
    with pytest.raises(ConnectionError) as failure:
        tm.Pipeline(*stages, Upload()).run()
    (kept,) = tmp_path.glob("treemill-*/*")
    assert str(kept) in failure.value.__notes__[0]
    assert tm.load(kept).fingerprint == tm.Pipeline(*stages).run().fingerprint


def test_a_folder_that_cannot_be_exported_to_is_refused_before_any_stage_runs(data):
    pipeline = tm.Pipeline(tm.Read("absent", label="y"), BIN, TRAIN, tm.Export(data))
    with pytest.raises(tm.ExportError, match="data"):
        pipeline.run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device is 'gpu'"),
        ({"threads": 0}, "threads is 0"),
        ({"cache_key": "v1"}, "without a cache"),
        ({"client": "tcp://127.0.0.1:1"}, "dask.distributed.Client"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tm.ConfigError, match=message):
        tm.Pipeline(READ, BIN, TRAIN).run(**options)


def test_the_record_and_the_summary_give_the_metric_of_the_round_kept(data, tmp_path, capsys):
    train = tm.Train(objective="binary", learning_rate=0.5, early_stopping_round=3)
    pipeline = tm.Pipeline(
        tm.Read(data, label="y", valid=0.2), BIN, train, tm.Export(tmp_path / "o")
    )
    model = pipeline.run(device="cpu", record=tmp_path / "run.json", progress=True).model
    record, summary = json.loads((tmp_path / "run.json").read_text()), capsys.readouterr().out
    losses = model.history["valid"]["binary_logloss"]
    assert min(losses) < losses[-1]
    assert record["metrics"] == {"valid": {"binary_logloss": min(losses)}}
    assert (record["status"], record["device"], record["error"]) == ("succeeded", "cpu", None)
    assert (record["fingerprint"], record["rounds"]) == (model.fingerprint, model.rounds)
    assert [stage["name"] for stage in record["stages"]] == ["Read", "Bin", "Train", "Export"]
    assert set(map(Path, record["files"])) == {p for p in tmp_path.glob("o/**/*") if p.is_file()}
    for expected in ("cpu (as requested)", "Train ", f"{min(losses):.6g}", "model.treemill"):
        assert expected in summary


def test_a_stage_alone_logs_the_device_that_it_chose(data, caplog):
    with caplog.at_level("INFO", "treemill"):
        bins = BIN.run(tm.Read(data, label="y").run())
    assert f"device 'auto' chose {bins.device.kind} (" in caplog.text


def test_a_library_call_without_a_terminal_prints_nothing(data, capsys):
    tm.Pipeline(tm.Read(data, label="y"), BIN).run()
    assert capsys.readouterr() == ("", "")


def test_importing_treemill_imports_no_optional_package():
    code = "import sys, treemill.pipelines.cli; print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    optional = {"cupy", "dask", "distributed", "nvforest", "pandas", "polars", "sklearn"}
    assert optional.isdisjoint(output.stdout.split())


def test_a_record_in_the_home_folder_replaces_no_other_file(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tm.ConfigError, match="not the record of a run"):
        tm.Pipeline(tm.Read(data, label="y")).run(record="~/notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("threads", [-1, 1.5, 5000])
def test_a_stage_and_a_pipeline_refuse_the_threads_that_predict_does(data, threads):
    read = tm.Read(data, label="y")
    for run in (read.run, tm.Pipeline(read).run):
        with pytest.raises(tm.ConfigError, match=f"threads is {threads}"):
            run(threads=threads)


@pytest.mark.parametrize("trainer", [[tm.Bin(), tm.Train()], [tm.Tune(), tm.Evaluate("a/")]])
@pytest.mark.parametrize("asked", [{"metric": "multi_logloss"}, {"require": {"cox": 1}}])
def test_a_metric_that_cannot_judge_the_objective_is_refused_before_training(trainer, asked):
    with pytest.raises(tm.ConfigError, match="cannot judge 'regression'"):
        tm.Pipeline(tm.Read("a/", label="y"), *trainer, tm.Evaluate("b/", **asked))


def test_so_is_one_that_can_judge_no_member_of_a_blend():
    def judged(*objectives):
        branch = tm.Branch(**{own: [tm.Train(objective=own)] for own in objectives})
        return (
            tm.Read("a/", label="y"),
            tm.Bin(),
            branch,
            tm.Blend(),
            tm.Evaluate("b/", metric="cox"),
        )

    with pytest.raises(tm.ConfigError, match="cannot judge 'regression'"):
        tm.Pipeline(*judged("regression", "huber"))
    assert len(tm.Pipeline(*judged("poisson", "cox")).stages) == 5
