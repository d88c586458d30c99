"""Branch, and several outputs after one model: in Python and YAML, cached, and on a cluster."""

import json
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import jsonschema
import pytest
import yaml

import treemill as tm
from tests.pipelines import faults
from treemill.pipelines.definition.definition import Definition
from treemill.pipelines.definition.json_schema import pipeline_schema
from treemill.pipelines.validation import rehearse

JOB = """\
stages:
  - read: {source: data, label: y}
  - split: {folds: 2}
  - bin
  - branch:
      small: [{train: {objective: binary, num_leaves: 3, num_iterations: 5}}]
      large:
        - train: {objective: binary, num_iterations: 4, monotone_constraints: {x: 1}}
  - blend: {weights: {small: 1, large: 3}}
  - export: {path: one, formats: []}
  - score: {source: data, output: first}
  - score: {source: data, output: second, raw: true}
  - export: {path: two, formats: []}
"""


@pytest.fixture
def job(data, tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    return tmp_path / "job.yaml"


def run(job, overrides=None, **options):
    """The last bundle, and the names of the stages that the cache did not spare."""
    record = job.parent / "run.json"
    bundle = tm.Pipeline.from_yaml(job, overrides=overrides).run(
        record=record, device="cpu", **options
    )
    return bundle, [s["name"] for s in json.loads(record.read_text())["stages"] if not s["cached"]]


def test_a_pipeline_gives_what_its_stages_give_alone_and_writes_every_output(job):
    bundle, _ = run(job)
    value = None
    for stage in tm.Pipeline.from_yaml(job).stages[:5]:
        value = stage.run(value)
    written = [tm.load(job.parent / name).fingerprint for name in ("one", "two")]
    written += [
        json.loads((job.parent / n / "_manifest.json").read_text())["fingerprint"]
        for n in ("first", "second")
    ]
    assert written == [value.fingerprint] * 4 and bundle.path == job.parent / "two"


def test_a_change_to_one_branch_runs_only_that_again(job):
    cache, outputs = job.parent / "cache", ["Export", "Score", "Score", "Export"]
    first, ran = run(job, cache=cache)
    assert ran == ["Read", "Split", "Bin", "small: Train", "large: Train", "Blend", *outputs]
    again, ran = run(job, cache=cache)
    assert (again.model.fingerprint, ran) == (first.model.fingerprint, outputs)
    changed, ran = run(job, {"large.train.num_leaves": 9}, cache=cache)
    assert ran == ["large: Train", "Blend", *outputs]
    assert changed.model.fingerprint == run(job, {"large.train.num_leaves": 9})[0].model.fingerprint


def test_branches_nest_and_may_bin_and_write_for_themselves(data, tmp_path):
    def trained(bins):
        return [tm.Bin(max_bin=bins), tm.Train(num_iterations=2)]

    inner = [tm.Branch(a=trained(3), b=trained(9)), tm.Blend()]
    branch = tm.Branch(both=inner, fine=[*trained(99), tm.Export(tmp_path / "out", formats=[])])
    pipeline = tm.Pipeline(tm.Read(data, label="y"), branch)
    for _ in range(2):
        outputs = pipeline.run(cache=tmp_path / "cache")
        assert (outputs["both"].rounds, outputs["fine"].path) == (4, tmp_path / "out")
    pipeline.to_yaml(tmp_path / "job.yaml")
    assert tm.Pipeline.from_yaml(tmp_path / "job.yaml") == pipeline
    assert pipeline != tm.Pipeline(pipeline.stages[0], tm.Branch(both=inner, fine=trained(99)))
    for text in (JOB, pipeline.to_yaml()):
        jsonschema.validate(yaml.safe_load(text), pipeline_schema())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_leaves: 3", "num_leaves: 1", "line 6: Train: num_leaves is 1"),
        ("{x: 1}", "{xx: 1}", "line 8: monotone_constraints names 'xx'"),
        ("  - bin\n", "", "line 5: In the branch 'small': Train takes a BinnedDataset.* Put Bin"),
        ("large: 3", "big: 3", "line 9: Blend's weights name 'big'"),
        ("  - blend: {weights: {small: 1, large: 3}}\n", "", "line 9: Export takes .* Put Blend"),
        ("small: [{", "small: [bin, {", "line 6: In the branch 'small': Bin takes a Dataset"),
        ("      large:\n", "      none:\n      large:\n", "line 7: a branch holds named lists"),
        ("folds: 2", "folds: 2, by: color", "line 3: In Split, 'color' is not a column"),
        ("output: first", "output: two/first", "lies within Export's path"),
    ],
)
def test_check_names_the_line_of_a_fault(job, old, new, message):
    job.write_text(JOB.replace(old, new))
    with pytest.raises(tm.TreemillError, match=message):
        definition = Definition(job, {}, {})
        rehearse(definition.stages, definition.locate)


def test_an_override_must_say_which_branch(job):
    with pytest.raises(tm.ConfigError, match="Within a branch, put its name first"):
        tm.Pipeline.from_yaml(job, overrides={"train.num_leaves": 5})


class DyingTune(tm.Tune):
    """Saves at every chance, and ends the first worker's process at its thirtieth save."""

    code_version: ClassVar[str] = "1"
    marker: str = ""

    def apply(self, value, context):
        real, marker, saves = context.checkpoints, Path(self.marker), []

        class Eager:
            load = real.load

            def due(self):
                return not marker.exists()

            def save(self, state):
                real.save(state)
                saves.append(None)
                if len(saves) == 30:
                    faults.die_once(marker)

        return super().apply(value, replace(context, checkpoints=Eager()))


def test_a_cluster_gives_the_same_blend_even_if_a_worker_is_killed_while_tuning(
    cluster, data, tmp_path
):
    settings = {"objective": "binary", "trials": 3, "max_trees": 60, "num_leaves": 4}

    def pipeline(tune):
        branch = tm.Branch(tuned=[tune], plain=[tm.Train(objective="binary", num_iterations=3)])
        return tm.Pipeline(
            tm.Read(data, label="y"), tm.Split(folds=2), tm.Bin(), branch, tm.Blend()
        )

    dying, record = DyingTune(**settings, marker=str(tmp_path / "died")), tmp_path / "run.json"
    model = pipeline(dying).run(
        client=cluster(3), device="cpu", cache=tmp_path / "cache", record=record
    )
    assert model.fingerprint == pipeline(tm.Tune(**settings)).run(device="cpu").fingerprint
    assert json.loads(record.read_text())["restarts"] == 1


def test_the_summary_and_the_report_show_the_trials(data, tmp_path, capsys):
    tune = tm.Tune(objective="binary", trials=2, max_trees=6)
    tm.Pipeline(tm.Read(data, label="y"), tune, tm.Export(tmp_path / "out", formats="report")).run(
        progress=True
    )
    assert "trial  weight" in capsys.readouterr().out
    assert "<h2>Trials</h2>" in (tmp_path / "out/report.html").read_text()
