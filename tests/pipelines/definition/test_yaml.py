import json
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import yaml

import treemill as tm
from treemill.pipelines.definition.document import Document, dump
from treemill.pipelines.definition.json_schema import pipeline_schema

CLEAN = """\
stages:
  - read: {source: data/, label: y, valid: 0.1}
  - bin: {max_bin: 63}
  - train:
      objective: binary
      learning_rate: 5e-2
  - export: {path: out/}
"""
EXPECTED = tm.Pipeline(
    tm.Read("data/", label="y", valid=0.1),
    tm.Bin(max_bin=63),
    tm.Train(objective="binary", learning_rate=0.05),
    tm.Export("out/"),
)


class Note(tm.Stage):
    takes: ClassVar[type] = tm.Dataset
    gives: ClassVar[type] = tm.Dataset

    text: str = ""
    file: Path | None = None


def squared_error(scores, data):
    return scores - data.labels, np.ones_like(scores)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(text, name="job.yaml", **options):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tm.Pipeline.from_yaml(name, **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "# ${no} variable\n---\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("{path: out/}", "out/").rstrip(),
    ],
)
def test_a_file_as_people_save_it_gives_the_python_pipeline(load, text):
    assert load(text) == EXPECTED
    assert load(text.replace("63", "64")) != EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("learning_rate", "learning_rat", "line 6: .*'learning_rat'. Did you mean 'learning_rate'"),
        ("5e-2", "fast", "line 6: .*learning_rate is 'fast'"),
        ("- bin", "- bins", "line 3: There is no stage 'bins'. Did you mean 'bin'"),
        ("stages", "stage", "line 1: .*Did you mean 'stages'"),
        ("  - bin: {max_bin: 63}\n", "", "line 3: Train takes .* Put Bin before it"),
        ("{path: out/}", "{}", "line 7: .*path is required"),
        ("learning_rate: 5e-2", "objective: l1", "line 6: 'objective' is given twice"),
        ("      learning", "\tlearning", r"line 6: .*'\\t'"),
        ("\n      ", "\n    ", "line 4: each item is one stage's name"),
        ("objective: ", "objective:\xa0", "line 6: .*Line 5 has a non-breaking space"),
        ("63}", "63", "line 4: .*from line 3"),
        ("63", "${bins}", "line 3: the variable 'bins' has no value.* --var bins="),
        ("63", "!!python/object/apply:os.getcwd []", "line 3: tags .* are not allowed"),
        ("63", "\0", r"line 3: YAML forbids the character '\\x00'"),
        ("- bin", "- json:loads", "line 3: json:loads is not a stage"),
        ("- bin", "- no_such_module:Stage", "line 3: Cannot import no_such_module:Stage"),
        ("binary", "json:absent", "line 5: Cannot import json:absent"),
        (CLEAN, "", "line 1: a pipeline is `stages:`"),
        (CLEAN, "stages: []", "line 1: A pipeline needs at least one stage"),
        (CLEAN, "Nightly job\n" + CLEAN, "line 2: mapping values are not allowed"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_gives_the_line_and_the_cause(load, old, new, message):
    with pytest.raises(tm.ConfigError, match=f"job.yaml, {message}"):
        load(CLEAN.replace(old, new))


def test_another_encoding_or_no_file_is_refused_by_name(load):
    with pytest.raises(tm.ConfigError, match=r"job\.yaml is not UTF-8"):
        load(CLEAN.encode("utf-16"))
    with pytest.raises(tm.ConfigError, match=r"Cannot read absent\.yaml"):
        tm.Pipeline.from_yaml("absent.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "#" * 2**20, "1 MiB"),
        ("stages: " + "[" * 100_000, "20 deep"),
        ("stages: &loop [*loop]", "20 deep"),
        (
            "stages:\n- &0 x\n" + "".join(f"- &{n + 1} [{f'*{n},' * 10}]\n" for n in range(12)),
            "100,000 values",
        ),
    ],
    ids=["size", "nesting", "cycle", "aliases"],
)
def test_a_file_past_the_limits_is_refused(load, text, message):
    with pytest.raises(tm.ConfigError, match=message):
        load(text)


def test_variables_come_from_the_caller_and_then_the_environment(load, monkeypatch):
    monkeypatch.setenv("BINS", "63")
    monkeypatch.setenv("folder", "overruled")
    text = CLEAN.replace("data/", "${folder}/").replace("63", "${BINS}").replace("0.1", "${part}")
    assert load(text, variables={"folder": "data", "part": "0.1"}) == EXPECTED


@pytest.mark.parametrize("value", ["a, valid: 0.5}", "${other}", "2026-01-31", "007", "no", "a #b"])
def test_a_variable_stays_one_text(load, value):
    pipeline = load("stages: [read: {source: data, label: ${name}}]", variables={"name": value})
    assert pipeline == tm.Pipeline(tm.Read("data", label=value))


def test_a_variable_may_have_a_default(load):
    text = CLEAN.replace("data/", "${treemill_folder:-data/}").replace("63", "${bins:-15}")
    assert load(text, variables={"bins": 63}) == EXPECTED


