import json
import logging
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.pipelines import faults
from treemill.device import cuda_obstacle
from treemill.pipelines import cli
from treemill.pipelines.cli import info

JOB = """\
stages:
  - read:
      source: ${folder}/
      valid: 0.2
      label: y
  - bin
  - train: {objective: binary, num_iterations: 3}
  - export: {path: out/, formats: [treelite]}
"""


@pytest.fixture
def job(data, monkeypatch):
    monkeypatch.chdir(data.parent)
    monkeypatch.setenv("folder", "data")
    Path("job.yaml").write_text(JOB)
    return Path("job.yaml")


@pytest.fixture
def treemill(job, monkeypatch, capsys):
    """Runs the command in this process; returns its exit code, its output and its errors."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    log = logging.getLogger("treemill")

    def run(command):
        monkeypatch.setattr(sys, "argv", ["treemill", *command.split()])
        monkeypatch.setattr(log, "handlers", [])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    yield run
    log.setLevel(logging.NOTSET)


def test_without_a_terminal_a_run_logs_plain_lines_and_a_summary(treemill):
    code, summary, logs = treemill("run job.yaml --device cpu --set train.num_iterations=5")
    assert (code, tm.load("out").rounds) == (0, 5)
    assert all(
        re.match(r"\d{4}-\d\d-\d\d [\d:,]+ INFO [ -~]+$", line) for line in logs.splitlines()
    )
    assert "Train finished in" in logs
    for expected in ("cpu (as requested)", tm.load("out").fingerprint, "out/checkpoint.tl"):
        assert expected in summary


def test_a_terminal_gets_progress_bars(job):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "treemill", "run", "job.yaml"]
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | {"TERM": "xterm", "PYTHONPATH": path, "PYTHONUTF8": "1"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
    assert process.returncode == 0
    assert "━".encode() in shown
    assert b"INFO" not in shown


def test_auto_says_which_device_it_chose_and_why(treemill):
    obstacle = cuda_obstacle()
    expected = f"cpu ({obstacle})" if obstacle else "cuda (a GPU is available)"
    _, summary, logs = treemill("run job.yaml")
    assert (summary.count(expected), logs.count(expected)) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "code", "message", "stage"),
    [
        ("--set train.num_leaves=0", 2, "num_leaves is 0", None),
        ("--set train.seed", 2, "Write --set train.seed=VALUE", None),
        ("--workers 2 --scheduler tcp://127.0.0.1:1", 2, "not both", None),
        ("--var foldr=x", 2, "has no ${foldr}. Did you mean 'folder'?", None),
        ("--var folder=20260131", 3, "20260131", "Read"),
        ("--var folder=absent", 3, "absent", "Read"),
        ("--set read.label=why", 3, "'why'", "Read"),
        ("--set export.path=data", 5, "data", None),
        ("--scheduler nonsense://127.0.0.1:1", 6, "Cannot reach a Dask scheduler", None),
    ],
)
def test_a_failure_has_its_exit_code_a_message_and_a_record(
    treemill, arguments, code, message, stage
):
    actual, summary, logs = treemill(f"run job.yaml --record run.json {arguments}")
    record = json.loads(Path("run.json").read_text())
    assert (actual, summary, record["status"]) == (code, "", "failed")
    assert record["error"]["stage"] == stage
    assert message in record["error"]["message"]
    assert f"Error: {record['error']['message']}" in logs
    assert sorted(os.listdir()) == ["data", "job.yaml", "run.json"]


@pytest.mark.skipif(not cuda_obstacle(), reason="there is a GPU")
def test_asking_for_an_absent_gpu_gives_the_remedy(treemill):
    code, _, logs = treemill("run job.yaml --device cuda")
    assert code == 4
    assert cuda_obstacle() in logs


def test_sigterm_is_recorded(job, start_treemill):
    stage = f"  - {faults.__name__}:Dawdle: busy\n"
    job.write_text(JOB.replace("  - train", f"{stage}  - train"))
    process = start_treemill("run", job, "--record", "run.json")
    faults.wait_until(Path("busy").exists)
    process.terminate()
    assert process.wait() == 143
    record = json.loads(Path("run.json").read_text())
    assert (record["status"], record["error"]["stage"]) == ("interrupted", "Dawdle")


def test_local_workers_give_the_model_of_one_process(job, start_treemill):
    process = start_treemill("run", job, "--workers", 2)
    summary, logs = process.communicate()
    assert process.returncode == 0, logs
    assert "2 workers" in summary
    assert tm.Pipeline.from_yaml(job).run().model.fingerprint in summary
    assert "distributed" not in logs


def test_check_trains_and_writes_nothing(treemill):
    assert treemill("check job.yaml")[:2] == (0, "job.yaml is valid: Read, Bin, Train, Export.\n")
    assert sorted(os.listdir()) == ["data", "job.yaml"]


@pytest.mark.parametrize(
    ("old", "new", "code", "message"),
    [
        ("label: y", "label: color", 3, r"line 5: .*'color'.*Did you mean 'colour'"),
        ("label: y", "label: y\n      exclude: [x, zz]", 3, r"line 6: .*'zz'.*Did you mean 'z'"),
        ("${folder}", "absent", 3, "line [23]: .*absent"),
        ("- bin", "- transform: {filter: xx > 0}\n  - bin", 3, "line 6: .*xx"),
        ("- bin", "- bin: {like: absent}", 3, "line 6: .*absent"),
        ("3}", "3, monotone_constraints: {xx: 1}}", 2, "line 7: .*'xx'.*Did you mean 'x'"),
        ("3}", "3, init_model: absent}", 3, "line 7: .*absent"),
        ("      label: y\n", "", 2, "line 5: There is no label"),
        ("binary", "lambdarank", 2, "line 7: 'lambdarank' needs queries"),
        (
            "y\n  - bin\n  - train: {objective: binary,",
            "colour\n  - bin\n  - train: {",
            2,
            "line 7: .*text",
        ),
        ("]}", "]}\n  - score: {source: data, output: out}", 2, "line 9: .*lies within"),
        ("out/", "data/", 5, "line 8: .*data"),
        ("]}", "]}\n  - score: {source: data, output: o, keep: [xx]}", 3, "line 9: .*'xx'"),
    ],
)
def test_check_finds_what_a_run_would(treemill, job, old, new, code, message):
    if "transform" in new:
        pytest.importorskip("polars")
    job.write_text(JOB.replace(old, new))
    actual, _, logs = treemill("check job.yaml")
    assert re.search(f"job.yaml, {message}", logs)
    assert actual == code == treemill("run job.yaml")[0]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--record out/run.json", "The record out/run.json lies within Export's path out"),
        ("--cache out/cache", "The cache out/cache lies within"),
        ("--record job.yaml", "job.yaml is not the record of a run"),
        ("--record data", "data is not the record of a run"),
    ],
)
def test_a_record_or_cache_in_the_wrong_place_is_refused_unwritten(treemill, job, option, message):
    code, _, logs = treemill(f"run job.yaml {option}")
    assert (code, message in logs) == (2, True)
    assert (sorted(os.listdir()), job.read_text()) == (["data", "job.yaml"], JOB)


@pytest.mark.parametrize("score", ["source: absent", "source: data, keep: xx", "source: x.parquet"])
def test_a_source_that_cannot_be_scored_is_found_before_binning(treemill, job, table, score):
    pq.write_table(table.select(["x"]), "x.parquet")
    job.write_text(f"{JOB}  - score: {{{score}, output: scores}}")
    code, _, logs = treemill("run job.yaml")
    assert (code, "Bin started" in logs) == (3, False)


def test_predict_and_verify_take_an_export(treemill, table):
    treemill("run job.yaml")
    assert treemill("predict out data --output scores --keep x --keep y")[0] == 0
    scores = pq.read_table("scores")
    assert scores.column_names == ["x", "y", "prediction"]
    assert np.array_equal(scores["prediction"], tm.load("out").predict(table))
    assert treemill("verify out")[0] == 0
    Path("out/checkpoint.tl").write_bytes(b"")
    code, _, logs = treemill("verify out")
    assert (code, "checkpoint.tl has changed" in logs) == (5, True)


def test_predict_explains(treemill, table):
    assert treemill("run job.yaml")[0] == 0
    assert treemill("predict out data --output scores --explain 1")[0] == 0
    assert pq.read_table("scores").column_names == ["prediction", "reason_1", "contribution_1"]
    assert treemill("predict out data --output scores --explain all")[0] == 0
    assert np.array_equal(pq.read_table("scores")["bias"], tm.load("out").explain(table)[:, -1])
    code, _, logs = treemill("predict out data --output scores --explain few")
    assert code != 0 and "number of reasons" in logs


def test_predict_chooses_partitions(treemill, table):
    treemill("run job.yaml")
    for day in range(4):
        Path(f"lake/day={day}").mkdir(parents=True)
        pq.write_table(table, f"lake/day={day}/part.parquet")
    assert treemill("predict out lake --output scores --partitions day<3 --latest day=2")[0] == 0
    assert sorted(path.name for path in Path("scores").glob("day=*")) == ["day=1", "day=2"]
    code, _, logs = treemill("predict out lake --output scores --latest day=all")
    assert (code, "latest" in logs) == (2, True)


def test_local_workers_cannot_be_given_one_card(treemill):
    code, _, logs = treemill("run job.yaml --workers 2 --device cuda:1")
    assert (code, "CUDA_VISIBLE_DEVICES" in logs) == (2, True)


def test_inspect_shows_each_column(treemill):
    code, output, _ = treemill("inspect data --label y --exclude z")
    assert code == 0
    assert re.search(r"colour .*categor", output)


def test_gpu_memory_reaches_inspect_and_run(treemill):
    assert (
        "With 4.0 GB of GPU memory, everything fits" in treemill("inspect data --gpu-memory 4GB")[1]
    )
    assert treemill("run job.yaml --gpu-memory 4GB")[0] == 0
    code, _, errors = treemill("run job.yaml --gpu-memory 4")
    assert code == 2 and "A plain number counts bytes" in " ".join(errors.split())


def test_inspect_describes_a_model_an_export_and_another_librarys_file(treemill):
    treemill("run job.yaml --set export.formats=[lightgbm]")
    for path in ("out", "out/model.treemill", "out/model.txt"):
        code, output, _ = treemill(f"inspect {path}")
        assert code == 0 and "3 rounds" in output
        assert re.search(r"colour .* 3 categories +\d+\.\d%", output)
    code, _, errors = treemill("inspect out --label y")
    assert code == 2 and "out is a model" in errors
    Path("a.csv").write_text("tree\n1\n")
    assert "1 rows" in treemill("inspect a.csv")[1]


def test_the_help_shows_that_a_flag_takes_no_value(treemill):
    output = treemill("predict --help")[1]
    assert re.search(r"--raw +Leave out", output) and re.search(r"--help +Show", output)


def test_several_setting_errors_get_a_line_each(treemill):
    errors = treemill("check job.yaml --set train.num_leaves=0 --set train.colour=1")[2]
    assert re.search(r"Train:\n  num_leaves is 0.*\n  there is no setting 'colour'", errors)


def test_evaluate_prints_its_findings_and_a_failed_gate_exits_with_7(treemill):
    treemill("run job.yaml")
    code, summary, _ = treemill("evaluate out data --metric auc --by colour --baseline out")
    auc = tm.load("out").evaluate("data", metric="auc")["auc"]
    assert code == 0 and f"3,000 rows: auc {auc:.6g}" in summary and '"green", ' in summary
    code, _, errors = treemill("evaluate out data --require auc=0.999 --record run.json")
    assert code == 7 and "must be at least 0.999. It is kept in out," in errors
    assert json.loads(Path("run.json").read_text())["evaluation"]["metrics"]["auc"] == auc
    assert treemill("evaluate out data --require auc=high")[0] == 2

    gate = "  - evaluate: {source: data/, baseline: out/, require: {auc: 0.999}}\n  - export"
    Path("job.yaml").write_text(JOB.replace("  - export", gate))
    assert treemill("check job.yaml")[0] == 0
    assert treemill("run job.yaml")[0] == 7


def test_schema_prints_json_with_descriptions(treemill):
    stages = json.loads(treemill("schema")[1])["$defs"]["stages"]["items"]["anyOf"][0]
    assert "folder" in stages["properties"]["export"]["then"]["properties"]["path"]["description"]


def test_info_gives_the_remedy_for_what_is_missing(treemill, monkeypatch):
    found = info.find_spec
    monkeypatch.setattr(info, "find_spec", lambda name: None if name == "polars" else found(name))
    output = treemill("info")[1]
    assert re.search(r"polars +missing; for Transform, install treemill's 'polars' extra", output)
    assert re.search(r"distributed +20\d\d\.", output)
    assert (cuda_obstacle() or "GiB") in output


def test_prune_empties_a_cache(treemill):
    treemill("run job.yaml --cache cache")
    assert treemill("cache prune cache")[1].startswith("Deleted 0 file")
    assert treemill("cache prune cache --max-size lots")[0] == 2
    assert treemill("cache prune cache --max-size 1B")[1].startswith("Deleted 2 file")
    assert not os.listdir("cache")
