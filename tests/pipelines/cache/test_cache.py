import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

import pyarrow.parquet as pq
import pytest

import treemill as tm
from treemill.pipelines.cache import checkpoints, keys
from treemill.pipelines.cache.store import prune


class Head(tm.Stage):
    takes: ClassVar[type] = tm.Dataset
    gives: ClassVar[type] = tm.Dataset

    def apply(self, value, context):
        return value.map_batches(lambda batch: batch)


@pytest.fixture
def run(data, tmp_path):
    """Runs with a cache; returns the model and the names of the stages that were not skipped."""

    def run(*own, source=data, max_bin=63, options=(), **train):
        train = tm.Train(**{"objective": "binary", "num_iterations": 8} | train)
        stages = [tm.Read(source, label="y", valid=0.2), *own, tm.Bin(max_bin=max_bin), train]
        record = tmp_path / "run.json"
        options = {"cache": tmp_path / "cache", "device": "cpu"} | dict(options)
        model = tm.Pipeline(*stages).run(record=record, **options)
        done = json.loads(record.read_text())["stages"]
        return model, " ".join(stage["name"] for stage in done if not stage["cached"])

    return run


def test_a_rerun_skips_what_is_unchanged(run, device):
    first, ran_first = run(options={"device": device})
    second, ran_second = run(options={"threads": 1})
    assert (ran_first, ran_second) == ("Read Bin Train", "")
    assert (second.fingerprint, second.history) == (first.fingerprint, first.history)


def test_a_changed_setting_invalidates_exactly_what_follows(run, device):
    run()
    model, ran = run(learning_rate=0.3, options={"device": device})
    fresh, _ = run(learning_rate=0.3, options={"cache": None})
    assert (ran, model.fingerprint, model.history) == ("Train", fresh.fingerprint, fresh.history)
    assert run(max_bin=15)[1] == "Read Bin Train"
    assert run(learning_rate=0.1)[1] == ""


def test_a_changed_added_or_removed_file_invalidates_everything(run, data, table):
    fingerprints = {run()[0].fingerprint}
    for change in (
        lambda: pq.write_table(table[100:600], data / "part.0.parquet"),
        lambda: pq.write_table(table[:500], data / "part.9.parquet"),
        (data / "part.1.parquet").unlink,
    ):
        change()
        fingerprints.add(run()[0].fingerprint)
    assert len(fingerprints) == 4


def test_a_changed_initial_model_invalidates_training(run, tmp_path):
    for rounds in (2, 3):
        run(num_iterations=rounds)[0].save(tmp_path / "start.treemill")
        model, ran = run(init_model=tmp_path / "start.treemill")
        assert (model.rounds, ran) == (rounds + 8, "Train")


def test_an_initial_model_in_the_home_folder_is_watched_too(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for rounds in (2, 3):
        run(num_iterations=rounds)[0].save("~/start.treemill")
        assert run(init_model=Path("~/start.treemill"))[0].rounds == rounds + 8


def test_a_validation_set_that_stops_inheriting_the_weight_is_binned_again(data, tmp_path):
    def is_weighted(**own):
        read = tm.Read(data, label="x", weight="y", valid=tm.Read(data, **own))
        bins = tm.Pipeline(read, tm.Bin()).run(cache=tmp_path / "cache", device="cpu")
        return bins.valid["valid"].weights is not None

    assert is_weighted()
    assert not is_weighted(weight=None)


def test_another_release_shares_nothing(run, monkeypatch):
    run()
    monkeypatch.setattr(keys, "__version__", "99")
    assert run()[1] == "Read Bin Train"


def test_own_code_and_data_in_memory_are_cached_only_under_a_key(run, table, tmp_path, caplog):
    for own, source in (([Head()], {}), ([], {"source": table})):
        run(*own, **source)
        assert not list((tmp_path / "cache").iterdir())
    assert "Head is your own code" in caplog.text
    assert "Read's source is data in memory" in caplog.text
    ran = [run(Head(), source=table, options={"cache_key": key})[1] for key in ("a", "a", "b")]
    assert ran == ["Read Head Bin Train", "", "Read Head Bin Train"]


def test_a_function_in_training_leaves_the_bins_cached(run):
    assert [run(callbacks=[lambda _: None])[1] for _ in range(2)] == ["Read Bin Train", "Train"]


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[::-1]])
def test_a_damaged_entry_is_rebuilt(run, tmp_path, damage):
    first, _ = run()
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    again, ran = run()
    assert (again.fingerprint, ran, run()[1]) == (first.fingerprint, "Read Bin Train", "")


