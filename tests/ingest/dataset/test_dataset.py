"""A Dataset's rows among workers, and through a user's function."""

from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from tests.ingest.reading import binned, contents, write
from treemill.ingest.binning.packing import unpack
from treemill.ingest.sources.files.parquet import ParquetReader

ROWS = np.arange(300)
TABLE = pa.table(
    {
        "x": ROWS * 7 % 101,
        "word": np.where(ROWS > 280, "rare", np.where(ROWS % 3, "a", "b")),
        "when": pa.array((ROWS * 1000).astype("M8[s]"), mask=ROWS < 120),
        "y": np.where(ROWS < 290, np.where(ROWS % 2, "odd", "even"), "late"),
        "sorted": ROWS // 70,
        "scattered": np.char.add("q", (ROWS * ROWS % 37).astype(str)),
        "single": ROWS * 0,
    }
)


def thinned(table):
    return table.filter(pc.field("x") > 20)


def run(source, collective, mapped, **settings):
    context = tm.Context(requested_device="cpu", threads=1, collective=collective)
    read = tm.Read(source, label="y", features=["x", "word", "when"], **settings)
    dataset = read.run_in(context, None)
    return tm.Bin().run_in(context, dataset.map_batches(thinned) if mapped else dataset)


def joined(shares):
    """One set's rows from all workers, checking that each knows where its own begin."""
    bins, labels, sizes = [], [], []
    for rows in shares:
        assert (rows.first_row, rows.first_query) == (len(bins), len(sizes))
        bins += unpack(rows.bins).tolist()
        labels += rows.labels[0].tolist()
        sizes += [] if rows.query_starts is None else np.diff(rows.query_starts).tolist()
    assert {rows.total_rows for rows in shares} == {len(bins)}
    return bins, labels, sizes


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("query", [None, "sorted", "scattered", "single"])
def test_any_number_of_workers_hold_the_same_rows_in_the_same_order(tmp_path, query, mapped):
    write(tmp_path, TABLE[:10], TABLE[10:155], TABLE[155:], row_group_size=50)
    valid = {"two rows": TABLE[5:7]} | ({"drawn": 0.3} if query in (None, "scattered") else {})
    settings = {"query": query, "valid": valid}
    (alone,) = on_workers(1, lambda c: run(TABLE, c, mapped, **settings))
    for size in (3,) if mapped else (2, 5):
        shares = on_workers(size, lambda c: run(tmp_path, c, mapped, **settings))
        for share in shares:
            assert contents(share)[:2] == contents(alone)[:2]
            assert share.schema.label_values == ("even", "late", "odd")
        assert joined([share.train for share in shares]) == joined([alone.train])
        for name in valid:
            assert joined([share.valid[name] for share in shares]) == joined([alone.valid[name]])


def test_binning_decodes_each_row_group_once_and_on_one_worker(tmp_path, monkeypatch):
    write(tmp_path, TABLE[:148], TABLE[148:])
    read, decoded = ParquetReader.read, []

    def spy(self, file, parts, columns, *more):
        decoded.append((file.path[-9], id(self), len(columns.names) > 1))
        return read(self, file, parts, columns, *more)

    monkeypatch.setattr(ParquetReader, "read", spy)
    shares = on_workers(2, lambda collective: run(tmp_path, collective, False, valid=0.2))
    assert [s.train.bins.rows + s.valid["valid"].bins.rows for s in shares] == [148, 152]
    assert sorted(name for name, _, whole in decoded if whole) == ["0", "1"]
    assert len({(name, reader) for name, reader, _ in decoded}) == 2


def test_map_batches_may_drop_rows_and_change_columns_in_training_and_validation():
    def change(table):
        frame = table.to_pandas()
        return frame[frame.x > 1].assign(z=frame.x * 2.5).drop(columns="gone")

    table = pa.table({"x": [1, 2, 3], "gone": list("abc"), "unseen": [0, 0, 0]})
    valid = tm.Read(table[:2], label=[0, 1])
    dataset = (
        tm.Read(table, label=[7, 8, 9], exclude="unseen", valid=valid).run().map_batches(change)
    )
    assert dataset.to_arrow().to_pydict() == {"x": [2, 3], "z": [5, 7.5], "label": [8, 9]}
    assert dataset.to_arrow("valid").to_pydict() == {"x": [2], "z": [5], "label": [1]}


def test_map_batches_keeps_a_matrix_and_its_categories():
    x = np.arange(20).reshape(10, 2) % 7
    read = tm.Read(x, label=x[:, 0], categorical=[1])
    bins = tm.Bin().run(read.run().map_batches(lambda table: table), device="cpu")
    assert contents(bins) == contents(binned(x, label=x[:, 0], categorical=[1]))


def test_derived_columns_survive_map_batches_and_are_derived_once():
    pytest.importorskip("polars")
    dataset = tm.Read(TABLE, label="sorted", features=["x"]).run()
    mapped = tm.Transform(columns={"x": "x + 1000"}).run(dataset).map_batches(lambda table: table)
    assert mapped.to_arrow()["x"][1].as_py() == 1007
    assert [column.expression for column in mapped.schema.derived] == ["x + 1000"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: None, "returned a NoneType"),
        (lambda table: table.drop_columns("sorted"), "'sorted' is not a column"),
        (lambda table: table.select(["sorted"]), "no features"),
        (
            lambda table: table.set_column(6, "sorted", [[[1]] * len(table)]),
            "label 'sorted' is list",
        ),
        (lambda table, calls=count(): table[next(calls) :], "other rows"),  # noqa: B008
        (lambda table, calls=count(): table[: 5 + next(calls)], "other rows"),  # noqa: B008
    ],
)
def test_a_function_that_breaks_the_rules_is_named(function, message):
    with pytest.raises(tm.DataError, match=message):
        tm.Bin().run(tm.Read(TABLE, label="sorted").run().map_batches(function), device="cpu")


def test_an_unknown_validation_set_is_named():
    with pytest.raises(tm.ConfigError, match="Did you mean 'valid'"):
        tm.Read(TABLE, valid=0.5).run().to_arrow("vaild")
