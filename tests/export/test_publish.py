import itertools
import os
import resource
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import treemill as tm
from tests.train.random_models import random_model
from tests.unprivileged import run_unprivileged
from treemill.export import publish

KIND = publish.FolderKind("a test's output", "list.json", version=1)
NAMES = ("a", "deep/b")


def write(path, text):
    with KIND.publishing(path) as draft:
        for name in NAMES:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)
        KIND.write_manifest(draft, dict.fromkeys(NAMES))


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != KIND.manifest]
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.fixture(params=["exchange", "two renames"])
def swap(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(publish, "_exchange", lambda one, other: False)
    return request.param


def killed_at(step, work):
    """Do `work` in a child that is killed before its `step`th file operation; say if it was."""
    child = os.fork()
    if child == 0:
        steps = itertools.count()

        def kill(event, _):
            if event.startswith(("open", "os.", "ctypes.")) and next(steps) == step:
                signal.raise_signal(signal.SIGKILL)

        try:
            sys.addaudithook(kill)
            work()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_kill_at_any_step_leaves_one_whole_folder_and_loses_nothing(tmp_path, swap):
    out, seen = tmp_path / "out", set()
    write(out, "old")
    (out / "deep" / "theirs").write_text("mine")
    for step in itertools.count():
        if not killed_at(step, lambda: write(out, "new")):
            break
        aside = swap == "two renames" and not out.exists()
        whole = tmp_path / ".out.treemill" / "previous" if aside else out
        assert KIND.read_manifest(whole)
        (text,) = {(whole / name).read_text() for name in NAMES}
        seen.add(text)
        write(out, "old")
        assert contents(tmp_path) == {
            "out/a": "old",
            "out/deep/b": "old",
            "out/deep/theirs": "mine",
        }
    assert seen == {"old", "new"}


def test_a_full_disk_leaves_the_previous_bundle(tmp_path):
    stage = tm.Export(tmp_path / "out", formats=["lightgbm"])
    old, new = random_model(rounds=1), random_model(rounds=20)
    stage.run(old)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(tm.ExportError, match="free space"):
            stage.run(new)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tm.verify(stage.path).model.fingerprint == old.fingerprint
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("name", ["thesis.txt", "list.json", "a"])
def test_a_folder_that_we_did_not_write_is_left_alone(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text('{"files": {"a": 1}}')
    with pytest.raises(tm.ExportError, match="not ours"):
        write(tmp_path / "out", "new")
    assert os.listdir(tmp_path / "out") == [name]


def test_what_others_added_to_our_folder_stays(tmp_path, swap):
    out = tmp_path / "out"
    write(out, "old")
    (out / "scores" / "empty").mkdir(parents=True)
    (out / "scores" / "x").write_text("mine")
    (out / "link").symlink_to("scores")
    out.chmod(0o750)
    write(out, "new")
    assert contents(out) == {"a": "new", "deep/b": "new", "scores/x": "mine"}
    assert (out / "link" / "empty").is_dir()
    assert out.stat().st_mode & 0o777 == 0o750


def test_another_s_file_is_not_overwritten_by_a_new_format(tmp_path):
    model = random_model(rounds=1)
    path = tm.Export(tmp_path / "out", formats=[]).run(model).path
    (path / "model.txt").write_text("mine")
    with pytest.raises(tm.ExportError, match=r"model\.txt is not ours"):
        tm.Export(path, formats=["lightgbm"]).run(model)
    assert (path / "model.txt").read_text() == "mine"


def test_a_link_to_the_folder_stays_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "current").symlink_to("real")
    write(tmp_path / "current", "new")
    assert (tmp_path / "current").is_symlink()
    assert contents(tmp_path / "real") == dict.fromkeys(NAMES, "new")


def test_impossible_places_are_explained(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "here").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.chdir(tmp_path / "here")
    causes = {"../file": "is a file", "../file/out": "writable", ".": "working", "../loop": "link"}
    for path, cause in causes.items():
        with pytest.raises(tm.ExportError, match=cause):
            tm.Export(path).check_target()


def test_writers_to_one_folder_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write(tmp_path / "out", str(n)), range(24)))
    assert len(set(contents(tmp_path / "out").values())) == 1
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("locked", ["out", "out/triton/model"])
def test_a_read_only_folder_is_refused_and_replaced_once_it_is_writable(tmp_path, locked):
    random_model(rounds=1).save(tmp_path / "model")
    code = f"""
        export, model = tm.Export("out", formats=["triton"]), tm.load("model")
        export.run(model)
        os.chmod({locked!r}, 0o555)
        with pytest.raises(tm.ExportError, match="{locked} is read-only"):
            export.run(model)
        os.chmod({locked!r}, 0o755)
        export.run(model)
        assert sorted(os.listdir()) == ["model", "out"]
    """
    run_unprivileged(code, tmp_path)


def test_read_only_folders_in_the_workspace_or_of_others_do_not_stop_us(tmp_path):
    out = tm.Export(tmp_path / "out", formats=["triton"]).run(random_model(rounds=1)).path
    draft = shutil.copytree(out, tmp_path / ".out.treemill" / "draft")
    (out / "notes").mkdir()
    (out / "notes" / "x").write_text("mine")
    for folder in (draft / "triton", draft, out / "notes"):
        folder.chmod(0o555)
    run_unprivileged("tm.Export('out', formats=[]).run(tm.load('out'))", tmp_path)
    assert os.listdir(tmp_path) == ["out"] and not (out / "triton").exists()
    assert (out / "notes" / "x").read_text() == "mine"
    assert (out / "notes").stat().st_mode & 0o777 == 0o555
