"""A user's stage gets relative paths, caching and `treemill check` by the hooks that ours use."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import treemill as tm
from tests.extending import own_stages
from treemill.pipelines.cli.commands import app

JOB = """\
stages:
  - read: {source: rows.parquet, label: y}
  - tests.extending.own_stages:DropListed:
      listed: 20260131
      column: colour
  - bin
  - train: {num_iterations: 2}
  - tests.extending.own_stages:WriteSummary:
      folder: summary
      describe: tests.extending.own_stages:rounds_of
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A pipeline's file with its data, in a folder other than the working one."""
    folder, rng = tmp_path / "job", np.random.default_rng(0)
    folder.mkdir()
    x, colour = rng.random(300), rng.choice(["red", "green", "blue"], 300)
    pq.write_table(pa.table({"x": x, "colour": colour, "y": x * 2}), folder / "rows.parquet")
    (folder / "20260131").write_text("red")
    (folder / "job.yaml").write_text(JOB)
    monkeypatch.chdir(tmp_path)
    return folder / "job.yaml"


def run(job):
    """Return the colours that the model knows, and the stages that really ran."""
    model = tm.Pipeline.from_yaml(job).run(cache="cache", record="run.json")
    stages = json.loads(Path("run.json").read_text())["stages"]
    return set(model.schema.features[1].categories), [s["name"] for s in stages if not s["cached"]]


def check(job, old="", new=""):
    job.write_text(JOB.replace(old, new))
    return CliRunner().invoke(app, ["check", str(job)])


def test_paths_start_at_the_file_and_functions_are_imported(job):
    assert run(job)[0] == {"green", "blue"}
    assert (job.parent / "summary/summary.txt").read_text() == "2 rounds"
    pipeline = tm.Pipeline.from_yaml(job)
    pipeline.to_yaml("again.yaml")
    assert tm.Pipeline.from_yaml("again.yaml") == pipeline


def test_the_cache_follows_its_file_and_its_version_and_never_skips_a_writer(job, monkeypatch):
    _, everything = run(job)
    assert run(job) == ({"green", "blue"}, ["WriteSummary"])
    (job.parent / "20260131").write_text("green")
    assert run(job) == ({"red", "blue"}, everything)
    monkeypatch.setattr(own_stages.DropListed, "code_version", "2")
    assert run(job)[1] == everything


def test_a_subclass_does_not_inherit_the_version(job):
    job.write_text(JOB.replace("DropListed", "Unversioned"))
    assert run(job) == run(job)


def test_check_names_the_line_of_its_fault_and_goes_on_past_it(job):
    assert "is valid" in check(job).output
    own = check(job, "column: colour", "column: color").exception
    assert "job.yaml, line 5: There is no feature 'color'" in str(own)
    later = check(job, "num_iterations: 2", "monotone_constraints: {z: 1}").exception
    assert "line 7: monotone_constraints names 'z'" in str(later)


def test_its_folder_is_guarded_and_it_can_refuse_before_binning(job):
    with pytest.raises(tm.ConfigError, match="lies within WriteSummary's folder"):
        tm.Pipeline.from_yaml(job).run(cache=job.parent / "summary/cache")
    with pytest.raises(tm.DataError, match="One feature"):
        tm.Pipeline.from_yaml(job, overrides={"read.features": ["colour"]}).run(record="run.json")
    assert "Bin" not in Path("run.json").read_text()