def test_an_entry_that_cannot_be_written_does_not_stop_the_run(run, tmp_path, caplog):
    first, _ = run()
    for entry in list((tmp_path / "cache").iterdir()):
        entry.unlink()
        entry.mkdir()
    assert run()[0].fingerprint == first.fingerprint
    assert "Going on without a cache entry" in caplog.text


def test_a_checkpoint_stays_until_its_model_is_stored(run, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpointer, "due", lambda self: True)
    run()
    (entry,) = (tmp_path / "cache").glob("*.model")
    assert not entry.with_suffix(".checkpoint").exists()
    entry.unlink()
    entry.mkdir()
    run()
    assert entry.with_suffix(".checkpoint").exists()


def test_an_export_is_written_again_from_the_cached_model(data, tmp_path):
    stages = tm.Read(data, label="y"), tm.Bin(), tm.Train(objective="binary", num_iterations=2)
    for folder in ("first", "second"):
        export = tm.Export(tmp_path / folder, formats=())
        model = tm.Pipeline(*stages, export).run(cache=tmp_path / "cache").model
        assert tm.load(tmp_path / folder).fingerprint == model.fingerprint


def test_two_runs_share_a_cache_at_once(data, tmp_path):
    pipeline = tm.Pipeline(tm.Read(data, label="y"), tm.Bin(), tm.Train(objective="binary"))
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(pipeline.run, cache=tmp_path / "cache", device="cpu") for _ in "ab"]
    assert {run.result().fingerprint for run in runs} == {pipeline.run(device="cpu").fingerprint}
    assert sorted(entry.suffix for entry in (tmp_path / "cache").iterdir()) == [".bins", ".model"]


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_run_resumes_with_its_early_stopping_state(
    run, tmp_path, monkeypatch, device, damaged
):
    monkeypatch.setattr(checkpoints.Checkpointer, "due", lambda self: True)
    settings = {"num_iterations": 99, "learning_rate": 0.5, "early_stopping_round": 6}
    whole, _ = run(**settings, options={"cache": None})
    total, rounds, stop = len(whole.history["valid"]["binary_logloss"]), [], whole.rounds + 3

    def count(_):
        rounds.append(None)
        if len(rounds) == stop:
            raise KeyboardInterrupt

    options = {"cache_key": "v1", "device": device}
    with pytest.raises(KeyboardInterrupt):
        run(**settings, callbacks=[count], options=options)
    (checkpoint,) = (tmp_path / "cache").glob("*.checkpoint")
    if damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    resumed, _ = run(**settings, callbacks=[count], options=options)
    assert (resumed.fingerprint, resumed.history) == (whole.fingerprint, whole.history)
    assert len(rounds) == (stop + total if damaged else total + 1)
    assert not checkpoint.exists()


def test_pruning_deletes_the_least_recently_used_entries_and_nothing_else(tmp_path):
    def make(name, days):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
        return name

    kinds = {1: "model", 2: "1-of-2.bins", 3: "model", 9: "checkpoint"}
    entries = [make(f"{days:064}.{kind}", days) for days, kind in kinds.items()]
    others = {make("notes.model", 99), make(".treemill-00ff.part", 0)}
    make(".treemill-00aa.part", 1)
    assert prune(tmp_path, days=5, max_bytes=None) == ([100, 100], 400)
    assert set(os.listdir(tmp_path)) == others | set(entries[:3])
    prune(tmp_path, days=None, max_bytes=250)
    assert set(os.listdir(tmp_path)) == others | set(entries[:2])


def test_using_an_entry_saves_it_from_pruning(run, tmp_path):
    run()
    for entry in (tmp_path / "cache").iterdir():
        os.utime(entry, (0, 0))
    run()
    prune(tmp_path / "cache", days=1, max_bytes=None)
    assert [entry.suffix for entry in (tmp_path / "cache").iterdir()] == [".model"]
