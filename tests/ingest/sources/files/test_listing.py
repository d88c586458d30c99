"""Listing finds every file of the source and no others, and notices those that change."""

import io
import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import treemill as tm
from tests.ingest.reading import fitted, rows_of, write
from tests.unprivileged import run_unprivileged
from treemill.ingest.sources.files.listing import list_files


@pytest.mark.parametrize(
    ("link", "source"),
    [
        ("1.parquet", ""),
        ("1.parquet", "*.parquet"),
        ("1.parquet", "1.parquet"),
        ("day=2", ""),
        ("day=2", "*/*.parquet"),
        ("day=2", "day=2/*.parquet"),
    ],
)
def test_a_dangling_link_is_named(tmp_path, link, source):
    write(tmp_path, {"x": [1]}, {"x": [2]}, names=["0.parquet", "day=1/0.parquet"])
    (tmp_path / link).symlink_to("gone")
    with pytest.raises(tm.DataError, match=f"{link} is a link to gone"):
        tm.Read(tmp_path / source).run()


def test_a_dangling_link_is_named_through_other_filesystems(tmp_path):
    (write(tmp_path / "in", {"x": [1]}) / "1.parquet").symlink_to("gone")
    subtree = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    local = pytest.importorskip("fsspec").filesystem("file")
    for path, filesystem in (("in", subtree), (str(tmp_path / "in"), local)):
        with pytest.raises(tm.DataError, match=r"1\.parquet is a link"):
            tm.Read(path, filesystem=filesystem).run()


def test_a_dangling_link_outside_the_source_does_no_harm(tmp_path):
    for name in ("notes", ".lock", "old.csv"):
        (write(tmp_path, {"x": [1]}) / name).symlink_to("gone")
    assert rows_of(tmp_path / "*.parquet") == {"x": [1]}


def test_linked_folders_are_read_but_not_in_a_circle(tmp_path):
    lake = write(tmp_path / "lake", {"x": [1]}, names=["day=1/0.parquet"])
    (lake / "day=2").symlink_to(write(tmp_path / "far", {"x": [2]}))
    assert rows_of(lake) == {"x": [1, 2], "day": [1, 2]}
    (lake / "day=1" / "up").symlink_to(lake)
    with pytest.raises(tm.DataError, match="up is a link to a folder above"):
        tm.Read(lake).run()


def test_an_unreadable_folder_is_named_if_the_source_reaches_into_it(tmp_path):
    write(tmp_path, {"x": [1]}, {"x": [2]}, names=["lake/open/0.pq", "lake/shut/0.pq"])
    code = """
        for mode in (0o000, 0o400, 0o100):
            os.chmod("lake/shut", mode)
            for source in ("lake", "lake/*/*.pq"):
                with pytest.raises(tm.DataError, match="lake/shut"):
                    tm.Read(source).run()
            assert tm.Read("lake/o*/*.pq").run().to_arrow().num_rows == 1
        os.chmod("lake/shut", 0o700)
    """
    run_unprivileged(code, tmp_path)


@pytest.mark.parametrize(
    ("source", "output"),
    [("*/*.parquet", "scores"), ("**/*.parquet", "a/deep/scores"), ("*", "scores")],
)
def test_scores_are_not_taken_for_the_next_run_s_input(tmp_path, source, output):
    rows = {"x": np.arange(300.0)}
    lake = write(tmp_path, rows, rows, names=["a/0.parquet", "b/0.parquet"])
    model = fitted({"x": [1, 2], "y": [0, 1]})
    for _ in range(2):
        scores = tm.Score(lake / source, lake / output, keep=["x"]).run(model, device="cpu")
        for named in (scores, scores / "*.parquet", f"{scores}*"):
            assert len(rows_of(named)["prediction"]) == 600
    assert rows_of(lake) == {"x": [*range(300)] * 2}


def test_another_s_manifest_hides_nothing(tmp_path):
    write(tmp_path, {"x": [1]}, {"x": [2]}, names=["a/0.parquet", "b/0.parquet"])
    (tmp_path / "b" / "_manifest.json").write_text('{"format": "theirs"}')
    assert rows_of(tmp_path) == {"x": [1, 2]}


@pytest.mark.parametrize("name", ["run [1]", "what?", "a*b/[x]"])
def test_a_glob_may_start_in_a_folder_whose_name_looks_like_one(tmp_path, monkeypatch, name):
    folder = write(tmp_path / name, {"x": [1]})
    write(tmp_path / "run 1", {"x": [2]})
    (folder / "job.yaml").write_text('stages:\n  - read: {source: "*.parquet"}\n')
    assert tm.Pipeline.from_yaml(folder / "job.yaml").run().to_arrow().to_pydict() == {"x": [1]}
    monkeypatch.chdir(folder)
    assert rows_of("*.parquet") == {"x": [1]}