def test_overrides_change_or_add_settings(load):
    overrides = {"train.learning_rate": 0.2, "train.seed": 3, "2.max_bin": 15}
    _, binning, train, _ = load(CLEAN, overrides=overrides).stages
    assert (train.learning_rate, train.seed, binning.max_bin) == (0.2, 3, 15)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("trian.seed", "Did you mean 'train'"),
        ("train", "does not name one stage's setting"),
        ("train.sede", "The override 'train.sede': .*Did you mean 'seed'"),
    ],
)
def test_a_wrong_override_is_blamed_and_not_the_file(load, target, message):
    with pytest.raises(tm.ConfigError, match=message):
        load(CLEAN, overrides={target: 1})


def test_paths_are_relative_to_the_file(load):
    text = f"""
    stages:
      - read: {{source: data, label: y, valid: {{old: ../old, far: /far, cloud: "s3://b/k"}}}}
      - {__name__}:Note: {{text: kept, file: notes.txt}}
      - bin: {{like: last}}
      - train: {{objective: binary, init_model: last}}
      - export: out
      - score: {{source: new, output: scores}}
    """
    read, note, binning, train, export, score = load(text, "jobs/job.yaml").stages
    paths = [read.source, read.valid["old"], note.file, binning.like, train.init_model]
    paths += [export.path, score.source, score.output]
    names = ["data", "../old", "notes.txt", "last", "last", "out", "new", "scores"]
    assert [Path(path) for path in paths] == [Path("jobs", name) for name in names]
    assert (str(read.valid["far"]), read.valid["cloud"], note.text) == ("/far", "s3://b/k", "kept")


@pytest.mark.parametrize(
    "text",
    [
        "1e3",
        "1.",
        "+1",
        "no",
        "null",
        "",
        "${day}",
        "$${day}",
        "${a",
        "é: [x]",
        "a\nb",
        "}${'}",
        "~",
    ],
)
def test_any_text_survives_the_round_trip(text):
    value = {"a": [text, {text: text}], "b": [1e-7, 1e22, -3, None, True, float("inf")]}
    assert Document("test", {}).parse(dump(value)) == value


def test_a_pipeline_round_trips_with_its_own_stages_and_functions(load):
    pipeline = tm.Pipeline(
        tm.Read(Path("data"), label=["a", "b"], exclude=("no",), valid={"late": "late/"}),
        tm.Transform(filter="x > 0", columns={"twice": "2 * x"}),
        Note("1e3"),
        tm.Bin(),
        tm.Train(objective=squared_error, lambda_l2=np.float32(0.5)),
        tm.Export("out", formats=["treelite"]),
    )
    assert load(pipeline.to_yaml()) == pipeline


@pytest.mark.parametrize("named", [False, True])
def test_a_validation_read_round_trips(load, named):
    valid = tm.Read("late.csv", delimiter=";", weight=None)
    read = tm.Read("data", label="y", weight="w", valid={"late": valid} if named else valid)
    pipeline = tm.Pipeline(read)
    assert load(pipeline.to_yaml()) == pipeline


def test_a_file_written_elsewhere_names_the_same_data(load, tmp_path):
    EXPECTED.to_yaml("jobs/job.yaml")
    assert Path(tm.Pipeline.from_yaml("jobs/job.yaml").stages[0].source) == tmp_path / "data"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    tm.Pipeline(tm.Read("data", label="y"), Note(file="~/notes.txt")).to_yaml("~/job.yaml")
    assert tm.Pipeline.from_yaml("~/job.yaml").stages[1].file == tmp_path / "notes.txt"
    monkeypatch.chdir(tmp_path)
    assert EXPECTED.to_yaml("~/job.yaml") == EXPECTED.to_yaml("job.yaml")


def test_what_yaml_cannot_hold_is_named():
    class Local(Note):
        pass

    read = tm.Read("data", label="y")
    for stages, message in [
        ([tm.Read(np.ones((2, 2)), label="y")], "Read's source, which is an array in memory"),
        ([read, tm.Bin(), tm.Train(objective=lambda s, d: s)], "objective, which is a lambda"),
        ([read, Local()], "Local has none"),
    ]:
        with pytest.raises(tm.ConfigError, match=message):
            tm.Pipeline(*stages).to_yaml()


@pytest.mark.parametrize(
    ("old", "new", "valid"),
    [
        ("", "", True),
        ("63", '"${bins}"', True),
        ("- bin: {max_bin: 63}", "- bin", True),
        ("- bin: {max_bin: 63}", "- mine:Stage: {a: 1}", True),
        ("binary", "mine:loss", True),
        ("{path: out/}", "out/", True),
        ("max_bin", "max_bins", False),
        ("63", "many", False),
        ("- bin", "- bins", False),
        ("{path: out/}", "{}", False),
    ],
)
def test_the_json_schema_agrees_with_the_loader(old, new, valid):
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(json.dumps(pipeline_schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    document = yaml.safe_load(CLEAN.replace("5e-2", "0.05").replace(old, new))
    assert jsonschema.Draft202012Validator(schema).is_valid(document) == valid
