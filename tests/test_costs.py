"""What a job costs in work, memory and imports, counted and not timed."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.engine import assert_same_bins, mixed_table
from tests.train.random_models import leaf, model_of, split
from treemill.export.formats import table as formats
from treemill.export.report import judging
from treemill.ingest.schema import Feature
from treemill.ingest.tables.frames import PIECE_BYTES


def python_steps(work):
    """Count the lines of Python that all threads run."""
    steps = count()

    def trace(frame, event, argument):
        next(steps)
        return trace

    threading.settrace(trace), sys.settrace(trace)
    try:
        work()
    finally:
        threading.settrace(None), sys.settrace(None)
    return next(steps)


def in_new_process(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def test_scoring_four_times_the_files_takes_four_times_the_work(tmp_path):
    model, steps = model_of(["x"], [leaf(1)]), []
    pq.write_table(pa.table({"x": [1.0, 2.0]}), tmp_path / "one.parquet")
    for files in 100, 400:
        (lake := tmp_path / f"lake-{files}").mkdir()
        for number in range(files):
            os.link(tmp_path / "one.parquet", lake / f"{number}.parquet")
        stage = tm.Score(lake, tmp_path / f"scores-{files}")
        steps.append(python_steps(lambda stage=stage: stage.run(model, device="cpu")))
        assert len(pq.read_table(stage.output)) == 2 * files
    assert steps[1] < 4.2 * steps[0]


@pytest.mark.parametrize("keep", ["", "text"])
def test_long_texts_are_not_spelled_out_for_every_row(tmp_path, keep):
    texts, rows = [f"{n:02}" * 5000 for n in range(50)], 200_000
    column = pa.DictionaryArray.from_arrays(np.arange(rows, dtype=np.int32) % 50, texts)
    pq.write_table(pa.table({"text": column}), tmp_path / "in.parquet", store_schema=False)
    tree = split(0, leaf(1), leaf(2), categories=[0])
    model_of([Feature("text", "category", tuple(texts))], [tree]).save(tmp_path / "m.treemill")
    code = """
import sys, pyarrow, treemill as tm
folder, keep = sys.argv[1:]
stage = tm.Score(f"{folder}/in.parquet", f"{folder}/out", keep=keep.split())
stage.run(tm.load(f"{folder}/m.treemill"), device="cpu", threads=2)
print(pyarrow.default_memory_pool().max_memory())
"""
    (peak,) = in_new_process(code, tmp_path, keep)
    assert int(peak) < rows * len(texts[0]) / 16
    scores = pq.read_table(tmp_path / "out", read_dictionary=["text"])
    assert_array_equal(scores["prediction"], 1 + (np.arange(rows) % 50 > 0))
    assert not keep or scores["text"][-1].as_py() == texts[-1]


def test_row_groups_of_long_distinct_texts_are_not_joined(tmp_path):
    texts = [f"{number:08}" * 250 for number in range(60_000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet", row_group_size=2000)
    batches = tm.Read(tmp_path / "in.parquet").run().streams[0].batches(["text"], 0, len(texts))
    assert max(batch.frame.get_total_buffer_size() for batch in batches) < 2 * PIECE_BYTES


def test_thousands_of_row_groups_are_decoded_and_encoded_together(tmp_path):
    table = mixed_table(20_000)
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=10)
    rows = tm.Read(tmp_path / "in.parquet", label="y").run()
    assert len(list(rows.streams[0].batches(rows.schema.names, 0, len(table)))) == 1
    whole = tm.Read(table, label="y").run()
    assert_same_bins(*(tm.Bin().run(own, device="cpu") for own in (rows, whole)))


def test_any_number_of_threads_gives_the_same_bins_and_files(tmp_path, monkeypatch, device):
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 1 << 13)
    table, edges = mixed_table(6000), [0, 0, 10, 20, 3000, 3001, 5000, 5000, 6000]
    table = table.append_column("id", pa.array(range(len(table))))
    for number, (start, stop) in enumerate(pairwise(edges)):
        (folder := tmp_path / "lake" / f"part=p{number}").mkdir(parents=True)
        pq.write_table(table[start:stop], folder / "rows.parquet", row_group_size=700)
    read = tm.Read(tmp_path / "lake", label="y", exclude="id", valid=0.2)
    derive, results = tm.Transform(columns={"real": "real * 2"}), []
    for threads in 1, 3, 16:
        where = {"device": device, "threads": threads}
        results.append(tm.Bin().run(derive.run(read.run(**where)), **where))
        assert_same_bins(results[0], results[-1])
        model = tm.Train(num_iterations=2).run(results[0], device="cpu")
        out = tm.Score(tmp_path / "lake", tmp_path / "out", keep=["id", "real"]).run(model, **where)
        scores = pq.read_table(out)
        assert scores.select(["id", "real"]) == table.select(["id", "real"])
        assert_array_equal(scores["prediction"], model.predict(tmp_path / "lake", threads=1))
        sizes = [pq.read_metadata(path).num_rows for path in sorted(out.glob("*/*.parquet"))]
        assert sizes == np.diff(edges).tolist()


def test_export_checks_like_bytes_once_and_while_the_report_is_drawn(tmp_path, monkeypatch):
    meeting, paths, shap = threading.Barrier(2, timeout=60), [], judging.shap
    checker = formats.FORMATS["treelite"].files[0].checkers[0]

    def read(module, path, probes):
        paths.append(path.name)
        meeting.wait()
        return checker.read(module, path, probes)

    watched, table = (replace(checker, read=read),), dict(formats.FORMATS)
    for name in "treelite", "triton":
        own = formats.FORMATS[name]
        files = tuple(replace(f, checkers=watched if f.checkers else ()) for f in own.files)
        table[name] = replace(own, files=files)
    monkeypatch.setattr(formats, "FORMATS", table)
    monkeypatch.setattr(judging, "shap", lambda *given: (meeting.wait(), shap(*given))[1])
    model = model_of(["x"], [split(0, leaf(1), leaf(2), threshold=0.5)])
    stage = tm.Export(tmp_path / "out", formats=["treelite", "triton", "report"])
    checks = stage.run(model, device="cpu").checks
    assert paths == ["checkpoint.tl"]
    assert [(check.file, check.rows) for check in checks] == [
        ("checkpoint.tl", 5),
        ("triton/model/1/checkpoint.tl", 5),
    ]


def test_importing_leaves_the_later_stages_until_they_are_named():
    code = "import sys, treemill; print(*sys.modules, '|', *dir(treemill), treemill.export.Score)"
    words = in_new_process(code)
    modules, names = words[: words.index("|")], words[words.index("|") :]
    assert not {"treemill.train", "treemill.export", "treemill.pipelines", "yaml"} & set(modules)
    assert set(tm.__all__) <= set(names)


def test_a_job_on_parquet_does_not_import_pandas(tmp_path):
    for day in "2026-01-01", "2026-01-02":
        (folder := tmp_path / "lake" / f"day={day}" / "side=left").mkdir(parents=True)
        pq.write_table(mixed_table(500).drop_columns("when"), folder / "part.parquet")
    code = """
import sys, treemill as tm
lake, out = sys.argv[1:]
rows = tm.Read(lake, label="y", exclude="day", valid=0.2).run()
model = tm.Train(num_iterations=2).run(tm.Bin().run(rows, device="cpu"))
tm.Score(lake, out, keep=["text", "w"]).run(model, device="cpu")
print("pandas" in sys.modules)
"""
    assert in_new_process(code, tmp_path / "lake", tmp_path / "out") == ["False"]
