"""What `treemill inspect` says of a source."""

import numpy as np
import pyarrow as pa
from rich.console import Console
from scipy import sparse

import treemill as tm
from tests.ingest.reading import binned, write
from treemill.ingest import inspection
from treemill.ingest.inspection import inspect

ROWS = np.arange(2048)
TABLE = pa.table(
    {
        "flag": ROWS % 2 == 0,
        "few": pa.array(ROWS % 9, pa.int8(), mask=ROWS % 4 == 0),
        "many": ROWS / 7,
        "[bold]word": np.char.add("w", (ROWS % 300).astype(str)),
        "when": (ROWS % 10 + 1_700_000_000).astype("M8[s]"),
        "y": ROWS % 2,
    }
)


def test_the_treatment_and_the_memory_are_those_of_bin():
    report, bins = inspect(tm.Read(TABLE, label="y")), binned(TABLE)
    assert [(c.treatment, c.missing, c.bins, c.bits) for c in report.columns] == [
        ("number", 0, 2, 2),
        ("number", 0.25, 9, 4),
        ("number", 0, 255, 8),
        ("category", 0, 255, 8),
        ("time", 0, 10, 4),
        ("label", None, 0, 0),
    ]
    assert report.bin_bytes == bins.nbytes < report.training_bytes


def test_every_column_that_training_would_refuse_is_reported(tmp_path):
    good = {"id": [f"u{n}" for n in range(200)], "list": [[[1]]] * 200, "price": ["1,5"] * 200}
    write(tmp_path, {**good, "mixed": [1] * 200}, {"mixed": ["a"], "late": [1], "skip": [1]})
    columns = {c.name: c for c in inspect(tm.Read(tmp_path, exclude="skip")).columns}
    assert [c.treatment for c in columns.values()] == ["refused"] * 4 + ["number", "left out"]
    causes = {
        "id": "id",
        "list": "Flatten",
        "price": "decimal",
        "mixed": "part.1",
        "late": "absent",
    }
    for name, cause in causes.items():
        assert cause in columns[name].note


def test_a_large_source_is_sampled_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "_MOST_SAMPLED", 80)
    write(tmp_path, {"x": ROWS // 256}, row_group_size=128)
    report = inspect(tm.Read(tmp_path))
    assert (report.rows, report.sampled, report.columns[0].bins) == (2048, 80, 8)


def test_the_report_prints_names_as_they_are():
    console = Console(width=120)
    with console.capture() as captured:
        console.print(inspect(tm.Read(TABLE, label="y")))
    assert "[bold]word  string" in captured.get()
    assert "has 300 values" in captured.get()
    assert "Memory: 14.8 kB of bins and labels" in captured.get()


def test_it_says_where_the_bins_will_lie():
    x = np.random.default_rng(0).integers(0, 20, (40_000, 100), np.int8)
    ways = {
        "20MB": "everything fits on the GPU",
        "9MB": "the bins fit on the GPU, which trains on a few columns at a time",
        "5MB": "the bins stay in host memory and stream to the GPU",
        "2MB": "even the rows' scores may not fit",
    }
    for size, way in ways.items():
        console = Console(record=True, width=200)
        console.print(inspect(tm.Read(x, label=x[:, 0]), gpu_memory=size))
        assert way in console.export_text()


def test_a_sparse_matrix_costs_its_entries():
    x = sparse.random_array((4096, 300), density=0.01, rng=0, format="csr")
    read = tm.Read(x, label=np.arange(4096))
    report, bins = inspect(read), tm.Bin().run(read.run(), device="cpu")
    assert report.way.startswith("299 rare columns stay sparse.")
    assert 0 <= bins.nbytes - report.bin_bytes < 256