@pytest.mark.parametrize("name", ["adult.data", "adult", "adult.txt.gz"])
def test_a_delimiter_says_that_a_file_with_no_known_ending_is_csv(tmp_path, name):
    with pa.output_stream(tmp_path / name) as file:
        file.write(b"PAR1,y\n1,2\n")
    for source in (tmp_path / name, tmp_path, tmp_path / "adult*"):
        assert rows_of(source, delimiter=",") == {"PAR1": [1], "y": [2]}


def test_a_decimal_comma_says_so_too_and_parquet_stays_parquet(tmp_path):
    (write(tmp_path, {"x": [1.0], "y": [2]}, names=["0"]) / "1").write_text('x,y\n"2,5",3\n')
    assert rows_of(tmp_path, decimal=",") == {"x": [1, 2.5], "y": [2, 3]}


def parquet_bytes(values):
    pq.write_table(pa.table({"x": values}), file := io.BytesIO(), compression="none")
    return file.getvalue()


def after_the_clock_ticks(path):
    """Wait until a change would get a later time than the file's last one."""
    probe = path.with_name(".clock")
    while probe.touch() or probe.stat().st_ctime_ns <= path.stat().st_ctime_ns:
        time.sleep(0.001)
    return path


def in_disguise(change):
    def disguised(path):
        before = path.stat()
        change(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size

    return disguised


def rewrite(path):
    path.write_bytes(parquet_bytes([3.0, 4.0]))


def replace(path):
    rewrite(path.with_name(".new"))
    path.with_name(".new").replace(path)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "0.parquet").write_bytes(parquet_bytes([1.0, 2.0]))
    return after_the_clock_ticks(tmp_path / "0.parquet")


@pytest.mark.parametrize("checked_before", [False, True])
@pytest.mark.parametrize("change", [rewrite, in_disguise(rewrite), in_disguise(replace), os.remove])
def test_a_changed_file_is_noticed(path, change, checked_before):
    (file,) = list_files([str(path)])
    if checked_before:
        file.check_unchanged()
    change(path)
    with pytest.raises(tm.DataError, match="changed while it was being read"):
        file.check_unchanged()


def test_a_new_mode_or_link_is_no_change_and_hides_none(path):
    unread, read = list_files([str(path)] * 2)
    read.check_unchanged()
    path.chmod(path.stat().st_mode)
    read.check_unchanged()
    for change in (lambda: path.with_name("link").hardlink_to(path), lambda: path.chmod(0o600)):
        change(), unread.check_unchanged(), read.check_unchanged()
    in_disguise(rewrite)(path)
    with pytest.raises(tm.DataError, match="changed while"):
        read.check_unchanged()


@pytest.fixture
def store():
    """An fsspec store that, as s3fs does, remembers its listings and gives ETags but no times."""
    spec = pytest.importorskip("fsspec.spec")

    class Remembering(spec.AbstractFileSystem):
        cachable = False

        def ls(self, path, detail=True, **options):
            if path not in self.dircache:
                files = [
                    {"name": name, "type": "file", "size": len(data), "ETag": str(hash(data))}
                    for name, data in self.objects.items()
                    if path in ("lake", name)
                ]
                top = [{"name": "lake", "type": "directory", "size": 0}]
                self.dircache[path] = files if path else top
            return self.dircache[path]

        def invalidate_cache(self, path=None):
            self.dircache.pop(self._parent(path or ""), None)

        def _open(self, path, **options):
            return io.BytesIO(self.objects[path][: self.size(path)])

    store = Remembering()
    store.objects = {"lake/0.parquet": parquet_bytes([1.0])}
    return store


def test_files_added_to_or_rewritten_in_an_fsspec_store_are_read(store):
    assert rows_of("lake", filesystem=store) == {"x": [1]}
    store.objects["lake/1.parquet"] = parquet_bytes([2.0])
    assert rows_of("lake", filesystem=store) == {"x": [1, 2]}
    store.objects["lake/0.parquet"] = parquet_bytes([3.0, 4.0])
    assert rows_of("lake", filesystem=store) == {"x": [3, 4, 2]}


def test_an_fsspec_file_is_known_by_its_etag(store):
    read = tm.Read("lake", filesystem=store)
    before, dataset = read.cache_identity(), read.run()
    assert before == read.cache_identity() is not None
    store.objects["lake/0.parquet"] = parquet_bytes([2.0])
    with pytest.raises(tm.DataError, match="changed while"):
        dataset.to_arrow()
    assert read.cache_identity() != before
