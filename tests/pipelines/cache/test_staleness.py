"""Nothing is found, or stored, under the key of other bytes than those that were used."""

import os
import shutil
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.unprivileged import run_unprivileged
from treemill.paths import file_stamps
from treemill.pipelines.cache import checkpoints

TRAIN = {"num_iterations": 2, "learning_rate": 1, "min_data_in_leaf": 1}


def write_twin(folder, label):
    """Write a file whose size and time do not depend on `label`."""
    folder.mkdir(exist_ok=True)
    table = pa.table({"x": [1.0, 2.0], "y": [label, label + 1.0]})
    pq.write_table(table, folder / "0.parquet", compression="none")
    os.utime(folder / "0.parquet", (1, 1))
    return folder


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def run(source, cache, binning=None, **train):
    stages = tm.Read(source, label="y"), binning or tm.Bin(), tm.Train(**TRAIN | train)
    return tm.Pipeline(*stages).run(cache=cache, cache_key=cache and "k", device="cpu")


def first_score(model):
    return round(float(model.predict({"x": [1.0]})[0]))


def once_before(monkeypatch, stage, change):
    apply, pending = stage.apply, [change]

    def changed(self, value, context):
        while pending:
            pending.pop()()
        return apply(self, value, context)

    monkeypatch.setattr(stage, "apply", changed)


@pytest.mark.parametrize("change", ["link", "move", "rewrite"])
def test_a_twin_of_the_same_size_and_time_is_another_file(tmp_path, change):
    old, new = write_twin(tmp_path / "old", 10.0), write_twin(tmp_path / "new", 20.0)
    point(current := tmp_path / "current", old)
    stamps = file_stamps(current)
    assert first_score(run(current, tmp_path / "cache")) == 10
    {
        "link": lambda: point(current, new),
        "move": lambda: (new / "0.parquet").replace(old / "0.parquet"),
        "rewrite": lambda: write_twin(old, 20.0),
    }[change]()
    assert first_score(run(current, tmp_path / "cache")) == 20
    assert file_stamps(current) != stamps


def test_a_path_setting_sees_into_linked_folders(tmp_path):
    point(write_twin(tmp_path / "top", 1.0) / "more", write_twin(tmp_path / "far", 1.0))
    point(tmp_path / "far" / "back", tmp_path / "top")
    before = file_stamps(tmp_path / "top")
    (tmp_path / "far" / "0.parquet").write_bytes(b"")
    assert len(before) == 2 and file_stamps(tmp_path / "top") != before


@pytest.mark.parametrize("during", [tm.Bin, tm.Train])
def test_an_initial_model_that_is_replaced_during_the_run(tmp_path, monkeypatch, during):
    data, start = write_twin(tmp_path / "data", 1.0), tmp_path / "start"
    for rounds in (1, 5):
        run(data, None, num_iterations=rounds).save(tmp_path / str(rounds))
    point(start, "1")
    once_before(monkeypatch, during, lambda: point(start, "5"))
    assert run(data, tmp_path / "cache", init_model=start).rounds == 7
    point(start, "1")
    assert run(data, tmp_path / "cache", init_model=start).rounds == 3


def test_no_checkpoint_is_kept_under_a_replaced_model_s_key(tmp_path, monkeypatch):
    def stop(state):
        if state.number > 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpointer, "due", lambda self: True)
    data, start = write_twin(tmp_path / "data", 1.0), tmp_path / "start"
    run(data, None).save(start)
    other = run(data, None, num_iterations=3)
    once_before(monkeypatch, tm.Train, lambda: other.save(start))
    for kept in (0, 1):
        with pytest.raises(KeyboardInterrupt):
            run(data, tmp_path / "cache", init_model=start, num_iterations=9, callbacks=[stop])
        assert len(list((tmp_path / "cache").glob("*.checkpoint"))) == kept


def test_a_source_that_is_replaced_before_it_is_read(tmp_path, monkeypatch, caplog):
    old, new = write_twin(tmp_path / "old", 10.0), write_twin(tmp_path / "new", 20.0)
    point(current := tmp_path / "current", old)
    once_before(monkeypatch, tm.Read, lambda: point(current, new))
    assert first_score(run(current, tmp_path / "cache")) == 20
    assert "a file changed" in caplog.text
    point(current, old)
    assert first_score(run(current, tmp_path / "cache")) == 10


def test_cuts_that_are_replaced_before_they_are_read(tmp_path, monkeypatch):
    data, like = write_twin(tmp_path / "data", 1.0), tmp_path / "like"
    for name, x in (("near", [1.0, 2.0]), ("far", [8.0, 9.0])):
        run({"x": x, "y": [0, 1]}, None).save(tmp_path / name)
    point(like, "near")
    once_before(monkeypatch, tm.Bin, lambda: point(like, "far"))
    far = run(data, tmp_path / "cache", tm.Bin(like=like))
    point(like, "near")
    near = run(data, tmp_path / "cache", tm.Bin(like=like))
    assert far.fingerprint != near.fingerprint == run(data, None, tm.Bin(like=like)).fingerprint


def test_a_source_may_go_once_it_is_binned(tmp_path):
    class Tidy(tm.Stage):
        takes: ClassVar[type] = tm.BinnedDataset
        gives: ClassVar[type] = tm.BinnedDataset

        def apply(self, value, context):
            shutil.rmtree(tmp_path / "data")
            return value

    stages = tm.Read(write_twin(tmp_path / "data", 1.0), label="y"), tm.Bin(), Tidy(), tm.Train()
    tm.Pipeline(*stages).run(cache=tmp_path / "cache", cache_key="k", device="cpu")
    assert len(list((tmp_path / "cache").glob("*.model"))) == 1


def test_places_that_are_closed_to_us_get_our_own_errors(tmp_path):
    write_twin(tmp_path / "data", 1.0)
    code = """
        from treemill.pipelines.cache.store import prune

        stages = tm.Read("data", label="y"), tm.Bin(), tm.Train(num_iterations=1)
        job = tm.Pipeline(*stages)
        model = job.run(cache="shut", device="cpu")
        for entry in Path("shut").iterdir():
            entry.chmod(0)
        assert job.run(cache="shut", device="cpu").fingerprint == model.fingerprint
        os.chmod("shut", 0o500)
        assert job.run(cache="shut", device="cpu").fingerprint == model.fingerprint
        with pytest.raises(tm.ConfigError, match="Cannot prune"):
            prune(Path("shut"), days=None, max_bytes=0)
        os.chmod("shut", 0)
        os.symlink("shut-loop", "shut-loop")
        for attempt in (
            lambda: job.run(cache="shut"),
            lambda: job.run(cache="shut/inner"),
            lambda: job.run(record="shut/run.json"),
            lambda: tm.load("shut/model"),
            lambda: tm.Pipeline(*stages, tm.Export("out")).run(cache="shut-loop"),
            lambda: job.to_yaml("shut/job.yaml"),
            lambda: tm.Pipeline.from_yaml("shut/job.yaml"),
            lambda: tm.Pipeline(*stages, tm.Export("shut/out")).run(),
            lambda: tm.Pipeline(*stages, tm.Export("shut")).run(),
            lambda: prune(Path("shut"), days=1, max_bytes=None),
            lambda: prune(Path("shut/inner"), days=1, max_bytes=None),
        ):
            with pytest.raises(tm.TreemillError, match="shut"):
                attempt()
        os.chmod("shut", 0o700)
    """
    run_unprivileged(code, tmp_path)
